"""Claims, holds and releases a leader-for-life lock."""

import asyncio
import dataclasses
import logging
import math
import socket

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.errors import AlreadyExists, ApiError, Conflict
from standfast.client.events import EventRecorder
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.fence import Fence
from standfast.leadership.for_life.presence import is_gone, show_presence
from standfast.leadership.for_life.rules import (
    CONFIG_MAP,
    Finding,
    Owner,
    State,
    claimed,
    holder_of,
    loses_dependents,
    new_lock,
    owners_of,
)
from standfast.leadership.for_life.store import clear, examine, read, recovery_notice
from standfast.leadership.lock import Grant, LockHeld, Lost, Timing
from standfast.leadership.pods import POD, finished_phase
from standfast.leadership.watches import LockWatches
from standfast.support import clock
from standfast.support.errors import StandfastError, UsageError
from standfast.support.waiting import uninterrupted


class Predecessor:
    """Such a holder stops within `patience` of the lock's end, since it can no longer confirm it."""

    def __init__(self, api: Api, patience: float) -> None:
        self._api = api
        self._patience = patience
        self._current: Json | None = None
        self._is_collected_early = False
        self._former: Json | None = None
        self.stops_by = -math.inf

    @property
    def owners(self) -> list[Owner]:
        return owners_of(self._former) if self._former else []

    def saw_pod(self, pod: Json | None) -> None:
        """The mark of a foreground deletion may be gone again by the time that the lock is missed."""
        if pod and self._current and loses_dependents(pod):
            self._is_collected_early |= any(
                uid == pod["metadata"]["uid"] for _, uid in owners_of(self._current)
            )

    async def saw_lock(self, lock: Json | None, me: Owner) -> None:
        last = self._current
        if last and not (lock and lock["metadata"]["uid"] == last["metadata"]["uid"]):
            if me not in owners_of(last):
                finding = await examine(self._api, last)
                if finding.state is State.DOUBTFUL or finding.is_collected_early or self._is_collected_early:
                    self._former, self.stops_by = last, self._api.clock.now() + self._patience
            self._is_collected_early = False
        self._current = lock

    async def may_still_lead(self) -> bool:
        if self._former and (
            self._api.clock.now() >= self.stops_by
            or (await examine(self._api, self._former)).state is State.STALE
        ):
            self._former = None
        return self._former is not None


log = logging.getLogger("standfast.leadership")


