"""What has happened to the Lease, and who was told. It decides where the guarantees allow two leaders."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from standfast.kinds.base.wire import Json, parse
from standfast.leadership.lease.record import LEASE, Record
from standfast.leadership.sharing.records import Part, assignment_in, report_in

from ..fleet import ours_among
from ..network import NAMESPACE, Exchange, Network, Tap
from ..scheduler import Process
from ..server import Address, Change
from ..timeline import LOCK, Timeline
from ..workload import OPERATOR

THE_LOCK = Address(LEASE.plural, NAMESPACE, OPERATOR)


class State(NamedTuple):
    """Of the Lease, after one change. It has no UID while it is absent."""

    number: int
    uid: str = ""
    holder: str = ""
    parts: frozenset[tuple[str, frozenset[int]]] = frozenset()  # of replicas that share


@dataclass
class _Knowledge:
    """What the answers to one replica's requests have told it. Watches only hint."""

    uids: frozenset[str] = frozenset()
    written: State = field(default_factory=lambda: State(0))  # by itself, or for it if it shares
    renewed_at: float = -math.inf  # when that, or the beat in it, was sent, by its own clock
    beats: dict[int, float] = field(default_factory=dict)
    # By version: the Lease's spec, and the number of the latest state when that was first told.
    specs: dict[str, tuple[Json, int]] = field(default_factory=dict)


class _Restore(NamedTuple):
    number: int
    had_changed_hands: bool
    is_bumped: bool


class LockHistory(Tap):
    def __init__(self, network: Network, timeline: Timeline) -> None:
        self.known: defaultdict[Process, _Knowledge] = defaultdict(_Knowledge)
        self._network = network
        self._timeline = timeline
        self._states = [State(0)]
        self._written: dict[Exchange, State] = {}
        self._shared: dict[tuple[str, str], State] = {}  # by version and time of renewal
        self._known_at_create: dict[Exchange, frozenset[str]] = {}
        self._deleted: set[str] = set()
        self._forsaken: set[str] = set()  # deleted, and then made anew by a replica that had not known it
        self._restores: list[_Restore] = []
        self._misled: dict[int, str] = {}  # the states whose writers a restore has misled, and how
        network.taps.append(self)
        network.server.listeners.append(self._changed)

    @property
    def latest(self) -> State:
        return self._states[-1]

    def restored(self, backup: State, *, is_bumped: bool) -> None:
        has_changed_hands = any(each[1:] != backup[1:] for each in self._states[backup.number :])
        self._states.append(backup._replace(number=len(self._states)))
        if lease := self._network.server.objects.get(THE_LOCK):
            self._shared[_mark_of(lease)] = self.latest
        self._restores.append(_Restore(self.latest.number, has_changed_hands, is_bumped))

    def excuse(self, one: State, other: State) -> str:
        """Why the terms that began with these two writes may overlap, if they may."""
        earlier, later = sorted((one, other))
        if earlier.uid in self._forsaken and later.uid != earlier.uid:
            return "a deleted Lease and a replica that had not known it"
        if any(each.had_changed_hands for each in self._restores_between(earlier, later)):
            return "a restore after the Lease had changed hands"
        return next(
            (how for number, how in self._misled.items() if earlier.number < number <= later.number), ""
        )

    def may_terms_go_back(self, one: State, other: State) -> bool:
        return any(not each.is_bumped for each in self._restores_between(*sorted((one, other))))

    def _restores_between(self, earlier: State, later: State) -> list[_Restore]:
        return [each for each in self._restores if earlier.number < each.number < later.number]

    def sent(self, exchange: Exchange) -> None:
        if exchange.call.plural == LEASE.plural and exchange.call.method == "POST":
            self._known_at_create[exchange] = self.known[exchange.process].uids
        if exchange.call.plural == LEASE.plural and exchange.call.method in ("POST", "PUT", "PATCH"):
            lease = _record_of(parse(exchange.call.body))
            if said := report_in(lease) or _part_in(lease, exchange.process):
                self.known[exchange.process].beats.setdefault(said.beat, exchange.sent_at)

    def answered(self, exchange: Exchange) -> None:
        if exchange.call.plural != LEASE.plural or not exchange.answer or exchange.answer.status >= 300:
            return
        known = self.known[exchange.process]
        if (state := self._written.pop(exchange, None)) and state.holder and not state.parts:
            known.written, known.renewed_at = state, exchange.sent_at
        if exchange.call.name == THE_LOCK.name or state:
            lease = parse(exchange.answer.body)
            version = lease["metadata"]["resourceVersion"]
            if part := _part_in(_record_of(lease), exchange.process):
                known.written = self._shared[_mark_of(lease)]
                known.renewed_at = max(known.renewed_at, known.beats[part.beat])
            if version not in known.specs or known.specs[version][0] != lease["spec"]:
                known.specs[version] = (lease["spec"], self.latest.number)
            if not exchange.was_read_late:
                known.uids |= {lease["metadata"]["uid"]}

    def _changed(self, change: Change) -> None:
        if change.address != THE_LOCK:
            return
        before, state = self.latest, State(len(self._states), *_hands_of(change.new))
        self._states.append(state)
        if change.new is None:
            self._deleted.add(before.uid)
        elif exchange := self._network.serving:
            self._written[exchange] = self._shared[_mark_of(change.new)] = state
            if change.old is None:
                self._forsaken |= self._deleted - self._known_at_create.pop(exchange)
            if state[1:] != before[1:]:
                self._note_if_misled(exchange.process, change.old, state)
                text = f"{state.holder or 'nobody'} holds the Lease {state.uid} at version {change.revision}"
                served = (f"{name} {ours_among(buckets)}" for name, buckets in sorted(state.parts))
                self._timeline.note("server", ", ".join([text, *served]), LOCK)

    def _note_if_misled(self, writer: Process, old: Json | None, state: State) -> None:
        if old and (told := self.known[writer].specs.get(old["metadata"]["resourceVersion"])):
            spec, told_at = told
            if spec != old["spec"] and any(not each.is_bumped for each in self._restores):
                self._misled[state.number] = "a version that came round again after a restore"
            elif any(told_at < each.number == state.number - 1 for each in self._restores):
                self._misled[state.number] = "a restore of just the Lease that a standby had last seen"


def _hands_of(lease: Json | None) -> tuple[str, str, frozenset[tuple[str, frozenset[int]]]]:
    if lease is None:
        return "", "", frozenset()
    assignment = assignment_in(record := _record_of(lease))
    parts = frozenset((name, part.owns) for name, part in assignment.members.items()) if assignment else ()
    return record.uid, record.holder, frozenset(parts)


def _record_of(lease: Json) -> Record:
    return Record.parse(lease | {"metadata": {"uid": "", "resourceVersion": ""} | lease["metadata"]})


def _part_in(lease: Record, process: Process) -> Part | None:
    return assignment.members.get(process.name) if (assignment := assignment_in(lease)) else None


def _mark_of(lease: Json) -> tuple[str, str]:
    return lease["metadata"]["resourceVersion"], lease["spec"]["renewTime"]
