"""The last release, to run as real processes beside today's code.

A test file gets the fixture with `from tests.harness.release import release  # noqa: F401`.
"""

import os
import shutil
import subprocess
import sys

import pytest

from tests.harness.fleet import ROOT

COMMIT = "8e499ad70c15"


class Release:
    def __init__(self, folder):
        self.folder = folder
        # Through the environment, so that the processes which it starts are the release's too.
        self.python = ("env", f"PYTHONPATH={folder / 'src'}{os.pathsep}{ROOT}", sys.executable)
        self.program = (*self.python, "-m", "standfast")  # for `fleet.start(..., program=)`

    def output(self, *arguments):
        """What `python` prints, with the release as its standfast."""
        command = [*self.python, *map(str, arguments)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def manifests(self, *arguments):
        return self.output("-m", "standfast", "manifests", *arguments)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "release"
    if not folder.exists():
        if not shutil.which("git"):
            pytest.skip("the last release comes from git, which is not installed")
        archive = subprocess.run(
            ["git", "archive", COMMIT, "src", "examples"], cwd=ROOT, capture_output=True, timeout=60
        )
        if archive.returncode:
            pytest.skip(f"this checkout's history lacks the last release, commit {COMMIT}")
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True, timeout=60)
    found = Release(folder)
    assert found.output("-c", "import standfast; print(standfast.__file__)").startswith(str(folder))
    return found
