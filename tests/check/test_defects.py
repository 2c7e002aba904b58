"""Each drill fails on an operator with just that defect."""

import pytest

from tests.check.small import drilling

LEADERSHIP = [
    ("sigterm", "no release", "without releasing its Lease"),
    ("sigterm", "early release", "before its last write had landed"),
    ("freeze", "no fence", "replica-1 sent patch widgets/status"),
    ("cut-off", "no fence", "replica-1 sent patch"),
    ("probes", "ready while draining", "/readyz still passed"),
    ("idle", "blind writes", "After a restart, it sent 1 write(s)"),
]
CONVERGENCE = [
    ("dropped-event", "no audit", "ConfigMap default/one: it is missing"),
    ("silent-watch", "no watch deadline", "it is missing"),
    ("expired-watch", "no relist", "it is missing"),
    ("server-errors", "no retries", "it is missing"),
    ("server-restart", "no reconnect", "it is missing"),
    ("child-edited", "unwatched children", "data.text is 'edited-by-hand', not 'a'"),
    ("child-deleted", "unwatched children", "it is missing"),
]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("cases", [LEADERSHIP, CONVERGENCE], ids=["leadership", "convergence"])
@pytest.mark.server
async def test_each_defect_is_found(tmp_path, monkeypatch, cases):
    async with drilling(tmp_path, monkeypatch) as run:
        outcomes = [await run(drill, defect) for drill, defect, _ in cases]
    found = [
        (each.verdict, said in each.detail or each.detail)
        for each, (_, _, said) in zip(outcomes, cases, strict=True)
    ]
    assert found == [("failed", True)] * len(cases)


@pytest.mark.server
async def test_duplicates_after_a_kill_are_found_though_their_names_are_made_up(tmp_path, monkeypatch):
    async with drilling(tmp_path, monkeypatch, "--election=none", defect="progress in status") as run:
        outcome = await run("sigkill", "progress in status")
        assert (
            outcome.detail == "Killed after write 1 of 2: After 5 s, ConfigMap default/*: there are 2, not 1."
        )
        assert [each.who for each in outcome.timeline if each.what.startswith("create configmaps")] == [
            "replica-1",
            "replica-2",
        ]
        assert (await run("sigterm", "")).verdict == "not applicable"


@pytest.mark.server
async def test_a_deadlock_is_found_and_the_sound_operator_passes(tmp_path, monkeypatch):
    async with drilling(tmp_path, monkeypatch, "--election=for-life") as run:
        assert "did not take the lock" in (await run("stale-lock", "waits for the dead")).detail
        outcomes = [
            await run(drill, "")
            for drill in ("stale-lock", "sigterm", "dropped-event", "silent-watch", "freeze")
        ]
    assert [each.verdict for each in outcomes] == [*["passed"] * 4, "not applicable"], outcomes
