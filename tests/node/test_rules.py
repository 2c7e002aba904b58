"""Probe state, restart backoff and the shutdown plan."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from standfast.kinds.core_v1 import Container, Probe
from standfast.node.pods.container import RestartBackoff
from standfast.node.probes.schedule import ProbeState
from standfast.node.shutdown.plan import CRITICAL, ShutdownPlan
from standfast.support.errors import UsageError


def feed(state, kind, *results, now=100):
    for passed in results:
        state.report(kind, state.begin(kind, now), passed, now)


def test_thresholds_count_results_in_a_row_and_errors_count_for_nothing():
    state = ProbeState(Container(liveness_probe=Probe(), readiness_probe=Probe(success_threshold=2)), 0)
    feed(state, "Readiness", True, False, True)
    assert not state.is_ready
    feed(state, "Readiness", None, True, False, False)
    assert state.is_ready
    feed(state, "Readiness", False)
    assert (state.is_ready, state.due("Readiness")) == (False, 110)
    feed(state, "Liveness", False, False, True, False, None, False)
    assert state.killed_by is None
    feed(state, "Liveness", False)
    assert state.killed_by == "Liveness"


def test_the_others_wait_for_the_startup_probe_but_count_their_delay_from_the_start():
    state = ProbeState(Container(startup_probe=Probe(), liveness_probe=Probe(initial_delay_seconds=7)), 50)
    assert (state.due("Liveness"), state.is_ready) == (None, False)
    feed(state, "Startup", True)
    assert (state.due("Startup"), state.due("Liveness"), state.is_ready) == (None, 57, True)


def test_a_result_in_flight_is_dropped_even_if_the_shutdown_is_cancelled():
    state = ProbeState(Container(liveness_probe=Probe(failure_threshold=1)), 0)
    ticket = state.begin("Liveness", 1)
    state.spare(True)
    state.spare(False)
    state.report("Liveness", ticket, False, 2)
    assert state.killed_by is None


KINDS = st.sampled_from(["Startup", "Liveness", "Readiness"])


@settings(derandomize=True, database=None, deadline=None)
@given(st.booleans(), st.lists(st.tuples(KINDS, st.sampled_from([True, False, None]))))
def test_once_spared_nothing_kills_and_only_readiness_is_probed(has_started, results):
    probe = Probe(failure_threshold=1)
    state = ProbeState(Container(startup_probe=probe, liveness_probe=probe, readiness_probe=probe), 0)
    feed(state, "Startup", has_started or None)
    tickets = {kind: state.begin(kind, 1) for kind in state.probes}
    state.spare(True)
    for kind, passed in results:
        state.report(kind, tickets[kind], passed, 2)
    assert (state.killed_by, state.due("Startup"), state.due("Liveness")) == (None, None, None)
    assert (state.due("Readiness") is not None) == has_started


def test_restarts_back_off_as_the_kubelets_do():
    backoff = RestartBackoff()
    assert [backoff.pause_after(ran) for ran in (*[1] * 8, 600, 1)] == [
        0,
        10,
        20,
        40,
        80,
        160,
        300,
        300,
        0,
        10,
    ]


def test_the_plan():
    plan = ShutdownPlan.of_two(30, 10)
    assert [plan.group_of(priority) for priority in (-5, 0, CRITICAL - 1, CRITICAL + 1000)] == [0, 0, 0, 1]
    assert plan.deadlines(100) == [120, 130]
    assert plan.fitted_to(30) == plan
    assert plan.fitted_to(6.25).deadlines(0) == pytest.approx([4, 6])
    table = ShutdownPlan.parse("1000=5s, 10=1m,99=1s")
    assert (table.deadlines(0), table.group_of(0), table.group_of(999)) == ([60, 61, 66], 0, 1)


@pytest.mark.parametrize("table", ["", "5s", "0=5s,0=6s", "high=5s", "0=soon"])
def test_a_bad_table_is_refused(table):
    with pytest.raises(UsageError):
        ShutdownPlan.parse(table)
