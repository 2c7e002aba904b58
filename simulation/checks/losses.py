"""Nothing is deleted wrongly, and no stored progress is lost."""

from standfast.kinds.base.wire import Json, parse

from ..fleet import Fleet, Onlooker, Work
from ..network import Exchange, Network, Tap
from ..people import GUEST, crate_at, owner_of
from ..scheduler import Process
from ..server import CONFIG_MAP, Change
from ..timeline import Timeline
from ..workload import CRATE, FINALIZER, STEP, children_of, object_of


class Losses(Tap, Onlooker):
    """What happens to an owner after it was read live is not seen. So that read excuses what it showed."""

    def __init__(self, network: Network, fleet: Fleet, timeline: Timeline) -> None:
        self._network = network
        self._timeline = timeline
        self._last_read: dict[tuple[Process, str], Json | None] = {}  # since the handler last ended
        self._read_before: dict[Exchange, Json | None] = {}
        self._finalized: set[str] = set()
        network.taps.append(self)
        network.server.listeners.append(self._changed)
        fleet.onlookers.append(self)

    def answered(self, exchange: Exchange) -> None:
        call, answer = exchange.call, exchange.answer
        is_live_read = call.plural == CRATE.plural and call.name and not call.is_write
        if is_live_read and answer and answer.status in (200, 404):
            self._last_read[exchange.process, call.name] = (
                parse(answer.body) if answer.status == 200 else None
            )

    def sent(self, exchange: Exchange) -> None:
        if exchange.call.method == "DELETE":
            self._read_before[exchange] = self._last_read.get(
                (exchange.process, object_of(exchange.call.name))
            )

    def began(self, work: Work) -> None:
        stored = self._network.server.objects.get(crate_at(work.name))
        seen = self._last_read.get((work.member, work.name), stored)
        if work.role == "finalize" and _is_in_use(stored, work.uid) and _is_in_use(seen, work.uid):
            self._timeline.fail("loss", f"{work} begins, and nobody has deleted it.", work.name)

    def ended(self, work: Work, *, has_returned: bool) -> None:
        if work.role != "daemon":
            self._last_read.pop((work.member, work.name), None)
        if work.role == "finalize" and has_returned:
            self._finalized.add(work.uid)

    def _changed(self, change: Change) -> None:
        exchange, (_, address, old, new) = self._network.serving, change
        if not (exchange and old):
            return
        name, problem = object_of(address.name), ""
        if address.plural == CRATE.plural:
            problem = self._harm_to_object(old, new)
        elif address.plural == CONFIG_MAP.plural and address.name.endswith(GUEST):
            problem = "which someone else has made"
        elif address.plural == CONFIG_MAP.plural and new is None:
            stored, seen = self._network.server.objects.get(crate_at(name)), self._read_before[exchange]
            is_given_up = seen and _is_in_use(seen, owner_of(old)) and address.name not in children_of(seen)
            if (
                stored
                and _is_in_use(stored, owner_of(old))
                and address.name in children_of(stored)
                and not is_given_up
            ):
                problem = "which its owner wants"
        if problem:
            verb = "changes" if new else "deletes"
            self._timeline.fail("loss", f"{exchange.process.name} {verb} {address.name}, {problem}.", name)

    def _harm_to_object(self, old: Json, new: Json | None) -> str:
        if _is_guarded(old) and not _is_guarded(new) and old["metadata"]["uid"] not in self._finalized:
            return "which was not finalized"
        before, after = step_of(old), step_of(new or old)
        if before.get("state") == "Done" != after.get("state") and before["key"] == after.get(
            "key", before["key"]
        ):
            return "whose step was done"
        return ""


def step_of(crate: Json) -> Json:
    step: Json = crate.get("status", {}).get("steps", {}).get(STEP, {})
    return step


def _is_in_use(crate: Json | None, uid: str) -> bool:
    return (
        crate is not None and crate["metadata"]["uid"] == uid and "deletionTimestamp" not in crate["metadata"]
    )


def _is_guarded(crate: Json | None) -> bool:
    return crate is not None and FINALIZER in crate["metadata"].get("finalizers", ())
