import asyncio
import contextlib
import itertools
import signal

from prometheus_client.parser import text_string_to_metric_families

from standfast.client.address import Key
from standfast.kinds.base.wire import plain
from standfast.leadership.lease.record import Record
from standfast.leadership.sharing.buckets import COUNT, bucket_of
from standfast.leadership.sharing.records import assignment_in
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget

SHORT = ["--lease-duration=5s", "--renew-deadline=4s", "--retry-period=500ms"]
# With these, nothing that a test waits for comes by an expiry or a poll.
LONG = ["--lease-duration=600s", "--renew-deadline=400s", "--retry-period=100s"]
NAMES = [f"w{number}" for number in range(24)]


def start(fleet, who, *flags, timing=LONG, shares=True, **options):
    flags = ["--share", *flags] if shares else flags
    return fleet.start(who, *flags, timing=timing, target="tests.sharing.subject", **options)


async def stop(replica):
    replica.send_signal(signal.SIGTERM)
    assert await replica.ends() == 0


async def parts(fleet):
    lease = await fleet.lease()
    assignment = lease and assignment_in(Record.parse(plain(lease)))
    return {name.partition("_")[0]: part for name, part in assignment.members.items()} if assignment else {}


async def divided(fleet, *members):
    """Waits until just these have all the buckets, and none is on its way."""

    async def look():
        found = await parts(fleet)
        is_still = not any(part.gives or part.awaits for part in found.values())
        is_whole = {bucket for part in found.values() for bucket in part.serves} >= set(range(COUNT))
        return set(found) == set(members) and is_still and is_whole and found

    return await eventually(look, f"{members} to share", timeout=40, pause=0.05)


def names_of(part, namespace, names=NAMES):
    return [name for name in names if bucket_of(Key(namespace, name)) in part.serves]


async def create_all(client, names=NAMES, **spec):
    await asyncio.gather(*(client.create(widget(name, **{"text": name} | spec)) for name in names))


async def all_settled(client, names=NAMES):
    for name in names:
        await settled(client, name, timeout=40)


@contextlib.asynccontextmanager
async def editing(client):
    """Edits go on throughout the block, and are all served after it."""

    async def edit():
        for number, name in enumerate(itertools.cycle(NAMES)):
            await client.patch(Widget, name, {"spec": {"text": str(number)}})
            await asyncio.sleep(0.04)

    task = asyncio.create_task(edit())
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
    await all_settled(client)


def assert_one_at_a_time(fleet, but=()):
    """For each object and the task: work ends before another replica's begins, and terms grow."""
    busy, last = {}, {}
    for note in fleet.journal():
        name, who = note["name"], note["who"]
        if note["what"] == "begin":
            assert busy.get(name) in (None, *but), f"{note} overlaps with {busy[name]}"
            before = last.get(name, {"who": who, "term": 0})
            assert note["term"] > before["term"] or (note["term"], who) == (before["term"], before["who"]), (
                note
            )
            busy[name], last[name] = who, note
        elif note["what"] == "end" and busy.get(name) == who:
            del busy[name]


async def metric(replica, name):
    families = text_string_to_metric_families((await replica.fetch("/metrics"))[1])
    return {
        next(iter(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
        if sample.name == name
    }
