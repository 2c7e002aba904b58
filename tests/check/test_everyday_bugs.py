"""The drills find an operator's everyday bugs, and pass it without them."""

import asyncio
import json
import os
import sys

import pytest

from standfast.deploy.crd.definition import crd_for
from standfast.testing import Drills
from standfast.testing.plane.flags import unused_port
from tests.check.small import SAMPLE, TIMING, drilling
from tests.harness.fleet import ROOT
from tests.harness.widgets import Widget

WITH_REFS = SAMPLE | {"spec": {"refs": ["a", "b"]}}
RUN = [sys.executable, "-m", "standfast", "run", "tests.check.everyday", *TIMING]
BUGS = [
    (
        "edit",
        "no pruning",
        "spec.refs, it does not end as it does when made so: After 5 s, ConfigMap default/one-",
    ),
    ("edit", "misses one edit while down", "After shortening spec.refs while it was down"),
    ("delete", "clean-up raises", "Widget default/one: it still waits for the finalizer standfast.dev/small"),
    ("delete", "no clean-up", "ConfigMap default/one-unowned: it is left, and has no owner"),
    ("recreate", "remembers names", "made again: After 5 s, ConfigMap default/one-a: it is missing"),
    (
        "sigkill",
        "two passwords",
        "data.url of Secret default/one-client no longer agrees with data.password of",
    ),
    (
        "sigkill",
        "new password until done",
        "data.password of Secret default/one-server was given a new value",
    ),
    ("upgrade", "no pruning", "ConfigMap default/one-legacy: it is extra"),
]


@pytest.mark.timeout(400)
@pytest.mark.server
async def test_each_bug_is_found_and_the_sound_operator_passes(tmp_path, monkeypatch):
    options = {"from_command": ["env", "IS_OLD=yes", *RUN], "most_kills": 2, "jobs": 2}
    options["seed"] = 6  # so that the first kill comes between the two Secrets
    options["assertion"] = f'kubectl get secret one-client && ! grep -q "fails the check" {tmp_path}/defect'
    async with drilling(tmp_path, monkeypatch, command=RUN, sample=WITH_REFS, **options) as run:
        sound = await asyncio.gather(
            *(run(drill, "") for drill in ("works", "delete", "recreate", "upgrade"))
        )
        assert [each.verdict for each in sound] == ["passed"] * 4, sound
        assert "Deployment default/one (spec.containers[0].image)" in sound[-1].detail
        found = {(drill, bug): await run(drill, bug) for drill, bug, _ in BUGS}
        assert "The --assert command exited with status 1" in (await run("idle", "fails the check")).detail
    for drill, bug, said in BUGS:
        assert (found[drill, bug].verdict, said in found[drill, bug].detail) == ("failed", True), found[
            drill, bug
        ]
    assert "a typo in the clean-up" in found["delete", "clean-up raises"].log
    assert found["delete", "no clean-up"].differences == [
        "ConfigMap default/one-unowned: it is left, and has no owner"
    ]


@pytest.mark.server
async def test_deleting_on_the_word_of_an_older_view_is_found(tmp_path, monkeypatch):
    command = [sys.executable, "-m", "tests.check.lagging"]
    (tmp_path / "edit.json").write_text(json.dumps(SAMPLE | {"spec": {"refs": ["a"]}}))
    async with drilling(
        tmp_path, monkeypatch, command=command, sample=WITH_REFS, edit=[tmp_path / "edit.json"]
    ) as run:
        careless, careful = await run("stale", "trusts its view"), await run("stale", "")
        late = await run("stale", "cleans up after namesakes")
    assert (careless.verdict, careless.differences) == ("failed", ["ConfigMap default/one-b: it was deleted"])
    assert careful.verdict == "passed", careful
    assert (late.verdict, late.differences) == (
        "failed",
        [f"ConfigMap default/one-{each}: it was deleted" for each in "ab"],
    )


@pytest.mark.server
async def test_a_fixed_port_leaves_one_job_and_what_the_server_refuses_is_quoted(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'src'}:{ROOT}")
    monkeypatch.setenv("DEFECT_FILE", os.devnull)
    program = f"import socket; held = socket.create_server(('127.0.0.1', {unused_port()}))"
    command = [sys.executable, "-c", f"{program}; import tests.check.lagging"]
    given, typo = tmp_path / "given.json", tmp_path / "typo.json"
    given.write_text(json.dumps({"kind": "List", "items": [crd_for(Widget), WITH_REFS]}))
    typo.write_text(json.dumps(SAMPLE | {"spec": {"rfes": ["a"]}}))
    options = {"edit": [typo], "from_command": command, "from_apply": [typo], "quiet": 0.5, "jobs": 2}
    async with Drills(command, apply=[given], **options) as drills:
        assert (drills.jobs, "one at a time" in drills.baseline) == (1, True)
        edit, upgrade = await asyncio.gather(drills.run("edit"), drills.run("upgrade"))
    assert (edit.verdict, "spec.rfes" in edit.detail) == ("not applicable", True), edit
    assert (upgrade.verdict, "spec.rfes" in upgrade.detail) == ("failed", True), upgrade


@pytest.mark.server
async def test_what_is_marked_as_kept_may_stay_and_is_not_deleted_nor_is_what_has_run(tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPS_DATA", "yes")
    async with drilling(tmp_path, monkeypatch, command=RUN, most_kills=1) as run:
        outcomes = [await run(drill, "") for drill in ("delete", "child-deleted")]
    assert [each.verdict for each in outcomes] == ["passed", "passed"], outcomes
    assert outcomes[1].detail.startswith("Each of 1 came back")


@pytest.mark.server
async def test_a_late_write_gets_its_kill_and_a_bystanders_status_is_not_judged(tmp_path, monkeypatch):
    monkeypatch.setenv("HAS_STEPS", "yes")
    spec = {"containers": [{"name": "db", "image": "none"}]}
    database = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db"}, "spec": spec}
    # It runs in each end state, of which `idle` reaches two. On a new Pod it passes only at the second try.
    assertion = """was=$(kubectl get pod db -o 'jsonpath={.status.phase}')
        kubectl patch pod db --subresource=status -p '{"status": {"phase": "Running"}}'
        test "$was" = Running"""
    options = {"beside": [database], "assertion": assertion, "most_kills": 1, "jobs": 2}
    options["seed"] = 17  # so that the kill is due at the last write
    async with drilling(tmp_path, monkeypatch, command=RUN, **options) as run:
        killed, idle = await run("sigkill", "slow"), await run("idle", "")
    assert (killed.verdict, idle.verdict) == ("passed", "passed"), (killed, idle)
    assert any(each.what.startswith("kills the leader after write 9") for each in killed.timeline)
