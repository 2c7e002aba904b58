"""Bugs are put back, one at a time, and the simulation finds each."""

import dataclasses
import functools
import re

import pytest

from simulation.__main__ import main
from simulation.run import simulate
from standfast.cache.informer import Informer
from standfast.client.http.request import Request
from standfast.leadership.lease.record import Purpose
from standfast.leadership.lease.rules import Candidate
from standfast.leadership.lock import Grant
from standfast.leadership.sharing.assigning import Heard
from standfast.leadership.sharing.rules import Member, Write
from standfast.leadership.sharing.turns import Turns
from standfast.leadership.term import Term
from standfast.reconcile.children import update
from standfast.reconcile.primary import Primary
from standfast.reconcile.tenure import Tenure


async def yes(*arguments):
    return True


def release_before_the_drain(patch):
    cancel = Tenure._cancel

    async def cancel_and_go(self, work):
        if self.term.lost.is_set():
            await cancel(self, work)
        for task in work:
            task.cancel()
        self.term.has_stray_work = False

    patch(Tenure, "_let_finish", yes)
    patch(Tenure, "_cancel", cancel_and_go)


def release_while_a_write_may_land(patch):
    patch(Term, "settled", yes)


def prune_from_a_stale_cache(patch):
    patch(Primary, "is_current", yes)


def fence_timed_from_the_answer(patch):
    wrote = Candidate.wrote

    def from_now(self, write, record, now):
        wrote(self, dataclasses.replace(write, sent_at=now), record, now)

    patch(Candidate, "wrote", from_now)


def fence_asked_before_connecting_only(patch):
    def take_off(self):
        if self.gate:
            self.gate._writes_in_flight += 1
        self.in_flight = True

    patch(Request, "take_off", take_off)


def deleted_lease_taken_for_released(patch):
    saw_none = Candidate._saw_none

    def take_at_once(self, previous, now):
        saw_none(self, previous, now)
        self._free_at = now

    patch(Candidate, "_saw_none", take_at_once)


def term_counted_in_the_lease(patch):
    wrote = Candidate.wrote

    def count(self, write, record, now):
        wrote(self, write, record, now)
        self._grant = self._grant and Grant(record.transitions + 1, self._grant.fence)

    patch(Candidate, "wrote", count)


def watch_never_checked(patch):
    patch(Informer, "audit", yes)


def children_applied_again_by_each_leader(patch):
    patch(update, "is_applied", lambda *arguments: False)


def fence_timed_by_its_own_lease_alone(patch):
    patch(
        Member,
        "deadline",
        property(lambda self: max(self._beats.values(), default=0) + self._timing.renew_deadline),
    )


def bucket_given_before_the_drain(patch):
    patch(Turns, "holds", frozenset())


def member_dropped_when_first_overdue(patch):
    patch(Heard, "is_gone", lambda self, now: now >= self.at + self.seconds / 3)


def lock_released_while_others_serve(patch):
    to_write = Member._to_write

    def release(self, now):
        step = to_write(self, now)
        return (
            Write(Purpose.RELEASE, step.base, {})
            if isinstance(step, Write) and self.report.state == "left"
            else step
        )

    patch(Member, "_to_write", release)


SHARING_BUGS = {
    fence_timed_by_its_own_lease_alone: "past its deadline",
    bucket_given_before_the_drain: "it is the turn of|may both write",
    member_dropped_when_first_overdue: "it is the turn of|may both write",
    lock_released_while_others_serve: "it is the turn of|may both write",
}
BUGS = SHARING_BUGS | {
    release_before_the_drain: "still runs, and it is the turn of",
    release_while_a_write_may_land: "may still land",
    prune_from_a_stale_cache: "which its owner wants",
    fence_timed_from_the_answer: "past its deadline",
    fence_asked_before_connecting_only: "out of turn",
    deleted_lease_taken_for_released: "may both write|it is the turn of",
    term_counted_in_the_lease: "follows",
    watch_never_checked: "after the last fault",
    children_applied_again_by_each_leader: "With nothing to do",
}


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_it_is_found(bug):
    run = functools.partial(simulate, share=bug in SHARING_BUGS)
    with pytest.MonkeyPatch.context() as patch:
        bug(patch.setattr)
        failed = (each for each in map(run, range(1, 101)) if each.failure)
        found = next((each for each in failed if re.search(BUGS[bug], each.failure.text)), None)
    assert found, "25,000 faults have not shown it."
    assert run(found.seed).failure is None


def test_a_failure_prints_its_seed_and_a_short_timeline_and_can_be_repeated(monkeypatch, capsys):
    def printed_by(arguments):
        assert main(arguments) == 1
        return capsys.readouterr().out.splitlines()

    release_before_the_drain(monkeypatch.setattr)
    verdict, advice, *short = printed_by(["--seed", "3"])
    assert re.match(r"Seed \d+ fails the check on drain: replica-\d+'s \w+ for \w still runs", verdict)
    assert 10 < len(short) <= 40
    assert "FAILED" in short[-1]
    again, _, *whole = printed_by(advice.partition("./dev simulate")[2].split())
    assert again == verdict
    assert set(short) < set(whole)
