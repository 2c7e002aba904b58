"""Every loop has a brake, which a person's edit does not wait for."""

import asyncio
import itertools
import json
import math
import time
import uuid

import pytest

from standfast import Client, Operator, Waiting
from standfast.cache.entry import entry_for, meta_of
from standfast.client.address import Key
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import kind_of
from standfast.kinds.core_v1 import ConfigMap
from standfast.kinds.events_v1 import Event
from standfast.kinds.rbac_v1 import ClusterRole
from standfast.reconcile import brake
from standfast.reconcile.brake import Brake, Change
from standfast.testing.replica import eventually
from tests.harness.in_process import operating
from tests.harness.widgets import Widget, ready_of, widget
from tests.reconcile.histories import data, write_as
from tests.reconcile.steps import barrier, config_map, edit, once, until

ONE = Key("shop", "one")
CHILD = (kind_of(ConfigMap), ONE)


def entry(**data):
    raw = json.dumps({"metadata": {"name": "one"}, "data": data}).encode()
    return entry_for(raw, meta_of(raw), "ours")


@pytest.mark.parametrize("theirs", [lambda number: "theirs", str], ids=["steady", "stamped"])
def test_within_ten_seconds_a_fight_is_down_to_one_write_in_twenty(theirs):
    slowing, now, times, ours = Brake(kind_of(Widget)), 0.0, [], entry(text="ours")
    while (
        now := slowing.earliest(ONE, Change(CHILD, ours, entry(text=theirs(len(times)))), now + 0.01)
    ) < 120:
        slowing.end_pass(ONE, slowing.begin_pass(ONE), {CHILD: ours.raw}, [], now)
        times.append(now)
    assert len([each for each in times if each < 20]) <= 15
    late = [later - earlier for earlier, later in itertools.pairwise(times) if later > 10]
    assert len(late) > 2
    assert min(late) >= 20
    edited = times[-1] + 3
    assert (
        slowing.earliest(ONE, Change(CHILD, entry(text="theirs"), entry(text="a person's")), edited) == edited
    )


def test_a_rollout_in_steps_is_not_slowed_down():
    slowing, now = Brake(kind_of(Widget)), 0.0
    for step in range(100):
        for progress, writes in (("begun", {}), ("done", {CHILD: entry(step=str(step + 1)).raw})):
            now += 0.01
            change = Change(CHILD, entry(step=str(step)), entry(step=str(step), progress=progress))
            assert slowing.earliest(ONE, change, now) == now
            slowing.end_pass(ONE, slowing.begin_pass(ONE), writes, [], now)


@pytest.mark.parametrize("period", [0.1, 0.5, 1.0, 1.9, 3.0])
def test_following_a_writer_that_does_not_answer_us_is_no_loop(period):
    def state(seen, echo):
        raw = json.dumps({"metadata": {"name": "one"}, "status": {"seen": seen, "echo": echo}}).encode()
        return entry_for(raw, meta_of(raw), "ours")

    slowing, primary, echo, due, waits = Brake(kind_of(Widget)), (kind_of(Widget), ONE), 0, math.inf, []
    for seen in range(1, 200):
        now = seen * period
        due = min(due, slowing.earliest(ONE, Change(primary, state(seen - 1, echo), state(seen, echo)), now))
        if due < now + period:
            causes = slowing.begin_pass(ONE)
            assert not ((loop := slowing.to_report(ONE, causes)) and loop.is_certain)
            slowing.end_pass(ONE, causes, {primary: state(seen, seen).raw}, [], due)
            waits.append(due - (echo + 1) * period)
            echo, due = seen, math.inf
    assert max(waits) <= 2.1


@pytest.fixture
def short_pauses(monkeypatch):
    """The first pause ends, so that the loop is reported. The second outlasts the test."""
    monkeypatch.setattr(brake, "_PAUSES", (0.3, 600.0))
    monkeypatch.setattr(brake.Loop, "is_certain", property(lambda loop: loop.pause > 0))


async def report(client, namespace):
    async def look():
        return [each.note for each in await client.list(Event) if each.reason == "WriteLoop"]

    return (await eventually(look))[0]


async def assert_at_rest(client, writes, most, reason="Reconciled"):
    async def is_quiet():
        nonlocal count
        await barrier(client, reason)
        new = [each for each in await writes.take() if "barrier" not in each]
        count += len(new)
        assert count <= most
        return not new

    count = 0
    await until(is_quiet)


