"""Causes, managers and what comes next, where they are easy to get wrong."""

# ruff: noqa: F811
import json
import tracemalloc

import pytest

from standfast import Operator, metadata_only
from standfast.cache.entry import Entry
from standfast.client.address import Key
from standfast.client.errors import Refusal
from standfast.client.http.request import Request
from standfast.kinds import kind_of
from standfast.kinds.core_v1 import ConfigMap
from standfast.reconcile.brake import Brake, Change
from standfast.reconcile.own_writes import OwnWrites
from standfast.reconcile.why import records
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.reconcile.steps import Gate, config_map, edit, once, until
from tests.why.test_why import running, why, widgets  # noqa: F401

KIND = kind_of(Widget)


async def last_pass(why, path):
    async def look():
        passes = (await why("widget/one", "-o", "json")).get("passes", [])
        return next((each for each in passes[-1:] if path in each["causes"][0].get("paths", ())), None)

    return await until(look)


async def test_whoever_owns_the_rest_of_a_map_or_list_is_not_blamed(running, why, client, plane, namespace):
    async def by(manager, path, metadata):
        async with type(client)(plane.kubeconfig, namespace=namespace, field_manager=manager) as other:
            await other.patch(Widget, "one", {"metadata": metadata})
        return (await last_pass(why, path))["causes"][0].get("managers")

    async with running(widgets()):
        await client.create(widget(labels={"a": "1"}))
        await settled(client)
        blamed = [
            await by("first", "metadata.finalizers", {"finalizers": ["a.example/a"]}),
            await by("second", "metadata.labels.b", {"labels": {"b": "1"}}),
            await by("third", "metadata.finalizers", {"finalizers": ["a.example/a", "a.example/b"]}),
            await by("fourth", "metadata.labels.a", {"labels": {"a": None}}),
            await by("fifth", "metadata.finalizers", {"finalizers": ["a.example/a"]}),
        ]
    assert blamed == [["first"], ["second"], ["third"], None, None]


def test_a_record_of_managers_that_cannot_be_read_costs_no_pass():
    key = 'k:{"a":%s}' % ("[" * 9_000 + "]" * 9_000)
    odd = {"manager": "odd", "operation": "Update", "apiVersion": KIND.api_version, "fieldsType": "FieldsV1"}
    odd["fieldsV1"] = {"f:spec": {"f:refs": {key: {}}}}
    before, after = (json.dumps({"metadata": {}, "spec": {"refs": [each]}}).encode() for each in "ab")
    target = (KIND, Key("shop", "one"))
    change = Change(
        target, Entry(before, "", 1), Entry(after, "", 2), managed_fields=json.dumps([odd]).encode()
    )
    (cause,) = records.causes_of(target, "change", {target: change}, "widgets")
    assert (cause.type, cause.object) == ("changed", "Widget shop/one")


async def test_a_fault_in_recording_breaks_no_pass_and_no_write(running, why, client, monkeypatch):
    monkeypatch.setattr(records, "_differing", lambda *_: 1 / 0)
    async with running(widgets()):
        await client.create(widget())
        await settled(client)
        await edit(client, text="new")
        passes = (await why("widget/one", "-o", "json"))["passes"]
    assert {(each["causes"][0]["type"], each["outcome"]) for each in passes} <= {
        ("created", "Reconciled"),
        ("changed", "Reconciled"),
    }


def test_a_refusal_shows_none_of_a_webhooks_words_and_no_endless_name():
    said = {"kind": "Status", "code": 403, "reason": "the password hunter2 is too short"}
    error = Refusal.parse(json.dumps(said).encode()).error("create it")
    write = records.write_of(KIND, Key("shop", "n" * 10**6), "", Request("POST", "", "", 1), None, error)
    assert (write.error, len(write.object) < 400) == ("Forbidden", True)


