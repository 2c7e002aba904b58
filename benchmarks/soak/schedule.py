"""Which fault comes when: a function of the seed alone."""

import enum
import random
from collections.abc import Iterator
from typing import NamedTuple

REPLICAS = 3
_SHARE_FOR_THE_LEADER = 0.7
_SECONDS = (2.0, 10.0)  # on both sides of the lease duration


class Kind(enum.StrEnum):
    SIGTERM = "SIGTERM"
    SIGKILL = "SIGKILL"
    FREEZE = "freeze"
    CUT_OFF = "cut off"
    LEASE_BLOCKED = "Lease blocked"
    DROPPED_EVENTS = "dropped events"
    SILENT_WATCHES = "silent watches"
    EXPIRED_WATCHES = "410"
    EMPTY_WATCHES = "empty watches"
    ERRORS = "429 and 5xx"
    CHILD_EDITED = "child edited"
    CHILD_DELETED = "child deleted"
    HISTORIES = "children with a history"
    ORPHANING = "orphaning delete"
    SERVER_RESTART = "server restart"
    RESTORE = "etcd restore"


class Fault(NamedTuple):
    at: float
    kind: Kind
    seconds: float
    """For the kinds that last."""
    replica: int
    prefers_leader: bool
    """Then `replica` is hit only if nobody leads."""


def schedule(seed: int, seconds: float, per_minute: float) -> Iterator[Fault]:
    """One fault falls somewhere in each slot of time, so some overlap. A longer run only adds to the end."""
    chance, slot = random.Random(seed), 60 / per_minute
    deck: list[Kind] = []
    for number in range(int(seconds * per_minute / 60)):
        if not deck:  # dealt rather than drawn, so that no kind is left out
            deck = [*Kind, *(kind for kind in Kind if kind not in (Kind.SERVER_RESTART, Kind.RESTORE))]
            chance.shuffle(deck)
        yield Fault(
            at=(number + chance.random()) * slot,
            kind=deck.pop(),
            seconds=chance.uniform(*_SECONDS),
            replica=chance.randrange(REPLICAS),
            prefers_leader=chance.random() < _SHARE_FOR_THE_LEADER,
        )
