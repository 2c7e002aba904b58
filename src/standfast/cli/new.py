"""Writes the folder NAME, with an operator, its test, locked dependencies and a Dockerfile."""

import argparse
import keyword
import shlex
import string
import sys
from importlib.util import find_spec
from pathlib import Path

from standfast.kinds.base.kind import is_dns_label
from standfast.support.errors import StandfastError, UsageError

_TEMPLATES = Path(__file__).with_name("new_project")
_FILES = {
    "operator.py.in": "$module.py",
    "test.py.in": "test_$module.py",
    "pyproject.toml.in": "pyproject.toml",
    "requirements.lock.in": "requirements.lock",  # scripts/lock writes it
    "Dockerfile.in": "Dockerfile",
    "dockerignore.in": ".dockerignore",
    "README.md.in": "README.md",
    "ignore.in": ".gitignore",
}
# A module of the project would hide these, or be taken for something else by the tools.
_RESERVED = {"conftest", "mypy", "pytest", "pytest_asyncio", "setup", "standfast", "test"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the operator's name, such as greeter")
    parser.add_argument(
        "--source",
        metavar="PATH_OR_URL",
        help="where the project gets standfast: a clone, a wheel or a git URL (default: as installed here)",
    )


def run(options: argparse.Namespace) -> int:
    from standfast.cli.source import given_source, installed_source

    name, folder = options.name, Path(options.name)
    module = _module_for(name)
    source = installed_source() if options.source is None else given_source(options.source)
    # The pip that comes with Python 3.11 refuses a git URL with no host.
    url = source.url.replace("git+file:///", "git+file://localhost/", 1)
    values = {"name": name, "module": module, "url": url, "mount": "", "build_flags": ""}
    if source.folder:
        # At the path that it has here, so that pyproject.toml holds inside the build too.
        values["mount"] = f'--mount=type=bind,from=standfast,target="{source.folder}",rw '
        values["build_flags"] = f"--build-context {shlex.quote(f'standfast={source.folder}')} "
    elif source.url.startswith("git+ssh:"):
        values["mount"] = '--mount=type=ssh GIT_SSH_COMMAND="ssh -o StrictHostKeyChecking=accept-new" '
        values["build_flags"] = "--ssh default "
    try:
        if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
            raise UsageError(f"{name} already exists. Choose another name, or move it away.")
        folder.mkdir(exist_ok=True)
        for template, target in _FILES.items():
            text = string.Template((_TEMPLATES / template).read_text("utf-8")).substitute(values)
            with (folder / string.Template(target).substitute(values)).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise StandfastError(f"Cannot write {error.filename or name}: {error.strerror}.") from None
    print(f"Wrote {name}/, which gets standfast from {url}. Next:\n")
    print(f"  cd {name}\n  python3 -m venv .venv && . .venv/bin/activate")
    print("  pip install -c requirements.lock -e '.[test]'\n  pytest")
    return 0


def _module_for(name: str) -> str:
    if not (is_dns_label(name) and name[0].isalpha()):
        raise UsageError(
            f"{name!r} cannot name a project. Use up to 63 lower-case letters, digits and '-', "
            "starting with a letter, as in `standfast new greeter`."
        )
    module = name.replace("-", "_")
    is_taken = keyword.iskeyword(module) or module in _RESERVED or module in sys.stdlib_module_names
    if is_taken or ((spec := find_spec(module)) and spec.origin):
        raise UsageError(f"Python already uses the name {module!r}. Choose another, such as my-{name}.")
    return module