@pytest.mark.parametrize("where", ["many objects", "many children", "a long pass"])
def test_changes_that_wait_keep_few_records_of_managers(where):
    brake, writes, entry = Brake(KIND), OwnWrites((KIND, Key("", ""))), Entry(b"{}", "", 1)
    tracemalloc.start()
    for number in range(5_000):
        key = Key("shop", str(number))
        change = Change((KIND, key), entry, entry, managed_fields=bytes(4_000))
        if where == "a long pass":
            writes.heard(change)
        else:
            brake.earliest(key if where == "many objects" else Key("shop", "owner"), change, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 2**20


async def test_asking_during_a_pass_does_not_lose_the_timers(running, why, client):
    operator, gate, runs = Operator("maps"), Gate(), []

    @operator.reconcile(ConfigMap)
    async def handle(obj, ctx):
        await gate.wait()

    @operator.every(ConfigMap, 0.05)
    async def tick(obj, ctx):
        runs.append(obj)

    async with running(operator):
        await client.create(config_map("one"))
        await gate.reached.wait()
        assert "a pass is running now" in await why("configmap/one")
        gate.open.set()
        await until(lambda: runs)


async def test_no_pass_is_promised_or_claimed_where_no_handler_runs(running, why, client):
    async with running(widgets()):
        await client.create(widget())
        await settled(client)
        await client.patch(Widget, "one", {"metadata": {"annotations": {"standfast.dev/paused": "a value"}}})
        await settled(client, reason="Paused")
        await last_pass(why, "metadata.annotations.standfast.dev/paused")
        text = await why("widget/one")
        assert text.endswith("\nNext: nothing, until the annotation standfast.dev/paused is removed.\n")
        assert "a value" not in text
        await client.patch(Widget, "one", {"metadata": {"finalizers": ["a.example/a"]}})
        await client.delete(Widget, "one")
        await once(client, Widget, "one", lambda obj: obj.metadata.deletion_timestamp)
        assert (await last_pass(why, "metadata.deletionTimestamp"))["outcome"] == "Skipped"


async def test_an_edit_during_a_pass_is_told_apart_from_what_that_pass_wrote(running, why, client):
    operator, gate = Operator("widgets"), Gate()

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        await gate.wait()

    async with running(operator) as replica:
        await client.create(widget(labels={"a": "1"}))
        await gate.reached.wait()
        await client.patch(Widget, "one", {"metadata": {"labels": {"a": "2"}}})
        await replica.cluster.cache.catch_up()
        gate.open.set()
        (cause,) = (await last_pass(why, "metadata.labels.a"))["causes"]
    assert (cause["paths"], cause["managers"]) == (["metadata.labels.a"], ["by-hand"])


async def test_a_fight_that_is_not_slowed_down_is_named_too(running, why, client, monkeypatch):
    monkeypatch.setattr(Brake, "loop_of", lambda *_: None)  # as when the other side is the one that waits
    monkeypatch.setattr(Brake, "to_report", lambda *_: None)
    await client.create(widget())
    async with running(widgets("left", "a")), running(widgets("right", "b")):

        async def loop():
            return (await why("widget/one", "--lock-name=right", "-o", "json")).get("loop")

        found = await until(loop)
        assert (found["paths"], found["writers"]) == (["data.text"], ["right", "left"])
        await client.patch(Widget, "one", {"metadata": {"annotations": {"standfast.dev/paused": ""}}})

        async def paused():
            return "is removed" in (text := await why("widget/one", "--lock-name=right")) and text

        assert "Write loop" not in await until(paused)


@pytest.mark.parametrize("cached", ["packed", "metadata"])
async def test_the_manager_is_named_however_a_child_is_cached_and_the_cache_keeps_none(
    running,
    why,
    client,
    monkeypatch,
    cached,
):
    monkeypatch.setattr("standfast.cache.store.PLAIN_BYTES", -1)
    operator = Operator("widgets")

    @operator.reconcile(Widget, owns=[metadata_only(ConfigMap) if cached == "metadata" else ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(config_map(text="wanted"))

    async with running(operator) as replica:
        await client.create(widget())
        await settled(client)
        await client.patch(ConfigMap, "one", {"metadata": {"labels": {"a": "1"}}})
        assert (await last_pass(why, "metadata.labels.a"))["causes"][0]["managers"] == ["by-hand"]
        ((_, entry),) = replica.cluster.related[kind_of(ConfigMap)].items()
        assert (bool(entry.packer), entry.all_managers) == (True, b"")
