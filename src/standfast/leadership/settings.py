"""Which lock to stand for, and as whom."""

import asyncio
import os
import secrets
import socket
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.config.loading import pod_namespace
from standfast.client.environment import Environment
from standfast.kinds.base.kind import is_dns_label, is_dns_subdomain
from standfast.leadership.contact import Contact
from standfast.leadership.fence import Fence
from standfast.leadership.for_life.lock import ForLifeLock
from standfast.leadership.lease.lock import LeaseLock
from standfast.leadership.lock import Grant, Lock, Lost, Timing
from standfast.support.errors import UsageError


class NoLock:
    """This process always leads."""

    problem = None
    holder = ""

    async def acquire(self) -> Grant:
        return Grant(None, Fence())

    async def hold(self) -> Lost:
        return await asyncio.Future[Lost]()

    async def release(self) -> None:
        """There is nothing to give up."""

    async def let_expire(self) -> None:
        """Nobody is waiting."""

    async def close(self) -> None:
        """There is no connection."""


ElectionKind = Literal["lease", "for-life", "none"]


class Place(NamedTuple):
    """Where a lock is, and where this process is."""

    api: Api
    lock: Key
    pod: Key | None
    contact: str


@dataclass(frozen=True)
class LockSettings:
    name: str
    namespace: str | None = None
    election: ElectionKind = "lease"
    identity: str = field(default_factory=lambda: new_identity(None))
    timing: Timing = field(default_factory=Timing)
    why_port: int = 0  # where the holder answers `standfast why`
    kinds: tuple[tuple[str, ...], ...] = ()  # and about what
    waits: bool = True  # for another holder; or else raises `LockHeld`

    def __post_init__(self) -> None:
        check_lock_name(self.name)
        if self.election not in get_args(ElectionKind):
            raise UsageError(f'The election must be "lease" or "for-life", not {self.election!r}.')
        if self.election == "for-life" and not is_dns_subdomain(_pod_name()):
            raise UsageError(
                "Leader-for-life needs the name of its Pod in POD_NAME. Set it through the downward API "
                "(fieldRef: metadata.name), or use a Lease."
            )
        if self.namespace is not None:
            check_namespace(self.namespace)

    def place(self, environment: Environment) -> Place:
        """The lock gets connections of its own, so that no flood of other requests can delay a renewal."""
        key = Key(self.namespace or environment.config.namespace, self.name)
        pod = Key(pod_namespace() or key.namespace, name) if is_dns_subdomain(name := _pod_name()) else None
        where = Contact(self.identity, socket.gethostname(), self.why_port, self.kinds, str(pod or ""))
        return Place(environment.connect(), key, pod, where.text if self.why_port else "")

    def open(self, environment: Environment) -> Lock:
        if self.election == "none":
            return NoLock()
        api, key, pod, contact = self.place(environment)
        if self.election == "lease":
            return LeaseLock(api, key, self.identity, self.timing, pod, contact, waits=self.waits)
        assert pod
        if pod.namespace != key.namespace:
            raise UsageError(
                f"A leader-for-life lock must be in its Pod's namespace, {pod.namespace}: no owner is found "
                "across namespaces. Leave the lock's namespace out, or use a Lease."
            )
        return ForLifeLock(api, key, self.identity, self.timing, pod.name, contact, waits=self.waits)


def new_identity(name: str | None) -> str:
    """The suffix tells a restarted container from the process that ran in it before."""
    return f"{name or _pod_name() or socket.gethostname()}_{secrets.token_hex(6)}"


def _pod_name() -> str:
    return os.environ.get("POD_NAME", "").strip()


def check_lock_name(name: str) -> None:
    if not is_dns_subdomain(name):
        raise UsageError(
            f"{name!r} cannot name a lock. Use lower-case letters, digits, '-' and '.', "
            "and start and end with a letter or digit."
        )


def check_namespace(name: str) -> None:
    if not is_dns_label(name):
        raise UsageError(
            f"{name!r} cannot name a namespace. Use up to 63 lower-case letters, digits and '-'."
        )
