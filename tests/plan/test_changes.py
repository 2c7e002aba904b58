"""From an object and its planned state to differences, dangers and text."""

import json

import pytest

from standfast.client.address import Key
from standfast.kinds import kind_named, kind_of
from standfast.plan.changes import changes_in, dangers_in
from standfast.plan.dry_runs import Planned
from standfast.plan.planner import Plan
from standfast.plan.report import lines_of


def planned(kind, old, new, name="one", **more):
    states = [each and json.dumps({"metadata": {}} | each).encode() for each in (old, new)]
    return Planned(kind_of(kind_named(kind)), Key("shop", name), "", *states, "Site shop/one", **more)


def workload(*env, image="db:1", **spec):
    container = {"name": "db", "image": image, "env": [{"name": name, "value": "1"} for name in env]}
    return {"spec": {"replicas": 3, "template": {"spec": {"containers": [container]}}} | spec}


@pytest.mark.parametrize(
    ("kind", "new", "expected"),
    [
        ("Deployment", workload("A", "B", image="db:2"), [("restart", 3, "image")]),
        ("Deployment", workload("B", "A"), [("restart", 3, "env (order)")]),
        ("Deployment", workload("A"), [("restart", 3, "env[B]")]),
        ("Deployment", workload("A", "B", minReadySeconds=5), []),
        ("Deployment", workload("A", replicas=1), [("delete", 2, "3 to 1"), ("restart", 1, "env[B]")]),
        ("Deployment", workload("A", replicas=0), [("delete", 3, "3 to 0")]),
        ("Deployment", workload("A", paused=True), [("note", 1, "not roll out")]),
        ("StatefulSet", workload("A", updateStrategy={"type": "OnDelete"}), [("note", 1, "not roll out")]),
        ("StatefulSet", None, [("delete", 1, "3 Pod(s)")]),
        ("ReplicaSet", workload("A"), []),
    ],
)
def test_what_happens_to_a_workloads_pods(kind, new, expected):
    found = list(dangers_in(planned(f"apps/v1/{kind}", workload("A", "B"), new)))
    assert [(each.topic, each.count) for each in found] == [each[:2] for each in expected]
    assert all(words in each.text for each, (*_, words) in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("kind", "topics"), [("StatefulSet", ["recreate"]), ("Deployment", ["recreate", "restart"])]
)
def test_only_a_stateful_set_keeps_its_pods_when_it_is_made_again(kind, topics):
    again = planned(f"apps/v1/{kind}", workload(), workload(serviceName="new"), was_deleted=True)
    assert [each.topic for each in dangers_in(again)] == topics


def test_a_secret_shows_no_value_in_any_place():
    def secret(text):
        return {
            "metadata": {"annotations": {"kubectl.kubernetes.io/last-applied": text}},
            "data": {"a.b": text},
        }

    for old, new in [(secret("old"), secret("new")), (None, secret("new")), (secret("old"), {"data": {}})]:
        (change,) = changes_in(planned("v1/Secret", old, new))
        assert "data[a.b]" in [each.path for each in change.fields]
        assert not {"old", "new"} & {side for each in change.fields for side in (each.old, each.new)}


def test_like_changes_stand_together_and_a_long_report_stays_short():
    def change(number):
        new = workload(image=f"db:{2 if number > 9 else 100 + number}")
        return planned("apps/v1/Deployment", workload(), new, f"n{number}")

    everything = list(map(change, range(212)))
    plan = Plan(
        "dbs",
        212,
        [c for each in everything for c in changes_in(each)],
        [d for each in everything for d in dangers_in(each)],
    )
    lines = [each.plain for each in lines_of(plan, shows_all=False)]
    assert lines[:2] == ["~ 212 Deployments: image", "    shop/n10, shop/n11, shop/n12 and 199 more"]
    assert {"    and 8 more, with other values", "636 Pods would restart"} <= set(lines)
    assert len(lines) < 25
    assert "shop/n211" in "".join(each.plain for each in lines_of(plan, shows_all=True))
