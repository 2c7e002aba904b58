"""A plan misses nothing and invents nothing, whatever the cluster holds and the handlers do."""

import asyncio
import itertools
import json

import msgspec
import pytest

from standfast.client.address import Key
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Secret, ServiceAccount
from standfast.operator.operator import declarations_of
from standfast.plan.changes import changes_in
from standfast.plan.writes import Planned
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.plan import cases
from tests.plan.cases import database, named
from tests.plan.command import changes, plan_in, texts
from tests.reconcile.histories import Giver, data, write_as
from tests.reconcile.test_histories import HELM, HISTORIES

OURS = declarations_of(cases.operator).finalizer


@pytest.fixture
def plan(plane, client, namespace):
    return plan_in(plane, namespace, "tests.plan.cases")


@pytest.fixture
def make(client):
    async def make(**scripts):
        for name, script in scripts.items():
            await client.create(widget(name, text=script))

    return make


def paths(found, kind, name):
    about = [each for each in found["changes"] if (each["kind"], each["name"]) == (kind, name)]
    return [field["path"] for each in about for field in each["fields"]]


async def test_a_child_with_a_history_ends_as_planned(plan, plane, client, namespace, run, tmp_path):
    histories = {f"h{at}": steps[:-1] for at, steps in enumerate(HISTORIES.values())}
    giver = Giver(client, namespace)

    async def take(name, step):
        match step:
            case dict():
                await giver.give(step, name)
            case list():
                kind, key = await giver._address(giver.given[name], name)
                await client._api.patch(kind, key, step, content_type="application/json-patch+json")
            case (how, manifest):
                await write_as(plane, namespace, "earlier", manifest, name, apply=how == HELM)

    async def all_but_the_last(name, steps):
        for step in steps[:-1]:
            await take(name, step)

    async with giver.running(run):
        await asyncio.gather(*itertools.starmap(all_but_the_last, histories.items()))
    for name, (*_, last) in histories.items():
        if isinstance(last, dict):
            if name not in giver.given:
                await client.create(widget(name))
            giver.given[name] = last
        else:
            await take(name, last)
    (given := tmp_path / "given.json").write_text(json.dumps(giver.given))
    before = {name: await giver.live(name) for name in histories}

    _, found, _ = await plan("-o", "json", GIVEN=str(given))
    assert {each["topic"] for each in found["findings"]} <= {"restart", "note"}, found["findings"]
    async with giver.running(run):
        await asyncio.gather(*map(giver.pass_over, histories))
    planned, made = {}, {}
    for title, name in zip(HISTORIES, histories, strict=True):
        kind, _ = await giver._address(giver.given[name], name)
        states = [json.dumps(each).encode() for each in (before[name], await giver.live(name))]
        real = changes_in(Planned(kind, Key(namespace, name), "", *states, ""))
        made[title] = [msgspec.json.encode(field).decode() for each in real for field in each.fields]
        ours = [each for each in found["changes"] if (each["kind"], each["name"]) == (kind.name, name)]
        planned[title] = [msgspec.json.encode(field).decode() for each in ours for field in each["fields"]]
    assert {
        title: (each, made[title]) for title, each in planned.items() if set(each) != set(made[title])
    } == {}
    assert sum(map(bool, made.values())) > 30


async def test_a_workload_that_is_made_again_shows_just_what_differs(plan, make, client):
    await client.create(named("same", database("old", "A")))
    await client.create(named("fewer", database("old", "A", "B")))
    await client.create(named("by-hand", database("old", "A")))
    await make(same="renames_service", fewer="renames_service", **{"by-hand": "deletes_and_makes"})
    _, found, _ = await plan("-o", "json")
    assert set(texts(found, "recreate")) == {"same", "fewer", "by-hand"}, found["findings"]
    assert texts(found, "restart") == {
        "fewer": "Its Pod template changes: env[B].",
        "by-hand": "Its Pods go with it.",
    }
    assert [each for each in paths(found, "StatefulSet", "same") if "owner" not in each] == [
        "spec.serviceName"
    ]


async def test_a_secrets_value_is_struck_from_other_objects(plan, make, client):
    for name, password in (("changer", "hunter2-old"), ("source", "hunter2-copied")):
        await client.create(Secret(metadata=ObjectMeta(name=name), string_data={"password": password}))
    await client.create(named("changer", data(url="db://me:hunter2-old@db")))
    await make(changer="changes_password")
    _, text, _ = await plan("--all")
    assert "db://me:[redacted]@db" in text
    await make(copier="copies_password", reader="reads_many_secrets")
    _, found, _ = await plan("-o", "json")
    assert "data.url" in paths(found, "ConfigMap", "copier")


