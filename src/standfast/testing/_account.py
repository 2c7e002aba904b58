"""Acting with an operator's generated rights, and no others."""

import contextlib
import copy
import dataclasses
import functools
import secrets
from collections.abc import AsyncIterator, Sequence

from standfast.client import Client
from standfast.client.auth import Authenticator
from standfast.client.config import ClusterConfig
from standfast.kinds._wire import Json
from standfast.testing._replica import eventually


@contextlib.asynccontextmanager
async def limited_to(
    rbac: Sequence[Json], client: Client, admin: ClusterConfig
) -> AsyncIterator[ClusterConfig]:
    """`rbac` is one ServiceAccount with its roles and bindings, which exist for the length of the block."""
    manifests = _with_suffix(rbac, secrets.token_hex(4))
    account = next(each["metadata"] for each in manifests if each["kind"] == "ServiceAccount")
    user = f"system:serviceaccount:{account['namespace']}:{account['name']}"
    async with contextlib.AsyncExitStack() as stack:
        for manifest in manifests:
            stack.push_async_callback(client.delete, await client.create(manifest))
        # The server authorizes from a cache, so a new role takes a moment to count.
        for role in (each for each in manifests if each.get("rules")):
            for rule in role["rules"]:
                is_granted = functools.partial(
                    _may, client, user, role["metadata"].get("namespace", ""), rule
                )
                await eventually(is_granted, f"the role {role['metadata']['name']} to take effect")
        credentials = await admin.authenticator.current()
        acting = dataclasses.replace(credentials, headers=(*credentials.headers, ("Impersonate-User", user)))
        yield dataclasses.replace(admin, authenticator=Authenticator(acting))


def _with_suffix(rbac: Sequence[Json], suffix: str) -> list[Json]:
    """So that no run has the rights of another run of an operator with the same name."""
    manifests = [copy.deepcopy(each) for each in rbac]
    for each in manifests:
        each["metadata"] = {**each["metadata"], "name": f"{each['metadata']['name']}-{suffix}"}
        for reference in [each["roleRef"], *each["subjects"]] if "roleRef" in each else []:
            reference["name"] += f"-{suffix}"
    return manifests


async def _may(client: Client, user: str, namespace: str, rule: Json) -> bool:
    resource, _, subresource = rule["resources"][0].partition("/")
    attributes = {
        "namespace": namespace,
        "verb": rule["verbs"][0],
        "group": rule["apiGroups"][0],
        "resource": resource,
        "subresource": subresource,
        "name": (rule.get("resourceNames") or [""])[0],
    }
    review = await client.create(
        {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "metadata": {},
            "spec": {"user": user, "resourceAttributes": attributes},
        }
    )
    return bool(review["status"]["allowed"])
