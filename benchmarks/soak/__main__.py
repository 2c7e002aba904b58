"""Three replicas under steady edits and seeded faults. Exits 1 if a promise is broken. See docs/soak.md."""

import argparse
import asyncio
import math
import sys
from pathlib import Path

from standfast import Client, StandfastError
from standfast.process import ScratchFolder
from standfast.testing import ControlPlane

from .run import Options, Soak


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number above 0, not {text}")
    return float(text)


async def soak(plane: ControlPlane, options: Options, scratch: Path) -> list[str]:
    async with Client(plane.kubeconfig, namespace="default", field_manager="kubectl-edit") as client:
        return await Soak(plane, client, options).run(scratch)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="decides the schedule of faults (default: 1)")
    add("--minutes", type=positive, default=20, help="how long edits and faults go on (default: 20)")
    add("--faults-per-minute", type=positive, default=7.5, help="(default: 7.5)")
    add("--patience", type=positive, default=90, help="seconds in which to serve an edit (default: 90)")
    add("--share", action="store_true", help="the replicas share the objects")
    add("--logs", type=Path, help="a folder in which to keep the replicas' logs")
    add("--operator", default=str(Path(__file__).with_name("tallies.py")), help="a variant of tallies.py")
    flags = parser.parse_args()
    try:
        if flags.logs:
            flags.logs.mkdir(parents=True, exist_ok=True)
        # With a garbage collector, as in any real cluster.
        with ScratchFolder("standfast-soak-") as scratch, ControlPlane(controller_manager=True) as plane:
            options = Options(
                seed=flags.seed,
                seconds=flags.minutes * 60,
                faults_per_minute=flags.faults_per_minute,
                patience=flags.patience,
                operator=flags.operator,
                logs=flags.logs or scratch.path,
                shares=flags.share,
            )
            failures = asyncio.run(soak(plane, options, scratch.path))
    except (StandfastError, OSError) as error:
        failures = [str(error)]
    print("\n".join(f"FAILED: {each}" for each in failures) or "Passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
