"""controller-runtime's metrics, and the example alerts."""

import asyncio
import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from standfast import Operator, Stalled
from standfast.reconcile.queue import Result, WorkQueue
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget

ALERTS = Path(__file__).parents[2] / "examples" / "alerts.yaml"
NO_LEADER, NO_LOCK = "OperatorHasNoLeader", "OperatorCannotReachLock"


@pytest.fixture
def promtool():
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH; .ci/run gets it from Debian's package")

    def promtool(*arguments, stdin=""):
        ran = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr

    return promtool


def queue_metric(replica, name):
    return replica.registry.get_sample_value(f"workqueue_{name}", {"controller": "widget", "name": "widget"})


def test_a_wait_counts_from_the_first_add_and_not_while_on_a_timer():
    adds = []
    queue = WorkQueue(60, on_add=lambda: adds.append(1))
    queue.add_at_start("web", 1)
    queue.add("web", 2)
    queue.add("web", 3)
    assert (queue.waited(queue.take(5)), len(adds)) == (4, 1)
    queue.done("web", Result(after=10), 6)
    assert (queue.waited(queue.take(18)), len(adds)) == (2, 2)


async def test_running_and_waiting_work_is_timed(run, client):
    operator, started, go = Operator("widgets"), [], asyncio.Event()

    @operator.reconcile(Widget, workers=2)
    async def slow(obj, ctx):
        started.append(obj)
        await go.wait()

    for name in "abc":
        await client.create(widget(name))
    async with run(operator) as replica:
        await eventually(lambda: len(started) == 2)
        time.sleep(0.2)  # ages must grow even while the event loop is blocked
        longest = queue_metric(replica, "longest_running_processor_seconds")
        assert 0.2 <= longest <= queue_metric(replica, "unfinished_work_seconds") - 0.2
        assert queue_metric(replica, "adds_total") == 3
        go.set()
        await eventually(lambda: queue_metric(replica, "work_duration_seconds_count") >= 3)
    assert queue_metric(replica, "work_duration_seconds_sum") >= 0.4
    assert 0.19 <= queue_metric(replica, "queue_duration_seconds_sum") < 30
    assert queue_metric(replica, "unfinished_work_seconds") == 0


async def test_only_an_unexpected_exception_is_a_panic(run, client):
    operator, failures = Operator("widgets"), [Stalled("Stuck", "for good"), KeyError("bug")]

    @operator.reconcile(Widget)
    async def failing(obj, ctx):
        raise failures.pop()

    async with run(operator) as replica:
        await client.create(widget())
        await settled(client, reason="Stuck")
    assert [
        replica.registry.get_sample_value(
            f"controller_runtime_reconcile_{name}_total", {"controller": "widget"}
        )
        for name in ("errors", "panics")
    ] == [2, 1]


async def test_promtool_accepts_what_a_replica_serves(promtool, fleet, client):
    a = fleet.start("a")
    await client.create(widget())
    await settled(client)
    _, text = await a.fetch("/metrics")
    promtool("check", "metrics", stdin=text)
    names = {sample.name for family in text_string_to_metric_families(text) for sample in family.samples}
    assert {"leader_election_master_status", "standfast_lock_reachable", "workqueue_adds_total"} <= names
    assert not [name for name in names if name.endswith("_created")]


def test_promtool_accepts_the_alerts(promtool):
    promtool("check", "rules", ALERTS)


# For each replica, whether it leads and whether it reaches the lock, every 30 s for ten minutes.
@pytest.mark.parametrize(
    ("replicas", "firing"),
    [
        ({"a": ("1x4 0 stale", "1x5 stale"), "b": ("0x5 1x14", "1x20")}, []),
        ({"a": ("1x4 stale", "1x4 stale"), "b": ("_x6 0 1x13", "_x6 0 1x13")}, []),
        ({"a": ("1x4 0x15", "1x20"), "b": ("0x20", "1x20")}, [NO_LEADER]),
        ({"a": ("1x4 stale", "1x4 stale")}, [NO_LEADER]),
        ({"a": ("1x4 0x15", "1x4 0x15"), "b": ("0x5 1x14", "1x20")}, [NO_LOCK]),
        ({"a": ("1x4 0x15", "1x4 0x15")}, [NO_LEADER, NO_LOCK]),
    ],
    ids=["clean handover", "restart", "nobody wins", "all gone", "one cut off", "all cut off"],
)
def test_alerts_fire_when_they_should(promtool, tmp_path, replicas, firing):
    series = [
        {"series": f'{metric}{{namespace="{namespace}",name="widgets",instance="{who}"}}', "values": values}
        for namespace, group in {"ours": replicas, "healthy": {"z": ("1x20", "1x20")}}.items()
        for who, both in group.items()
        for metric, values in zip(
            ("leader_election_master_status", "standfast_lock_reachable"), both, strict=True
        )
    ]
    # Whatever has fired at any time.
    check = {
        "expr": 'group by (alertname, namespace) (last_over_time(ALERTS{alertstate="firing"}[10m]))',
        "eval_time": "10m",
        "exp_samples": [
            {"labels": f'{{alertname="{name}",namespace="ours"}}', "value": 1} for name in firing
        ],
    }
    test = {"interval": "30s", "input_series": series, "promql_expr_test": [check]}
    path = tmp_path / "test.yaml"
    path.write_text(json.dumps({"rule_files": [str(ALERTS)], "evaluation_interval": "30s", "tests": [test]}))
    promtool("test", "rules", path)


@pytest.mark.parametrize(
    ("second", "fires"), [("32x4 0 32x15", False), ("32x4 31x15", True), ("32x4 stale", True)]
)
def test_an_alert_fires_for_a_bucket_that_nobody_serves(promtool, tmp_path, second, fires):
    series = [
        {
            "series": f'standfast_buckets_served{{namespace="ours",name="widgets",instance="{who}"}}',
            "values": values,
        }
        for who, values in (("a", "32x20"), ("b", second))
    ]
    check = {
        "expr": 'group by (alertname) (last_over_time(ALERTS{alertstate="firing"}[10m]))',
        "eval_time": "10m",
        "exp_samples": [{"labels": '{alertname="OperatorHasUnservedBuckets"}', "value": 1}] * fires,
    }
    test = {"interval": "30s", "input_series": series, "promql_expr_test": [check]}
    path = tmp_path / "test.yaml"
    path.write_text(json.dumps({"rule_files": [str(ALERTS)], "evaluation_interval": "30s", "tests": [test]}))
    promtool("test", "rules", path)
