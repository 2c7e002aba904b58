"""Which of the rights that the new code needs its ServiceAccount lacks today. The server is the judge."""

from collections.abc import Iterator, Mapping, Sequence

from standfast.client.address import Collection, Key
from standfast.client.api import Api
from standfast.client.errors import Forbidden
from standfast.deploy.rbac import rights_for_work
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse
from standfast.operator.declarations import Declarations
from standfast.plan.findings import Finding

Right = tuple[str, str, str]  # verb, group, resource
Need = tuple[str, str, str, str]  # the same, and a namespace or none for all

_ACCOUNT = Kind("", "v1", "ServiceAccount", "serviceaccounts")
_REVIEW = Kind("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews", "Cluster")


async def missing_rights(
    api: Api, declared: Declarations, namespaces: Sequence[str], used: Mapping[Need, str], account: Key | None
) -> list[Finding]:
    """`used` has what the passes asked of the server, each with an object's name."""
    try:
        found = [account] if account else await _accounts_called(api, declared.name)
        if len(found) != 1:
            return [
                Finding(
                    "note",
                    f"Rights were not checked, since {len(found) or 'no'} ServiceAccounts are called "
                    f"{declared.name}. Name the operator's with --service-account NAMESPACE/NAME.",
                )
            ]
        declares = dict.fromkeys(rights_for_work(declared, namespaces), "")
        lacking = await _refused(api, found[0], declares | dict(used))
        return list(_findings(found[0], lacking, {need[:3] for need in declares}))
    except Forbidden as error:
        return [Finding("unknown", f"The operator's rights could not be checked. {error}")]


async def _accounts_called(api: Api, name: str) -> list[Key]:
    pages = api.pages(Collection(_ACCOUNT, fields=f"metadata.name={name}"), metadata_only=True)
    listed = [parse(bytes(item))["metadata"] async for page in pages for item in page.items or ()]
    return [Key(each["namespace"], name) for each in listed]


async def _refused(api: Api, account: Key, needs: Mapping[Need, str]) -> list[Right]:
    everywhere: dict[Right, bool] = {}
    lacking: list[Right] = []
    for need, name in sorted(needs.items()):
        if (right := need[:3]) not in everywhere:
            everywhere[right] = await _is_allowed(api, account, (*right, ""), "")
        if not (everywhere[right] or right in lacking or await _is_allowed(api, account, need, name)):
            lacking.append(right)
    return lacking


def _findings(account: Key, lacking: Sequence[Right], declared: set[Right]) -> Iterator[Finding]:
    alike: dict[tuple[str, str, bool], list[str]] = {}
    for verb, group, resource in lacking:
        alike.setdefault((group, resource, (verb, group, resource) in declared), []).append(verb)
    for (group, resource, is_declared), verbs in sorted(alike.items()):
        plural, slash, subresource = resource.partition("/")
        what = f"{plural}{'.' if group else ''}{group}{slash}{subresource}"
        fix = "Apply" if is_declared else "Declare that in permissions=, and apply"
        text = f"It may not {', '.join(verbs)} {what}. {fix} what `standfast manifests` prints."
        yield Finding("rights", text, f"ServiceAccount {account}", len(verbs))


async def _is_allowed(api: Api, account: Key, need: Need, name: str) -> bool:
    verb, group, path, namespace = need
    resource, _, subresource = path.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    spec = {
        "user": f"system:serviceaccount:{account.namespace}:{account.name}",
        "groups": [
            "system:authenticated",
            "system:serviceaccounts",
            f"system:serviceaccounts:{account.namespace}",
        ],
        "resourceAttributes": asked
        | {"namespace": namespace, "name": "" if verb == "create" and not subresource else name},
    }
    review = {"apiVersion": _REVIEW.api_version, "kind": _REVIEW.name, "spec": spec}
    return bool(parse(await api.create(_REVIEW, Key("", ""), review))["status"]["allowed"])
