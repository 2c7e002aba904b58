"""The election's rules, as stories."""

from datetime import UTC, datetime

import pytest

from standfast import LeadershipLost
from standfast.leadership.fence import Fence
from standfast.leadership.lease.record import Purpose, Record, lease_for
from standfast.leadership.lease.rules import Candidate, Read, Wait, Write
from standfast.leadership.lock import Lost, Timing
from standfast.support.errors import UsageError

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


class Clock:
    time = 0.0

    def __call__(self):
        return self.time


def record(holder, version="1", duration=15, renewed="1999-01-01T00:00:00.000000Z", transitions=3):
    metadata = {"uid": "u", "resourceVersion": version, "labels": {"kept": "yes"}}
    return Record(
        "u", holder, duration, transitions, "1998-01-01T00:00:00.000000Z", renewed, version, metadata
    )


def leader(clock):
    candidate = Candidate("me", Timing(), clock)
    candidate.saw(None, 0)
    candidate.wrote(candidate.to_acquire(0), record("me"), 0)
    return candidate, candidate.to_acquire(0).fence


def test_a_standby_waits_the_records_duration_by_its_own_clock():
    candidate = Candidate("me", Timing())
    candidate.saw(record("other", duration=40), now=100)  # however old its renewTime
    candidate.saw(record("other", duration=40, version="2"), now=139)  # a label was edited
    assert candidate.to_acquire(139.9) == Wait(140)
    assert candidate.to_acquire(140).purpose is Purpose.ACQUIRE


def test_a_standby_that_was_frozen_reads_again_since_a_restore_may_have_reused_the_version():
    candidate = Candidate("me", Timing())
    candidate.saw(record("other", version="7"), now=0)
    assert isinstance(candidate.to_acquire(40), Read)
    candidate.saw(record("third", version="7"), now=40)
    assert candidate.to_acquire(40) == Wait(42)


def test_a_deleted_lease_is_not_a_released_one():
    candidate = Candidate("me", Timing())
    candidate.saw(record("other"), now=0)
    candidate.saw(None, now=14)
    assert not isinstance(candidate.to_acquire(28.9), Write)
    candidate.saw(None, now=28.9)
    assert candidate.to_acquire(29).base is None


def test_the_deadline_counts_from_when_the_renewal_was_sent():
    clock = Clock()
    candidate, fence = leader(clock)
    renewal = candidate.to_hold(2)
    clock.time = 6
    candidate.wrote(renewal, record("me", "2"), now=6)
    clock.time = 11.99
    assert fence.is_open
    clock.time = 12
    assert not fence.is_open
    assert candidate.to_hold(12) == Lost("it was not renewed within 10s", stop_by=16)


def test_a_renewal_that_is_answered_too_late_reopens_nothing():
    clock = Clock()
    candidate, fence = leader(clock)
    renewal = candidate.to_hold(9)
    clock.time = 10.5
    candidate.wrote(renewal, record("me", "2"), now=10.5)
    assert not fence.is_open
    assert isinstance(candidate.to_hold(10.5), Lost)


def test_a_release_never_blanks_a_successors_lease():
    candidate, _ = leader(Clock())
    release = candidate.to_release(1)
    candidate.outrun(release, 1)
    assert isinstance(candidate.to_release(1), Read)
    candidate.saw(record("successor", "2"), 1)
    assert candidate.to_release(1) is None


def test_a_stop_releases_a_lease_that_was_won_without_an_answer():
    candidate = Candidate("me", Timing())
    candidate.saw(None, 0)
    candidate.to_acquire(0)
    candidate.failed(5)
    assert isinstance(candidate.to_release(6), Read)
    candidate.saw(record("me"), 6)
    assert candidate.to_release(6).purpose is Purpose.RELEASE


@pytest.mark.parametrize(
    ("purpose", "base", "holder", "duration", "acquired", "transitions"),
    [
        (Purpose.ACQUIRE, None, "me", 3, "2026", 0),
        (Purpose.ACQUIRE, record("other"), "me", 3, "2026", 4),
        (Purpose.RENEW, record("me"), "me", 3, "1998", 3),
        (Purpose.RELEASE, record("me"), "", 1, "2026", 3),
    ],
)
def test_the_lease_is_written_as_client_go_writes_it(purpose, base, holder, duration, acquired, transitions):
    lease = lease_for(purpose, base, "me", 2.5, NOON)
    assert lease["spec"].pop("acquireTime").startswith(acquired)
    assert lease["spec"] == {
        "holderIdentity": holder,
        "leaseDurationSeconds": duration,
        "renewTime": "2026-01-02T12:00:00.000000Z",
        "leaseTransitions": transitions,
    }
    assert lease["metadata"] == {"annotations": {}, **(base.metadata if base else {})}


def test_a_write_without_an_answer_stays_in_doubt_into_the_next_term():
    clock = Clock()
    fence = Fence(10, now=clock)
    fence.begin_write()
    assert not fence.is_settled
    fence.end_write(doubt=30)
    fence.close()
    with pytest.raises(LeadershipLost):
        fence.begin_write()
    following = Fence(100, now=clock, after=fence)
    assert not following.is_settled
    clock.time = 30
    assert following.is_settled


@pytest.mark.parametrize(
    "durations", [(10, 10, 2), (15, 2.4, 2), (15, 10, 0), (float("nan"), 10, 2), (1e12, 10, 2)]
)
def test_unsafe_timings_are_refused(durations):
    with pytest.raises(UsageError):
        Timing(*durations)


def test_a_holder_that_was_seen_before_the_campaign_is_not_forgotten():
    candidate = Candidate("me", Timing())
    candidate.looked(record("other"), now=0)
    candidate.saw(None, now=10)
    assert not isinstance(candidate.to_acquire(10), Write)
