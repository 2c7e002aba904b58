"""Reading a template folder, once and whole."""

import logging
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from standfast import Operator
from standfast.controllers.templates.job import MOST_FILES, Source
from standfast.kinds import kind_named
from standfast.support.errors import UsageError
from standfast.support.text_files import read_text
from standfast.support.yaml_files import read_document, read_documents

log = logging.getLogger("standfast")

_YAML = (".yaml", ".yml")
_LEFTOVER = re.compile(
    r"\..*|.*~|#.*#|4913|thumbs\.db|desktop\.ini|__macosx|readme|.*:zone\.identifier"
    r"|.*\.(bak|old|orig|rej|save|sw[a-p]|tmp|md|txt)",
    re.IGNORECASE,
)


class Settings(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    name: str
    version: Annotated[str, msgspec.Meta(min_length=1)]
    owns: Annotated[list[str], msgspec.Meta(min_length=1)]
    scope: Literal["Namespaced", "Cluster", "Both"] = "Both"
    permissions: dict[str, list[str]] = {}
    values_from: list[Literal["Secret", "ConfigMap"]] = msgspec.field(
        default_factory=lambda: ["Secret", "ConfigMap"]
    )
    defaults: bool | None = None
    wait_for_outputs: bool = False


class Folder(msgspec.Struct):
    settings: Settings
    base: dict[str, Source]  # by file name, less its ending
    platforms: dict[str, dict[str, Source]]
    schema: Any = None
    helpers: list[Source] = []
    defaults: dict[str, Any] | None = None  # those of values.yaml, once the folder has asked for defaults

    def sources(self, platform: str) -> list[Source]:
        layered = self.base | self.platforms.get(platform.lower(), {})
        return [layered[stem] for stem in sorted(layered)]

    def misspelled(self, platform: str) -> str | None:
        """The platform that differs from this one only in punctuation, spaces or the form of its letters."""
        if platform.lower() in self.platforms:
            return None
        return next((name for name in self.platforms if _letters(name) == _letters(platform)), None)

    @property
    def all_sources(self) -> list[Source]:
        return [source for layer in (self.base, *self.platforms.values()) for source in layer.values()]


def read_folder(root: Path) -> Folder:
    from standfast.controllers.templates.helpers import read_helpers  # it needs the `templates` extra

    if not root.is_dir():
        raise UsageError(f"{root} is no folder. Give the one that holds operator.yaml.")
    if (settings_file := _one_of(root, "operator", _YAML)) is None:
        raise UsageError(f"{root} has no operator.yaml. Add one with name, version and owns.")
    if not (base := _read_layer(root, root / "base")):
        raise UsageError(f"{root / 'base'} holds no .yaml file. Put the templates there.")
    for source in base.values():
        if not source.text:  # as a failed save leaves it, and its outputs would be pruned
            raise UsageError(f"{root / source.path} is empty. Restore it, or remove it.")
    folder = Folder(_read_settings(settings_file), base, _read_platforms(root, base))
    folder.helpers = read_helpers(root, folder.all_sources)
    folder.defaults = _read_defaults(root, folder.settings)
    if schema_file := _one_of(root, "values.schema", (".json", *_YAML)):
        if (document := read_document(schema_file)) is None:
            raise UsageError(f"{schema_file} is empty. Write a JSON Schema there, or remove it.")
        folder.schema = document.data()
    return folder


def read_crds(root: Path) -> list[dict[str, Any]]:
    """Those in `crds/`, which a throwaway cluster needs before it can hold the outputs."""
    crds = []
    for document in (each for path in _yaml_files(root / "crds") for each in read_documents(path)):
        crd = document.data()
        if not isinstance(crd, dict) or crd.get("kind") != "CustomResourceDefinition":
            raise UsageError(
                f"{document.source}, line {document.line}: this is no CRD. Move it out of crds/."
            )
        crds.append(crd)
    return crds


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).lower()))


def _read_settings(path: Path) -> Settings:
    if (document := read_document(path)) is None:
        raise UsageError(f"{path} is empty. Give it name, version and owns.")
    settings = document.convert(Settings)
    try:
        Operator(settings.name, permissions=settings.permissions)
        for name in settings.owns:
            kind_named(name)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return settings


def _read_defaults(root: Path, settings: Settings) -> dict[str, Any] | None:
    if not settings.defaults:
        for path in _named(root, "values", _YAML) if settings.defaults is None else ():
            log.warning("%s is ignored. In operator.yaml, set `defaults: true` to use it, or `false`.", path)
        return None
    if not ((file := _one_of(root, "values", _YAML)) and (document := read_document(file))):
        return {}
    if not isinstance(defaults := document.data(), dict):
        raise UsageError(
            f"{file}, line {document.line}: this is no map. Write `name: value` for each default."
        )
    return defaults


def _read_platforms(root: Path, base: dict[str, Source]) -> dict[str, dict[str, Source]]:
    platforms: dict[str, dict[str, Source]] = {}
    if (root / "platform").is_dir():
        raise UsageError(f"{root / 'platform'} would be ignored. Rename it to platforms.")
    for path in _entries(root / "platforms"):
        if not path.is_dir() or path.name.lower() in platforms:
            raise UsageError(f"{path} is out of place. platforms/ holds one folder for each platform.")
        layer = platforms[path.name.lower()] = _read_layer(root, path)
        for stem, source in layer.items():
            if not source.text and stem not in base:
                raise UsageError(
                    f"{root / source.path} is empty, but base/ has no such file for it to remove."
                )
    return platforms


def _read_layer(root: Path, directory: Path) -> dict[str, Source]:
    layer: dict[str, Source] = {}
    for path in _yaml_files(directory):
        if path.stem in layer:
            raise UsageError(f"{path} and {root / layer[path.stem].path} have the same name. Remove one.")
        layer[path.stem] = Source(path.relative_to(root).as_posix(), read_text(path))
    return layer


def _yaml_files(directory: Path) -> list[Path]:
    """Skipping a file that was meant to count would have its outputs pruned, so a strange one is an error."""
    paths = _entries(directory)
    for path in paths:
        if path.suffix.lower() not in _YAML or not path.is_file():
            raise UsageError(
                f"{path} is no .yaml or .yml file. Rename it, or move it out of {directory.name}/."
            )
    return paths


def _one_of(root: Path, stem: str, endings: tuple[str, ...]) -> Path | None:
    found = _named(root, stem, endings)
    if len(found) > 1:
        raise UsageError(f"There are both {found[0]} and {found[1]}. Remove one.")
    return found[0] if found else None


def _named(root: Path, stem: str, endings: tuple[str, ...]) -> list[Path]:
    return [path for path in _entries(root) if path.stem.lower() == stem and path.suffix.lower() in endings]


def _entries(directory: Path) -> list[Path]:
    try:
        paths = sorted(path for path in directory.iterdir() if not _LEFTOVER.fullmatch(path.name))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UsageError(f"Cannot read {directory}: {error.strerror}.") from None
    if len(paths) > MOST_FILES:
        raise UsageError(f"{directory} passes the limit of {MOST_FILES} files.")
    return paths
