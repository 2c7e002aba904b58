"""Today's code keeps its promises through seeded faults, and a seed gives one exact run."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from simulation.__main__ import main
from simulation.run import simulate
from tests.docs import manual
from tests.harness.fleet import ROOT


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_minute_of_faults_of_every_documented_kind():
    faults, totals = Counter(), Counter()
    for outcome in map(simulate, range(1, 61)):
        assert not outcome.failure, outcome.report
        faults += outcome.faults
        totals += outcome.totals
    table = manual.prose(manual.page("simulation")).split("\n## Faults\n")[1].split("\n## ")[0]
    assert set(faults) == set(re.findall(r"`(.+?)`", table))
    assert faults.total() == 15_000
    assert min(faults.values()) >= 30
    assert min(totals["turns"], totals["overtaken requests"]) >= 300


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_replicas_that_share_keep_the_same_promises():
    for seed in range(1, 17):
        outcome = simulate(seed, share=True)
        assert not outcome.failure, outcome.report
    assert simulate(seed, share=True).digest == outcome.digest


@pytest.mark.slow
def test_a_seed_gives_one_run_whatever_the_process_and_whatever_ran_before():
    def timelines(hash_seed, *flags):
        command = [sys.executable, "-m", "simulation", "--faults=500", "--timeline", *flags]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True)
        assert not done.stderr
        return re.sub(r"in \d+ s", "", done.stdout).splitlines()

    lines, second = timelines("1"), simulate(2, whole_timeline=True).timeline
    assert lines == timelines("2", "--jobs=2")
    assert "\n".join(second) in "\n".join(lines)
    assert second[:100] != lines[:100]


@pytest.mark.parametrize("flag", ["--seed=0", "--faults=1e5", "--jobs=-1"])
def test_a_bad_number_is_refused(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([flag])
    assert "give a whole number above 0" in capsys.readouterr().err
