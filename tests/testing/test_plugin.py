import asyncio
import contextlib
import os
import subprocess
import sys

import pytest

from standfast import Client, Denied, Operator, Ref, Stalled, StandfastError, Waiting
from standfast.client import ApiError, Forbidden
from standfast.controllers.templates import TemplateConfig, operator_for
from standfast.deploy.crd.definition import crd_for
from standfast.kinds import ObjectMeta, Resource
from standfast.kinds.apiextensions_v1 import CustomResourceDefinition
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.support.yaml_output import dump_documents
from standfast.testing.fixture.cluster import open_cluster
from standfast.testing.replica import eventually
from tests.harness.fleet import ROOT
from tests.harness.widgets import Widget, WidgetSpec, widget
from tests.templates import folders


def operator_of(handler, kind=Widget, **options):
    operator = Operator("widgets")
    operator.reconcile(kind, **options)(handler)
    return operator


def config_map(name, text=""):
    return ConfigMap(metadata=ObjectMeta(name=name), data={"text": text})


async def copy_slowly(obj, ctx):
    source = ctx.get(ConfigMap, "source")
    await asyncio.sleep(0.1)  # time for a stale Ready to be seen
    obj.status.served_by = source.data["text"]


async def test_settled_waits_for_changes_to_a_referenced_object_and_for_a_new_run(cluster):
    operator = operator_of(copy_slowly, watches=[Ref(ConfigMap, lambda _: "source")])
    await cluster.install(operator)
    obj = await cluster.client.create(widget())
    for run in "ab":
        await cluster.client.apply(config_map("source", run))
        async with cluster.run(operator) as running:
            assert (await running.settled(obj)).status.served_by == run
            for text in "xyz":
                await cluster.client.apply(config_map("source", text))
                assert (await running.settled(obj)).status.served_by == text
    with pytest.raises(StandfastError, match="has stopped"):
        await running.settled(obj)


async def test_settled_does_not_trust_a_watch_that_lags(cluster, monkeypatch):
    operator = operator_of(copy_slowly, watches=[Ref(ConfigMap, lambda _: "source")])
    await cluster.client.apply(config_map("source", "old"))
    async with cluster.run(operator) as running:
        obj = await running.settled(await cluster.client.create(widget()))
        monkeypatch.setattr("standfast.cache.store.Store.watched", lambda *_: None)
        await cluster.client.apply(config_map("source", "new"))
        assert (await running.settled(obj)).status.served_by == "new"


async def test_a_kind_without_a_status_settles_too(cluster):
    async def mirror(obj, ctx):
        await asyncio.sleep(0.1)
        if not obj.data["text"]:
            raise Waiting("Empty", "Say something.")
        await ctx.apply(Secret(string_data=obj.data))

    async with cluster.run(operator_of(mirror, ConfigMap, owns=[Secret])) as running:
        obj = await running.settled(await cluster.client.apply(config_map("one")), reason="Empty")
        with pytest.raises(AssertionError, match=r"ended as Empty\. Say something"):
            await running.settled(obj, timeout=0.2)
        for text in "ab":
            await running.settled(await cluster.client.apply(config_map("one", text)))
            assert (await cluster.client.get(Secret, "one")).data == {"text": text.encode()}


async def test_a_slow_sibling_holds_nothing_up(cluster):
    release = asyncio.Event()

    async def handler(obj, ctx):
        if obj.metadata.name == "slow":
            await release.wait()

    async with cluster.run(operator_of(handler)) as running:
        slow = await cluster.client.create(widget("slow"))
        await running.settled(await cluster.client.create(widget()))
        with pytest.raises(AssertionError, match="still at work"):
            await running.settled(slow, timeout=0.1)
        release.set()


async def test_a_timeout_shows_conditions_and_errors(cluster):
    async def broken(obj, ctx):
        raise KeyError("colour")

    async def stuck(obj, ctx):
        raise Stalled("InUse", "Someone is connected.")

    operator = operator_of(broken)
    operator.finalize(Widget)(stuck)
    async with cluster.run(operator) as running:
        obj = await running.settled(await cluster.client.create(widget()), reason="Error")
        with pytest.raises(AssertionError) as failure:
            await running.settled(obj, timeout=0.2)
        for part in ("Widget one to be Ready", "Ready=False Error (generation 1) KeyError", "in broken"):
            assert part in str(failure.value)

        await cluster.client.delete(obj)
        await running.settled(obj, reason="InUse")
        with pytest.raises(AssertionError, match=r"waits for: standfast\.dev/widgets"):
            await running.gone(obj, timeout=0.1)


async def peek(obj, ctx):
    with contextlib.suppress(Forbidden):
        await ctx.client.list(Secret)


async def test_a_403_fails_the_test_even_if_the_handler_hides_it(cluster):
    await cluster.install(Widget)
    obj = await cluster.client.create(widget())
    for options, rbac in [({"permissions": {Secret: ["list"]}}, True), ({}, False)]:
        async with cluster.run(operator_of(peek, **options), rbac=rbac) as running:
            await running.settled(obj)
    with pytest.raises(AssertionError, match='cannot list resource "secrets"'):
        async with cluster.run(operator_of(peek)) as running:
            await running.settled(obj)


