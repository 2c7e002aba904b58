"""Which lock to stand for, and as whom."""

import os
import secrets
import socket
from dataclasses import dataclass, field
from typing import Literal

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.config import ClusterConfig
from standfast.client.transport import Transport
from standfast.kinds._kind import is_dns_label, is_dns_subdomain
from standfast.leadership.lease import LeaseLock
from standfast.leadership.lock import Lock
from standfast.leadership.no_lock import NoLock
from standfast.leadership.timing import Timing
from standfast.support.errors import UsageError

ElectionKind = Literal["lease", "none"]


@dataclass(frozen=True)
class LockSettings:
    name: str
    namespace: str | None = None
    election: ElectionKind = "lease"
    identity: str = field(default_factory=lambda: new_identity(None))
    timing: Timing = field(default_factory=Timing)

    def __post_init__(self) -> None:
        if not is_dns_subdomain(self.name):
            raise UsageError(
                f"{self.name!r} cannot name a lock. Use lower-case letters, digits, '-' and '.', "
                "and start and end with a letter or digit."
            )
        if self.namespace is not None:
            check_namespace(self.namespace)

    def open(self, config: ClusterConfig) -> Lock:
        """The lock gets connections of its own, so that no flood of other requests can delay a renewal."""
        if self.election == "none":
            return NoLock()
        key = Key(self.namespace or config.namespace, self.name)
        return LeaseLock(Api.over(Transport(config)), key, self.identity, self.timing)


def new_identity(name: str | None) -> str:
    """The suffix tells a restarted container from the process that ran in it before."""
    return f"{name or os.environ.get('POD_NAME') or socket.gethostname()}_{secrets.token_hex(6)}"


def check_namespace(name: str) -> None:
    if not is_dns_label(name):
        raise UsageError(
            f"{name!r} cannot name a namespace. Use up to 63 lower-case letters, digits and '-'."
        )
