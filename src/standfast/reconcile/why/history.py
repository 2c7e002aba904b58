"""The last passes of each object, in a fixed amount of memory. No I/O: the time is passed in."""

from collections import OrderedDict
from collections.abc import Iterator

import msgspec

from standfast.client.address import Key
from standfast.reconcile.brake import Target
from standfast.reconcile.why.records import Cause, Record

_MOST_BYTES = 4 * 1024 * 1024
_MOST_QUIET = 15_000
_PASSES_KEPT = 10
_WINDOW = 600.0  # over which passes are counted
_OVERHEAD = 200  # bytes, of Python's objects around each record, and twice that for each object

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


class Kept(msgspec.Struct, gc=False):
    began: float
    seconds: float
    times: int
    packed: bytes

    @property
    def record(self) -> Record:
        return _decode(self.packed)


class Recent(msgspec.Struct, gc=False):
    since: float
    kept: list[Kept]
    passes: int = 0
    writes: int = 0


class History:
    """The objects to which something happened longest ago are forgotten first.

    A resync that finds nothing to do is no such thing, or a large cluster would push out all that matters.
    """

    def __init__(self) -> None:
        self._recent: OrderedDict[Target, Recent] = OrderedDict()
        self._quiet: dict[tuple[str, Key], Kept] = {}  # by resource, which is quicker to hash than a kind
        self._quiet_records = {
            each: _encode(Record((Cause(each),), "Reconciled")) for each in ("start", "resync")
        }
        self._size = 0

    def add_quiet(self, target: Target, reason: str, began: float, seconds: float) -> None:
        """A pass at the start or a resync, which succeeded and wrote nothing."""
        packed, place = self._quiet_records[reason], (target[0].resource, target[1])
        if (last := self._quiet.get(place)) and last.packed is packed:
            last.began, last.seconds, last.times = began, seconds, last.times + 1
        elif self._recent and target in self._recent:
            self._keep(target, Kept(began, seconds, 1, packed))
        elif last or len(self._quiet) < _MOST_QUIET:
            self._quiet[place] = Kept(began, seconds, 1, packed)

    def add(self, target: Target, record: Record, began: float, seconds: float) -> None:
        if (recent := self._recent.get(target)) is None:
            recent = self._recent[target] = Recent(began, [])
            self._size += 2 * _OVERHEAD + len(target[1].name)
            if quiet := self._quiet.pop((target[0].resource, target[1]), None):
                self._keep(target, quiet)
        elif began > recent.since + _WINDOW:
            recent.since, recent.passes, recent.writes = began, 0, 0
        recent.passes += 1
        recent.writes += len(record.writes) + record.more_writes
        self._recent.move_to_end(target)
        self._keep(target, Kept(began, seconds, 1, _encode(record)))

    def forget_quiet(self, target: Target) -> None:
        self._quiet.pop((target[0].resource, target[1]), None)

    def passes_of(self, target: Target) -> list[Kept]:
        """Oldest first."""
        return (
            recent.kept
            if (recent := self._recent.get(target))
            else list(filter(None, [self._quiet.get((target[0].resource, target[1]))]))
        )

    def recent(self) -> Iterator[tuple[Target, Recent]]:
        return iter(self._recent.items())

    def _keep(self, target: Target, new: Kept) -> None:
        kept = self._recent[target].kept
        if kept and kept[-1].packed == new.packed:
            new.times += kept.pop().times
        else:
            self._size += _size_of(new) - (_size_of(kept.pop(0)) if len(kept) == _PASSES_KEPT else 0)
        kept.append(new)
        while self._size > _MOST_BYTES:
            (_, key), oldest = self._recent.popitem(last=False)
            self._size -= 2 * _OVERHEAD + len(key.name) + sum(map(_size_of, oldest.kept))


def _size_of(kept: Kept) -> int:
    return len(kept.packed) + _OVERHEAD