@pytest.mark.parametrize(
    "way", ["wait", "fail", "client", "annotation", "adopted", "many", "new names", "new keys", "undone"]
)
async def test_a_stamp_does_not_wake_its_writer_for_ever(
    plane, client, namespace, run, operator, writes, short_pauses, caplog, way
):
    @operator.reconcile(Widget, owns=[ConfigMap], prune=way == "new names")
    async def handle(obj, ctx):
        stamp = {"checkedAt": str(time.time())}
        if obj.metadata.name != "one" or obj.spec.text:
            return
        if way == "annotation":
            await ctx.client.patch(Widget, "one", {"metadata": {"annotations": stamp}})
        elif way == "new keys":
            annotations = dict.fromkeys(obj.metadata.annotations) | {f"at-{time.time()}": ""}
            await ctx.client.patch(Widget, "one", {"metadata": {"annotations": annotations}})
        elif way == "new names":
            ctx.list(ConfigMap)
            await ctx.apply(config_map(f"at-{time.time()}"))
        elif way == "undone":
            await ctx.client.delete(await ctx.apply(config_map()))
        elif way == "client":
            await ctx.client.apply(config_map("one", obj, **stamp))
        else:
            for number in range(children):
                await ctx.apply(config_map(f"one-{number}", **stamp), adopt=True)
            raise KeyError("port") if way == "fail" else Waiting("NotYet", after=30)

    children = {"many": 66, "new names": 2, "undone": 2}.get(way, 1)
    if way == "adopted":
        await write_as(plane, namespace, "kubectl-create", data(checkedAt="0"), "one-0")
    async with run(operator):
        await client.create(widget())
        note = await report(client, namespace)
        assert ("creates or deletes" if way in ("new names", "undone") else "a new value") in note
        assert "new" in way or way == "undone" or "checkedAt of" in note
        assert note in caplog.text
        await assert_at_rest(client, writes, most=20 * children)
        await edit(client, text="by a person")


def applying(name):
    operator = Operator(name)

    @operator.reconcile(Widget, owns=[ConfigMap], labels={"for": name})
    async def handle(obj, ctx):
        await ctx.apply(config_map("shared", text=name, **{name: obj.spec.text}), owned=False)

    return operator


async def test_two_operators_on_one_child(client, namespace, run, writes, short_pauses):
    async with run(applying("left")), run(applying("right")):
        for name in ("left", "right"):
            await client.create(widget(name, {"for": name}))
        note = await report(client, namespace)
        assert note.startswith(("The field manager left ", "The field manager right "))
        assert f"data.text of ConfigMap {namespace}/shared" in note

        async def is_quiet():
            await asyncio.sleep(0.4)  # longer than the first pause
            return not await writes.take()

        await until(is_quiet)
        for name in ("left", "right"):
            await edit(client, name, text="edited")
            await client.patch(ConfigMap, "shared", {"data": {name: "by hand"}})
            await once(client, ConfigMap, "shared", lambda child, name=name: child.data[name] == "edited")
        assert len(await writes.take()) < 25


async def test_two_operators_on_one_kind(client, namespace, run, writes, short_pauses):
    returning, waiting = Operator("returning"), Operator("waiting")
    seen = []

    @returning.reconcile(Widget)
    async def returns(obj, ctx):
        seen.append(("returning", obj.spec.text))

    @waiting.reconcile(Widget)
    async def waits(obj, ctx):
        seen.append(("waiting", obj.spec.text))
        raise Waiting("NotYet")

    async with run(returning), run(waiting):
        await client.create(widget())
        note = await report(client, namespace)
        assert note.startswith(("The field manager returning ", "The field manager waiting "))
        assert "status.conditions[0].status" in note
        for text in "abcdef":
            await client.patch(Widget, "one", {"spec": {"text": text}})
            await until(lambda text=text: {("returning", text), ("waiting", text)} <= set(seen))
    assert len(await writes.take()) < 70


async def test_an_aggregated_role_that_is_given_rules(managed_plane, namespace, short_pauses):

    operator = Operator("widgets")
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": namespace},
        "aggregationRule": {
            "clusterRoleSelectors": [{"matchLabels": {"kubernetes.io/bootstrapping": "rbac-defaults"}}]
        },
        "rules": [],
    }

    @operator.reconcile(Widget, owns=[ClusterRole])
    async def handle(obj, ctx):
        await ctx.apply(role, owned=False)

    async with Client(managed_plane.kubeconfig, namespace=namespace) as client:
        await install_crds(client, crds_for([Widget]))
        await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        async with operating(operator, managed_plane.kubeconfig, [namespace]):
            await client.create(widget())
            note = await report(client, namespace)
        await client.delete(role)
    assert f"clusterrole-aggregation-controller keeps changing rules of ClusterRole {namespace}" in note


async def test_many_edits_in_a_row_are_no_loop(plane, client, namespace, run, operator, short_pauses):
    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(config_map(text=obj.spec.text))
        obj.status.length = len(obj.spec.text)

    await client.create(widget())
    async with (
        run(operator),
        Client(plane.kubeconfig, namespace=namespace, field_manager="kubectl-edit") as kubectl,
    ):
        for length in range(20):
            await edit(client, text="a" * length)
        for _ in range(20):
            await kubectl.patch(ConfigMap, "one", {"data": {"text": "edited"}})
            await once(client, ConfigMap, "one", lambda child: child.data["text"] != "edited")
    assert await client.list(Event) == []


async def test_an_error_whose_text_varies_is_written_once(client, run, operator, writes, monkeypatch):
    passes, error = [], [RuntimeError]

    @operator.reconcile(Widget, resync=0.05)
    async def handle(obj, ctx):
        passes.append(obj)
        raise error[0](f"request {uuid.uuid4()} failed")

    await client.create(widget())
    async with run(operator):
        await until(lambda: len(passes) > 5)
        assert len(await writes.take()) == 1
        error[0] = OSError
        shown = await once(client, Widget, "one", lambda obj: "OSError" in ready_of(obj).message)
        monkeypatch.setattr("standfast.reconcile.visit._SAME_FAILURE", 0)
        await once(client, Widget, "one", lambda obj: ready_of(obj).message != ready_of(shown).message)
