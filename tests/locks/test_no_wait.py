"""`standfast exec --no-wait`."""

from datetime import timedelta

import pytest

from standfast.kinds import ObjectMeta
from standfast.kinds.coordination_v1 import Lease, LeaseSpec
from standfast.support import clock
from tests.harness.proxy import forever, refusal
from tests.locks.steps import LOCK, NO_POLLING_FLAGS, is_untouched, make_lock, make_pod, set_status

HELD = 75
QUICK = ["--lease-duration=2s", "--renew-deadline=1s", "--retry-period=200ms"]
FOR_LIFE = "--election=for-life"


@pytest.fixture
def collects():
    """The garbage collector has no part in this."""
    return False


@pytest.fixture
def job(fleet, namespace):
    def job(*flags, script="exit 7", pod="", **options):
        arguments = ["exec", "--name", LOCK, "-n", namespace, "--no-wait", *NO_POLLING_FLAGS, *flags]
        return fleet.spawn("job", [*arguments, "--", "sh", "-c", script], env={"POD_NAME": pod}, **options)

    return job


async def lease_of_another(client, clock_offset, duration):
    renewed = clock.wall_time() + timedelta(hours=clock_offset)
    spec = LeaseSpec(holder_identity="other", lease_duration_seconds=duration, renew_time=renewed)
    return await client.apply(Lease(metadata=ObjectMeta(name=LOCK), spec=spec))


@pytest.mark.parametrize("election", ["--election=lease", FOR_LIFE])
async def test_it_gives_way_to_a_live_run_and_not_to_a_dead_one(job, client, election):
    await make_pod(client, "first")
    first = job(election, script="sleep 100", pod="first")
    await first.logs("Leading")
    second = job(election, pod="me")
    assert await second.ends() == HELD
    assert "first" in second.logged("The command is not run")[0]["message"]
    assert not first.logged("Lost the lock")

    first.kill()
    await set_status(client, "first", phase="Failed")
    assert await job(election, pod="me").ends() == 7


async def test_in_one_pod_it_tells_a_live_run_from_a_dead_one(job):
    first = job(FOR_LIFE, script="sleep 100", pod="me")
    await first.logs("Leading")
    second = job(FOR_LIFE, "--conflict-exit-code=0", pod="me")
    assert await second.ends() == 0
    assert not first.logged("Lost the lock")

    first.kill()
    assert await job(FOR_LIFE, pod="me").ends() == 7


async def test_it_leaves_a_go_programs_lock_in_its_own_pod_alone(job, client):
    lock = await make_lock(client, await make_pod(client, "shared"))
    assert await job(FOR_LIFE, pod="shared").ends() == HELD
    assert await is_untouched(client, lock)


@pytest.mark.parametrize("clock_offset", [-1, 1])
async def test_a_silent_lease_is_waited_out_whatever_its_date(job, client, clock_offset):
    await lease_of_another(client, clock_offset, duration=1)
    run = job()
    assert await run.ends() == 7
    [began], [led] = run.logged("Standing by"), run.logged("Leading")
    assert clock.parse_time(led["time"]) - clock.parse_time(began["time"]) > timedelta(seconds=0.5)


async def test_a_live_holder_whose_clock_is_behind_is_not_overlapped(job, client, fleet):
    await lease_of_another(client, -1, duration=300)
    run = job()
    await run.logs("It looks expired")
    await lease_of_another(client, -1, duration=300)
    assert await run.ends() == HELD
    assert await fleet.holder() == "other"


@pytest.mark.parametrize("fault", ["silence", "refusal"])
async def test_a_lock_out_of_reach_is_a_failure_and_no_wait(job, proxy, fault):
    async def answer(request, forward):
        if fault == "silence":
            await forever()
        return await forward() if request.method == "GET" else refusal(403)

    proxy.on_request = answer
    run = job(*QUICK, *([FOR_LIFE] if fault == "silence" else []), pod="me", kubeconfig=proxy.kubeconfig)
    assert await run.ends() == 1
    assert "the lock could not be taken in 1s" in run.output.splitlines()[-1]


async def test_a_run_that_loses_the_lock_fails_and_is_not_repeated(job, client):
    run = job(script="sleep 100")
    await run.logs("Leading")
    await client.patch(Lease, LOCK, {"spec": {"holderIdentity": ""}})
    assert await run.ends() == 1
    assert "stopped before its end" in run.output.splitlines()[-1]
    assert len(run.logged("Leading")) == 1
