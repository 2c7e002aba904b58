"""What was measured, and whether standfast meets what is required of it."""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple


class Target(NamedTuple):
    """At most so many `times` the figure of `peer`. With no peer, `times` is the figure."""

    peer: str
    times: float


class Measure(NamedTuple):
    key: str
    work: str
    title: str
    unit: str
    targets: tuple[Target, ...]

    def show(self, value: float) -> str:
        digits = {"MiB": 0, "s": 3 if value < 1 else 2}.get(self.unit, 2)
        return f"{value:.{digits}f} {self.unit}".strip()


def _measure(key: str, work: str, title: str, unit: str, targets: dict[str, float]) -> Measure:
    return Measure(key, work, title, unit, tuple(map(Target, targets, targets.values())))


_COLD, _CONVERGE = "Cold start, {:,} Pods:", "Converge, {:,} objects:"
MEASURES = (
    _measure("cold_start_cpu", "cold-start", f"{_COLD} CPU", "s", {"floor": 1.7, "kopf": 0.2}),
    _measure("cold_start_wall", "cold-start", f"{_COLD} wall time", "s", {"floor": 1.3}),
    _measure("cold_start_memory", "cold-start", f"{_COLD} peak memory", "MiB", {"floor": 0.9, "kopf": 0.25}),
    _measure("converge_cpu", "converge", f"{_CONVERGE} CPU", "s", {"kopf-untuned": 0.21, "kopf": 0.5}),
    _measure("converge_wall", "converge", f"{_CONVERGE} wall time", "s", {"kopf-untuned": 0.45}),
    _measure("converge_server", "converge", f"{_CONVERGE} the control plane's CPU", "s", {}),
    _measure("writes_at_first", "converge", "Writes per object, at first", "", {"": 2}),
    _measure("writes_after_restart", "converge", "Writes per object, after a restart", "", {"": 0}),
    _measure("handover", "handover", "Handover, {:,} objects", "s", {"kopf": 0.1}),
)


class Verdict(NamedTuple):
    required: str
    found: str
    met: bool | None  # None if a figure is missing


@dataclass
class Results:
    setting: str
    counts: dict[str, int]  # by work
    versions: dict[str, str]  # by runtime
    rounds: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by runtime, then measure
    not_installed: dict[str, str] = field(default_factory=dict)  # why, by runtime
    unfinished: dict[str, dict[str, str]] = field(default_factory=dict)  # why, by runtime, then work

    @property
    def measures(self) -> list[Measure]:
        return [each for each in MEASURES if each.work in self.counts]

    def add(self, runtime: str, figures: dict[str, float]) -> None:
        for key, value in figures.items():
            self.rounds.setdefault(runtime, {}).setdefault(key, []).append(value)

    def title(self, measure: Measure) -> str:
        return measure.title.format(self.counts[measure.work])

    def median(self, runtime: str, measure: Measure) -> float | None:
        """None if any round failed: the median of the others would flatter."""
        values = self.rounds.get(runtime, {}).get(measure.key)
        if not values or measure.work in self.unfinished.get(runtime, {}):
            return None
        return statistics.median(values)

    def shown(self, runtime: str, measure: Measure) -> str:
        if (value := self.median(runtime, measure)) is not None:
            return measure.show(value)
        if runtime in self.not_installed:
            return "not installed"
        return "did not finish" if measure.work in self.unfinished.get(runtime, {}) else "-"

    def ratio(self, measure: Measure, peer: str) -> float | None:
        """The median of the ratios within each round, which the machine's changing speed affects least."""
        if not all(self.median(runtime, measure) for runtime in ("standfast", peer)):
            return None
        pairs = zip(self.rounds["standfast"][measure.key], self.rounds[peer][measure.key], strict=True)
        return statistics.median(ours / theirs for ours, theirs in pairs)

    def bars(self, measure: Measure) -> dict[str, float]:
        """Each runtime's figure as a part of the greatest."""
        values = {runtime: value for runtime in self.versions if (value := self.median(runtime, measure))}
        return {runtime: value / max(values.values()) for runtime, value in values.items()}

    def verdicts(self, measure: Measure) -> list[Verdict]:
        verdicts = []
        for peer, times in measure.targets:
            found = self.ratio(measure, peer) if peer else self.median("standfast", measure)
            required = f"at most {times:g}{f' times {peer}' if peer else ''}"
            is_met = None if found is None else found <= times
            verdicts.append(Verdict(required, "-" if found is None else f"{found:.3g}", is_met))
        return verdicts
