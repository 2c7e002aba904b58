"""The logind client, over a private bus."""

import asyncio
import contextlib
import subprocess
import sys

import pytest
from dbus_fast import Message, MessageType
from dbus_fast.aio import MessageBus

from standfast.node.shutdown import logind as module
from standfast.node.shutdown.logind import Logind, LogindUnavailable
from tests.node.logind import MANAGER, NAME, PATH, StandInLogind

pytestmark = pytest.mark.timeout(20)


@pytest.fixture
async def stand_in(tmp_path, monkeypatch):
    async with StandInLogind(tmp_path, longest_delay=2.5) as stand_in:
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", stand_in.env["DBUS_SYSTEM_BUS_ADDRESS"])
        yield stand_in


@pytest.fixture
async def logind(stand_in):
    with contextlib.closing(Logind()) as logind:
        await logind.connect()
        yield logind


async def locks(stand_in, logind):
    """Taken and held, once a round trip has shown that the daemon has dropped its own copy."""
    await logind.longest_delay()
    return stand_in.locks_taken, stand_in.locks_held


async def test_the_longest_delay_is_in_seconds(logind):
    assert await logind.longest_delay() == 2.5


async def test_a_new_lock_replaces_the_old_and_release_ends_it(stand_in, logind):
    await logind.inhibit()
    await logind.inhibit()
    assert await locks(stand_in, logind) == (2, 1)
    logind.release()
    logind.release()
    assert await locks(stand_in, logind) == (2, 0)


async def test_no_child_inherits_the_lock(stand_in, logind):
    await logind.inhibit()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, close_fds=False):
        logind.release()
        assert await locks(stand_in, logind) == (1, 0)


async def test_a_refusal_keeps_the_earlier_lock(stand_in, logind):
    await logind.inhibit()
    stand_in.announce(True)
    with pytest.raises(LogindUnavailable, match="OperationInProgress"):
        await logind.inhibit()
    assert await locks(stand_in, logind) == (1, 1)


async def test_a_lock_that_comes_after_the_deadline_is_closed(stand_in, logind, monkeypatch):
    stand_in.answering.clear()
    with monkeypatch.context() as patch, pytest.raises(LogindUnavailable, match="no answer within"):
        patch.setattr(module, "_CALL_TIMEOUT", 0.05)
        await logind.inhibit()
    stand_in.answering.set()
    assert await locks(stand_in, logind) == (1, 0)


async def test_release_gives_up_a_lock_that_is_on_its_way(stand_in, logind):
    inhibiting = asyncio.create_task(logind.inhibit())
    await asyncio.sleep(0)  # the request is sent
    logind.release()
    await inhibiting
    assert await locks(stand_in, logind) == (1, 0)


async def test_announcements_wait_in_order(stand_in, logind):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(logind.next_announcement(), 0.01)
    for value in (True, False, True):
        stand_in.announce(value)
    await logind.longest_delay()
    assert [await logind.next_announcement() for _ in range(3)] == [True, False, True]


@pytest.mark.parametrize("direct", [False, True])
async def test_only_logind_is_believed(stand_in, logind, direct):
    other = await MessageBus(stand_in.env["DBUS_SYSTEM_BUS_ADDRESS"]).connect()
    destination = logind._bus.unique_name if direct else None
    signal = {"message_type": MessageType.SIGNAL, "signature": "b", "body": [True]}
    await other.send(Message(destination, PATH, MANAGER, "PrepareForShutdown", **signal))
    await other.call(Message(NAME, PATH, MANAGER, "Ping"))  # the signal has been routed
    other.disconnect()
    stand_in.announce(False)
    assert await logind.next_announcement() is False


async def test_what_happened_while_disconnected_is_announced(stand_in, logind):
    for value in (True, False):
        logind.close()
        stand_in.announce(value)
        await stand_in.bus.request_name(NAME)  # the signal has been routed
        await logind.connect()
        assert await asyncio.wait_for(logind.next_announcement(), 5) is value


async def test_a_lost_bus_is_reported_and_a_new_one_can_be_joined(stand_in, logind, tmp_path, monkeypatch):
    await logind.inhibit()
    stand_in.daemon.kill()
    for call in (logind.next_announcement, logind.inhibit, logind.longest_delay):
        with pytest.raises(LogindUnavailable, match="system bus"):
            await call()
    assert stand_in.locks_held == 1
    async with StandInLogind(tmp_path) as second:
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", second.env["DBUS_SYSTEM_BUS_ADDRESS"])
        await logind.connect()
        await logind.inhibit()
        assert (stand_in.locks_held, second.locks_held) == (0, 1)
        second.announce(True)
        assert await logind.next_announcement() is True


async def test_a_bus_without_logind(stand_in):
    await stand_in.bus.release_name(NAME)
    with pytest.raises(LogindUnavailable, match="ServiceUnknown"):
        await Logind().connect()


async def test_no_bus(tmp_path, monkeypatch):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/none")
    with pytest.raises(LogindUnavailable, match="Cannot connect to logind"):
        await Logind().connect()


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dbus_fast", None)
    with pytest.raises(LogindUnavailable, match="`node` extra"):
        await Logind().connect()
