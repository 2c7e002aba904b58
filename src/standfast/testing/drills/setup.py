"""What the trials on one control plane share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from standfast.kinds.base.wire import Json
from standfast.testing.drills.end_state import Expectation, Run
from standfast.testing.drills.inputs import Inputs, TimelineEntry
from standfast.testing.drills.objects import Address, Lock, Objects
from standfast.testing.plane.control_plane import ControlPlane

if TYPE_CHECKING:
    from standfast.testing.drills.webhooks import WebhookService


@dataclass
class Evidence:
    """Of several trials in a drill, the last is shown."""

    timeline: list[TimelineEntry] = field(default_factory=list)
    log: str = ""
    refusals: dict[str, None] = field(default_factory=dict)  # of all of them


@dataclass
class Setup:
    """One control plane, and what the runs without faults have shown."""

    inputs: Inputs
    plane: ControlPlane
    objects: Objects
    folder: Path
    webhooks: "WebhookService | None"
    quiet: float
    expected: Expectation = field(default_factory=Expectation)
    first_run: Run = field(default_factory=lambda: Run([], []))
    first_evidence: Evidence = field(default_factory=Evidence)
    subjects: dict[int, Json] = field(default_factory=dict)  # the samples that it serves, by their place
    lock: Lock | None = None
    lease_seconds: float = 0.0
    writes: int = 0
    does_anything: bool = False
    takes_any_age: bool = False
    is_known: bool = False
    written: set[Address] = field(default_factory=set)
