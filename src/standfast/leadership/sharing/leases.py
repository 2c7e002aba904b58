"""Carries out a member's steps against the real lock, and the members' own Leases."""

import asyncio
import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Sequence

from standfast.client.address import Key
from standfast.client.api import Page, WatchEvent
from standfast.client.errors import AlreadyExists, ApiError, Conflict, NotFound
from standfast.client.follow import follow
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.lease.record import ASSIGNMENT_ANNOTATION, LEASE, Purpose, Record, lease_for
from standfast.leadership.lease.rules import Read, Wait
from standfast.leadership.lock import LONGEST_LEASE, Timing
from standfast.leadership.pods import POD, HolderPod
from standfast.leadership.settings import Place
from standfast.leadership.sharing import records
from standfast.leadership.sharing.records import Assignment, Report, Wake
from standfast.leadership.sharing.rules import Acceptance, Member, Write
from standfast.leadership.sharing.wakes import new_wakes
from standfast.leadership.watches import LockWatches
from standfast.support.waiting import Notifier, first_of, uninterrupted

log = logging.getLogger("standfast.leadership")


class Leases:
    def __init__(self, place: Place, member: Member, timing: Timing, news: Notifier) -> None:
        # The member decides when to try again.
        self._api = dataclasses.replace(place.api, attempts=1, timeout=timing.request_timeout)
        self._now = place.api.clock.now
        self._place = place
        self._own = records.member_key(place.lock, member.identity)
        self._members = records.members_of(place.lock)
        self._member = member
        self._timing = timing
        self._news = news
        self._watches = LockWatches(place.api)
        self._problems: dict[str, str] = {"read": f"The Lease {place.lock} has not been read yet."}
        self._pod_to_look_up = place.pod
        self._holder_pod: HolderPod | None = None
        self._announced = ""

    @property
    def problem(self) -> str | None:
        return next(iter(self._problems.copy().values()), None)

    async def keep(self, on_wakes: Callable[[Sequence[Wake] | None], None]) -> None:
        self._on_wakes = on_wakes
        self._watches.watch(LEASE, [self._place.lock], self._lock_changed)
        await first_of(self._keep_lock(), self._follow_members(), self._look_around())

    async def close(self) -> None:
        await self._watches.close()
        await self._api.transport.close()

    # The lock

    def _lock_changed(self, lease: Json | None) -> None:
        self._member.hinted(lease["metadata"]["resourceVersion"] if lease else "")
        self._news.notify()

    async def _keep_lock(self) -> None:
        while True:
            match step := self._member.to_keep_lock(self._now()):
                case Wait(until):
                    await self._news.next(until - self._now())
                    continue
                case Read():
                    await self._read()
                case Write():
                    await uninterrupted(self._write(step))
            self._news.notify()

    async def _read(self) -> None:
        try:
            lock = Record.parse(parse(await self._api.get(LEASE, self._place.lock)))
        except NotFound:
            lock = None
        except ApiError as error:
            self._member.failed(self._now())
            self._failed("read", error)
            return
        self._member.saw(lock, self._now())
        self._problems.pop("read", None)
        if lock and lock.holder not in ("", self._member.identity):
            self._problems.pop("write", None)
            if not self._member.assignment and lock.holder != self._announced:
                self._announced = lock.holder
                log.info(
                    "Standing by: %s holds the Lease %s, and does not share.", lock.holder, self._place.lock
                )

    async def _write(self, write: Write) -> None:
        identity, key, sent_at = self._member.identity, self._place.lock, self._now()
        # Outsiders must outwait the slowest member. No Pod is named, since its end would not free the others.
        duration = max((each.seconds for each in write.members.values()), default=1)
        wall = self._api.clock.wall_time()
        lease = lease_for(write.purpose, write.base, identity, duration, wall, None, self._place.contact)
        lease["metadata"] |= key._asdict()
        if write.members:
            text = records.text_of(Assignment(identity, write.members))
            lease["metadata"]["annotations"][ASSIGNMENT_ANNOTATION] = text
        try:
            answer = await (self._api.replace if write.base else self._api.create)(LEASE, key, lease)
        except ApiError as error:
            if isinstance(error, Conflict | AlreadyExists) or (isinstance(error, NotFound) and write.base):
                self._member.outrun(write, self._now())
            else:
                self._member.failed(self._now())
                self._failed("write", error)
            return
        self._member.saw(Record.parse(parse(answer)), self._now())
        self._member.accept(Acceptance(self._member.serves, self._member.version, sent_at))
        self._problems.pop("write", None)
        if write.purpose is Purpose.RELEASE:
            log.info("Released the Lease %s.", key)

    # Our own Lease

    async def send(self, report: Report) -> bool:
        """Whether it was stored. It has no precondition: a report that lands late is told by its beat."""
        if self._pod_to_look_up:
            await self._look_up_own_pod(self._pod_to_look_up)
        pod, wall = self._holder_pod, self._api.clock.wall_time()
        lease = lease_for(
            Purpose.RENEW,
            None,
            self._member.identity,
            self._timing.lease_duration,
            wall,
            pod,
            self._place.contact,
        )
        metadata = lease["metadata"]
        metadata |= self._own._asdict() | {
            "labels": {records.MEMBER_LABEL: records.member_label(self._place.lock)}
        }
        metadata["annotations"][records.REPORT_ANNOTATION] = records.text_of(report)
        if pod and pod.namespace == self._own.namespace:  # for when no member is left to clear it away
            metadata["ownerReferences"] = [
                {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
            ]
        serves, sent_at = self._member.serves, self._now()
        try:
            answer = await self._api.apply(LEASE, self._own, lease)
        except ApiError as error:
            self._failed("report", error)
            return False
        self._member.accept(Acceptance(serves, int(parse(answer)["metadata"]["resourceVersion"]), sent_at))
        self._problems.pop("report", None)
        self._news.notify()
        return True

    async def let_expire(self) -> None:
        """Asks the others to wait our Lease out, even if they see this process end."""
        self._holder_pod, had_holder_pod = None, self._holder_pod
        if had_holder_pod:
            await self.send(self._member.report)

    async def remove_own(self) -> None:
        with contextlib.suppress(ApiError):  # the others will
            await self._api.delete(LEASE, self._own)

    async def _look_up_own_pod(self, key: Key) -> None:
        self._pod_to_look_up = None
        try:
            pod = parse(await self._api.get(POD, key))
        except ApiError as error:
            log.info("After a crash of this replica, its Lease will have to expire. %s", error)
        else:
            self._holder_pod = HolderPod.of_this_process(self._member.identity, pod)

    # The others' Leases

    async def _follow_members(self) -> None:
        async with contextlib.aclosing(follow(self._place.api, self._members, resumes=False)) as updates:
            async for update in updates:
                if isinstance(update, WatchEvent) and update.type != "BOOKMARK":
                    self._hear(Record.parse(parse(update.object)))
                elif isinstance(update, Page):
                    for raw in update.items or ():
                        self._hear(Record.parse(parse(raw)))

    def _hear(self, lease: Record) -> None:
        if (report := records.report_in(lease)) is None or lease.holder == self._member.identity:
            return
        last = heard.report if (heard := self._member.heard.get(lease.holder)) else None
        if last is None or report.beat > last.beat:
            seconds = min(lease.duration, LONGEST_LEASE) or math.ceil(self._timing.lease_duration)
            self._member.hear(lease.holder, report.beat, seconds, self._now(), report)
            if (wakes := new_wakes(last, report)) != ():
                self._on_wakes(wakes)
            self._news.notify()

    async def _look_around(self) -> None:
        """In case the watch is dead, and for members that are."""
        while True:
            try:
                pages = [page async for page in self._api.pages(self._members)]
            except ApiError as error:
                self._failed("list", error)
            else:
                self._problems.pop("list", None)
                leases = [Record.parse(parse(raw)) for page in pages for raw in page.items or ()]
                for lease in leases:
                    self._hear(lease)
                with contextlib.suppress(ApiError):  # it only saves time, or tidies up
                    await self._see_to_the_silent(leases)
            await asyncio.sleep(self._timing.retry_period)

    async def _see_to_the_silent(self, leases: Sequence[Record]) -> None:
        member, now = self._member, self._now()
        lock, members = member.lock, member.assignment.members if member.assignment else {}
        for name in (
            member.heard.keys() - members.keys() - {each.holder for each in leases} - {member.identity}
        ):
            if now >= member.heard[name].expires_at:
                del member.heard[name]
        if lock and not member.assignment:
            if member.is_overdue(lock.holder, now) and await self._has_ended(lock):
                member.holder_ended(lock, self._now())
                self._news.notify()
        elif lock and lock.holder == member.identity:
            for lease in (each for each in leases if each.holder != member.identity):
                if (heard := member.heard.get(lease.holder)) is None:
                    continue
                if lease.holder not in members and heard.is_gone(now):
                    unchanged = {"preconditions": {"uid": lease.uid, "resourceVersion": lease.version}}
                    await self._api.delete(LEASE, self._own._replace(name=lease.metadata["name"]), unchanged)
                elif member.is_overdue(lease.holder, now) and await self._has_ended(lease):
                    heard.has_ended = True
                    self._news.notify()

    async def _has_ended(self, lease: Record) -> bool:
        if (pod := lease.holder_pod) is None:
            return False
        with contextlib.suppress(NotFound):
            if proof := lease.proof_of_end(parse(await self._api.get(POD, Key(pod.namespace, pod.name)))):
                log.info("Taking over from %s: %s.", lease.holder, proof)
                return True
        return False

    def _failed(self, what: str, error: ApiError) -> None:
        problem = str(error)
        if isinstance(error, NotFound):
            problem += ". Create that namespace, or choose another with --lock-namespace."
        elif error.status == 403 and what in ("report", "list"):
            problem += " `standfast manifests --share` gives the rights that sharing needs."
        if problem != self._problems.get(what):
            log.warning("%s Retrying.", problem)
        self._problems[what] = problem
