"""All else that writes to the cluster: people, and the garbage collector."""

import itertools
from random import Random

from standfast.kinds.base.wire import Json

from .network import NAMESPACE
from .server import CONFIG_MAP, Address, ApiServer
from .timeline import Timeline
from .workload import CRATE, NAMES, object_of

GUEST = "guest"  # a child that someone else has made, and that is not the operator's to prune


def crate_at(name: str) -> Address:
    return Address(CRATE.plural, NAMESPACE, name)


def owner_of(child: Json) -> str:
    uid: str = child["metadata"]["ownerReferences"][0]["uid"]
    return uid


def config_maps(server: ApiServer) -> dict[Address, Json]:
    return {address: each for address, each in server.objects.items() if address.plural == CONFIG_MAP.plural}


class People:
    def __init__(self, server: ApiServer, timeline: Timeline, random: Random) -> None:
        self._server = server
        self._timeline = timeline
        self._random = random
        self._edits = itertools.count(1)
        self._name = NAMES[0]

    def act(self) -> None:
        """Often on the same object as before, whose pass may still run."""
        self._name = name = self._random.choice((self._name, self._random.choice(NAMES)))
        if crate := self._server.objects.get(crate_at(name)):
            actions = (self._edit, self._delete, self._meddle, self._add_guest)
            self._random.choices(actions, (12, 2, 3, 1))[0](name, crate)
        else:
            self.create(name)

    def create(self, name: str) -> None:
        crate = {"apiVersion": CRATE.api_version, "kind": CRATE.name, "metadata": {"name": name}}
        self._note(name, f"creates {name}: {(spec := self._spec(0))}")
        self._server.create(crate_at(name), crate | {"spec": spec})

    def collect_garbage(self) -> None:
        for address, child in config_maps(self._server).items():
            owner = self._server.objects.get(crate_at(name := object_of(address.name)))
            if not (owner and owner["metadata"]["uid"] == owner_of(child)):
                self._timeline.note("collector", f"deletes {address.name}", name)
                self._server.delete(address)

    def _spec(self, layout: int) -> Json:
        edit, chance = next(self._edits), self._random.random
        return {
            "edit": edit,
            "parts": self._random.randrange(3),
            "layout": layout if chance() < 0.8 else edit,
            "ticks": chance() < 0.25,
            "listens": chance() < 0.5,
        }

    def _edit(self, name: str, crate: Json) -> None:
        self._note(name, f"edits {name}: {(spec := self._spec(crate['spec']['layout']))}")
        self._server.patch(crate_at(name), {"spec": spec})

    def _delete(self, name: str, crate: Json) -> None:
        self._note(name, f"deletes {name}")
        self._server.delete(crate_at(name))

    def _meddle(self, name: str, crate: Json) -> None:
        if (child := Address(CONFIG_MAP.plural, NAMESPACE, f"{name}.0")) not in self._server.objects:
            return
        if self._random.random() < 0.5:
            self._note(name, f"deletes {child.name}")
            self._server.delete(child)
        else:
            self._note(name, f"edits {child.name}")
            self._server.patch(child, {"data": {"edit": "by hand"}})

    def _add_guest(self, name: str, crate: Json) -> None:
        if (guest := Address(CONFIG_MAP.plural, NAMESPACE, f"{name}.{GUEST}")) not in self._server.objects:
            self._note(name, f"creates {guest.name}")
            owner = {"apiVersion": CRATE.api_version, "kind": CRATE.name, "name": name, "controller": True}
            metadata = {"name": guest.name, "ownerReferences": [owner | {"uid": crate["metadata"]["uid"]}]}
            self._server.create(guest, {"apiVersion": "v1", "kind": CONFIG_MAP.name, "metadata": metadata})

    def _note(self, name: str, text: str) -> None:
        self._timeline.note("someone", text, name)