async def test_writes_that_store_nothing_new_leave_the_plan_empty(plan, make, client, run):
    await client.create(ServiceAccount(metadata=ObjectMeta(name="robot")))
    async with run(cases.operator):
        await make(steady="is_steady")
        await settled(client, "steady")
    status, text, _ = await plan("--exit-code")
    assert status == 0, text


async def test_objects_that_are_being_deleted_or_paused(plan, client):
    for name, finalizer in (("free", OURS), ("stuck", OURS), ("heir", "old.example.com/cleanup")):
        await client.create(
            Widget(metadata=ObjectMeta(name=name, finalizers=[finalizer]), spec=widget().spec)
        )
        await client.delete(Widget, name)
    await client.create(ConfigMap(metadata=ObjectMeta(name="stuck-held", finalizers=["example.com/hold"])))
    await client.delete(ConfigMap, "stuck-held")
    paused = widget("paused", text="shares")
    paused.metadata.annotations = {"standfast.dev/paused": "Mending it."}
    await client.create(paused)
    _, found, _ = await plan("-o", "json")
    assert set(texts(found, "delete")) == {"free", "heir"}
    assert "StillThere" in texts(found, "unknown")["stuck"]
    assert texts(found, "note")["paused"] == "It is paused: Mending it."
    assert {each[1] for each in changes(found)} == {"Widget"}


async def test_what_only_further_passes_would_show_is_unknown(plan, make, client, run):
    async with run(cases.operator):
        await make(pruner="is_steady")
        await settled(client, "pruner", "Error")  # for want of a ServiceAccount, once it has its child
    await client.patch(Widget, "pruner", {"spec": {"text": "labels_itself"}})
    await make(a="shares", b="shares", c="agrees", d="agrees", e="generates_names")
    _, found, _ = await plan("-o", "json")
    unknown = texts(found, "unknown")
    assert (set(unknown), texts(found, "fails")) == ({"pruner", "shared"}, {})
    assert ("prune" in unknown["pruner"], "undoing" in unknown["shared"]) == (True, True)
    assert len([each for each in changes(found) if each[2].startswith("run-")]) == 2


async def test_another_writers_changes_are_not_taken_for_ours(plan, make, client, proxy):
    async def get_in_between(request, forward):
        if request.method == "PATCH" and "/configmaps/" in request.path:
            name = "busy" if "/busy" in request.path else "restless"
            if name == "restless" or next(turns):
                await client.patch(ConfigMap, name, {"data": {"theirs": str(next(numbers))}})
        return await forward()

    turns, numbers = itertools.cycle([True, False]), itertools.count()
    for name in ("busy", "restless"):
        await client.create(named(name, data(a="1")))
    await make(busy="writes_twice", restless="writes_twice")
    proxy.on_request = get_in_between
    _, found, _ = await plan("-o", "json", kubeconfig=proxy.kubeconfig)
    assert (paths(found, "ConfigMap", "busy"), paths(found, "ConfigMap", "restless")) == (["data.ours"], [])
    assert list(texts(found, "unknown")) == ["restless"]


async def test_a_right_that_the_code_does_not_declare_gets_that_fix(plan, make, namespace):
    await make(one="exceeds_its_rights")
    _, text, _ = await plan(f"--service-account={namespace}/nobody")
    assert "It may not create, patch serviceaccounts. Declare that in permissions=, and apply" in text
    assert "secrets. Apply what `standfast manifests` prints." in text


@pytest.mark.parametrize(
    ("lifespan", "words"),
    [
        ("hangs", "lifespan did not start within 1s"),
        ("hangs at its end", "lifespan did not end within 1s"),
        ("fails at its end", "The pool is stuck."),
        ("peeks", "It would read the log of Pod shop/db-0."),
    ],
)
async def test_trouble_in_the_lifespan_is_named(plan, lifespan, words):
    status, out, errors = await plan("--exit-code", "--timeout=1s", LIFESPAN=lifespan)
    assert (status, words in out + errors) == (1, True), out + errors
    assert ("Plan for" in out) == (lifespan != "hangs")


async def test_an_interrupt_inside_a_handler_ends_the_plan_at_once(plan, make):
    await make(one="is_interrupted")
    assert (await plan())[:2] == (130, "")