async def test_an_operator_sees_other_namespaces_only_if_asked(cluster, client):
    async def handler(obj, ctx):
        pass

    operator = operator_of(handler, labels={"test": cluster.namespace})
    elsewhere = await client.create(widget(labels={"test": cluster.namespace}))
    async with cluster.run(operator) as running:
        with pytest.raises(AssertionError, match="has not finished a call"):
            await running.settled(elsewhere, timeout=0.2)
    async with cluster.run(operator, all_namespaces=True) as running:
        await running.settled(elsewhere)


async def test_webhooks_act_only_inside_the_block(cluster, client):
    operator = operator_of(peek, permissions={Secret: ["list"]})

    @operator.validate(Widget)
    async def check(obj):
        if obj.spec.text == "bad":
            raise Denied("Not that.")

    async def is_let_in():
        with contextlib.suppress(ApiError):
            return await cluster.client.create(widget(text="bad"), dry_run=True)

    for name in "ab":
        async with cluster.run(operator) as running:
            with pytest.raises(ApiError, match="Not that"):
                await cluster.client.create(widget(name, text="bad"))
            await running.settled(await cluster.client.create(widget(name)))
            await client.create(widget(name, text="bad"))  # in another namespace
        await eventually(is_let_in, "the webhook to be removed")


async def test_a_template_folder_runs(cluster, tmp_path):
    files = {"base/a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: made}, data: {text: hi}}"}
    folder = folders.write_folder(tmp_path, files, owns=["v1/ConfigMap"])
    async with cluster.run(operator_for(folder)) as running:
        await cluster.client.create(folders.config())
        await running.settled(await cluster.client.get(TemplateConfig, "one"))
    assert (await cluster.client.get(ConfigMap, "made")).data == {"text": "hi"}


async def test_a_crd_from_a_file_counts_over_a_class(cluster, tmp_path):
    class Foreign(Resource, group="plugin.standfast.dev", version="v1"):
        spec: WidgetSpec

    crd = crd_for(Foreign)
    crd["spec"]["names"]["shortNames"] = ["theirs"]
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "Theirs."
    (tmp_path / "crd.yaml").write_text(dump_documents([crd]))
    await cluster.apply(tmp_path)
    await cluster.install(Foreign)
    stored = await cluster.client.get(CustomResourceDefinition, crd["metadata"]["name"])
    assert "Theirs." in repr(stored.spec.versions[0].schema)


async def test_a_client_that_the_test_opens_reaches_its_namespace(cluster):
    async with Client() as own:
        assert (await own.create(config_map("one"))).metadata.namespace == cluster.namespace


async def test_wrong_calls_name_the_fix(cluster, tmp_path):
    (tmp_path / "list.yaml").write_text("- a\n")
    async with cluster.run(operator_of(peek)) as running:
        for call, fix in [
            (running.settled({"kind": "Widget"}), "typed object"),
            (running.settled(config_map("one")), "no handler for ConfigMap"),
            (cluster.install("crd.yaml"), "use apply"),
            (cluster.apply(tmp_path / "list.yaml"), "line 1: an object needs"),
            (cluster.run("folder").__aenter__(), "operator_for"),
            (cluster.mark_available("absent", timeout=0.1), "Deployment absent to exist"),
        ]:
            with pytest.raises(StandfastError, match=fix):
                await call


async def test_a_deployment_becomes_available_under_a_controller_manager_too(managed_plane, tmp_path):
    from examples.website import Website, operator

    async with open_cluster(managed_plane, tmp_path) as cluster, cluster.run(operator) as running:
        await cluster.apply(ROOT / "examples/website.yaml")
        for html in "ab":
            site = await cluster.client.patch(Website, "hello", {"spec": {"html": html}})
            await running.settled(site, reason="PodsStarting" if html == "a" else None)
            deployment = await cluster.mark_available(await cluster.client.get(Deployment, "hello"))
            assert deployment.status.updated_replicas == deployment.status.replicas == 1
            await running.settled(site)


def run_pytest(folder, test, *options):
    (folder / "test_it.py").write_text(test)
    command = [sys.executable, "-m", "pytest", *options]
    environment = {**os.environ, "PYTEST_ADDOPTS": ""}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


def test_the_plugin_imports_nothing_of_standfast_until_it_is_used(tmp_path):
    test = """
import sys
def test_it():
    assert "pytest_standfast" in sys.modules
    assert not {"standfast", "aiohttp"} & set(sys.modules)
"""
    assert "1 passed" in run_pytest(tmp_path, test).stdout


@pytest.mark.server
def test_strict_mode_with_a_controller_manager(tmp_path):
    test = """
import pytest
from standfast.kinds.core_v1 import ServiceAccount
@pytest.mark.asyncio
async def test_it(cluster):
    assert await cluster.client.get(ServiceAccount, "default", namespace="default")
"""
    done = run_pytest(tmp_path, test, "--asyncio-mode=strict", "-o", "standfast_controller_manager=true")
    assert "1 passed" in done.stdout, done.stdout


def test_a_bad_version_gets_one_message(tmp_path):
    done = run_pytest(tmp_path, "def test_it(cluster): pass", "-o", "standfast_kubernetes_version=newest")
    assert "1 error" in done.stdout
    assert "newest" in done.stdout
    assert "_plane.py" not in done.stdout
