"""When faults stop, every object gets what it asks for, and then nothing is written."""

from standfast.kinds.base.wire import Json, parse
from standfast.leadership.lease.record import LEASE

from ..fleet import Fleet, Onlooker, Work
from ..network import Exchange, Network, Tap
from ..people import GUEST, config_maps, crate_at, owner_of
from ..workload import FINALIZER, NAMES, TASK, TICK, children_of, object_of
from .losses import step_of

_LONGEST_GAP = 2 * TICK + 5  # a timer's last run may lie one period ahead, by another's wall clock


class Rest(Tap, Onlooker):
    def __init__(self, network: Network, fleet: Fleet) -> None:
        self.writes = 0
        self.last_write = ("", "")  # its object, and its words
        self._network = network
        self._fleet = fleet
        self._ticked_at: dict[str, float] = {}
        network.taps.append(self)
        fleet.onlookers.append(self)

    def sent(self, exchange: Exchange) -> None:
        call = exchange.call
        if (
            call.is_write
            and call.plural != LEASE.plural
            and parse(call.body).get("status", {}).keys() != {"timers"}
        ):
            self.writes += 1
            self.last_write = (object_of(call.name), f"{exchange.process.name} sends {call}")

    def began(self, work: Work) -> None:
        if work.role == "timer":
            self._ticked_at[work.uid] = self._network.scheduler.now

    def unserved(self) -> tuple[str, str] | None:
        """An object, and what it lacks."""
        for name in (*NAMES, TASK):
            if not any(
                name in each.names and each.fence.is_open
                for one in self._fleet.members
                for each in one.claims()
            ):
                return name, f"nobody may write for {name}"
            if (crate := self._network.server.objects.get(crate_at(name))) and (
                lack := self._lack(name, crate)
            ):
                return name, f"{name} {lack}"
        return None

    def _lack(self, name: str, crate: Json) -> str:
        metadata, spec, status = crate["metadata"], crate["spec"], crate.get("status", {})
        if "deletionTimestamp" in metadata or metadata.get("finalizers") != [FINALIZER]:
            return "is not finalized, or has no finalizer"
        conditions = [
            (each["type"], each["status"])
            for each in status.get("conditions", ())
            if spec["ticks"] or each["type"] != "TickFailing"  # which stays when its timer is turned off
        ]
        shown = (status.get("edit"), status.get("observedGeneration"), conditions)
        if shown != (spec["edit"], metadata["generation"], [("Ready", "True")]):
            return f"is at edit {spec['edit']} and generation {metadata['generation']}, but shows {shown}"
        if ((step := step_of(crate)).get("key"), step.get("state")) != (str(spec["layout"]), "Done"):
            return f"has the step {step}"
        children = {
            address.name: child.get("data")
            for address, child in config_maps(self._network.server).items()
            if owner_of(child) == metadata["uid"] and not address.name.endswith(GUEST)
        }
        if children != children_of(crate):
            return f"has the children {children}"
        daemons = [
            (work.uid, work.edit) for work in self._fleet.work if (work.role, work.name) == ("daemon", name)
        ]
        if daemons != [(metadata["uid"], spec["edit"])] * spec["listens"]:
            return f"is at edit {spec['edit']}, and has daemons for {daemons}"
        if (
            spec["ticks"]
            and self._network.scheduler.now > self._ticked_at.get(metadata["uid"], 0.0) + _LONGEST_GAP
        ):
            return "has a timer that does not run"
        return ""
