"""`standfast.lead` among a program's own errors, signal handlers, workers and other locks."""

import signal
import sys
import textwrap

import pytest

import standfast
from standfast.kinds import ObjectMeta
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.locks.steps import LOCK

PROGRAM = """
import asyncio, multiprocessing, os, signal, sys, time, standfast

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
lead = standfast.lead({lock!r}, namespace=sys.argv[1], identity="a", grace=100)

async def main():
{body}

asyncio.run(main())
"""


@pytest.fixture
def start(fleet, namespace):
    def start(body):
        source = PROGRAM.format(lock=LOCK, body=textwrap.indent(textwrap.dedent(body), "    "))
        return fleet.spawn("a", [namespace], program=[sys.executable, "-c", source])

    return start


async def test_a_block_that_fails_on_sigterm_is_reported_and_released(start, fleet):
    program = start("""
        async def work():
            async with lead:
                try:
                    os.kill(os.getpid(), signal.SIGTERM)
                    await asyncio.Future()
                finally:
                    raise ValueError("not " + "flushed")

        await asyncio.gather(work(), asyncio.Future(), return_exceptions=True)
    """)
    assert await program.ends() == 1
    assert "ValueError: not flushed" in program.output
    assert await fleet.holder() == ""


async def test_a_block_that_is_entered_after_sigterm_does_not_hold_up_the_stop(start, fleet):
    program = start("""
        async with lead:
            try:
                signal.raise_signal(signal.SIGTERM)
                await asyncio.Future()
            finally:
                async with standfast.lead("late", namespace=sys.argv[1]):
                    await asyncio.Future()
    """)
    assert await program.ends() == 0
    assert await fleet.holder() == ""


async def test_a_forked_worker_dies_of_sigterm(start):
    program = start("""
        forking = multiprocessing.get_context("fork")
        started = forking.Event()
        async with lead:
            worker = forking.Process(target=lambda: (started.set(), time.sleep(100)))
            worker.start()
            started.wait(10)
            worker.terminate()
            worker.join(5)
            worker.kill()
        print("worker", worker.exitcode)
    """)
    assert await program.ends() == 0
    assert f"worker {-signal.SIGTERM}" in program.output


async def test_a_programs_own_handler_is_left_in_place(start):
    program = start("""
        signal.signal(signal.SIGTERM, lambda *_: print("handled"))
        async with lead:
            signal.raise_signal(signal.SIGTERM)
        print("went on")
    """)
    assert await program.ends() == 0
    assert program.output.splitlines() == ["handled", "went on"]


async def test_after_the_block_sigterm_has_its_usual_effect(start):
    program = start("""
        async with lead:
            pass
        signal.raise_signal(signal.SIGTERM)
    """)
    assert await program.ends() == -signal.SIGTERM


async def test_a_second_sigterm_exits_without_releasing(start, fleet):
    program = start("""
        async with lead:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(0.5)
            signal.raise_signal(signal.SIGTERM)
    """)
    assert await program.ends() == 1
    assert await fleet.holder() == "a"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
async def test_a_signal_and_its_echo_are_one_stop(start, fleet, name):
    program = start(f"""
        async with lead:
            signal.raise_signal(signal.{name})
            signal.raise_signal(signal.{name})
            try:
                await asyncio.Future()
            except asyncio.CancelledError:
                print("cancelled", flush=True)
                raise
    """)
    assert await program.ends() == (0 if name == "SIGTERM" else -signal.SIGINT)
    assert program.output.startswith("cancelled")
    assert await fleet.holder() == ""


@pytest.mark.parametrize(("lost", "kept"), [("outer", "inner"), ("inner", "outer")])
async def test_losing_either_of_two_locks_fences_the_block_and_releases_the_other(
    plane, client, fleet, namespace, lost, kept
):
    where = {"namespace": namespace, "kubeconfig": plane.kubeconfig}
    with pytest.raises(standfast.LeadershipLost, match="usurper holds it"):
        async with standfast.lead("outer", **where), standfast.lead("inner", **where):
            try:
                await client.patch(Lease, lost, {"spec": {"holderIdentity": "usurper"}})
                await eventually(lambda: False, "the block to be cancelled")
            finally:
                with pytest.raises(standfast.LeadershipLost):
                    await client.create(ConfigMap(metadata=ObjectMeta(name="late")))
    assert (await fleet.lease(kept)).spec.holder_identity == ""
