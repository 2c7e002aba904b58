"""standfast works from its wheel, away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from standfast.cli.main import main
from tests.harness.fleet import ROOT


def output_of(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with the wheel in it, which borrows this one's libraries."""
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-build-isolation", "--no-index"] if find_spec("hatchling") else []
    output_of(*pip, "wheel", "--no-deps", *offline, ROOT, folder=folder)
    [wheel] = folder.glob("*.whl")
    venv.create(folder, symlinks=True)
    output_of(*pip, "--python", folder / "bin/python", "install", "--no-deps", wheel, folder=folder)
    # A folder that a .pth file names has its own .pth files ignored, so the checkout stays off the path.
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


@pytest.mark.slow  # it builds and installs the wheel
def test_the_wheel_is_whole_and_is_what_runs(installed, tmp_path):
    code = "import standfast, pytest_standfast, sys; print(*standfast.__path__, *sys.path, sep='\\n')"
    package, *path = map(Path, output_of(installed / "bin/python", "-c", code, folder=tmp_path).splitlines())
    assert package.is_relative_to(installed)
    assert not {ROOT, ROOT / "src"} & set(path)

    def files(folder):
        found = (each for each in folder.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
        return {each.relative_to(folder) for each in found}

    assert (package / "py.typed").is_file()
    assert files(package / "demo/examples") == files(ROOT / "examples")
    assert files(package / "cli/new_project") == files(ROOT / "src/standfast/cli/new_project")


@pytest.mark.server
def test_the_demo_passes(installed, tmp_path):
    said = output_of(installed / "bin/standfast", "demo", "handover", "version-skew", folder=tmp_path)
    assert "promises were kept" in said


@pytest.mark.slow  # it builds and installs the wheel
def test_a_new_project_depends_on_the_wheel(installed, tmp_path):
    output_of(installed / "bin/standfast", "new", "greeter", folder=tmp_path)
    [wheel] = installed.glob("*.whl")
    assert dependencies(tmp_path / "greeter") == [f"standfast[webhooks] @ {wheel.as_uri()}"]


def test_a_local_git_url_gets_the_host_that_older_pips_need(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["new", "greeter", "--source", f"git+{tmp_path.as_uri()}@main"]) == 0
    assert dependencies(tmp_path / "greeter") == [
        f"standfast[webhooks] @ git+file://localhost{tmp_path}@main"
    ]


def dependencies(project):
    return tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"]
