"""An edit that is replayed on a later version keeps what other writers did meanwhile."""

import copy
import random
import sys

import pytest

from standfast import Model, Operator, Resource, Status
from standfast.client.patches import AmbiguousEdit, replay
from standfast.deploy.crd.definition import crd_for
from standfast.kinds import ObjectMeta
from tests.harness.crds import temporary_crds
from tests.harness.in_process import settled
from tests.harness.widgets import GROUP
from tests.reconcile.steps import Gate


def parent(gateway, controller, **conditions):
    listed = [{"type": type_, "status": status} for type_, status in conditions.items()]
    return {"parentRef": {"name": gateway}, "controllerName": controller, "conditions": listed}


def named(name, **more):
    return {"name": name, **more}


CASES = {
    "both add": ([named("a")], [named("a"), named("o")], [named("a"), named("t")], [*map(named, "ato")]),
    "both add the same": (["a"], ["a", "b"], ["a", "b"], ["a", "b"]),
    "both add one name": ([], [named("a", x=1)], [named("a", y=2)], [named("a", x=1, y=2)]),
    "one name in two namespaces": (
        [],
        [named("a", namespace="o")],
        [named("a", namespace="t")],
        [named("a", namespace="t"), named("a", namespace="o")],
    ),
    "addresses of one type": (
        [],
        [{"type": "IP", "value": "o"}],
        [{"type": "IP", "value": "t"}],
        [{"type": "IP", "value": "t"}, {"type": "IP", "value": "o"}],
    ),
    "ours is there, with a default": ([], [{"a": 1}], [{"a": 1, "b": 2}], [{"a": 1, "b": 2}]),
    "scalars": (["a", "b", "c"], ["o", "a", "c"], ["a", "b", "t"], ["o", "a", "t"]),
    "repeated scalars": (["a", "a"], ["a"], ["t", "a"], ["t", "a"]),
    "true is not 1": ([], [True], [1], [1, True]),
    "we sort": ([2, 1], [1, 2], [2, 1, 3], [1, 2, 3]),
    "we clear": (["a"], [], ["a", "t"], ["t"]),
    "we replace what they edit": (
        [named("a", up=True)],
        [named("o", up=True)],
        [named("a", up=False)],
        [named("o", up=True)],
    ),
    "we edit what they remove": ([named("a", x=1, y=1)], [named("a", x=2, y=1)], [], [named("a", x=2, y=1)]),
    "they remove a field": (
        [named("a", x=1, y=1)],
        [named("a", x=2, y=1)],
        [named("a", x=1)],
        [named("a", x=2)],
    ),
    "we remove what they replace": (
        [{"host": "a", "state": "up"}],
        [],
        [{"host": "t", "state": "up"}],
        [{"host": "t", "state": "up"}],
    ),
    "both create a list": ({}, {"l": ["o"]}, {"l": ["t"]}, {"l": ["t", "o"]}),
    "both create a map": ({"m": None}, {"m": {"o": 1}}, {"m": {"t": 1}}, {"m": {"o": 1, "t": 1}}),
    "two controllers on one gateway": (
        [],
        [parent("g", "o", Accepted="True")],
        [parent("g", "t", Accepted="True")],
        [parent("g", "t", Accepted="True"), parent("g", "o", Accepted="True")],
    ),
    "conditions inside a parent": (
        [parent("g", "o", Accepted="False")],
        [parent("g", "o", Accepted="True")],
        [parent("h", "o", Accepted="False"), parent("g", "o", Accepted="False", Seen="True")],
        [parent("h", "o", Accepted="False"), parent("g", "o", Accepted="True", Seen="True")],
    ),
}


