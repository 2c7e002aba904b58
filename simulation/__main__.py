"""Runs real replicas through seeded faults, on simulated time. Exits 1 if a promise is broken."""

import argparse
import contextlib
import functools
import hashlib
import math
import multiprocessing
import sys
import time
from collections import Counter

from .run import FAULTS_IN_A_RUN, simulate


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"give a whole number above 0, not {text}")
    return int(text)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="./dev simulate", description=__doc__)
    add = parser.add_argument
    add("--seed", type=positive, default=1, help="of the first run. The others count up from it (default: 1)")
    add(
        "--faults",
        type=positive,
        default=5000,
        help=f"at least so many, {FAULTS_IN_A_RUN} to a run (default: 5000)",
    )
    add("--jobs", type=positive, default=1, help="how many processes share the runs (default: 1)")
    add("--share", action="store_true", help="most replicas share the objects")
    add("--timeline", action="store_true", help="print all that happens")
    flags = parser.parse_args(arguments)
    seeds = range(flags.seed, flags.seed + math.ceil(flags.faults / FAULTS_IN_A_RUN))
    run = functools.partial(simulate, share=flags.share, whole_timeline=flags.timeline)
    began, digest = time.monotonic(), hashlib.sha256()
    faults, excused, totals = Counter[str](), Counter[str](), Counter[str]()
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(multiprocessing.Pool(flags.jobs)) if flags.jobs > 1 else None
        for outcome in pool.imap(run, seeds) if pool else map(run, seeds):
            if outcome.failure:
                print(outcome.report)
                return 1
            sys.stdout.writelines(f"{line}\n" for line in outcome.timeline)
            digest.update(outcome.digest.encode())
            faults += outcome.faults
            excused += outcome.excused
            totals += outcome.totals
    print(f"Faults: {_listed(faults)}.\nIn all: {_listed(totals)}.")
    for excuse, count in excused.most_common():
        print(f"Overlaps that the guarantees allow: {count:,} for {excuse}.")
    print(
        f"Passed: {faults.total():,} faults with seeds {seeds[0]} to {seeds[-1]}, in "
        f"{time.monotonic() - began:.0f} s. Digest: {digest.hexdigest()[:16]}"
    )
    return 0


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


if __name__ == "__main__":
    sys.exit(main())
