"""A short soak, and the rules by which any soak is judged."""

import subprocess
import sys

import pytest

from benchmarks.soak.checks import Child, Edits, Leaders, Owner, Usage, growth, warm_and_last
from benchmarks.soak.schedule import Kind, schedule
from tests.harness.fleet import ROOT


@pytest.mark.server
def test_a_short_soak_passes(tmp_path):
    # This seed freezes the leader past its lease, ends a replica in each way, edits and orphans
    # children, and restores etcd.
    flags = ["--seed=151484", "--minutes=0.3", "--faults-per-minute=25", f"--logs={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.soak", *flags], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    figures = dict(line.split(": ", 1) for line in done.stdout.splitlines() if ": " in line)
    assert figures["Faults"].startswith("7 ")
    assert int(figures["Changes of leader"]) >= 1
    assert "orphaning deletes: 1" in figures["Changes"]
    assert int(figures["Changes"].split()[0]) > 30


def test_the_seed_alone_decides_the_faults():
    faults = list(schedule(1, 1200, 7.5))
    assert len(faults) == 150
    assert {each.kind for each in faults} == set(Kind)
    assert list(schedule(1, 80, 7.5)) == faults[:10] != list(schedule(2, 80, 7.5))


def test_only_the_holder_may_write():
    leaders = Leaders()
    leaders.held("a", asked_at=0)
    leaders.wrote("a", 1, "in its term")
    leaders.wrote("a", 3, "before the answer to b")
    leaders.held("b", asked_at=2)
    leaders.wrote("a", 4, "in b's term")
    leaders.wrote("b", 5, "in its term")
    leaders.released()
    leaders.wrote("b", 6, "after the release")
    leaders.held("a", asked_at=7)
    leaders.wrote("a", 8, "in its next term")
    assert [each.split()[1] for each in leaders.first_overlaps] == ["3.00", "4.00", "6.00"]


def test_one_write_in_a_run_is_tolerated_just_after_a_thaw():
    leaders = Leaders()
    leaders.held("b", asked_at=0)
    leaders.thawed("a", 5)
    leaders.wrote("a", 6.5, "a late one")
    assert (leaders.tolerated, leaders.overlaps) == (0, 1)
    leaders.thawed("a", 10)
    leaders.wrote("a", 10.1, "the first")
    leaders.wrote("a", 10.2, "a second")
    leaders.thawed("a", 20)
    leaders.wrote("a", 20.1, "after another thaw")
    assert (leaders.tolerated, leaders.overlaps) == (1, 3)


def test_a_leader_whose_term_a_restore_erased_may_write_until_its_renew_deadline():
    leaders = Leaders()
    leaders.held("b", asked_at=0)
    leaders.term_erased(10)
    leaders.held("a", asked_at=12)
    leaders.wrote("b", 13, "before it can know")
    assert (leaders.tolerated_at_restores, leaders.overlaps) == (1, 0)
    leaders.wrote("c", 13, "never a leader")
    leaders.wrote("b", 15, "past its deadline")
    assert (leaders.tolerated_at_restores, leaders.overlaps) == (1, 2)


def family(edit, secrets=0, uid="first", is_owned=True):
    return {
        "ConfigMap": Child(uid, is_owned, {"edit": str(edit), f"only-in-{edit}": "yes"}),
        "Service": Child(uid, is_owned, {"http": "80"}),
        **{f"Secret {number}": Child(uid, is_owned, {}) for number in range(secrets)},
    }


def served(secrets=0):
    edits = Edits()
    edits.edited("one", 1, secrets, now=0)
    edits.saw({"one": Owner(1, True)}, {"one": family(1, secrets)}, now=0)
    assert edits.problems == []
    return edits


def test_an_edit_is_served_once_child_and_status_both_show_it():
    edits = Edits()
    edits.edited("one", 1, 0, now=0)
    edits.edited("one", 2, 0, now=1)
    edits.saw({"one": Owner(2, True)}, {"one": family(1)}, now=2)
    assert edits.problems
    edits.saw({"one": Owner(1, True)}, {"one": family(2)}, now=3)
    assert edits.problems
    edits.saw({"one": Owner(2, True)}, {"one": family(2)}, now=6)
    assert (edits.problems, sorted(edits.waits)) == ([], [2, 5])


def test_children_must_end_as_given_but_for_what_was_rightly_added():
    edits, data = served(), {"edit": "1", "only-in-1": "yes", "note": "mine"}
    edits.wanted["one"].added_by_hand["note"] = "mine"
    right = family(1) | {"ConfigMap": Child("first", True, data)}
    for wrong in [
        family(1),
        right | {"ConfigMap": Child("first", True, data | {"only-in-0": "yes"})},
        right | {"ConfigMap": Child("first", False, data)},
        right | {"Service": Child("first", True, {"http": "81"})},
        right | {"Secret 0": Child("first", True, {})},
    ]:
        edits.saw({"one": Owner(1, True)}, {"one": wrong}, now=1)
        assert edits.problems
    edits.saw({"one": Owner(1, False)}, {"one": right}, now=2)
    assert edits.problems
    edits.saw({"one": Owner(1, True)}, {"one": right}, now=3)
    assert edits.problems == []


def test_a_wanted_child_that_is_made_anew_was_lost():
    edits, anew = served(secrets=2), family(3, 2, uid="second")
    edits.edited("one", 2, 1, now=1)
    edits.edited("one", 3, 2, now=2)
    children = family(3, 2) | {"Secret 1": anew["Secret 1"]}
    edits.saw({"one": Owner(3, True)}, {"one": children}, now=3)
    assert edits.first_destroyed == []
    edits.saw({"one": Owner(3, True)}, {"one": children | {"Secret 0": anew["Secret 0"]}}, now=4)
    assert edits.first_destroyed == ["By 4.0 s, Secret 0 of one was deleted."]


def test_orphans_must_stay_and_have_no_owner():
    edits = served()
    edits.deleted("one", now=1, orphaning=True)
    edits.saw({}, {"one": family(1)}, now=2)
    assert "still owns" in edits.problems[0]
    edits.saw({}, {"one": family(1, is_owned=False)}, now=3)
    assert (edits.problems, edits.destroyed) == ([], 0)
    edits.saw({}, {}, now=4)
    assert edits.destroyed == 2


def test_a_deleted_object_must_be_cleaned_up_and_stay_gone():
    edits = served()
    edits.deleted("one", now=1)
    edits.saw({"one": Owner(1, True)}, {}, now=2)
    assert "still there" in edits.problems[0]
    edits.saw({}, {}, now=3)
    assert "without its clean-up" in edits.problems[0]
    edits.finalized("one")
    edits.saw({}, {}, now=4)
    assert (edits.problems, edits.wanted, edits.destroyed) == ([], {}, 0)
    edits.saw({}, {"one": family(1)}, now=5)
    assert "back after its deletion" in edits.problems[0]


def test_a_leak_is_told_from_warming_up_and_from_bursts():
    flat = [Usage(min(30 + second, 50), 26 + second % 30) for second in range(1200)]
    assert growth(*warm_and_last(flat)) == []
    leaking = [Usage(50 + second / 200, 26 + second // 60) for second in range(1200)]
    assert [each.split()[0] for each in growth(*warm_and_last(leaking))] == ["Resident", "Descriptors"]