@pytest.mark.parametrize("knows_stored", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_both_writers_changes_count(case, knows_stored):
    base, ours, theirs, expected = CASES[case]
    more = {"stored": base} if knows_stored else {}
    assert replay(base, ours, theirs, **more) == expected
    assert replay(base, ours, expected, **more) == expected


def test_their_order_stays_where_we_left_it_as_stored():
    assert replay([2, 1], [2, 1, 3], [1, 2], stored=[2, 1]) == [1, 2, 3]


def test_the_stored_version_tells_a_default_from_a_removal():
    before, after = {"l": ["a"], "m": {"a": 1}}, {"l": ["a", "o"], "m": {"a": 1, "o": 1}}
    assert replay(before, after, {}, stored={}) == after
    assert replay(before, after, {}) == after
    assert replay(before, after, {}, stored=before) == {"l": ["o"], "m": {"o": 1}}


def test_the_stored_version_tells_an_unknown_field_from_an_addition():
    before, latest = {"m": {"a": 1}, "l": ["a"]}, {"m": {"a": 1, "t": 1}, "l": ["a", "t"]}
    assert replay(before, {}, latest, stored=latest | {"l": ["a"]}) == {"l": ["t"]}
    assert replay(before, {}, latest, stored=before) == {"m": {"t": 1}, "l": ["t"]}


class Writers:
    """Makes a document, and random edits of it. Each edit is made by one writer, or by both alike."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def fresh(self):
        return f"{self.rng.getrandbits(48):x}"

    def item(self, style, depth):
        if style == "scalar":
            return self.fresh()
        if style == "list":
            return [self.fresh(), self.fresh()]
        head = {
            "named": {"name": self.fresh()},
            "nameless": {"host": self.fresh()},
            "parent": {"parentRef": {"name": "shared"}, "controllerName": self.fresh()},
        }[style]
        return head | self.fields(depth)

    def fields(self, depth):
        fields = {"up": True, "note": self.fresh(), "spare": self.fresh()}
        if depth:
            fields["map"] = self.fields(depth - 1)
            for style in self.rng.sample(["scalar", "list", "named", "nameless", "parent"], 2):
                fields[style] = [self.item(style, depth - 1) for _ in range(self.rng.randrange(4))]
        return fields

    def some(self, ours, theirs, both):
        return self.rng.choice([(), (ours, both), (theirs, both), (ours, theirs, both)])

    def edit(self, *copies):
        """`copies` are ours, theirs, and the one that gets every edit."""
        note = self.fresh()
        for each in self.some(*copies):
            each["note"] = note
        for each in self.some(*copies):
            del each["spare"]
        for key in list(copies[0]):
            if key == "map":
                self.edit(*(each[key] for each in copies))
            elif isinstance(copies[0][key], list):
                self.edit_items(key, *(each[key] for each in copies))
        for _ in range(2):
            value = self.fresh()
            for each in self.some(*copies):
                each.setdefault("newList", []).append(value)
                each.setdefault("newMap", {})[value] = 1

    def edit_items(self, style, *copies):
        for at in reversed(range(len(copies[0]))):
            if self.rng.random() < 0.3:
                for each in self.some(*copies):
                    del each[at]
            elif isinstance(copies[0][at], dict):
                self.edit(*(each[at] for each in copies))
        for _ in range(2):
            item = self.item(style, 0)
            for each in self.some(*copies):
                each.append(copy.deepcopy(item))
        if self.rng.random() < 0.2:
            self.rng.shuffle(self.rng.choice(copies[:2]))


def unordered(value):
    if isinstance(value, dict):
        return {key: unordered(value[key]) for key in sorted(value)}
    return sorted(map(unordered, value), key=repr) if isinstance(value, list) else value


@pytest.mark.parametrize("knows_stored", [False, True])
@pytest.mark.slow  # a long search
def test_any_two_edits_that_do_not_clash_are_both_made_once(knows_stored):
    for seed in range(300):
        writers = Writers(seed)
        base = writers.fields(depth=2)
        ours, theirs, expected = (copy.deepcopy(base) for _ in range(3))
        writers.edit(ours, theirs, expected)
        given = copy.deepcopy((base, ours, theirs))
        more = {"stored": base} if knows_stored else {}
        merged = replay(base, ours, theirs, **more)
        assert unordered(merged) == unordered(expected), seed
        assert unordered(replay(base, ours, merged, **more)) == unordered(expected), seed
        assert replay(base, ours, ours, **more) == ours, seed
        assert (base, ours, theirs) == given


def calls_made_by(work):
    """Unlike time, this does not depend on the machine's load."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("key", ["name", "host"])
@pytest.mark.parametrize("unchanged", [False, True])
def test_the_cost_grows_with_the_length_alone(key, unchanged):
    def cost(length):
        before = [{key: f"item-{at}", "up": True, "round": 1} for at in range(length)]
        onto = [each | {"hidden": at} for at, each in enumerate(before)]
        after = [each | {"round": 2} for each in before[::-2]]

        def work():
            replayed = replay(before, after, onto, unchanged=unchanged, strict=unchanged)
            assert replayed == [each | {"round": 2} for each in onto[::-2]]

        return calls_made_by(work)

    assert cost(800) < 5 * cost(200)


def test_a_removal_among_many_twins_is_still_ambiguous():
    stored = [{"v": 1, "hidden": at == 70} for at in range(100)]
    with pytest.raises(AmbiguousEdit):
        replay([{"v": 1}] * 100, [{"v": 1}], stored, unchanged=True, strict=True)


class Parent(Model):
    controller_name: str
    notes: list[str] | None = None


class RouteStatus(Status):
    parents: list[Parent] = []  # noqa: RUF012
    zones: dict[str, str] | None = None


class SharedRoute(Resource, group=GROUP, version="v1"):
    status: RouteStatus


async def test_two_controllers_share_a_list_in_a_status(client, run):
    operator, gate = Operator("routes"), Gate()

    @operator.reconcile(SharedRoute)
    async def handle(route, ctx):
        if not gate.reached.is_set():  # a second pass must not be what mends it
            route.status.parents[0].notes = ["ours"]
            route.status.parents.append(Parent(controller_name="ours"))
            route.status.zones = {"a": "ours"}
        await gate.wait()

    async def write(*parents, **more):
        await client.patch(SharedRoute, "one", {"status": {"parents": parents, **more}}, subresource="status")

    async with temporary_crds(client, [crd_for(SharedRoute)]):
        await client.create(SharedRoute(metadata=ObjectMeta(name="one"), status=RouteStatus()))
        await write({"controllerName": "first"}, {"controllerName": "gone"})
        async with run(operator):
            await gate.reached.wait()
            first = {"controllerName": "first", "notes": ["theirs"]}
            await write(first, {"controllerName": "theirs"}, zones={"b": "theirs"})
            gate.open.set()
            status = (await settled(client, kind=SharedRoute)).status
    assert [each.controller_name for each in status.parents] == ["first", "theirs", "ours"]
    assert (status.parents[0].notes, status.zones) == (["theirs", "ours"], {"a": "ours", "b": "theirs"})
