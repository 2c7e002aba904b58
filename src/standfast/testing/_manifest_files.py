"""Objects from users' files."""

from pathlib import Path

from standfast.kinds._wire import Json
from standfast.support.errors import UsageError
from standfast.support.yaml_files import read_documents


def manifests_in(path: Path) -> list[Json]:
    """Of a file, or of the files in a folder."""
    files = [path]
    if path.is_dir():
        visible = (each for each in path.iterdir() if not each.name.startswith("."))
        files = sorted(each for each in visible if each.suffix.lower() in (".yaml", ".yml", ".json"))
    manifests = []
    for document in (each for file in files for each in read_documents(file)):
        data = document.data()
        is_list = (
            isinstance(data, dict)
            and str(data.get("kind")).endswith("List")
            and isinstance(data.get("items"), list)
        )
        for manifest in data["items"] if is_list else [data]:
            if not _is_manifest(manifest):
                where = f"{document.source}, line {document.line}"
                raise UsageError(
                    f"{where}: an object needs apiVersion, kind and metadata.name, each as text."
                )
            manifests.append(manifest)
    if not manifests:
        raise UsageError(f"{path} holds no objects. Give a YAML file, or a folder that has some.")
    return manifests


def _is_manifest(data: object) -> bool:
    if not (isinstance(data, dict) and isinstance(metadata := data.get("metadata"), dict)):
        return False
    texts = (
        data.get("apiVersion"),
        data.get("kind"),
        metadata.get("name"),
        metadata.get("namespace") or "default",
    )
    return all(isinstance(each, str) and each for each in texts)
