"""Which of the rights that the new code needs its ServiceAccount lacks today. The server is the judge."""

from collections.abc import Mapping, Sequence

from standfast.client.address import Collection, Key
from standfast.client.api import Api
from standfast.client.errors import Forbidden
from standfast.deploy.rbac import rights_for_work
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse
from standfast.operator.declarations import Declarations
from standfast.plan.findings import Finding

Need = tuple[str, str, str, str]  # verb, group, resource, and a namespace or none for all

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
        return await _refused(api, found[0], declares | dict(used), used)
    except Forbidden as error:
        return [Finding("unknown", f"The operator's rights could not be checked. {error}")]


async def _accounts_called(api: Api, name: str) -> list[Key]:
    pages = api.pages(Collection(_ACCOUNT, fields=f"metadata.name={name}"), metadata_only=True)
    listed = [parse(bytes(item))["metadata"] async for page in pages for item in page.items or ()]
    return [Key(each["namespace"], name) for each in listed]


async def _refused(
    api: Api, account: Key, needs: Mapping[Need, str], used: Mapping[Need, str]
) -> list[Finding]:
    everywhere: dict[tuple[str, str, str], bool] = {}
    lacking: dict[tuple[str, str], dict[str, None]] = {}
    for (verb, group, resource, namespace), name in sorted(needs.items()):
        if (right := (verb, group, resource)) not in everywhere:
            everywhere[right] = await _is_allowed(api, account, (*right, ""), "")
        verbs = lacking.setdefault((group, resource), {})
        if not (
            everywhere[right] or verb in verbs or await _is_allowed(api, account, (*right, namespace), name)
        ):
            verbs[verb] = None
    findings = []
    for (group, resource), verbs in lacking.items():
        plural, slash, subresource = resource.partition("/")
        what = f"{plural}{'.' if group else ''}{group}{slash}{subresource}"
        is_used = any(need[1:3] == (group, resource) and need[0] in verbs for need in used)
        why = "These passes need that." if is_used else "The code declares that."
        if verbs:
            text = f"It may not {', '.join(verbs)} {what}. {why} Apply what `standfast manifests` prints."
            findings.append(Finding("rights", text, f"ServiceAccount {account}", len(verbs)))
    return findings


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
