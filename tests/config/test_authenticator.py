"""Renewal, against a source that the test holds back and releases."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from standfast.client.config.auth import Authenticator, Credentials, CredentialsError


class Source:
    name = "the test's source"
    timeout = 5.0
    pause = 10.0

    def __init__(self):
        self.outcomes = queue.Queue()
        self.started = threading.Semaphore(0)
        self.fetches = 0

    def fetch(self):
        self.fetches += 1
        self.started.release()
        outcome = self.outcomes.get(timeout=10)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def give(self, lifetime=3600):
        credentials = Credentials((), None)
        self.outcomes.put((credentials, lifetime))
        return credentials


@pytest.fixture
def source():
    return Source()


@pytest.fixture
def authenticator(source):
    return Authenticator(source)


async def waiting_caller(authenticator):
    caller = asyncio.create_task(authenticator.current())
    await asyncio.sleep(0)
    assert not caller.done()
    return caller


def test_loops_in_several_threads_share_one_fetch(source, authenticator):
    all_waiting = threading.Barrier(4, timeout=5)

    async def ask():
        callers = [await waiting_caller(authenticator) for _ in range(20)]
        all_waiting.wait()
        return await asyncio.gather(*callers)

    with ThreadPoolExecutor() as threads:
        loops = [threads.submit(asyncio.run, ask()) for _ in range(3)]
        all_waiting.wait()
        given = source.give()
        assert all(got is given for loop in loops for got in loop.result(timeout=10))
    assert source.fetches == 1


async def test_a_cancelled_caller_takes_nothing_from_the_others(source, authenticator):
    cancelled, patient = await waiting_caller(authenticator), await waiting_caller(authenticator)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    given = source.give()
    assert await patient is given


def test_a_loop_may_end_while_the_fetch_that_it_began_goes_on(source, authenticator, caplog):
    asyncio.run(waiting_caller(authenticator))
    given = source.give()
    assert asyncio.run(authenticator.current()) is given
    assert (source.fetches, caplog.text) == (1, "")


async def test_the_default_executor_is_not_used(source, authenticator):
    await asyncio.get_running_loop().shutdown_default_executor()
    given = source.give()
    assert await authenticator.current() is given


async def test_a_stuck_fetch_meets_a_deadline_and_is_not_doubled(source, authenticator):
    source.timeout = 0.02
    for _ in range(2):
        with pytest.raises(CredentialsError, match=r"from the test's source within 0.02 s"):
            await authenticator.current()
    assert source.started.acquire(timeout=5) and source.fetches == 1
    source.give()


async def test_nobody_waits_for_a_renewal_until_expiry(source, authenticator, skip_ahead):
    old = source.give(lifetime=3600)
    await authenticator.current()
    skip_ahead(3570)
    assert await authenticator.current() is old
    assert source.started.acquire(timeout=5) and source.started.acquire(timeout=5)
    skip_ahead(31)
    caller = await waiting_caller(authenticator)
    new = source.give()
    assert await caller is new


async def test_a_failed_early_renewal_is_only_logged(source, authenticator, skip_ahead, caplog):
    old = source.give(lifetime=3600)
    await authenticator.current()
    skip_ahead(3570)
    source.outcomes.put(CredentialsError("offline"))
    async with asyncio.timeout(5):
        while "offline" not in caplog.text:
            assert await authenticator.current() is old
            await asyncio.sleep(0.001)
    assert await authenticator.current() is old


async def test_failures_earn_growing_pauses(source, authenticator, skip_ahead):
    for _ in range(3):
        source.outcomes.put(RuntimeError("broken"))
    for seconds, fetches in [(0, 1), (0, 1), (11, 2), (11, 2), (11, 3)]:
        skip_ahead(seconds)
        with pytest.raises(CredentialsError, match="RuntimeError: broken"):
            await authenticator.current()
        assert source.fetches == fetches
    skip_ahead(31)
    given = source.give()
    assert await authenticator.current() is given


async def test_a_late_refusal_does_not_discard_newer_credentials(source, authenticator, skip_ahead):
    old, new, _ = source.give(), source.give(), source.give()
    assert authenticator.rejected(await authenticator.current())
    assert await authenticator.current() is new
    skip_ahead(100)
    assert authenticator.rejected(old)
    assert await authenticator.current() is new


async def test_a_server_that_refuses_everything_causes_no_storm(source, authenticator, skip_ahead):
    for _ in range(100):
        source.give()
    for fetches in (2, 3):
        for _ in range(20):
            assert authenticator.rejected(await authenticator.current())
        assert source.fetches == fetches
        skip_ahead(11)
