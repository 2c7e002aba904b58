"""Putting CRDs on a cluster."""

import asyncio
import logging
from collections.abc import Sequence

from standfast.client import Client
from standfast.client.errors import Invalid, refusal_of
from standfast.deploy.crd.definition import crds_of, left_out
from standfast.deploy.webhooks import webhook_configurations
from standfast.kinds.apiextensions_v1 import CustomResourceDefinition
from standfast.kinds.base.wire import Json
from standfast.operator.declarations import Declarations
from standfast.operator.webhooks.certificates import CONFIGURATIONS
from standfast.support.errors import StandfastError

log = logging.getLogger("standfast")

_TIMEOUT = 30.0


async def install_crds(client: Client, crds: Sequence[Json]) -> None:
    """Returns once the server serves them."""
    stored = [await _apply(client, crd) for crd in crds]
    missing = {(crd["spec"]["group"], crd["spec"]["names"]["plural"]) for crd in stored}
    try:
        async with asyncio.timeout(_TIMEOUT):
            while missing := missing - {(kind.group, kind.plural) for kind in await client.discover()}:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    except TimeoutError:
        names = ", ".join(sorted(f"{plural}.{group}" for group, plural in missing))
        raise StandfastError(
            f"The server does not serve {names}. Another CRD may use the same names."
        ) from None


async def _apply(client: Client, crd: Json) -> Json:
    try:
        return await client.apply(crd)
    except Invalid as error:
        causes = refusal_of(error).details.causes
        if "conversion" in crd["spec"] or not any(
            each.field.startswith("spec.conversion") for each in causes
        ):
            raise
    # An operator wrote the `caBundle` of its conversion webhook, so no apply removes that.
    patch = {"spec": {"conversion": None, "versions": crd["spec"]["versions"]}}
    await client.patch(CustomResourceDefinition, crd["metadata"]["name"], patch)
    return await client.apply(crd)


async def install_for_development(
    client: Client,
    declared: Declarations,
    *,
    namespaces: Sequence[str] = (),
    webhook_url: str = "",
    webhook_name: str = "",
) -> None:
    """For a throwaway cluster and an operator on the same machine. Others' kinds get CRDs too."""

    def reach(path: str) -> Json:
        return {"url": webhook_url + path}

    crds = crds_of(declared, declared.classes, reach)
    for warning in left_out(crds, declared.classes):
        log.warning("%s", warning)
    await install_crds(client, crds)
    for configuration in webhook_configurations(
        declared, webhook_name or declared.name, reach, list(namespaces)
    ):
        await client.apply(configuration)


async def remove_webhooks(client: Client, webhook_name: str) -> None:
    for kind in CONFIGURATIONS.values():
        await client.delete(
            {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": webhook_name}}
        )
