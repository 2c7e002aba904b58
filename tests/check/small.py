"""Drills on the small operator."""

import contextlib
import json
import sys

from standfast.deploy.crd.definition import crd_for
from standfast.testing import Drills
from tests.harness.fleet import ROOT
from tests.harness.widgets import Widget

TIMING = ["--lease-duration=4s", "--renew-deadline=3s", "--retry-period=300ms"]
SAMPLE = {
    "apiVersion": Widget.__kind__.api_version,
    "kind": "Widget",
    "metadata": {"name": "one"},
    "spec": {"text": "a"},
}


@contextlib.asynccontextmanager
async def drilling(folder, monkeypatch, *flags, defect="", command=None, sample=SAMPLE, beside=(), **options):
    """Gives a function from a drill and a defect to the outcome. All share the runs without faults."""
    objects = [crd_for(Widget), sample, *beside]
    (folder / "objects.json").write_text(json.dumps({"kind": "List", "items": objects}))
    (folder / "defect").write_text(defect)
    monkeypatch.setenv("DEFECT_FILE", str(folder / "defect"))
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'src'}:{ROOT}")
    command = command or [
        sys.executable,
        "-m",
        "standfast",
        "run",
        "tests.check.defective",
        "--listen=127.0.0.1:{port}",
        *TIMING,
        *flags,
    ]
    async with Drills(
        command, apply=[folder / "objects.json"], probes="127.0.0.1:{port}", quiet=0.5, timeout=20, **options
    ) as drills:

        async def run(drill, defect):
            (folder / "defect").write_text(defect)
            # A defect is given little time to go on being one.
            object.__setattr__(drills._inputs, "timeout", 5 if defect else 30)
            return await drills.run(drill)

        yield run
