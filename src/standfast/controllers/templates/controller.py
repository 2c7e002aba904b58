"""The operator that a folder stands for."""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import msgspec

from standfast import Context, Operator, Ref, Stalled, metadata_only
from standfast.client import ApiError, NotFound
from standfast.controllers.templates.folder import Folder, read_folder
from standfast.controllers.templates.inputs import Holder, gather, located
from standfast.controllers.templates.kind import ClusterTemplateConfig, Config, TemplateConfig
from standfast.controllers.templates.outputs import Output
from standfast.controllers.templates.renderer import Renderer
from standfast.controllers.templates.rollout import apply_first, roll_out
from standfast.controllers.templates.seeds import ensure_seed, note_seeds
from standfast.kinds import kind_named
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.support.errors import require_extra

HOLDERS: dict[str, type[Holder]] = {"Secret": Secret, "ConfigMap": ConfigMap}
CONFIGS: dict[str, list[type[Config]]] = {
    "Namespaced": [TemplateConfig],
    "Cluster": [ClusterTemplateConfig],
    "Both": [TemplateConfig, ClusterTemplateConfig],
}

_WOULD_REFUSE = "the server would refuse the new one."  # from here on, an `Immutable` quotes the server
_FIELD_FAULT = re.compile(
    r"(?<=[ \[])\.?(?:metadata|spec|data|binaryData|rules|subjects|roleRef)[\w.\[\]/-]*: "
    r"(?:(?:Invalid|Required|Unsupported|Duplicate) value|Too long|Too many|Forbidden|"
    r"field not declared in schema|expected \w+)"
)


def operator_for(path: str | os.PathLike[str]) -> Operator[Renderer]:
    """The operator of a template folder, which is read now and never again."""
    folder = checked_folder(Path(path))
    settings, edition = folder.settings, hashlib.sha256(msgspec.json.encode(folder)).hexdigest()
    operator = Operator[Renderer](settings.name, permissions=settings.permissions, plannable=True)

    @operator.lifespan
    async def renderer() -> AsyncIterator[Renderer]:
        async with contextlib.aclosing(Renderer(folder)) as made:
            yield made

    async def keep_outputs(config: Config, ctx: Context[Renderer]) -> None:
        sources = [
            (source, await _read(ctx, HOLDERS[source.kind], source.name, namespace))
            for source, namespace in located(config, settings)
        ]
        inputs = gather(config, sources)
        try:
            manifests = await ctx.state.manifests_for(inputs, functools.partial(_find_seed, config, ctx))
            note_seeds(config, ctx, inputs.job.seeds)
            versions = [holder and holder.metadata.resource_version for _, holder in sources]
            revision = f"{edition} {config.metadata.generation} {versions}"
            await roll_out(
                config, ctx, [Output(each, revision) for each in manifests], settings.wait_for_outputs
            )
        except (ApiError, Stalled) as error:
            if inputs.job.has_secrets:
                raise _without_values(error) from None
            raise
        config.status.applied_version, config.status.outputs = settings.version, len(manifests)

    owned = [kind_named(name) for name in settings.owns]
    for kind in CONFIGS[settings.scope]:
        operator.reconcile(
            kind,
            owns=owned,
            watches=[
                Ref(metadata_only(HOLDERS[name]), functools.partial(_source_names, name))
                for name in settings.values_from
            ],
            prune=True,
            fields={"spec.operator": settings.name},
            version=settings.version,
            permissions={HOLDERS[name]: ["get"] for name in settings.values_from},
        )(keep_outputs)
    return operator


def checked_folder(path: Path) -> Folder:
    require_extra("templates", "jinja2", "jsonschema")
    from standfast.controllers.templates.engine import Engine

    folder = read_folder(path)
    Engine(folder)
    return folder


async def _find_seed(config: Config, ctx: Context, namespace: str, manifests: list[dict[str, Any]]) -> bytes:
    try:
        return await ensure_seed(config, ctx, namespace)
    except NotFound:
        await apply_first(ctx, [Output(each, "") for each in manifests], namespace)
    return await ensure_seed(config, ctx, namespace)


async def _read(ctx: Context, kind: type[Holder], name: str, namespace: str) -> Holder | None:
    """Live, since a cache of more than their metadata would hold every Secret in the cluster."""
    try:
        return await ctx.client.get(kind, name, namespace=namespace)
    except NotFound:
        return None


def _source_names(kind: str, config: Config) -> list[tuple[str, str]]:
    return [
        (namespace, source.name)
        for source in config.spec.values_from or ()
        if source.kind == kind and (namespace := config.metadata.namespace or source.namespace)
    ]


def _without_values(error: Exception) -> Exception:
    """The server quotes what it refuses, and a template may have changed a secret past recognition."""
    if isinstance(error, ApiError) and isinstance(error, Stalled):  # `Immutable` names only fields
        ours, is_quoting, quoted = error.message.partition(_WOULD_REFUSE)
        return (
            Stalled(error.reason, f"{ours}{_WOULD_REFUSE} {_faults(quoted, error.status)}")
            if is_quoting
            else error
        )
    if isinstance(error, ApiError):
        action = str(error).partition(": ")[0]
        return type(error)(f"{action}: {_faults(str(error), error.status)}", status=error.status)
    if isinstance(error, Stalled) and isinstance(error.__cause__, ExceptionGroup):
        causes = map(_without_values, error.__cause__.exceptions)
        return Stalled(error.reason, "\n".join(getattr(each, "message", str(each)) for each in causes))
    return error


def _faults(said: str, status: int) -> str:
    faults = "; ".join(_FIELD_FAULT.findall(said)) or f"HTTP {status}"
    return f"{faults}. The rest is withheld, as it may hold a secret."
