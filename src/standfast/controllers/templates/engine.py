"""From values to manifests, or to everything that is wrong. No I/O."""

import json
import traceback
from typing import Any

import msgspec
from jinja2.exceptions import SecurityError
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from msgspec import inspect as shapes
from referencing import Registry
from referencing.exceptions import Unresolvable

from standfast.controllers.templates.compiler import compile_template
from standfast.controllers.templates.draft import Draft, TooLarge, draft
from standfast.controllers.templates.folder import Folder, Source
from standfast.controllers.templates.job import (
    CPU_SECONDS,
    MOST_MEMORY,
    MOST_OUTPUT_BYTES,
    MOST_OUTPUTS,
    Job,
    Problem,
    Rendering,
)
from standfast.controllers.templates.strict import Findings, NotData, findings, guarded_map
from standfast.kinds import ObjectMeta, kind_named, kind_of
from standfast.support.errors import UsageError, describe
from standfast.support.versions import VERSION_ANNOTATION
from standfast.support.yaml_files import shape_of

_NAME_ONLY_KEYS = ("required", "additionalProperties", "dependentRequired")


class OutOfTime(BaseException):
    """Raised by a timer, in whatever is running."""


_LIMITS = {
    OutOfTime: f"rendering passed the limit of {CPU_SECONDS} s.",
    MemoryError: f"rendering passed the limit of {MOST_MEMORY >> 20} MiB of memory.",
    RecursionError: "rendering is nested too deeply.",
    TooLarge: f"the output passes the limit of {MOST_OUTPUT_BYTES >> 20} MiB or {MOST_OUTPUTS} objects.",
}


class Engine:
    def __init__(self, folder: Folder) -> None:
        """Raises `UsageError` with every file that does not compile."""
        self._folder = folder
        self._owned = {name: kind_named(name) for name in folder.settings.owns}
        self._schema = None if folder.schema is None else _ValuesSchema(folder.schema)
        self._templates, faults = {}, []
        for source in folder.all_sources:
            try:
                self._templates[source] = compile_template(source)
            except UsageError as error:
                faults.append(str(error))
        if faults:
            raise UsageError("\n".join(faults))

    def render(self, job: Job) -> Rendering:
        if meant := self._folder.misspelled(job.platform):
            text = f"spec.platform {job.platform[:100]!r} would miss platforms/{meant}. Write {meant}."
            return Rendering(problems=[Problem("InvalidValues", text)])
        where, result = "values", Rendering()
        try:
            if self._schema and (problems := self._schema.problems(job.values)):
                return Rendering(problems=problems)
            made: dict[tuple[str, ...], str] = {}
            size = 0
            for source in self._folder.sources(job.platform):
                where = source.path
                manifests = self._render_file(source, job, made, result.problems)
                result.manifests += manifests
                size += len(msgspec.json.encode(manifests))
                if size > MOST_OUTPUT_BYTES or len(result.manifests) > MOST_OUTPUTS:
                    raise TooLarge
        except (OutOfTime, MemoryError, RecursionError, TooLarge) as error:
            line = _line_of(error)
            where += f", line {line}" if line else ""
            result.problems.append(Problem("LimitExceeded", f"{where}: {_LIMITS[type(error)]}"))
        return Rendering(problems=result.problems) if result.problems else result

    def _render_file(
        self, source: Source, job: Job, made: dict[tuple[str, ...], str], problems: list[Problem]
    ) -> list[dict[str, Any]]:
        found = Findings(source.path, guarded_map(job.values, "values"))
        findings.set(found)
        draft.set(text := Draft(found))
        config = {"name": job.name, "namespace": job.namespace, "platform": job.platform}
        config["version"] = self._folder.settings.version
        manifests = []
        try:
            self._templates[source].render(values=found.values, config=guarded_map(config, "config"))
            manifests = text.manifests(self._shape_of)
            msgspec.json.encode(manifests)
        except (MemoryError, RecursionError):
            raise
        except Exception as error:
            manifests = []
            is_echo = bool(found.problems)  # of a missing value in the same expression, most likely
            text.give_up()
            if not is_echo:
                is_safe = isinstance(error, NotData | SecurityError)
                cause = (
                    str(error) if is_safe else type(error).__name__ if job.has_secrets else describe(error)
                )
                found.add("InvalidTemplate", f"{cause[:300].rstrip('.')}.", _line_of(error))
        if not found.problems:
            for line, manifest in manifests:
                if fault := self._complete(manifest, job) or _claim(
                    manifest, f"{source.path}, line {line}", made
                ):
                    found.add(*fault, line)
        problems += found.problems
        return [manifest for _, manifest in manifests]

    def _shape_of(self, api_version: object, kind: object) -> shapes.Type | None:
        name = f"{api_version}/{kind}"
        return shape_of(self._owned[name]) if name in self._owned else None

    def _complete(self, manifest: Any, job: Job) -> tuple[str, str] | None:
        """Fills in name, namespace and version, or says why it may not be written."""
        if not isinstance(manifest, dict) or not (manifest.get("apiVersion") and manifest.get("kind")):
            return "InvalidTemplate", "this is no manifest. It needs apiVersion and kind."
        name = f"{manifest['apiVersion']}/{manifest['kind']}"
        if name not in self._owned:
            return "KindNotOwned", f"{name[:200]} is not in `owns` of operator.yaml. Add it there."
        kind = kind_of(self._owned[name])
        metadata = manifest.get("metadata") or {}
        try:
            if isinstance(metadata, dict):
                metadata = {key: value for key, value in metadata.items() if value is not None}
            meta = msgspec.convert(metadata, ObjectMeta)
        except msgspec.ValidationError as error:
            return (
                "InvalidValues",
                f"{str(error).replace('`$', '`metadata')}. `| string` makes text of a value.",
            )
        if meta.generate_name and not meta.name:
            return "InvalidTemplate", "generateName would make a new object each time. Give it a name."
        if job.namespace and (not kind.namespaced or meta.namespace not in ("", job.namespace)):
            cause = f"this {kind.name} is outside the namespace {job.namespace}. Use a ClusterTemplateConfig."
            return "OutsideNamespace", cause
        if kind.namespaced and not kind.is_guess and not (job.namespace or meta.namespace):
            return "NamespaceMissing", f"this {kind.name} needs metadata.namespace, as its config has none."
        metadata["name"] = meta.name or job.name
        if job.namespace:
            metadata["namespace"] = job.namespace
        metadata["annotations"] = meta.annotations | {VERSION_ANNOTATION: self._folder.settings.version}
        manifest["metadata"] = metadata
        return None


