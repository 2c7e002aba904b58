"""The manual's Python and YAML work."""

import importlib
import os
import re
import subprocess
import sys

import pytest
import yaml

from standfast.cli.main import main
from standfast.controllers.templates import TemplateConfig
from standfast.kinds.core_v1 import ConfigMap
from tests.docs import manual
from tests.harness.fleet import ROOT
from tests.testing.kubectl import Kubectl


def python(*arguments, folder):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports files from the test's folder, and forgets them afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def load(name):
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield load
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.slow  # it runs mypy
def test_all_python_passes_mypy(tmp_path):
    names = [path for page in manual.PAGES for path in manual.write_python(page, tmp_path)]
    assert len(set(names)) == len(names), "two pages have a file of the same name"
    # From the checkout, whose cache already holds standfast.
    assert "no issues found" in python("-m", "mypy", "--strict", *names, folder=ROOT)


@pytest.mark.parametrize(
    "page",
    # The other two are run by the tests below.
    [each for each in manual.PAGES if manual.python_files(each) and each.stem not in ("README", "tutorial")],
    ids=lambda page: page.stem,
)
def test_a_page_runs(page, cluster, tmp_path):
    files = manual.write_python(page, tmp_path)
    if tests := [file for file in files if file.name.startswith("test_")]:
        assert " passed" in python("-m", "pytest", *tests, folder=tmp_path)
    for file in files:
        if file not in tests and file.name != "conftest.py":
            printed = python(file, folder=tmp_path).splitlines()
            promised = re.findall(r"print\(.*\)  # (.+)", file.read_text())
            assert [line for line in promised if line not in printed] == []


async def test_the_readmes_operator_reconciles(cluster, load, tmp_path):
    manual.write_python(readme := manual.page("README"), tmp_path)
    widgets = load("widgets")
    [sample] = manual.yaml_texts(readme)
    async with cluster.run(widgets.operator) as running:
        await cluster.client.apply(yaml.safe_load(sample))
        widget = await running.settled(await cluster.client.get(widgets.Widget, "hello"))
        assert widget.status.length == len("Hello")

        assert await cluster.client.delete(ConfigMap, "hello")
        await running.settled(widget)
        assert (await cluster.client.get(ConfigMap, "hello")).data == {"text": "Hello"}


async def test_the_tutorial_can_be_followed(cluster, load, plane, tmp_path):
    tutorial = manual.page("tutorial")
    assert main(["new", "greeter"]) == 0
    for file in tmp_path.glob("greeter/*.py"):
        file.rename(tmp_path / file.name)

    first = load("greeter")
    [sample] = manual.yaml_texts(tutorial)
    async with cluster.run(first.operator) as running:
        await cluster.client.apply(yaml.safe_load(sample))
        await running.settled(await cluster.client.get(first.Greeting, "hello"))
        assert (await cluster.client.get(ConfigMap, "hello")).data == {"text": "Hello, world!"}
    await cluster.client.delete(first.Greeting, "hello")
    await cluster.client.delete(ConfigMap, "hello")

    manual.write_python(tutorial, tmp_path)
    del sys.modules["greeter"]
    await load("test_greeter").test_a_greeting_keeps_its_config_map(cluster)
    await load("test_phrasebook").test_a_greeting_follows_its_phrasebook(cluster)

    printed = python("-m", "standfast", "manifests", "greeter.py", "--image=greeter:1", folder=tmp_path)
    kubectl = Kubectl(plane.binary("kubectl"), plane.kubeconfig)
    accepted = kubectl(
        "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f-", stdin=printed
    )
    assert "deployment.apps/greeter" in accepted


@pytest.mark.parametrize(
    "text",
    [pytest.param(text, id=page.stem) for page in manual.PAGES for text in manual.blocks(page, "yaml")],
)
async def test_a_yaml_block_is_accepted(text, cluster, plane):
    documents = list(yaml.safe_load_all(text))
    assert all(isinstance(each, dict | list) for each in documents)
    if objects := [each for each in documents if "apiVersion" in each]:
        await cluster.install(TemplateConfig)
        kubectl = Kubectl(plane.binary("kubectl"), cluster.kubeconfig)
        kubectl("create", "--dry-run=server", "--validate=strict", "-f-", stdin=yaml.safe_dump_all(objects))
