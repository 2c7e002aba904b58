"""What reconciling costs, counted in the server's audit log."""

import json
import runpy
from pathlib import Path

import pytest
import yaml

from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import Deployment, StatefulSet
from standfast.kinds.base.wire import decode
from standfast.kinds.batch_v1 import CronJob
from standfast.kinds.core_v1 import ConfigMap, Secret, Service, ServiceAccount
from standfast.kinds.networking_v1 import Ingress, NetworkPolicy
from standfast.kinds.rbac_v1 import Role, RoleBinding
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.reconcile.samples import Gadget, children, workload
from tests.reconcile.steps import config_map, edit, once, until

KINDS = [Deployment, StatefulSet, CronJob, Service, ConfigMap, Secret, ServiceAccount, Role, RoleBinding]
KINDS += [NetworkPolicy, Ingress, Gadget]


def keep(operator, objects, owns):
    passes = []

    @operator.reconcile(Widget, owns=owns, resync=0.05)
    async def handle(obj, ctx):
        for each in objects:
            await ctx.apply(each)
        passes.append(obj)

    return passes


async def assert_quiet_after_the_first_pass(client, run, writes, operator, passes, children):
    await client.create(widget())
    async with run(operator):
        await settled(client)
        await until(lambda: len(passes) >= 3)
    assert len(made := await writes.take()) == children + 1, made
    async with run(operator):
        await until(lambda: len(passes) >= 8)
    assert await writes.take() == []


async def test_a_new_object_costs_two_writes(client, run, writes, operator):
    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(ConfigMap(data={"text": obj.spec.text}))
        obj.status.length = len(obj.spec.text)

    async with run(operator):
        await client.create(widget(text="hello"))
        assert (await settled(client)).status.length == 5
    assert await writes.take() == ["patch configmaps one 201", "patch widgets/status one 200"]


@pytest.mark.parametrize("form", ["typed", "dicts", "undeclared"])
async def test_a_resync_or_a_restart_costs_no_write(client, run, writes, operator, gadgets, form):
    manifests = children()
    objects = list(manifests.values())
    if form == "typed":
        manifests["RoleBinding"]["roleRef"]["apiGroup"] = "rbac.authorization.k8s.io"
        objects = [decode(kind, json.dumps(manifests[kind.__name__]).encode()) for kind in KINDS]
    passes = keep(operator, objects, [] if form == "undeclared" else KINDS)
    await assert_quiet_after_the_first_pass(client, run, writes, operator, passes, len(objects))


async def test_compressed_objects_cost_no_second_write(client, run, writes, operator, gadgets, monkeypatch):
    monkeypatch.setattr("standfast.cache.store.PLAIN_BYTES", -1)
    passes = keep(operator, objects := list(children().values()), KINDS)
    await assert_quiet_after_the_first_pass(client, run, writes, operator, passes, len(objects))


async def test_real_pods_as_templates_cost_no_second_write(client, run, writes, operator, corpus):
    objects = []
    for file in (corpus / "pods").glob("*.yaml"):
        pod = next(each for each in yaml.safe_load_all(file.read_text()) if each and each["kind"] == "Pod")
        objects.append(
            workload(pod["spec"] | {"restartPolicy": "Always"}) | {"metadata": {"name": file.stem}}
        )
    assert objects
    passes = keep(operator, objects, [Deployment])
    await assert_quiet_after_the_first_pass(client, run, writes, operator, passes, len(objects))


async def test_the_example_restarts_without_a_write(client, run, writes):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "website.py"))
    website = example["Website"]
    await install_crds(client, crds_for([website]))
    await client.create(website(metadata=ObjectMeta(name="one"), spec=example["WebsiteSpec"](html="hi")))
    async with run(example["operator"]):
        await settled(client, reason="PodsStarting", kind=website)
    assert len(await writes.take()) == 4
    async with run(example["operator"]) as replica:
        passes = ("controller_runtime_reconcile_time_seconds_count", {"controller": "website"})
        await until(lambda: replica.registry.get_sample_value(*passes))
    assert await writes.take() == []


async def test_a_value_that_the_server_rewrites_is_sent_once(client, run, writes, operator):
    body = workload({"containers": [{"name": "a", "image": "a:1", "imagePullPolicy": ""}]})
    passes = keep(operator, [body], [Deployment])
    await client.create(widget())
    async with run(operator):
        await until(lambda: len(passes) >= 4)
    assert len(await writes.take()) == 2


async def test_a_child_that_is_edited_or_deleted_is_repaired_at_once(client, run, operator):
    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(config_map(a="1", b="2"))

    async with run(operator):
        await client.create(widget())
        await settled(client)
        await client.patch(ConfigMap, "one", {"data": {"a": "edited", "b": None, "theirs": "3"}})
        await once(client, ConfigMap, "one", lambda child: child.data == {"a": "1", "b": "2", "theirs": "3"})
        await client.delete(ConfigMap, "one")
        await once(client, ConfigMap, "one", lambda child: child.data == {"a": "1", "b": "2"})


async def test_a_field_that_is_no_longer_given_is_removed(client, run, operator):
    @operator.reconcile(Widget, owns=[Secret])
    async def handle(obj, ctx):
        await ctx.apply(Secret(string_data=dict.fromkeys(obj.spec.refs, "x")))

    async with run(operator):
        await client.create(widget(refs=["a", "b"]))
        await settled(client)
        await edit(client, refs=["a"])
    assert (await client.get(Secret, "one")).data == {"a": b"x"}
