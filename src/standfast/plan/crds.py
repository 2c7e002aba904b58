"""Reads the installed CRDs and their objects, to compare them with what an operator declares."""

from collections.abc import AsyncIterator

from standfast.client.address import Collection, Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, Forbidden, KindNotServed, NotFound
from standfast.deploy.crd.definition import crds_of, is_built_in, own_classes
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import kind_of
from standfast.kinds.base.wire import Json, parse
from standfast.operator.declarations import Declarations
from standfast.operator.webhooks.certificates import CRD
from standfast.plan.crd_comparison import Comparison
from standfast.plan.findings import Finding


async def crd_findings(api: Api, declared: Declarations) -> list[Finding]:
    """Only reads, in all namespaces. Other people's CRDs are not compared, since no upgrade applies them."""
    own = own_classes(declared)
    found: list[Finding] = []
    for crd in crds_of(declared, own, lambda path: {}):
        name = crd["metadata"]["name"]
        try:
            installed = parse(await api.get(CRD, Key("", name)))
        except NotFound:
            found.append(await _on_new(api, crd))
        except ApiError as error:
            found.append(Finding("unknown", f"Cannot compare CRDs. {_why(error, 'get', CRD)}"))
        else:
            migrates = any(kind.resource == name for kind in declared.migrated)
            comparison = Comparison(installed, crd, declared.converters, declared.drops, migrates=migrates)
            found += comparison.findings(unread=await _show_objects(api, installed, comparison))
    others = [cls for cls in declared.classes if cls not in own and not is_built_in(cls)]
    found += [each async for each in _on_others(api, list(map(kind_of, others)))]
    return list(dict.fromkeys(found))


async def _show_objects(api: Api, crd: Json, comparison: Comparison) -> str:
    """Why it could not, if so."""
    for version in comparison.versions_to_read:
        kind = _kind_in(crd, version)
        try:
            async for page in api.pages(Collection(kind)):
                for item in page.items or ():
                    comparison.see(version, parse(bytes(item)))
        except ApiError as error:
            return _why(error, "list", kind)
    return ""


async def _on_new(api: Api, crd: Json) -> Finding:
    subject = f"{CRD.name} {crd['metadata']['name']}"
    for version in crd["spec"]["versions"]:
        kind = _kind_in(crd, version["name"])
        try:
            other = (await api.discovery.find(kind.api_version, kind.name, fresh=True)).kind
        except ApiError:
            continue
        text = (
            f"{other.resource} already serves {kind.name}, so this CRD would never be served. Give the class "
            f'plural="{other.plural}".'
        )
        return Finding("crd", text, subject)
    return Finding("note", "This CRD is new.", subject)


async def _on_others(api: Api, kinds: list[Kind]) -> AsyncIterator[Finding]:
    for kind in kinds:
        try:
            await api.discovery.find(kind.api_version, kind.name)
        except KindNotServed:
            text = (
                f"The server does not serve {kind.name} in {kind.api_version}, and its CRD is not among this "
                "operator's manifests. Install it first."
            )
            yield Finding("crd", text)
        except ApiError as error:
            yield Finding("unknown", f"Cannot tell if {kind.name} is served. {_why(error, 'get', kind)}")


def _why(error: ApiError, verb: str, kind: Kind) -> str:
    if isinstance(error, Forbidden) and error.status == 403:
        return f"Grant yourself `{verb}` on {kind.resource} in a ClusterRole."
    if "conversion webhook" in str(error):  # whose message may quote a value
        return f"The conversion webhook of {kind.resource} fails. See that the operator runs, and its log."
    return f"{str(error).rstrip('.')}."


def _kind_in(crd: Json, version: str) -> Kind:
    spec = crd["spec"]
    return Kind(spec["group"], version, spec["names"]["kind"], spec["names"]["plural"], spec["scope"])
