"""Order, recreation, keeping and a `Ready` that waits, on a real API server. The tests play the kubelet."""

import json

import pytest

from standfast import Client, Operator
from standfast.controllers.templates import TemplateConfig, operator_for
from standfast.kinds import ObjectMeta
from standfast.kinds.batch_v1 import Job
from standfast.kinds.core_v1 import ConfigMap, Pod, Secret
from standfast.testing.replica import eventually
from tests.harness.in_process import operating, settled
from tests.harness.widgets import ready_of
from tests.templates.folders import annotated, config, config_map, outputs, secret, write_folder
from tests.templates.steps import end_job, names, passes_once

pytestmark = pytest.mark.usefixtures("config_crds")

POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: db}\nspec: {containers: [{name: a, image: a}]}\n"
JOB = """apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: {{ values.policy | default("Never") }}
      containers: [{name: a, image: {{ values.image }} }]
"""
BARE = config({"unused": 1})  # the server makes null of a map that an apply empties
SERVER = config_map("server", "image: {{ values.image }}")
MIGRATED = {
    "base/a.yaml": annotated(SERVER, order=1),
    "base/b.yaml": annotated(JOB, recreate=True),
    "base/c.yaml": annotated(config_map('"{{ values.extra | default("extra") }}"', "a: b"), order=1),
}


@pytest.fixture
def folder(tmp_path):
    def folder(files, **settings):
        owns = ["v1/ConfigMap", "v1/Secret", "v1/Pod", "batch/v1/Job"]
        return write_folder(tmp_path / settings.get("version", "2"), files, owns=owns, **settings)

    return folder


async def set_pod(client, ready):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    await client.patch(Pod, "db", {"status": status}, subresource="status")


async def becomes(client, expected):
    async def holds():
        return await outputs(client) == expected

    await eventually(holds, f"{expected}", timeout=10)


async def migrate(client, says, given):
    await says(given, "ChildNotReady")
    await end_job(client, "migrate")
    await says(given)
    return (await client.get(Job, "migrate")).metadata.uid


async def test_an_upgrade_waits_for_a_new_job_and_prunes_only_afterwards(folder, run, client, says):
    before = {"server": {"image": "one"}, "extra": {"a": "b"}}
    upgrade = config({"image": "two", "extra": "new"})
    async with run(operator_for(folder(MIGRATED))):
        assert "/migrate is not ready" in await says(config({"image": "one"}), "ChildNotReady")
        assert await outputs(client) == {}
        first = await migrate(client, says, config({"image": "one"}))

        await says(upgrade, "ChildNotReady")
        assert (await client.get(Job, "migrate")).metadata.uid != first
        await end_job(client, "migrate", "Failed")
        await says(upgrade, "ChildFailed")
        assert await outputs(client) == before

        await client.delete(Job, "migrate")  # to try again
        await migrate(client, says, upgrade)
    assert await outputs(client) == {"server": {"image": "two"}, "new": {"a": "b"}}


async def test_a_problem_anywhere_deletes_no_job_and_writes_nothing(folder, run, client, says, writes):
    async with run(operator_for(folder(MIGRATED))):
        uid = await migrate(client, says, config({"image": "one"}))
        await says(config({"image": "two", "extra": "No Name"}), "Refused")
        assert "would refuse the new" in await says(config({"image": "two", "policy": "Always"}), "Immutable")
        await writes.take()
        await says(config({"image": "two"}, version="3"), "VersionSkew")
        await says(config({"extra": "new"}), "MissingValue")
        assert await writes.take() == ["patch templateconfigs/status one 200"] * 2
        await says(config({"image": "one"}))
    assert (await client.get(Job, "migrate")).metadata.uid == uid
    assert await outputs(client) == {"server": {"image": "one"}, "extra": {"a": "b"}}


async def test_a_finished_job_is_not_run_again_until_its_spec_changes(folder, run, client, says, writes):
    async with run(operator_for(folder(MIGRATED, version="1"))):
        uid = await migrate(client, says, config({"image": "one"}, version="1"))
    async with run(operator_for(folder(MIGRATED))):
        await says(config({"image": "one"}))
    assert (await client.get(Job, "migrate")).metadata.uid == uid
    await client.delete(Job, "migrate")  # as its TTL would
    await writes.take()
    async with run(operator_for(folder(MIGRATED))) as replica:
        await passes_once(replica)
        assert await writes.take() == []
        await migrate(client, says, config({"image": "two"}))
        await migrate(client, says, config({"image": "one"}))


