"""What can be said of the locks on a cluster, by someone who stands for none of them."""

import socket
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from standfast.client.address import Collection, Key
from standfast.client.api import Api
from standfast.client.errors import ApiError
from standfast.client.events import EventRecorder
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.for_life.rules import (
    CONFIG_MAP,
    State,
    held_since,
    holder_of,
    is_marked,
    owners_of,
    why_foreign,
)
from standfast.leadership.for_life.store import clear, examine, read, recovery_notice
from standfast.leadership.lease.record import LEASE, Record
from standfast.leadership.pods import MOST_CLOCK_STEP, POD
from standfast.leadership.sharing.buckets import COUNT, TASKS
from standfast.leadership.sharing.records import assignment_in, report_in
from standfast.support import clock
from standfast.support.clock import format_duration
from standfast.support.errors import StandfastError, UsageError

Verdict = Literal["held", "released", "expired", "stale"]


@dataclass(frozen=True)
class LockReport:
    key: Key
    election: Literal["lease", "for-life"]
    holder: str
    since: datetime  # when it was taken, or released
    verdict: Verdict
    reason: str


async def survey_leases(api: Api, namespace: str, name: str | None) -> list[LockReport]:
    reports = []
    async for page in api.pages(_among(LEASE, namespace, name)):
        listed_at = clock.wall_time()
        for record in (Record.parse(parse(item)) for item in page.items or ()):
            if report_in(record):  # of a replica that shares, which its lock's line names
                continue
            verdict, reason = judge_lease(record, await _holders_pod(api, record), listed_at)
            reason += _sharing_of(record)
            since = _first_time(record, record.acquired)
            reports.append(LockReport(_key(record.metadata), "lease", record.holder, since, verdict, reason))
    return reports


def _sharing_of(lock: Record) -> str:
    if (assignment := assignment_in(lock)) is None:
        return ""
    counts = {name: len(part.owns - {TASKS}) for name, part in assignment.members.items()}
    members = ", ".join(f"{name} ({count} buckets)" for name, count in counts.items())
    unserved = COUNT - sum(counts.values())
    return f"; shared by {members}" + (f"; nobody serves {unserved} buckets" if unserved else "")


def judge_lease(record: Record, holders_pod: Json | None, now: datetime) -> tuple[Verdict, str]:
    """Unlike a candidate, it has one look only, and so has to trust the holder's clock."""
    if not record.holder:
        return "released", "it has no holder"
    if proof := record.proof_of_end(holders_pod):
        return "stale", proof
    silence = (now - _first_time(record, record.renewed, record.acquired)).total_seconds()
    if -silence > MOST_CLOCK_STEP.total_seconds():
        return "held", f"its renewal is dated {record.renewed or record.acquired}, so its age is unknown"
    when = f"{format_duration(silence)} ago, for {format_duration(record.duration)}"
    return ("expired", f"last renewed {when}") if silence > record.duration else ("held", f"renewed {when}")


async def survey_for_life(api: Api, namespace: str, name: str | None) -> list[LockReport]:
    """An empty ConfigMap with no mark of a lock may be anyone's, and counts only when it is named."""
    reports = []
    async for page in api.pages(_among(CONFIG_MAP, namespace, name)):
        for lock in (parse(item) for item in page.items or ()):
            if not why_foreign(lock) and (name or is_marked(lock)):
                finding = await examine(api, lock)
                holder = holder_of(lock) or ", ".join(owner.name for owner in owners_of(lock))
                verdict: Verdict = "stale" if finding.state is State.STALE else "held"
                key = _key(lock["metadata"])
                reports.append(LockReport(key, "for-life", holder, held_since(lock), verdict, finding.reason))
    return reports


async def repair(api: Api, key: Key) -> str:
    """Clears a leader-for-life lock that is proved stale, and says so, in an Event too."""
    lock = await read(api, CONFIG_MAP, key)
    if lock is None:
        if await read(api, LEASE, key):
            raise StandfastError(f"Refusing to clear {key}: it is a Lease, which expires by itself.")
        raise UsageError(f"There is no lock {key}. `standfast locks -A` lists them.")
    finding = await examine(api, lock)
    if finding.state is not State.STALE:
        advice = " If it has stopped, delete that Pod." if finding.state is State.DOUBTFUL else ""
        raise StandfastError(f"Refusing to clear {key}: {finding.reason.rstrip('.')}.{advice}")
    if not await clear(api, lock):
        raise StandfastError(f"The lock {key} changed just now, and is left alone. Look at it again.")
    if finalizers := lock["metadata"].get("finalizers"):
        raise StandfastError(
            f"The lock {key} is stale, but waits for the finalizers {', '.join(finalizers)}."
        )
    notice = recovery_notice(key, finding)
    events = EventRecorder(api, "standfast.dev/repair", socket.gethostname())
    await events.post(CONFIG_MAP, key, lock["metadata"]["uid"], notice)
    return notice.message


def _among(kind: Kind, namespace: str, name: str | None) -> Collection:
    return Collection(kind, namespace, fields=f"metadata.name={name}" if name else "")


async def _holders_pod(api: Api, record: Record) -> Json | None:
    try:
        return await read(api, POD, Key(home.namespace, home.name)) if (home := record.holder_pod) else None
    except ApiError:
        return None  # which proves nothing


def _first_time(record: Record, *times: str) -> datetime:
    usable = (moment for moment in map(clock.parse_time, times) if moment)
    return next(usable, datetime.fromisoformat(record.metadata["creationTimestamp"]))


def _key(metadata: Json) -> Key:
    return Key(metadata["namespace"], metadata["name"])
