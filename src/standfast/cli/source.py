"""Where a new project gets standfast from, as it is on no package index."""

import json
import re
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from standfast.support.errors import UsageError

_FORMS = "Give --source a clone of standfast, a wheel, or a git URL such as https://HOST/standfast.git."
_ARCHIVES = (".whl", ".tar.gz", ".zip")


class Source(NamedTuple):
    url: str  # as pip takes it, and safe inside quotes
    folder: Path | None = None  # what an image build needs from this machine


def installed_source() -> Source:
    if (record := distribution("standfast").read_text("direct_url.json")) is None:
        raise UsageError(f"This standfast does not say where it was installed from. {_FORMS}")
    return recorded_source(record)


def recorded_source(direct_url_json: str) -> Source:
    record = json.loads(direct_url_json)
    url = record["url"]
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := record.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return _from_url(url)


def given_source(text: str) -> Source:
    if like_scp := re.fullmatch(r"([\w.-]+@[\w.-]+):(?!//)/?(.+)", text):
        text = f"ssh://{like_scp[1]}/{like_scp[2]}"
    if not text.strip():
        raise UsageError(f"--source is empty. {_FORMS}")
    return _from_url(text if "://" in text else Path(text).expanduser().resolve().as_uri())


def _from_url(url: str) -> Source:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise UsageError(f"The source is no URL. {_FORMS}") from None
    scheme = parts.scheme
    if scheme in ("http", "https", "ssh", "git") and not parts.path.endswith(_ARCHIVES):
        scheme = f"git+{scheme}"
    is_local = scheme in ("file", "git+file")
    is_remote = scheme.removeprefix("git+") in ("http", "https", "ssh", "git") and parts.hostname
    if not (is_local or is_remote):
        raise UsageError(f"pip cannot install from that URL. {_FORMS}")
    # Credentials stay out of the project, and so does a query, which may be one. An ssh user is none.
    user = f"{parts.username}@" if scheme == "git+ssh" and parts.username else ""
    host = user + parts.netloc.rpartition("@")[2]
    fragment = f"#{parts.fragment}" if parts.fragment else ""
    clean = quote(f"{scheme}://{host}{parts.path}{fragment}", safe="%/:@+#=&[]")
    if not is_local:
        return Source(clean)
    return Source(
        clean, _folder_of(parts.path.rsplit("@", 1)[0] if scheme == "git+file" else parts.path, scheme)
    )


def _folder_of(quoted_path: str, scheme: str) -> Path:
    path = Path(unquote(quoted_path))
    if re.search(r'[",$\\]', str(path)) or not str(path).isprintable():
        raise UsageError(f"A Dockerfile cannot name the path {str(path)!r}. Move it, or use a git URL.")
    try:
        if path.is_file() and path.name.endswith(_ARCHIVES):
            return path.parent
        if path.is_dir() if scheme == "git+file" else (path / "src/standfast").is_dir():
            return path
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {_FORMS}") from None
    raise UsageError(f"There is no standfast at {path}. {_FORMS}")