async def test_a_job_with_no_annotation_is_as_any_output(folder, run, client, says):
    async with run(operator_for(folder({"base/a.yaml": JOB}))):
        await says(config({"image": "one"}))
        await end_job(client, "migrate")
        await client.delete(Job, "migrate")
        await eventually(lambda: client.list(Job), "it to be made again")
        await says(config({"image": "two"}), "Immutable")
    assert [each.type for each in (await client.get(TemplateConfig, "one")).status.conditions] == ["Ready"]


async def test_a_job_that_lingers_holds_back_only_what_comes_later(folder, run, client, says):
    files = MIGRATED | {"base/d.yaml": config_map("beside", "image: {{ values.image }}")}
    async with run(operator_for(folder(files))):
        await migrate(client, says, config({"image": "one"}))
        await client.patch(Job, "migrate", {"metadata": {"finalizers": ["example.com/hold"]}})
        await says(config({"image": "two"}), "Recreating")
        await client.delete(ConfigMap, "beside")
        await becomes(client, {"server": {"image": "one"}, "extra": {"a": "b"}, "beside": {"image": "two"}})
        await client.patch(Job, "migrate", {"metadata": {"finalizers": None}})
        await migrate(client, says, config({"image": "two"}))


async def test_while_waiting_later_outputs_are_repaired_but_not_changed(folder, run, client, says):
    files = {
        "base/a.yaml": annotated(POD, order=-1),
        "base/b.yaml": SERVER,
        "base/c.yaml": annotated(config_map("same", "a: b"), order=10),
        "base/d.yaml": secret("login", "a: {{ values.image }}"),
    }
    settled_outputs = {"server": {"image": "one"}, "same": {"a": "b"}}
    async with run(operator_for(folder(files))):
        await says(config({"image": "one"}), "ChildNotReady")
        await set_pod(client, True)
        await says(config({"image": "one"}))
    await set_pod(client, False)
    await client.patch(ConfigMap, "server", {"data": {"image": "by hand"}})
    await client.delete(Secret, "login")
    async with run(operator_for(folder(files))):
        await says(config({"image": "one"}), "ChildNotReady")
        assert (await outputs(client), await names(client, Secret)) == (settled_outputs, ["login"])

        await says(config({"image": "two"}), "ChildNotReady")
        await client.delete(ConfigMap, "same")
        await becomes(client, settled_outputs)
        assert (await client.get(Secret, "login")).data == {"a": b"one"}
        await set_pod(client, True)
        await says(config({"image": "two"}))
    assert (await client.get(Secret, "login")).data == {"a": b"two"}


async def test_ready_waits_for_the_outputs_only_if_asked_and_pruning_does_not(folder, run, client, says):
    async with run(operator_for(folder({"base/a.yaml": POD, "base/b.yaml": SERVER}, version="1"))):
        await says(config({"image": "one"}, version="1"))
    async with run(operator_for(folder({"base/a.yaml": POD}, waitForOutputs=True))):
        assert "/db is not ready: it is Pending" in await says(BARE, "ChildNotReady")
        assert await outputs(client) == {}
        for ready, reason in [(True, "Reconciled"), (False, "ChildNotReady")]:
            await set_pod(client, ready)
            assert ready_of(await settled(client, "one", reason, TemplateConfig)).status == str(ready)


