"""Every public name, argument, command and flag of the last release can still be used as it was."""

import copy
import json
import subprocess
import sys

import pytest

from tests.harness.fleet import ROOT

SURFACE = ["-m", "tests.releases.surface"]


def breaks(old, new):
    for name, parameters in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        for parameter, was in parameters.items():
            now = new[name].get(parameter)
            if now is None:
                yield f"{name} lost {parameter}"
            elif was["position"] not in (None, now["position"]) or was["by name"] > now["by name"]:
                yield f"{name} takes {parameter} in another way"
        for parameter, now in new[name].items():
            if now["required"] and not parameters.get(parameter, {}).get("required"):
                yield f"{name} now needs {parameter}"


@pytest.fixture(scope="module")
def released(release):
    return json.loads(release.output(*SURFACE))


def test_nothing_that_the_release_had_is_gone_or_changed(released):
    today = json.loads(subprocess.check_output([sys.executable, *SURFACE], cwd=ROOT, timeout=120))
    # Users are handed these, and never make one.
    handed = ["Context", "TaskContext", "Admission", "testing.Cluster", "testing.Running"]
    old = released | {f"standfast.{name}": {} for name in handed}
    assert list(breaks(old, today | {f"standfast.{name}": {} for name in handed})) == []


def test_a_break_would_be_noticed(released):
    changed = copy.deepcopy(released)
    del changed["standfast.Context.apply"]["adopt"], changed["standfast.kinds.core_v1.Pod"]
    changed["$ standfast run"]["--selector"]["required"] = True
    assert sorted(breaks(released, changed)) == [
        "$ standfast run now needs --selector",
        "standfast.Context.apply lost adopt",
        "standfast.kinds.core_v1.Pod is gone",
    ]
