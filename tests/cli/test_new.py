import json
import os
import subprocess
import sys
import tomllib

import pytest

from standfast.cli.main import main
from standfast.cli.source import given_source, recorded_source
from tests.harness.fleet import ROOT


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "says"),
    [
        pytest.param("pytest", "1 passed", marks=pytest.mark.server),
        pytest.param("mypy --strict", "no issues found in 2 source files", marks=pytest.mark.slow),
        ("standfast manifests my_greeter.py --image greeter:1", "greetings.my-greeter.example.com"),
    ],
)
def test_the_project_works_as_it_stands(command, says):
    assert main(["new", "my-greeter"]) == 0
    done = subprocess.run(
        [sys.executable, "-m", *command.split()],
        cwd="my-greeter",
        env={**os.environ, "PYTEST_ADDOPTS": "-W error"},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert says in done.stdout


def test_the_lock_pins_the_versions_that_are_tested_here_and_names_no_place(tmp_path):
    def pins(text):
        return {line.split()[0] for line in text.splitlines() if not line.startswith("#")}

    assert main(["new", "greeter"]) == 0
    lock = (tmp_path / "greeter/requirements.lock").read_text()
    assert pins(lock) <= pins((ROOT / "requirements.lock").read_text()), "run scripts/lock"
    assert all("==" in pin for pin in pins(lock))
    assert "/" not in lock
    renewal = lock.splitlines()[1].lstrip("# ")
    assert renewal in (tmp_path / "greeter/README.md").read_text().splitlines()


@pytest.mark.parametrize("name", ["", "My", "a_b", "a/b", "..", "1st", "é", "a\n", "x" * 64])
def test_a_bad_name_is_refused(name, tmp_path, capsys):
    assert main(["new", name]) == 2
    assert "cannot name a project" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["operator", "class", "yaml", "standfast", "conftest"])
def test_a_name_that_python_uses_is_refused(name, capsys):
    assert main(["new", name]) == 2
    assert f"such as my-{name}" in capsys.readouterr().err


def test_it_fills_an_empty_folder_and_never_overwrites(tmp_path, capsys):
    (tmp_path / "greeter").mkdir()
    assert main(["new", "greeter"]) == 0
    for mine in (tmp_path / "greeter/greeter.py", tmp_path / "plain"):
        mine.write_text("mine")
        assert main(["new", mine.stem]) == 2
        assert "already exists" in capsys.readouterr().err
        assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("https://me:token@git.example/s.git?token=x", "git+https://git.example/s.git"),
        ("git+https://token@git.example/s@v1", "git+https://git.example/s@v1"),
        ("git@git.example:team/s.git", "git+ssh://git@git.example/team/s.git"),
        ("https://git.example/standfast-0.1.0.whl", "https://git.example/standfast-0.1.0.whl"),
        ('https://git.example/a "b"', "git+https://git.example/a%20%22b%22"),
    ],
)
def test_a_url_is_written_without_credentials(given, url, tmp_path):
    assert main(["new", "greeter", "--source", given]) == 0
    project = tomllib.loads((tmp_path / "greeter/pyproject.toml").read_text())["project"]
    assert project["dependencies"] == [f"standfast[webhooks] @ {url}"]
    assert "from=standfast" not in (tmp_path / "greeter/Dockerfile").read_text()


def test_a_path_is_brought_into_the_image_build(tmp_path):
    clone = tmp_path / "my clone"
    (clone / "src/standfast").mkdir(parents=True)
    assert main(["new", "greeter", "--source", "my clone"]) == 0
    assert f'@ {clone.as_uri()}"' in (tmp_path / "greeter/pyproject.toml").read_text()
    assert f'from=standfast,target="{clone}"' in (tmp_path / "greeter/Dockerfile").read_text()
    assert f"--build-context 'standfast={clone}'" in (tmp_path / "greeter/README.md").read_text()

    wheel = clone / "standfast-0.1.0-py3-none-any.whl"
    wheel.touch()
    assert given_source(str(wheel)) == (wheel.as_uri(), clone)


def test_an_install_from_git_is_pinned_to_its_commit():
    def source(url):
        return recorded_source(json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc"}}))

    assert source("https://me:token@git.example/s.git") == ("git+https://git.example/s.git@abc", None)
    assert source(ROOT.as_uri()) == (f"git+{ROOT.as_uri()}@abc", ROOT)


@pytest.mark.parametrize(
    "source", ["", "absent", ".", "a,b", "ftp://git.example/s", "https://", "https://[x"]
)
def test_a_bad_source_is_refused(source, tmp_path, capsys):
    assert main(["new", "greeter", "--source", source]) == 2
    assert "git URL" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
