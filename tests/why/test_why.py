"""`standfast why`, against replicas in this process."""

import asyncio
import contextlib
import json
import logging
import socket
import time
from datetime import UTC, datetime

import aiohttp
import pytest
import yaml

from standfast import Operator, Stalled, Waiting
from standfast.cli.main import main
from standfast.kinds import ObjectMeta
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.support.clock import format_micro_time
from standfast.support.errors import UsageError
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.long_work import kinds
from tests.long_work.conftest import store_crd  # noqa: F401
from tests.reconcile.steps import config_map, edit, once


@pytest.fixture
def running(plane, client, namespace):
    @contextlib.asynccontextmanager
    async def running(operator, leads=True, **options):
        options = {"namespace": namespace, "lock_namespace": namespace, "grace": 2} | options
        async with operator.running(kubeconfig=plane.kubeconfig, **options) as replica:
            if leads:
                await replica.wait_leading()
            yield replica

    return running


@pytest.fixture
def why(plane, namespace, capsys):
    async def why(*arguments, status=0, kubeconfig=plane.kubeconfig):
        flags = ["-n", namespace, "--lock-namespace", namespace, f"--kubeconfig={kubeconfig}"]
        capsys.readouterr()
        assert await asyncio.to_thread(main, ["why", *flags, *arguments]) == status, capsys.readouterr()
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "json" in arguments else out

    return why


def widgets(name="widgets", text=None, **options):
    operator = Operator(name)

    @operator.reconcile(Widget, owns=[ConfigMap, Secret], **options)
    async def handle(obj, ctx):
        if obj.spec.script == "stamp":
            await ctx.apply(config_map(checkedAt=str(time.time())))
            raise Waiting("NotYet", after=30)
        await ctx.apply(config_map(text=text or obj.spec.text), owned=text is None)
        if obj.spec.script == "secret":
            await ctx.apply(Secret(string_data={"password": obj.spec.text}))
        if obj.spec.script == "invalid":
            await ctx.apply(config_map("NOT VALID"))
        if obj.spec.script == "stall":
            raise Stalled("NoLicence", obj.spec.text)

    return operator


async def test_it_names_what_woke_each_pass_and_what_that_wrote_but_no_value(
    running, why, client, namespace, caplog
):
    caplog.set_level(logging.DEBUG, "standfast.reconcile")
    async with running(widgets()):
        await client.create(widget(text="first value", script="secret"))
        await settled(client)
        await edit(client, text="second value")
        await client.patch(ConfigMap, "one", {"data": {"text": "third value"}})
        await once(client, ConfigMap, "one", lambda obj: obj.data["text"] == "second value")

        async def at_rest():
            answer = await why("widgets/one", "-o", "json")
            return answer["next"][0]["reason"] == "resync" and answer

        answer, text = await eventually(at_rest), await why("Widget/one")
    ours, child = f"Widget {namespace}/one", f"ConfigMap {namespace}/one"
    created, edited, repaired = answer["passes"]
    assert created["causes"] == [{"type": "created", "object": ours}]
    assert [each["verb"] for each in created["writes"]] == ["create", "create", "patch"]
    assert edited["causes"] == [
        {"type": "changed", "object": ours, "paths": ["spec.text"], "managers": ["by-hand"]}
    ]
    assert [each["paths"] for each in edited["writes"][:2]] == [["data.text"], ["data.password"]]
    assert repaired["writes"] == [{"verb": "apply", "object": child, "paths": ["data.text"]}]
    assert 50 < answer["next"][0]["seconds"] <= 60
    cause = f"{child} changed by by-hand: data.text"
    assert f"    woken by  {cause}\n    wrote     apply {child}: data.text\n" in text
    assert f"Woken by {cause}." in caplog.messages
    assert "value" not in text + json.dumps(answer)


async def test_resyncs_retries_and_refusals_are_told_apart(running, why, client):
    await client.create(widget())
    async with running(widgets()):
        await settled(client)
    async with running(widgets(resync=0.2)):

        async def causes(count):
            passes = (await why("widget/one", "-o", "json")).get("passes", [])
            return passes and passes[-1].get("times", 1) > count and passes

        assert (await eventually(lambda: causes(1)))[-1]["causes"] == [{"type": "resync"}]
    async with running(widgets()):
        await edit(client, script="invalid", reason="Error")
        last = (await eventually(lambda: causes(2)))[-1]
        assert (last["causes"], last["writes"][0]["error"]) == ([{"type": "retry"}], "Invalid")
        await client.create(widget("stalled", script="stall", text="a value"))
        await client.create(widget("fine"))
        await settled(client, "stalled", "NoLicence")
        await settled(client, "fine")
        busiest, failing = (await why()).split("Failing:")
    assert busiest.index("/one") < busiest.index("/fine")
    assert ("/one  " in failing, "NoLicence" in failing, "/fine" in failing, "a value" in failing) == (
        True,
        True,
        False,
        False,
    )


async def test_a_timer_shows_its_runs_and_its_next(running, why, client, store_crd):  # noqa: F811
    operator = Operator("stores")

    @operator.every(kinds.Store, 3600)
    async def back_up(obj, ctx): ...

    await client.create(kinds.store())
    long_ago = {"status": {"timers": {"back_up": {"lastRun": "2020-01-01T00:00:00Z"}}}}
    await client.patch(kinds.Store, "one", long_ago, subresource="status")
    async with running(operator):

        async def has_run():
            return "Next: timer back_up in 59m" in (text := await why("store/one")) and text

        assert "(status): status.timers.back_up.lastRun" in await eventually(has_run)


