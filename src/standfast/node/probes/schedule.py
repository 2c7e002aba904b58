"""When a running container is probed, and what the results add up to. No I/O."""

from dataclasses import dataclass
from typing import Literal

from standfast.kinds.core_v1 import Container, Probe

ProbeKind = Literal["Startup", "Liveness", "Readiness"]

_FIRST_JUDGEMENT = 1.0  # a probe that can kill never meets a process that has only just been forked
_EAGER_PERIOD = 0.5
_EAGER_SECONDS = 15.0  # for so long, a container that has never been ready is asked more often


@dataclass
class _Track:
    probe: Probe
    due: float
    last: bool | None = None
    streak: int = 0


class ProbeState:
    def __init__(self, container: Container, started_at: float) -> None:
        given: dict[ProbeKind, Probe | None] = {
            "Startup": container.startup_probe,
            "Liveness": container.liveness_probe,
            "Readiness": container.readiness_probe,
        }
        self.probes = {kind: probe for kind, probe in given.items() if probe}
        self.has_started = "Startup" not in self.probes
        self.killed_by: ProbeKind | None = None
        self._tracks = {
            kind: _Track(probe, started_at + max(probe.initial_delay_seconds or 0, _earliest(kind)))
            for kind, probe in self.probes.items()
        }
        self._passes_readiness = "Readiness" not in self.probes
        self._eager_until = (
            self._tracks["Readiness"].due + _EAGER_SECONDS if "Readiness" in self.probes else 0.0
        )
        self._is_spared = False
        self._era = 0

    @property
    def is_ready(self) -> bool:
        return self.has_started and self._passes_readiness and not self.killed_by

    def due(self, kind: ProbeKind) -> float | None:
        """`None` while that probe does not run."""
        if kind not in self._tracks or self.killed_by or (self._is_spared and kind != "Readiness"):
            return None
        return self._tracks[kind].due if (kind == "Startup") != self.has_started else None

    def begin(self, kind: ProbeKind, now: float) -> int:
        """The ticket with which to report."""
        track = self._tracks[kind]
        track.due = now + (track.probe.period_seconds or 10)
        return self._era

    def report(self, kind: ProbeKind, ticket: int, passed: bool | None, now: float) -> None:
        """`None` is a probe that could not be made, and counts for nothing."""
        if passed is None or self.due(kind) is None or (kind != "Readiness" and ticket != self._era):
            return
        track = self._tracks[kind]
        track.streak, track.last = track.streak + 1 if track.last == passed else 1, passed
        if kind == "Readiness" and passed:
            self._eager_until = 0.0
        elif kind == "Readiness" and now < self._eager_until:
            track.due = min(track.due, now + _EAGER_PERIOD)
        if track.streak < (
            (track.probe.success_threshold or 1) if passed else (track.probe.failure_threshold or 3)
        ):
            return
        if kind == "Readiness":
            self._passes_readiness = passed
        elif passed:
            self.has_started = True
        else:
            self.killed_by = kind

    def spare(self, is_spared: bool) -> None:
        """While spared, only readiness is probed. Other results that are on their way are dropped."""
        if is_spared != self._is_spared:
            self._is_spared = is_spared
            self._era += 1
            for kind, track in self._tracks.items():
                track.streak *= kind == "Readiness"


def _earliest(kind: ProbeKind) -> float:
    return 0.0 if kind == "Readiness" else _FIRST_JUDGEMENT