def _claim(manifest: dict[str, Any], where: str, made: dict[tuple[str, ...], str]) -> tuple[str, str] | None:
    metadata, group = manifest["metadata"], manifest["apiVersion"].rpartition("/")[0]
    identity = (group, manifest["kind"], metadata.get("namespace", ""), metadata["name"])
    if identity in made:
        return (
            "InvalidTemplate",
            f"the {manifest['kind']} {metadata['name']} is also made by {made[identity]}.",
        )
    made[identity] = where
    return None


def _line_of(error: BaseException) -> int | None:
    line = None
    for frame, number in traceback.walk_tb(error.__traceback__):
        if template := frame.f_globals.get("__jinja_template__"):
            line = template.get_corresponding_lineno(number)
        elif "__jinja_exception__" in frame.f_globals:  # Jinja has already put in the template's own line
            line = number
    return line


class _ValuesSchema:
    def __init__(self, schema: Any) -> None:
        try:
            cls = validators.validator_for(schema, default=Draft202012Validator)
            cls.check_schema(schema)
        except SchemaError as error:
            raise UsageError(
                f"values.schema is no JSON Schema, at {error.json_path}: {error.message}."
            ) from None
        except (TypeError, AttributeError):
            raise UsageError("values.schema is no JSON Schema. It must be an object.") from None
        self._validator = cls(schema, registry=Registry())  # an empty one fetches nothing

    def problems(self, values: dict[str, Any]) -> list[Problem]:
        try:
            return [
                Problem("InvalidValues", text)
                for text in sorted(map(_describe, self._validator.iter_errors(values)))
            ]
        except (Unresolvable, RecursionError):
            return [Problem("InvalidTemplate", "values.schema has a $ref that leads to no schema inside it.")]


def _describe(error: ValidationError) -> str:
    """The library's own messages quote the value, which may be a secret."""
    where = "values" + error.json_path.removeprefix("$")
    if error.validator in _NAME_ONLY_KEYS:
        return f"{where} breaks the schema: {error.message}."
    return f"{where} breaks the schema's {error.validator}: {json.dumps(error.validator_value)[:200]}."
