"""From values to manifests, or to everything that is wrong. No I/O."""

import traceback
from typing import Any

import msgspec
from jinja2.exceptions import SecurityError
from msgspec import inspect as shapes

from standfast.controllers.templates.compiler import Templates
from standfast.controllers.templates.draft import Draft, TooLarge
from standfast.controllers.templates.folder import Folder
from standfast.controllers.templates.functions import Calls, Failed, calls
from standfast.controllers.templates.job import (
    CPU_SECONDS,
    MOST_MEMORY,
    MOST_OUTPUT_BYTES,
    MOST_OUTPUTS,
    Job,
    Problem,
    Rendering,
    Source,
)
from standfast.controllers.templates.outputs import spell_options
from standfast.controllers.templates.pieces import spliced
from standfast.controllers.templates.schema import ValuesSchema
from standfast.controllers.templates.strict import Findings, NotData, Place, findings, guarded_map
from standfast.kinds import ObjectMeta, kind_named, kind_of
from standfast.support.errors import describe
from standfast.support.versions import VERSION_ANNOTATION
from standfast.support.yaml_files import shape_of

_MOST_ROUNDS = 10
_ENDLESS = f"this checksum depends on itself, or on a chain of more than {_MOST_ROUNDS - 2} others."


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
        is_plain = folder.schema is None and folder.defaults is None
        schema = {} if folder.schema is None else folder.schema
        self._schema = None if is_plain else ValuesSchema(schema, folder.defaults)
        self._templates = Templates([*folder.all_sources, *folder.helpers])
        self._where = ""

    def render(self, job: Job) -> Rendering:
        if meant := self._folder.misspelled(job.platform):
            text = f"spec.platform {job.platform[:100]!r} would miss platforms/{meant}. Write {meant}."
            return Rendering(problems=[Problem("InvalidValues", text)])
        self._where, result = "values", Rendering()
        calls.set(called := Calls(job, self._owned))
        try:
            if self._schema:
                values, result.problems = self._schema.check(job.values)
                job = msgspec.structs.replace(job, values=values)
            rounds = 0
            while not result.problems:
                result.manifests = self._render_files(job, result.problems)
                if result.problems or not (unsettled := called.settle(result.manifests)):
                    break
                if (rounds := rounds + 1) == _MOST_ROUNDS:
                    result.problems += (Problem("InvalidTemplate", f"{at}: {_ENDLESS}") for at in unsettled)
        except (OutOfTime, MemoryError, RecursionError, TooLarge) as error:
            where = getattr(error, "place", None) or _place_of(error) or self._where
            result.problems.append(Problem("LimitExceeded", f"{where}: {_LIMITS[type(error)]}"))
        if result.problems:
            return Rendering(problems=result.problems, secrets=called.secrets)
        return Rendering(result.manifests, secrets=called.secrets, lacking_seeds=called.lacking_seeds)

    def _render_files(self, job: Job, problems: list[Problem]) -> list[dict[str, Any]]:
        made: dict[tuple[str, ...], str] = {}
        manifests, size = [], 0
        for source in self._folder.sources(job.platform):
            self._where = source.path
            manifests += (more := self._render_file(source, job, made, problems))
            size += len(msgspec.json.encode(more))
            if size > MOST_OUTPUT_BYTES or len(manifests) > MOST_OUTPUTS:
                raise TooLarge
        return manifests

    def _render_file(
        self, source: Source, job: Job, made: dict[tuple[str, ...], str], problems: list[Problem]
    ) -> list[dict[str, Any]]:
        found = Findings(source.path, guarded_map(job.values, "values"))
        findings.set(found)
        text = Draft(found)
        config = {"name": job.name, "namespace": job.namespace, "platform": job.platform}
        config["version"] = self._folder.settings.version
        manifests = []
        try:
            variables = {"values": found.values, "config": guarded_map(config, "config")}
            text.add(spliced(self._templates.pieces(source.path, **variables)))
            manifests = text.documents(self._shape_of)
            msgspec.json.encode(manifests)
        except (MemoryError, RecursionError):
            raise
        except Exception as error:
            manifests = []
            is_echo = bool(found.problems)  # of a missing value in the same expression, most likely
            text.give_up()
            if not is_echo:
                found.add(*self._explain(error, job), _place_of(error))
        if not found.problems:
            for place, manifest in manifests:
                where = str(place) if place.path == source.path else f"{place}, for {source.path}"
                if fault := self._complete(manifest, job) or _claim(manifest, where, made):
                    found.add(*fault, place)
        problems += found.problems
        return [manifest for _, manifest in manifests]

    def _explain(self, error: Exception, job: Job) -> tuple[str, str]:
        if isinstance(error, Failed):
            is_safe = not job.has_secrets or str(error) in self._templates.literals
            withheld = "fail was called. Its message is computed, and is withheld as it may hold a secret."
            return "InvalidValues", str(error)[:1000] if is_safe else withheld
        is_safe = isinstance(error, NotData | SecurityError)
        cause = str(error) if is_safe else type(error).__name__ if job.has_secrets else describe(error)
        return "InvalidTemplate", f"{cause[:300].rstrip('.')}."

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
                if fault := spell_options(metadata):
                    return "InvalidTemplate", fault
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


def _place_of(error: BaseException) -> Place | None:
    place = None
    for frame, number in traceback.walk_tb(error.__traceback__):
        if template := frame.f_globals.get("__jinja_template__"):
            place = Place(template.name, template.get_corresponding_lineno(number))
        elif "__jinja_exception__" in frame.f_globals:  # Jinja has already put in the template's own line
            place = Place(frame.f_code.co_filename, number)
    return place
