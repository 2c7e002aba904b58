import random

import pytest

from standfast.reconcile.queue import Result, WorkQueue

RESYNC = 60
FAILED = Result(failed=True)


@pytest.fixture
def queue():
    return WorkQueue(RESYNC, random.Random(0))


def serve(queue, now, result=Result()):  # noqa: B008
    key = queue.take(now)
    queue.done(key, result, now)
    return key


def test_changes_during_a_pass_earn_one_more(queue):
    queue.add("web")
    assert queue.take(0) == "web"
    queue.add("web")
    queue.add("web")
    assert queue.take(1) is None
    queue.done("web", Result(), 2)
    assert serve(queue, 2) == "web"
    assert queue.take(2) is None


def test_an_edit_takes_its_object_out_of_the_backlog_and_ahead_of_it(queue):
    for key in "abc":
        queue.add_at_start(key)
    queue.add("c")
    assert [serve(queue, 0) for _ in range(3)] == ["c", "a", "b"]
    assert queue.take(0) is None


def test_the_backlog_gets_one_slot_in_ten(queue):
    for number in range(100):
        queue.add_at_start(("old", number))
        queue.add(("edited", number))
    assert [serve(queue, 0)[0] for _ in range(30)] == (["edited"] * 9 + ["old"]) * 3


def test_retries_slow_down_until_a_success(queue):
    queue.add("web")
    now, pauses = 0, []
    for result in [FAILED, FAILED, FAILED, Result(after=1), FAILED]:
        serve(queue, now, result)
        pauses.append(queue.next_due() - now)
        now = queue.next_due()
    assert pauses == pytest.approx([0.05, 0.1, 0.2, 1, 0.05])


@pytest.mark.parametrize("result", [FAILED, Result(after=3600), Result(failed=True, after=3600)])
def test_neither_backoff_nor_requeue_postpones_a_resync(queue, result):
    queue.add("web")
    now = 0
    for _ in range(100):
        assert serve(queue, now, result) == "web"
        assert now < queue.next_due() <= now + RESYNC
        now = queue.next_due()


def test_an_edit_does_not_wait_for_a_retry(queue):
    queue.add("web")
    serve(queue, 0, FAILED)
    assert queue.take(0) is None
    queue.add("web")
    assert queue.take(0) == "web"


def test_an_object_that_keeps_failing_gives_way_to_edits(queue):
    queue.add("broken")
    for now in range(4):
        serve(queue, now, FAILED)
    queue.add("first")
    assert serve(queue, 10) == "first"  # the retry is due by now
    queue.add("second")
    assert [serve(queue, 10), serve(queue, 10)] == ["second", "broken"]


def test_objects_that_start_together_do_not_resync_together(queue):
    for key in range(100):
        queue.add_at_start(key)
        serve(queue, 0)
    assert 20 < len(list(iter(lambda: queue.take(0.75 * RESYNC), None))) < 80


def test_a_key_that_is_gone_is_forgotten_unless_it_came_back(queue):
    queue.add("web")
    queue.take(0)
    queue.add("web")
    queue.done("web", Result(gone=True), 0)
    assert serve(queue, 0, Result(gone=True)) == "web"
    assert queue.next_due() is None


def test_replaced_timers_do_not_pile_up(queue):
    queue.add("quiet")
    serve(queue, 0, Result(after=1))
    for _ in range(5000):
        queue.add("busy")
        serve(queue, 0)
    assert len(queue._heap) < 1100
    assert queue.take(1) == "quiet"


class Schedule:
    """Drives a queue at random, beside a plain account of what it owes."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.queue = WorkQueue(RESYNC, random.Random(seed))
        self.now = 0.0
        self.running = {}  # since when
        self.edited = set()
        self.due = {}  # the latest time at which each idle key must be on offer
        self.backlog_passed_over = 0
        self.edits_passed_over = 0
        for key in range(self.rng.randrange(40)):
            self.queue.add_at_start(key)
            self.due[key] = 0.0

    def wait(self):
        self.now += self.rng.choice([0.01, 0.01, 1, 20])

    def edit(self):
        key = self.rng.randrange(40)
        self.queue.add(key)
        self.edited.add(key)

    def take(self):
        edits = self.edited - self.running.keys()
        overdue = {key for key, due in self.due.items() if due <= self.now}
        key = self.queue.take(self.now)
        if key is None:
            assert not edits and not overdue, "a key is lost"
            assert not self.due or self.now < self.queue.next_due() <= min(self.due.values())
            return False
        assert key not in self.running, "two passes on one key"
        assert key in edits or key in self.due, "a key that is gone came back"
        self.check_shares(key, edits, overdue)
        self.running[key] = self.now
        self.edited.discard(key)
        self.due.pop(key, None)
        return True

    def check_shares(self, key, edits, overdue):
        # A failure or a requeue may count as a change, so only schedules without them have two plain lanes.
        if self.is_plain:
            is_edit = key in edits
            self.backlog_passed_over = self.backlog_passed_over + 1 if is_edit and overdue - edits else 0
            self.edits_passed_over = self.edits_passed_over + 1 if edits and not is_edit else 0
            assert self.backlog_passed_over <= 9, "the backlog starves"
            assert self.edits_passed_over <= 1, "edits wait for the backlog"

    def finish(self):
        if not self.running:
            return
        key = self.rng.choice(sorted(self.running))
        results = [Result(), Result(), Result(gone=True)]
        if not self.is_plain:
            results += [FAILED, FAILED, Result(after=0.5), Result(after=900), Result(failed=True, after=5)]
        result = self.rng.choice(results)
        since = self.running.pop(key)
        self.queue.done(key, result, self.now)
        if not result.gone:
            self.due[key] = min(since + RESYNC, self.now + (result.after or RESYNC))

    def run(self, is_plain):
        self.is_plain = is_plain
        steps = [self.wait, self.edit, self.take, self.finish]
        weights = [self.rng.uniform(0.2, 1) for _ in steps]
        for step in self.rng.choices(steps, weights, k=1500):
            step()
        while self.running:
            self.finish()
        self.now += RESYNC
        while self.take():
            pass
        assert not self.due and not self.edited


@pytest.mark.parametrize("is_plain", [True, False])
def test_generated_schedules_keep_every_promise(is_plain):
    for seed in range(60):
        try:
            Schedule(seed).run(is_plain)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
