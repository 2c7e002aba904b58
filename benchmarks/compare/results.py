"""What was measured, and whether standfast meets what is required of it."""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple


class Measure(NamedTuple):
    key: str
    work: str
    title: str
    unit: str
    share: int = 0  # standfast may take at most 1/share of kopf's figure,
    limit: float = 0  # or, without a share, at most this

    def show(self, value: float) -> str:
        digits = {"MiB": 0, "s": 3 if value < 1 else 2}.get(self.unit, 2)
        return f"{value:.{digits}f} {self.unit}".strip()


MEASURES = (
    Measure("cold_start_cpu", "cold-start", "Cold start, {:,} Pods: CPU", "s", share=5),
    Measure("cold_start_memory", "cold-start", "Cold start, {:,} Pods: peak memory", "MiB", share=4),
    Measure("converge_cpu", "converge", "Converge, {:,} objects: CPU", "s", share=2),
    Measure("writes_at_first", "converge", "Writes per object, at first", "", limit=2),
    Measure("writes_after_restart", "converge", "Writes per object, after a restart", "", limit=0),
    Measure("handover", "handover", "Handover, {:,} objects", "s", share=10),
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
        return "not installed" if runtime in self.not_installed else "did not finish"

    def against_earlier(self, measure: Measure) -> float | None:
        """The median of the ratios within each round, which the machine's changing speed affects least."""
        if not all(self.median(runtime, measure) for runtime in ("standfast", "earlier")):
            return None
        pairs = zip(self.rounds["standfast"][measure.key], self.rounds["earlier"][measure.key], strict=True)
        return statistics.median(ours / earlier for ours, earlier in pairs)

    def bars(self, measure: Measure) -> dict[str, float]:
        """Each runtime's figure as a part of the greatest."""
        values = {runtime: self.median(runtime, measure) or 0 for runtime in self.versions}
        return {runtime: value / (max(values.values()) or 1) for runtime, value in values.items()}

    def verdict(self, measure: Measure) -> Verdict:
        ours, kopfs = self.median("standfast", measure), self.median("kopf", measure)
        required = f"at most 1/{measure.share} of kopf's" if measure.share else f"at most {measure.limit:g}"
        if ours is not None and not measure.share:
            return Verdict(required, f"{ours:.4g}", ours <= measure.limit)
        if not ours or not kopfs:
            return Verdict(required, "-", None)
        found = f"1/{kopfs / ours:.2f}" if ours < kopfs else f"{ours / kopfs:.2f} times"
        return Verdict(required, found, ours * measure.share <= kopfs)