async def test_stamp_and_wait_is_named_as_a_loop(running, why, client, namespace):
    async with running(widgets()):
        await client.create(widget(script="stamp"))

        async def loop():
            return "Write loop" in (text := await why("widget/one")) and text

        await settled(client, reason="NotYet")
        text = await eventually(loop, timeout=10)
        assert "Write loop" in await why()
    assert f"each pass of widgets changes data.checkedAt of ConfigMap {namespace}/one" in text
    assert f"ConfigMap {namespace}/one changed by widgets: data.checkedAt" in text


async def test_a_fight_is_named_with_its_field_and_both_writers(running, why, client, namespace):
    await client.create(widget("shared"))
    async with running(widgets("left", "a")), running(widgets("right", "b")):

        async def loop():
            return (await why("widget/shared", "--lock-name=left", "-o", "json")).get("loop")

        found = await eventually(loop, timeout=10)
        assert (await why("widget/shared")).count("by the operator") == 2
    assert (found["object"], found["paths"]) == (f"ConfigMap {namespace}/shared", ["data.text"])
    assert found["writers"] == ["left", "right"]


async def test_a_standby_says_who_leads_and_a_release_takes_the_note_away(running, why, client):
    async with running(widgets(), identity="first"), running(widgets(), False, identity="second") as standby:

        async def knows():
            return "first_" in (text := await why("widget/one", "--at", standby.why_address)) and text

        assert "stands by" in await eventually(knows)
        async with aiohttp.ClientSession() as session:
            async with session.get(
                f"http://{standby.why_address}/why", headers={"Host": "example.com"}
            ) as answer:
                assert answer.status == 403
            async with session.get(f"{standby.url}/why") as answer:
                assert answer.status == 404
    assert (await client.get(Lease, "widgets")).metadata.annotations == {}


async def test_bad_input_gets_one_line_with_the_fix(running, why, plane, tmp_path):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "nobody"
    (nobody := tmp_path / "nobody").write_text(json.dumps(config))
    async with running(widgets()) as replica:
        probes = replica.url.removeprefix("http://")
        said = {
            "Other leaders handle widgets.test.standfast.dev": await why("gadget/one", status=2),
            "It handles widgets.test.standfast.dev": await why(
                "gadget/one", "--at", replica.why_address, status=2
            ),
            "Check the name and --namespace": await why("widget/absent", status=2),
            "Write KIND/NAME": await why("widget/", status=2),
            "Write HOST:PORT": await why("--at", "nowhere", status=2),
            "not a replica's --why-listen": await why("--at", probes, status=1),
            "Grant that verb": await why("widget/one", status=1, kubeconfig=nobody),
        }
    said["leave out --at"] = await why("--at", replica.why_address, status=1)
    said["standfast locks -A"] = await why("widget/one", status=2)
    assert {words: (line.count("\n"), words in line) for words, line in said.items()} == dict.fromkeys(
        said, (1, True)
    )


@pytest.mark.parametrize("address", ["0.0.0.0:0", "example.com:80", "[::]:0"])
async def test_it_listens_on_loopback_alone(running, address):
    with pytest.raises(UsageError, match="stays on loopback"):
        async with running(widgets(), why_listen=address):
            pass


async def test_a_leader_for_life_is_asked_beside_a_lease_and_one_out_of_reach_is_named(
    running, why, client, namespace, plane, capsys
):
    async def note(lock, **contact):
        contact = {"holder": "x", "host": socket.gethostname(), "kinds": [["widget"]]} | contact
        notes = {"standfast.dev/holder": "x", "standfast.dev/why": json.dumps(contact)}
        await client.create(lock | {"metadata": {"name": contact["kinds"][0][-1], "annotations": notes}})

    await client.create(widget(labels={"shard": "b"}))
    async with (
        running(widgets("first", labels="shard=a")),
        running(widgets("second", labels="shard=b"), election="none") as second,
    ):
        await note({"apiVersion": "v1", "kind": "ConfigMap"}, port=int(second.why_address.split(":")[1]))
        assert "by the operator second" in await why("widget/one")

        spec = {"holderIdentity": "x", "leaseDurationSeconds": 600}
        spec["renewTime"] = format_micro_time(datetime.now(UTC))
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec}
        await note(lease, port=1, pod=f"{namespace}/lost", kinds=[["widget", "lost"]])
        await note(lease, port=99_999, kinds=[["widget", "odd"]])
        flags = [f"--lock-namespace={namespace}", f"--kubeconfig={plane.kubeconfig}"]
        assert await asyncio.to_thread(main, ["why", "widget", *flags]) == 0
    out, err = capsys.readouterr()
    assert "The operator first" in out
    assert (err.count("\n"), "describe pod lost" in err) == (1, True)


async def test_a_note_that_a_former_holder_left_is_not_followed(running, why, client):
    async with running(widgets()):
        held = await client.get(Lease, "widgets")
        held.spec.holder_identity = "one of the first release"
        metadata = ObjectMeta(name="older", annotations=held.metadata.annotations)
        await client.create(Lease(metadata=metadata, spec=held.spec))
        assert "first release" in await why("--lock-name=older", status=2)
