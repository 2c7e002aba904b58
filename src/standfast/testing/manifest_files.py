"""Objects from users' files."""

from pathlib import Path

from standfast.kinds.base.wire import Json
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
        for index, manifest in enumerate(data["items"] if is_list else [data]):
            if lacking := _lacking_in(manifest):
                line = (document.at(f".items[{index}]") if is_list else document).line
                raise UsageError(
                    f"{document.source}, line {line}: an object needs apiVersion, kind and metadata.name, "
                    f"each as text. Check its {lacking}."
                )
            manifests.append(manifest)
    if not manifests:
        raise UsageError(f"{path} holds no objects. Give a YAML file, or a folder that has some.")
    return manifests


def _lacking_in(data: object) -> str | None:
    """The first field that is missing, or is not text."""
    fields = data if isinstance(data, dict) else {}
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    texts = {
        "apiVersion": fields.get("apiVersion"),
        "kind": fields.get("kind"),
        "metadata.name": metadata.get("name"),
        "metadata.namespace": metadata.get("namespace") or "default",
    }
    return next((name for name, text in texts.items() if not (isinstance(text, str) and text)), None)
