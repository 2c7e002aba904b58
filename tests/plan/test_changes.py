"""From an object and its planned state to differences, dangers and text."""

import json

import pytest

from standfast.client.address import Key
from standfast.client.errors import Refusal
from standfast.kinds import kind_named, kind_of
from standfast.plan.changes import changes_in, dangers_in
from standfast.plan.endings import ending_of
from standfast.plan.planner import Plan
from standfast.plan.report import lines_of
from standfast.plan.writes import Planned, Writer
from standfast.reconcile.outcomes import RECONCILED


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
        ("StatefulSet", None, [("delete", 1, "3 Pods")]),
        ("ReplicaSet", workload("A"), []),
    ],
)
def test_what_happens_to_a_workloads_pods(kind, new, expected):
    found = list(dangers_in(planned(f"apps/v1/{kind}", workload("A", "B"), new)))
    assert [(each.topic, each.count) for each in found] == [each[:2] for each in expected]
    assert all(words in each.text for each, (*_, words) in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("kind", "keeps_pods", "topics"),
    [
        ("StatefulSet", True, ["recreate"]),
        ("Deployment", False, ["recreate", "restart"]),
        ("ReplicaSet", False, ["recreate", "restart"]),
    ],
)
def test_only_orphaned_pods_stay_when_a_workload_is_made_again(kind, keeps_pods, topics):
    new = workload(minReadySeconds=5)
    again = planned(f"apps/v1/{kind}", workload(), new, was_deleted=True, keeps_pods=keeps_pods)
    assert [each.topic for each in dangers_in(again)] == topics


def test_a_sidecar_is_named_as_one():
    new = workload()
    new["spec"]["template"]["spec"]["containers"].append({"name": "mesh", "image": "mesh:1"})
    (found,) = dangers_in(planned("apps/v1/Deployment", workload(), new))
    assert found.text == "Its Pod template changes: containers[mesh]."


def test_containers_that_are_named_after_their_objects_are_still_one_group():
    def change(name):
        old, new = workload(), workload(image="db:2")
        for each in (old, new):
            each["spec"]["template"]["spec"]["containers"][0]["name"] = name
        return next(changes_in(planned("apps/v1/Deployment", old, new, name)))

    first, *_ = lines_of(Plan("dbs", 2, [change("a"), change("b")]), shows_all=False)
    assert first.plain == "~ 2 Deployments: image"


def test_a_difference_deep_in_a_long_value_is_shown():
    old, new = ({"spec": {"files": [{"source": f"{'x' * 300}{end}"}]}} for end in ("-old", "-new"))
    plan = Plan("files", 1, list(changes_in(planned("v1/ConfigMap", old, new))))
    path, before, after = [each.plain.strip() for each in lines_of(plan, shows_all=False)][2:5]
    assert (path, before[-4:], after[-4:]) == ("spec.files[0].source", "-old", "-new")


def test_a_policys_refusal_is_not_taken_for_a_missing_right():
    def topic(said):
        error = Refusal.parse(json.dumps({"code": 403, "reason": "Forbidden", "message": said}).encode())
        return ending_of(Writer("one", refusals={"a": error.error("apply it")}), RECONCILED)[0]

    assert topic("denied the request: you cannot run as root") == "refused"
    assert topic('pods "a" is forbidden: User "me" cannot patch resource "pods" in API group ""') == "unknown"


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
