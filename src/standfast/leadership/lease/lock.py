"""Carries out a candidate's steps against a real Lease."""

import contextlib
import dataclasses
import logging

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.errors import AlreadyExists, ApiError, Conflict, NotFound
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.lease.record import LEASE, Purpose, Record, lease_for
from standfast.leadership.lease.rules import Candidate, Read, Step, Wait, Write
from standfast.leadership.lock import LONGEST_LEASE, Grant, LockHeld, Lost, Timing
from standfast.leadership.pods import POD, HolderPod
from standfast.leadership.watches import LockWatches
from standfast.support.clock import format_duration
from standfast.support.errors import StandfastError
from standfast.support.waiting import uninterrupted

log = logging.getLogger("standfast.leadership")


class LeaseLock:
    def __init__(
        self,
        api: Api,
        key: Key,
        identity: str,
        timing: Timing,
        pod: Key | None,
        contact: str = "",
        *,
        waits: bool = True,
    ) -> None:
        self.problem: str | None = f"The Lease {key} has not been read yet."
        self._api = dataclasses.replace(api, attempts=1)  # the candidate decides when to try again
        self._key = key
        self._timing = timing
        self._contact = contact
        self._waits = waits
        self._candidate = Candidate(identity, timing, api.clock.now)
        self._watches = LockWatches(api)
        self._write_failed = False
        self._announced = ""
        self._pod_to_look_up = pod
        self._holder_pod: HolderPod | None = None
        self._holders_pod: Json | None = None

    @property
    def holder(self) -> str:
        return record.holder if (record := self._candidate.record) else ""

    async def look(self) -> None:
        """Before the campaign. If the Lease stays as free as it is now, the grant says since when."""
        with contextlib.suppress(ApiError):  # the campaign reports it
            record = await self._get(self._api.clock.now() + self._timing.request_timeout)
            self._candidate.looked(record, self._api.clock.now())

    async def acquire(self) -> Grant:
        self._watches.watch(LEASE, [self._key], self._lease_changed)
        while not isinstance(step := self._candidate.to_acquire(self._api.clock.now()), Grant):
            earlier = self._candidate.record
            await self._take(step)
            await self._look_up_holder_pod()
            if not self._waits:
                await self._give_way(earlier)
            self._follow_holder()
        self._announced = ""
        return step

    async def hold(self) -> Lost:
        while not isinstance(step := self._candidate.to_hold(self._api.clock.now()), Lost):
            await self._take(step)
        return step

    async def release(self) -> None:
        give_up = self._api.clock.now() + self._timing.request_timeout
        while step := self._candidate.to_release(self._api.clock.now()):
            if self._api.clock.now() >= give_up:
                raise StandfastError(
                    f"The Lease {self._key} was not released, and will expire. {self.problem}"
                )
            await self._take(step)

    async def let_expire(self) -> None:
        self._holder_pod, had_holder_pod = None, self._holder_pod
        record, now = self._candidate.record, self._api.clock.now()
        if had_holder_pod and record and record.holder == self._candidate.identity:
            await self._write(Write(Purpose.RENEW, record, now, now + self._timing.request_timeout))

    async def close(self) -> None:
        await self._watches.close()
        await self._api.transport.close()

    async def _take(self, step: Step) -> None:
        match step:
            case Wait(until):
                await self._watches.wait(until - self._api.clock.now())
            case Read():
                await self._read(step)
            case Write():
                # A stop must learn how this ended, or it could leave a Lease behind that it has just won.
                await uninterrupted(self._write(step))

    async def _get(self, deadline: float) -> Record | None:
        try:
            return Record.parse(parse(await self._until(deadline).get(LEASE, self._key)))
        except NotFound:
            return None

    async def _read(self, read: Read) -> None:
        try:
            record = await self._get(read.deadline)
        except ApiError as error:
            self._failed(error)
            return
        self._candidate.saw(record, self._api.clock.now())
        # Being able to read does not show that a refused write would now succeed.
        if not self._write_failed or (record and record.holder not in ("", self._candidate.identity)):
            self._recovered()

    async def _write(self, write: Write) -> None:
        identity, duration = self._candidate.identity, self._timing.lease_duration
        lease = lease_for(
            write.purpose,
            write.base,
            identity,
            duration,
            self._api.clock.wall_time(),
            self._holder_pod,
            self._contact,
        )
        lease["metadata"] |= self._key._asdict()
        api = self._until(write.deadline)
        try:
            answer = await (api.replace if write.base else api.create)(LEASE, self._key, lease)
        except ApiError as error:
            if isinstance(error, Conflict | AlreadyExists) or (isinstance(error, NotFound) and write.base):
                self._candidate.outrun(write, self._api.clock.now())
            else:
                self._write_failed = True
                self._failed(error)
            return
        self._candidate.wrote(write, Record.parse(parse(answer)), self._api.clock.now())
        self._recovered()
        if write.purpose is Purpose.RELEASE:
            log.info("Released the Lease %s.", self._key)

    def _until(self, deadline: float) -> Api:
        return dataclasses.replace(self._api, timeout=max(deadline - self._api.clock.now(), 0.001))

    def _failed(self, error: ApiError) -> None:
        self._candidate.failed(self._api.clock.now())
        problem = str(error)
        if isinstance(error, NotFound):
            problem += ". Create that namespace, or choose another with --lock-namespace."
        if problem != self.problem:
            log.warning("%s Retrying.", problem)
        self.problem = problem

    def _recovered(self) -> None:
        self.problem, self._write_failed = None, False

    def _lease_changed(self, lease: Json | None) -> None:
        self._candidate.hinted(lease["metadata"]["resourceVersion"] if lease else "")

    async def _look_up_holder_pod(self) -> None:
        """Once the server answers. Naming our Pod on the Lease lets others see this process end."""
        key = self._pod_to_look_up
        if key is None or self.problem:
            return
        self._pod_to_look_up = None
        try:
            pod = parse(await self._until(self._api.clock.now() + self._timing.request_timeout).get(POD, key))
        except ApiError as error:
            log.info("After a crash of this replica, the Lease will have to expire. %s", error)
        else:
            self._holder_pod = HolderPod.of_this_process(self._candidate.identity, pod)

    async def _give_way(self, earlier: Record | None) -> None:
        """To a holder that seems alive. One that does not is waited out as ever, since clocks may differ."""
        record = self._candidate.record
        if record is None or record.holder in ("", self._candidate.identity):
            return
        if sign := record.sign_of_life(earlier, self._api.clock.wall_time()):
            if home := record.holder_pod:
                api = self._until(self._api.clock.now() + self._timing.request_timeout)
                with contextlib.suppress(ApiError):  # which proves nothing
                    self._pod_changed(parse(await api.get(POD, Key(home.namespace, home.name))))
            if not record.proof_of_end(self._holders_pod):
                raise LockHeld(f"{record.holder} holds the Lease {self._key}: {sign}.")

    def _follow_holder(self) -> None:
        record = self._candidate.record
        if record is None or record.holder in ("", self._candidate.identity):
            self._watches.watch(POD, [], self._pod_changed)
            return
        holder_pod = record.holder_pod
        self._watches.watch(
            POD, [Key(holder_pod.namespace, holder_pod.name)] if holder_pod else [], self._pod_changed
        )
        # What a Pod's status says has ended stays ended, so here a late watch event is evidence enough.
        level = logging.INFO
        if proof := record.proof_of_end(self._holders_pod):
            self._candidate.holder_ended(self._api.clock.now())
            news = f"Taking the Lease {self._key} from {record.holder}: {proof}."
        else:
            news = f"Standing by: {record.holder} holds the Lease {self._key}."
            if not self._waits:
                news += " It looks expired, and is taken unless it is renewed within its duration."
            if record.duration > LONGEST_LEASE:
                level, lasts = logging.WARNING, format_duration(record.duration)
                news += f" It expires only after {lasts}: if that holder is gone, delete the Lease."
        if news != self._announced:
            self._announced = news
            log.log(level, "%s", news)

    def _pod_changed(self, pod: Json | None) -> None:
        self._holders_pod = pod or self._holders_pod  # its last state still proves what it proved