async def test_a_plan_looks_past_the_wait_and_a_pause_stops_it(folder, run, fleet, client, says, namespace):
    async with run(operator_for(folder(MIGRATED))):
        uid = await migrate(client, says, config({"image": "one"}))
    await client.apply(upgrade := config({"image": "two", "extra": "new"}))
    plan = fleet.spawn("plan", ["plan", folder(MIGRATED), "-n", namespace, "-o", "json"])
    assert await plan.ends() == 0
    changes = {(each["action"], each["name"]) for each in json.loads(plan.output)["changes"]}
    assert changes >= {("recreate", "migrate"), ("update", "server"), ("create", "new"), ("delete", "extra")}
    assert (await client.get(Job, "migrate")).metadata.uid == uid

    async with run(operator_for(folder(MIGRATED))):
        await says(upgrade, "ChildNotReady")
        await says(
            upgrade | {"metadata": {"name": "one", "annotations": {"standfast.dev/paused": ""}}}, "Paused"
        )
        await end_job(client, "migrate")
        assert (await outputs(client))["server"] == {"image": "one"}
        await says(upgrade)


KEPT = {
    "base/a.yaml": "{% if values.text | optional %}\n"
    + annotated(config_map("data", "a: {{ values.text }}"), keep="{{ values.keep | default(true) }}")
    + "{% endif %}"
}


async def test_a_kept_output_outlasts_prune_and_its_config_and_is_taken_up_again(
    folder, run, client, says, writes
):
    async def state():
        found = await client.get(ConfigMap, "data")
        return found.metadata.uid, found.data["a"], len(found.metadata.owner_references)

    async with run(operator_for(folder(KEPT))):
        await says(config({"text": "1", "keep": False}))
        uid, _, _ = await state()
        await says(config({"text": "2"}))
        await says(BARE)
        assert await state() == (uid, "2", 0)
        await says(config({"text": "3"}))
        await client.patch(ConfigMap, "data", {"data": {"a": "by hand"}, "metadata": {"annotations": None}})
        await becomes(client, {"data": {"a": "3"}})
    await writes.take()
    async with run(operator_for(folder(KEPT))) as replica:
        await passes_once(replica)
        assert await writes.take() == []
        await client.delete(TemplateConfig, "one")
        await says(config({"text": "4"}))
        assert await state() == (uid, "4", 0)
        await says(config({"text": "5"}))
        await says(BARE)
    async with run(operator_for(folder(KEPT))):
        await says(config({"text": "6", "keep": False}))
        assert await state() == (uid, "6", 1)
        await says(BARE)
    assert await outputs(client) == {}


async def test_keep_removes_an_owner_reference_that_another_manager_shares(folder, run, client, says):
    async with run(operator_for(folder(KEPT))):
        await says(config({"text": "1", "keep": False}))
        references = (await client.get(ConfigMap, "data")).metadata.owner_references
        await client.apply(ConfigMap(metadata=ObjectMeta(name="data", owner_references=references)))
        await says(config({"text": "1"}))
    assert (await client.get(ConfigMap, "data")).metadata.owner_references == []


async def test_keep_takes_nothing_that_is_not_kept_for_this_config(folder, run, client, says):
    await client.create(ConfigMap(metadata=ObjectMeta(name="data"), data={"a": "mine"}))
    async with run(operator_for(folder(KEPT))):
        await says(config({"text": "1"}), "NotOwned")
        await client.delete(ConfigMap, "data")
        await says(config({"text": "1"}))
        await says(config({"text": "2"}, name="two"), "NotOwned")
    assert await outputs(client) == {"data": {"a": "1"}}


async def test_the_garbage_collector_spares_what_is_kept(managed_plane, namespace):
    """The owner is of a built-in kind, since the collector takes up to 30 s to learn of a CRD."""
    operator = Operator("shop")

    @operator.reconcile(Secret, owns=[ConfigMap])
    async def handle(_, ctx):
        for name, keep in [("owned", False), ("kept", True)]:
            child = ConfigMap(metadata=ObjectMeta(name=name, labels={"a": "b"}))
            await ctx.apply(child, keep=keep)

    async with Client(managed_plane.kubeconfig, namespace=namespace) as client:

        async def are(*expected):
            return await names(client, ConfigMap, labels="a=b") + await names(client, Secret) == [*expected]

        await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        await client.create(Secret(metadata=ObjectMeta(name="owner")))
        async with operating(operator, managed_plane.kubeconfig, [namespace]):
            await eventually(lambda: are("kept", "owned", "owner"), "both children")
            await client.delete(Secret, "owner", propagation="Foreground")
            await eventually(lambda: are("kept"), "the rest to go")
