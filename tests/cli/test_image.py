"""The image of a project from `standfast new`, built without Docker: see image.py."""

import functools
import os
import shutil
import signal
from pathlib import Path

import pytest
import yaml

from standfast.cli.main import main
from standfast.deploy.install import install_crds
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.cli import image
from tests.harness.fleet import ROOT

KEPT = {
    "helpers.py": "",
    "words/__init__.py": "from . import deep",
    "words/deep/__init__.py": "",
    "words/hello.txt": "Howdy",
}
LEFT_OUT = [
    *(".env", "words/.env", ".env.local", "prod.env", "tls.key", "certs/ca.pem", "kubeconfig"),
    *(".git/config", ".venv/pyvenv.cfg", "venv/lib/module.py", "words/__pycache__/old.pyc"),
    *("conftest.py", "tests/helper.py", "words/test_words.py", "words/tests/data.txt"),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """One that has grown, under a strict umask. Its name makes its module look like a test."""
    monkeypatch.chdir(tmp_path)
    clone = tmp_path / "my clone"
    for name in ("src", "examples"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    project, umask = tmp_path / "test-bed", os.umask(0o077)
    try:
        assert main(["new", project.name, "--source", str(clone)]) == 0
        for name, text in (KEPT | dict.fromkeys(LEFT_OUT, "# private")).items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)
    finally:
        os.umask(umask)
    with (project / "test_bed.py").open("a") as operator:
        operator.write("import helpers, words, importlib.resources as r\n")
        operator.write("assert (r.files(words) / 'hello.txt').read_text() == 'Howdy'\n")
    return project


def test_tests_and_secrets_are_kept_from_the_build(project):
    dockerignore = (project / ".dockerignore").read_text()
    names = [*KEPT, *LEFT_OUT, "test_bed.py", "test_test_bed.py"]
    assert [name for name in names if not image.is_ignored(name, dockerignore)] == [*KEPT, "test_bed.py"]


async def test_the_deployment_runs_from_the_image_as_any_user(
    project, tmp_path, fleet, client, plane, namespace, request
):
    if not image.can_enter_a_root():
        pytest.skip("this user cannot make mounts, change root and change user")
    request.addfinalizer(functools.partial(os.umask, os.umask(0o022)))  # for the base image's folders
    image.write_index(project / "requirements.lock", tmp_path / "index")
    built = image.build(project, tmp_path, tmp_path / "index")

    assert all(number.isdigit() and int(number) for number in built.user.split(":"))
    [packages] = built.root.glob("venv/lib/*/site-packages")
    for folder in (built.at("."), packages):
        assert not [name for name in (*LEFT_OUT, "test_test_bed.py") if (folder / name).exists()]
    assert not [name for name in ("pytest", "hatchling", "pip") if (packages / name).exists()]

    printing = fleet.spawn("manifests", ["manifests", str(project / "test_bed.py"), "--image=test-bed"])
    assert await printing.ends() == 0
    objects = {each["kind"]: each for each in yaml.safe_load_all(printing.output)}
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    command = [*container["command"], "test_bed.py"]
    assert built.cmd == command
    await install_crds(client, [objects["CustomResourceDefinition"]])

    kubeconfig = Path(shutil.copy(plane.kubeconfig, tmp_path / "kubeconfig"))
    kubeconfig.chmod(0o644)
    entry = built.entry(
        mounts={"/kubeconfig": kubeconfig},
        env={"KUBECONFIG": "/kubeconfig"},
        user="1000770000:0",
        read_only=True,
    )
    operator = fleet.spawn("operator", [*command, "-n", namespace, *fleet.lock_flags], program=entry)
    await operator.logs("Leading")
    assert Path(f"/proc/{operator.pid}").stat().st_uid == 1000770000
    greeting = {"apiVersion": "test-bed.example.com/v1", "kind": "Greeting", "metadata": {"name": "hello"}}
    await client.create(greeting | {"spec": {"who": "world"}})
    [made] = await eventually(lambda: client.list(ConfigMap), "the greeting's ConfigMap")
    assert made.data == {"text": "Hello, world!"}
    operator.send_signal(signal.SIGTERM)
    assert await operator.ends() == 0
