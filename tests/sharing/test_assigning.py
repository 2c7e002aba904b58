"""How buckets are divided, and when one may leave a member."""

import json
from random import Random

import pytest

from standfast.cache.entry import Owner
from standfast.client.address import Key
from standfast.kinds.base.resource import kind_of
from standfast.leadership.lease.record import ASSIGNMENT_ANNOTATION, Record
from standfast.leadership.sharing.assigning import Heard, reassigned
from standfast.leadership.sharing.buckets import COUNT, TASKS, bucket_of
from standfast.leadership.sharing.records import Part, Report, assignment_in, merged
from standfast.leadership.sharing.wakes import Outbox, new_wakes
from standfast.reconcile.cached_part import kept_part
from standfast.reconcile.declaration import Declaration
from tests.harness.widgets import GROUP, ClusterWidget, Widget

ALL = frozenset(range(COUNT))


def at_rest(parts, names):
    """With members that do at once as they are told. Also gives how many buckets have left a live one."""
    moves, version = 0, max((each.since for each in parts.values()), default=0)
    for version in range(version + 1, version + 10):  # noqa: B020
        heard = {name: Heard(0, -100, 15) for name in parts}
        for name in names:
            part = parts.get(name, Part(0, 15))
            heard[name] = Heard(version, 0, 15, Report(part.beat, part.since, cached=part.owns | part.awaits))
        parts = reassigned(parts, names[0], heard, version, now=0)
        owned = [bucket for part in parts.values() for bucket in part.owns]
        assert len(owned) == len(set(owned))
        moves += sum(len(part.gives - {TASKS}) for part in parts.values())
    return parts, moves


@pytest.mark.parametrize("seed", range(5))
def test_buckets_end_up_even_by_the_fewest_moves(seed):
    random, parts = Random(seed), {}
    for _ in range(12):
        names = random.sample([f"r{number}" for number in range(70)], random.choice((1, 2, 3, 4, 9, 70)))
        names = list(dict.fromkeys([*names, *list(parts)[: random.randint(0, 3)]]))
        before, (parts, moves) = parts, at_rest(parts, names)
        counts = {name: len(part.serves - {TASKS}) for name, part in parts.items()}
        assert (set(counts), sum(counts.values())) == (set(names), COUNT)
        assert max(counts.values()) - min(counts.values()) <= 1
        assert TASKS in parts[names[0]].serves
        kept = [name for name in names if name in before]
        assert moves == sum(max(0, len(before[name].serves - {TASKS}) - counts[name]) for name in kept)


GIVING = {"a": Part(1, 15, gives=ALL, since=10), "b": Part(1, 15, awaits=ALL)}
READY = Heard(1, 0, 15, Report(1, 0, cached=ALL))


@pytest.mark.parametrize(
    ("giver", "now", "moved"),
    [
        (Heard(2, 0, 15, Report(2, since=10, state="leaving")), 1, ALL),
        (Heard(2, 0, 15, Report(2, since=10, state="leaving", holds=frozenset({3}))), 1, ALL - {3}),
        (Heard(2, 0, 15, Report(2, since=99, state="leaving")), 1, set()),  # from before a restore
        (Heard(2, 0, 15, Report(2, since=9, state="leaving")), 1, set()),  # it has yet to see the order
        (Heard(1, 0, 15, Report(0, since=10, state="left")), 1, set()),  # older than the assignment
        (Heard(1, -13.9, 15), 1, set()),
        (Heard(1, -14, 15), 1, ALL),
        (Heard(1, 0, 15, has_ended=True), 1, ALL),
    ],
)
def test_a_bucket_moves_only_on_the_givers_word_or_when_its_fence_has_closed(giver, now, moved):
    assert reassigned(GIVING, "b", {"a": giver, "b": READY}, 11, now)["b"].serves == moved


def test_a_bucket_stays_until_its_receiver_has_cached_it():
    old = {"a": Part(1, 15, serves=ALL)}
    heard = {"a": Heard(1, 0, 15, Report(1, 1, "leaving", ALL)), "b": Heard(1, 0, 15, Report(1, 1))}
    new = reassigned(old, "a", heard, 1, 0)
    assert (new["a"].serves, new["b"].awaits) == (ALL, ALL)


def test_the_receiver_is_told_what_the_giver_knew_unless_that_one_crashed():
    giver = Heard(2, 0, 15, Report(2, 10, "leaving", knew={"pods": 7}))
    assert reassigned(GIVING, "b", {"a": giver, "b": READY}, 11, 1)["b"].after == {"pods": 7}
    assert reassigned(GIVING, "b", {"a": Heard(1, -20, 15), "b": READY}, 11, 1)["b"].after == {}
    assert merged([{"pods": 7, "jobs": 1}, {"pods": 9}]) == {"pods": 9}


def test_the_buckets_of_objects_never_change():
    assert [bucket_of(Key(*each)) for each in (("default", "web"), ("", "web"))] == [2, 33]


def test_each_wake_is_taken_once_and_a_gap_is_noticed():
    one, two, three = (("pods", "default", name) for name in "abc")
    first = Report(1, woken=2, wakes=(one, two))
    assert new_wakes(None, first) == (one, two)
    assert new_wakes(first, Report(2, woken=2)) == ()
    assert new_wakes(first, Report(2, woken=3, wakes=(two, three))) == (three,)
    assert new_wakes(first, Report(3, woken=4, wakes=(three,))) is None


def test_no_wake_is_pushed_out_before_it_was_stored():
    outbox, last, taken = Outbox(keep=4), None, []
    for number in [*range(600), *range(600)]:
        outbox.add(("pods", "default", str(number)))
    for is_stored in (False, True, True, False, True):
        woken, wakes = outbox.for_report(now=0)
        if is_stored:
            outbox.stored(report := Report(1, woken=woken, wakes=wakes))
            taken += new_wakes(last, report)
            last = report
    assert [name for _, _, name in taken] == list(map(str, range(600)))


def test_an_assignment_that_gives_one_bucket_to_two_counts_for_none():
    def read(buckets):
        members = {
            "a": {"beat": 1, "seconds": 15, "serves": [1]},
            "b": {"beat": 1, "seconds": 15, "gives": buckets},
        }
        notes = {ASSIGNMENT_ANNOTATION: json.dumps({"holder": "a", "members": members})}
        metadata = {"uid": "u", "resourceVersion": "1", "annotations": notes}
        return assignment_in(Record.parse({"metadata": metadata, "spec": {"holderIdentity": "a"}}))

    assert read([2]).owner_of(2) == "b"
    assert read([1]) is read([65]) is None


def test_a_primary_is_also_kept_by_the_replica_of_the_primary_that_controls_it():
    parent, child = Key("", "web"), Key("default", "web")
    declared = [Declaration(ClusterWidget), Declaration(Widget)]
    keeps = kept_part(kind_of(Widget), declared, frozenset({bucket_of(parent)}))
    assert keeps(child, Owner(f"{GROUP}/v1", "ClusterWidget", "web"))
    assert not keeps(child, None)
