"""Rendering configs from files, with no cluster."""

import contextlib
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from standfast import Resource, Stalled
from standfast.controllers.templates.controller import CONFIGS, HOLDERS, checked_folder
from standfast.controllers.templates.folder import Settings
from standfast.controllers.templates.inputs import Holder, gather, located
from standfast.controllers.templates.kind import Config, TemplateConfigSpec
from standfast.controllers.templates.renderer import Renderer
from standfast.controllers.templates.seeds import seed_in, seed_name
from standfast.kinds import kind_of
from standfast.kinds.core_v1 import Secret
from standfast.support.errors import UsageError
from standfast.support.text_files import fault_at
from standfast.support.versions import version_skew
from standfast.support.yaml_files import Document, read_documents

log = logging.getLogger("standfast")

R = TypeVar("R", bound=Resource)


async def render_files(path: Path, files: Sequence[Path], namespace: str) -> list[dict[str, Any]]:
    """The files hold configs, and the Secrets and ConfigMaps that those take values from."""
    folder = checked_folder(path)
    configs, holders = _read(files, folder.settings, namespace)
    manifests, faults = [], []

    async def find_seed(config: Config, where: str, _: object) -> bytes:
        if isinstance(secret := holders.get(("Secret", where, seed_name(config))), Secret):
            return seed_in(secret)
        log.warning(
            "Generated secrets and checksums of Secrets are stand-ins, so do not apply this. "
            "For the real ones, also give a file with the Secret %s/%s.",
            *(where, seed_name(config)),
        )
        return b""

    async with contextlib.aclosing(Renderer(folder)) as renderer:
        for config in configs:
            try:
                if skew := version_skew(config.spec.version, folder.settings.version):
                    raise Stalled("VersionSkew", skew)
                found = [
                    (source, holders.get((source.kind, where, source.name)))
                    for source, where in located(config, folder.settings)
                ]
                manifests += await renderer.manifests_for(
                    gather(config, found), functools.partial(find_seed, config)
                )
            except Stalled as stall:
                faults.append(
                    f"{type(config).__name__} {config.metadata.name}: {stall.reason}:\n{stall.message}"
                )
    if faults:
        raise UsageError("\n".join(faults))
    return manifests


def _read(
    files: Sequence[Path], settings: Settings, namespace: str
) -> tuple[list[Config], dict[tuple[str, str, str], Holder]]:
    classes = {cls.__name__: cls for cls in CONFIGS[settings.scope]}
    configs, holders = [], {}
    for document in (each for file in files for each in read_documents(file)):
        data = document.data()
        kind = str(data.get("kind")) if isinstance(data, dict) else ""
        if kind in classes:
            _check_spelling(document, data)
            configs.append(_typed(document, classes[kind], namespace))
        elif kind in HOLDERS:
            holder = _typed(document, HOLDERS[kind], namespace)
            holders[kind, holder.metadata.namespace, holder.metadata.name] = holder
    if ours := [config for config in configs if config.spec.operator == settings.name]:
        return ours, holders
    others = f" There is one for {configs[0].spec.operator}." if configs else ""
    raise UsageError(f"{files[0]} holds no {' or '.join(classes)} with `operator: {settings.name}`.{others}")


def _typed(document: Document, cls: type[R], namespace: str) -> R:
    """As strictly as the server: `version: 4.20` is a number, and no version."""
    data, kind = document.data(), kind_of(cls)
    try:
        obj = msgspec.convert(_without_nulls(data, depth=2), cls)
    except msgspec.ValidationError as error:
        fix = ". Put it in quotes" if str(error).startswith("Expected `str") else ""
        raise fault_at(document.source, document.line, f"{str(error).replace('`$.', '`')}{fix}") from None
    if data.get("apiVersion") != kind.api_version or not obj.metadata.name:
        raise fault_at(
            document.source,
            document.line,
            f"a {kind.name} needs `apiVersion: {kind.api_version}` and metadata.name",
        )
    obj.metadata.namespace = (obj.metadata.namespace or namespace) if kind.namespaced else ""
    return obj


def _check_spelling(document: Document, data: dict[str, Any]) -> None:
    """kubectl refuses a field that the kind does not have."""
    known = TemplateConfigSpec.__struct_encode_fields__
    for name in data["spec"] if isinstance(data.get("spec"), dict) else ():
        if name not in known:
            raise fault_at(
                document.source, document.line, f"spec has no field {name!r}. It has: {', '.join(known)}"
            )


def _without_nulls(data: Any, depth: int) -> Any:
    if not (depth and isinstance(data, dict)):
        return data
    return {key: _without_nulls(value, depth - 1) for key, value in data.items() if value is not None}