class ForLifeLock:
    def __init__(
        self,
        api: Api,
        key: Key,
        identity: str,
        timing: Timing,
        pod_name: str,
        contact: str = "",
        *,
        waits: bool = True,
    ) -> None:
        self.holder = ""
        self.problem: str | None = f"The lock {key} has not been read yet."
        self._api = dataclasses.replace(api, attempts=1, timeout=timing.request_timeout)
        self._key = key
        self._identity = identity
        self._timing = timing
        self._contact = contact
        self._waits = waits
        self._presence: socket.socket | None = None
        self._pod = Key(key.namespace, pod_name)
        self._watches = LockWatches(api)
        self._predecessor = Predecessor(self._api, timing.lease_duration)
        self._events = EventRecorder(api, "standfast.dev/election", identity)
        self._posts: set[asyncio.Task[None]] = set()
        self._me: Owner | None = None
        self._has_claimed = False
        self._held_uid = ""
        self._fence: Fence | None = None
        self._confirmed_at = -math.inf
        self._announced = ""

    async def acquire(self) -> Grant:
        self._presence = self._presence or show_presence(self._identity)
        self._watches.watch(CONFIG_MAP, [self._key], lambda _: None)
        while True:
            try:
                if grant := await self._try():
                    return grant
            except ApiError as error:
                await self._wait(f"{error} Retrying.", is_problem=True)

    async def hold(self) -> Lost:
        """Nothing is renewed, but the fence stays open only while reads keep confirming the lock."""
        fence, timing = self._fence or Fence(0), self._timing
        self._watches.watch(POD, [], lambda _: None)
        pause = timing.retry_period
        while True:
            await self._watches.wait(min(pause, fence.deadline - self._api.clock.now()))
            sent_at = self._api.clock.now()
            if sent_at >= fence.deadline:
                break
            api = dataclasses.replace(
                self._api, timeout=min(timing.request_timeout, fence.deadline - sent_at)
            )
            try:
                lock = await read(api, CONFIG_MAP, self._key)
            except ApiError as error:
                self._say(f"{error} Retrying.", is_problem=True)
                pause = timing.retry_period / 4
                continue
            self.problem, pause = None, timing.retry_period
            if not (lock and lock["metadata"]["uid"] == self._held_uid and self._is_ours(lock)):
                fence.close()
                return Lost("it was taken over" if lock else "it was deleted", stop_by=sent_at)
            if not fence.extend(sent_at + timing.renew_deadline):
                break
            self._confirmed_at = sent_at
        fence.close()
        reason = f"it was not confirmed within {timing.renew_deadline:g}s"
        return Lost(reason, self._confirmed_at + timing.stop_deadline)

    async def release(self) -> None:
        give_up = self._api.clock.now() + self._timing.request_timeout
        while self._has_claimed:
            try:
                lock = await read(self._api, CONFIG_MAP, self._key)
                if not (lock and self._is_ours(lock)):
                    return
                if await clear(self._api, lock):
                    log.info("Released the lock %s.", self._key)
                    return
                cause = "It keeps changing."
            except ApiError as error:
                cause = str(error)
                await asyncio.sleep(self._timing.retry_period / 4)
            if self._api.clock.now() >= give_up:
                raise StandfastError(
                    f"The lock {self._key} was not released, and stays with this Pod. {cause}"
                )

    async def let_expire(self) -> None:
        """It stays with the Pod."""

    async def close(self) -> None:
        if self._presence:
            self._presence.close()
        await self._watches.close()
        await asyncio.gather(*self._posts)
        await self._api.transport.close()

    async def _try(self) -> Grant | None:
        me = await self._own_pod()
        lock = await read(self._api, CONFIG_MAP, self._key)
        self.holder = holder_of(lock) if lock else ""
        await self._predecessor.saw_lock(lock, me)
        must_wait = await self._predecessor.may_still_lead()
        if lock is None:
            # Taken even if it must wait, to keep out candidates that never saw the predecessor.
            grant = await uninterrupted(self._claim(new_lock(*self._key, me)))
            return None if must_wait else grant
        owners = [*owners_of(lock), *self._predecessor.owners]
        self._watches.watch(
            POD, [Key(self._key.namespace, name) for name, _ in owners], self._predecessor.saw_pod
        )
        finding = await examine(self._api, lock)
        is_abandoned = finding.state in (State.STALE, State.DOUBTFUL)
        finalizers = lock["metadata"].get("finalizers") if lock["metadata"].get("deletionTimestamp") else None
        if finding.state is State.FOREIGN:
            advice = "It is left alone: choose another name for the lock."
            await self._wait(
                f"The ConfigMap {self._key} is not a lock: {finding.reason}. {advice}", is_problem=True
            )
        elif finding.state is State.UNKNOWN:
            await self._wait(f"Waiting for the lock {self._key}: {finding.reason}", is_problem=True)
        elif is_abandoned and finalizers:
            held_up = f"its deletion waits for the finalizers {', '.join(finalizers)}. Remove them."
            await self._wait(f"The lock {self._key} is stale, but {held_up}", is_problem=True)
        elif is_abandoned:
            await uninterrupted(self._recover(lock, finding))
        elif not self._waits and (why := self._why_held(lock, finding)):
            raise LockHeld(f"The lock {self._key} is held: {why}.")
        elif finding.alive != (me,):
            await self._wait(f"Standing by for the lock {self._key}: {finding.reason}.")
        elif self._held_uid and holder_of(lock) not in ("", self._identity):
            # Only a new process can be a restart. Two that live would take it from each other for ever.
            await self._wait(f"Standing by: another process in this Pod holds the lock {self._key}.")
        elif must_wait:
            former = ", ".join(name for name, _ in self._predecessor.owners)
            self._say(
                f"Took the lock {self._key}, and waiting for the Pod {former} to stop.", is_problem=False
            )
            await self._watches.wait(
                min(self._timing.retry_period, self._predecessor.stops_by - self._api.clock.now())
            )
        else:
            return await uninterrupted(self._claim(lock))
        return None

    def _why_held(self, lock: Json, finding: Finding) -> str:
        """Runs that do not wait often share a Pod, so for them its own lock need not mean a restart."""
        if finding.alive != (self._me,):
            return finding.reason
        holder = holder_of(lock)
        is_free = holder == self._identity or (holder and is_gone(holder))
        return "" if is_free else "another process in this Pod has it"

    async def _own_pod(self) -> Owner:
        """Read before each claim: a lock that a dead Pod owns would be recovered from under us at once."""
        pod = await read(self._api, POD, self._pod)
        if pod is None or (self._me and self._me.uid != pod["metadata"]["uid"]) or finished_phase(pod):
            state = "has ended" if pod or self._me else "does not exist"
            raise UsageError(
                f"The Pod {self._pod}, named in POD_NAME, {state}, so it cannot own the lock. Set POD_NAME "
                "to the Pod that this process runs in, or use a Lease."
            )
        self._me = Owner(self._pod.name, pod["metadata"]["uid"])
        return self._me

    async def _claim(self, lock: Json) -> Grant | None:
        write = self._api.replace if "uid" in lock["metadata"] else self._api.create
        manifest = claimed(
            lock, self._identity, clock.format_micro_time(self._api.clock.wall_time()), self._contact
        )
        sent_at, self._has_claimed = self._api.clock.now(), True
        try:
            metadata = parse(await write(CONFIG_MAP, self._key, manifest))["metadata"]
        except (AlreadyExists, Conflict):
            return None
        self._held_uid, self._confirmed_at = metadata["uid"], sent_at
        self._fence = Fence(sent_at + self._timing.renew_deadline, now=self._api.clock.now, after=self._fence)
        self.problem, self._announced = None, ""
        return Grant(int(metadata["resourceVersion"]), self._fence)

    async def _recover(self, lock: Json, finding: Finding) -> None:
        if await clear(self._api, lock):
            notice = recovery_notice(self._key, finding)
            log.warning("%s", notice.message)
            # In the background, since a slow Event must not delay the claim.
            post = asyncio.create_task(
                self._events.post(CONFIG_MAP, self._key, lock["metadata"]["uid"], notice)
            )
            self._posts.add(post)
            post.add_done_callback(self._posts.discard)

    async def _wait(self, why: str, *, is_problem: bool = False) -> None:
        self._say(why, is_problem=is_problem)
        await self._watches.wait(self._timing.retry_period)  # the time limit is for a watch that is dead

    def _say(self, text: str, *, is_problem: bool) -> None:
        self.problem = text if is_problem else None
        if text != self._announced:
            self._announced = text
            log.log(logging.WARNING if is_problem else logging.INFO, "%s", text)

    def _is_ours(self, lock: Json) -> bool:
        return self._me in owners_of(lock) and holder_of(lock) == self._identity
