"""The rules by which the drills make edits and judge states."""

import base64
import itertools
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from standfast.support.redaction import note_secret
from standfast.testing import Exchange
from standfast.testing.drills import life_cycle
from standfast.testing.drills.edits import Edit, derived
from standfast.testing.drills.end_state import Expectation, Run
from standfast.testing.drills.garbage import collectable, finishable
from standfast.testing.drills.inputs import Failed
from standfast.testing.drills.setup import Evidence
from standfast.testing.drills.trial import Trial, refusals_in


def test_edits_follow_the_schema_and_each_way_gets_its_turn():
    fields = {
        "size": {"type": "integer", "maximum": 3},
        "tier": {"enum": ["small", "large"]},
        "zones": {"type": "array", "minItems": 1},
        "pinned": {"type": "array", "minItems": 1},
    }
    schema = {"properties": {"spec": {"required": ["name", "size", "zones", "pinned"], "properties": fields}}}
    version = {"name": "v1", "schema": {"openAPIV3Schema": schema}}
    crd = {
        "kind": "CustomResourceDefinition",
        "spec": {"group": "x.dev", "names": {"kind": "Db"}, "versions": [version]},
    }
    spec = {"name": "a", "size": 3, "tier": "small", "zones": ["a", "b"], "pinned": ["a"]}
    sample = {"apiVersion": "x.dev/v1", "kind": "Db", "metadata": {"name": "one"}, "spec": spec}
    stored = {0: sample | {"spec": spec | {"replicas": 1}, "status": {"count": 1}}}  # with a default
    edits = {each.what: each.samples[0]["spec"] for each in derived([sample], stored, [crd], 0, 99)}
    assert edits.keys() == {
        "setting spec.size to 2",
        "setting spec.tier to 'large'",
        "setting spec.replicas to 2",
        "dropping spec.tier",
        "shortening spec.zones",
    }
    assert edits["shortening spec.zones"] == spec | {"zones": ["a"]}
    assert {each.what.split()[0] for each in derived([sample], stored, [crd], 0, 3)} == {
        "setting",
        "dropping",
        "shortening",
    }


def state(password, copy=None, stamp="2026-01-01T00:00:00Z"):
    secret = {
        "kind": "Secret",
        "metadata": {"name": "s"},
        "data": {"p": base64.b64encode(password.encode()).decode()},
    }
    return [
        secret,
        {
            "kind": "ConfigMap",
            "metadata": {"name": "c"},
            "data": {"dsn": f"u:{copy or password}@db", "at": stamp},
        },
    ]


def test_random_values_must_agree_and_stay_if_they_did():
    first, second = "0b1c2d3e-0000-4000-8000-00000000000a", "0b1c2d3e-0000-4000-8000-00000000000b"
    third = first.replace("a", "c")
    expected = Expectation.learned_from_runs(
        Run(state(first), state(first)), Run(state(second), state(second))
    )
    assert expected.differences(state(third, stamp="2027-01-01T00:00:00Z")) == []
    assert expected.differences(state(third, copy=first)) == [
        "data.dsn of ConfigMap c no longer agrees with data.p of Secret s, as it did without faults"
    ]
    assert len(expected.rotations([*state(first), *state(third)], only_secrets=False)) == 2
    assert len(expected.rotations([*state(first), *state(third)], only_secrets=True)) == 1
    rotating = Expectation.learned_from_runs(
        Run(state(first), [*state(third), *state(first)]), Run(state(second), [])
    )
    assert rotating.rotations([*state(first), *state(third)], only_secrets=False) == []


def test_garbage_is_what_a_cluster_would_remove():
    def obj(name, *owners, namespace="shop", kind="ConfigMap", **metadata):
        references = [{"uid": each} for each in owners]
        return {
            "kind": kind,
            "metadata": {
                "name": name,
                "uid": name,
                "namespace": namespace,
                "ownerReferences": references,
                **metadata,
            },
        }

    def names(objects):
        return [each["metadata"]["name"] for each in objects]

    leaving = {"deletionTimestamp": "now"}
    alive = [
        *(
            obj("living"),
            obj("lost", "dead"),
            obj("shared", "dead", "living"),
            obj("of-a-stranger", "unseen"),
        ),
        obj("cluster-wide", "dead", namespace=""),
        *(obj("closing", kind="Namespace", namespace="", **leaving), obj("inside", namespace="closing")),
        obj("claim", finalizers=["kubernetes.io/pvc-protection"], **leaving),
        obj("held", "dead", finalizers=["example.com/clean-up"], **leaving),
    ]
    seen = {each["metadata"]["uid"]: each for each in [*alive, obj("dead")]}
    assert (names(collectable(alive, seen)), names(finishable(alive))) == (["lost", "inside"], ["claim"])


def test_what_is_granted_at_another_time_is_not_named_as_a_refusal():
    def asked(verb, resource, name, status):
        return Exchange(0.0, verb, "", resource=resource, namespace="shop", name=name, status=status)

    exchanges = [
        *(asked("update", "leases", "lock", status) for status in (403, 200)),
        *(asked("create", "events", "", 403), asked("create", "events", "one.1", 201)),
        *(asked("get", "secrets", "own", 200), asked("get", "secrets", "other", 403)),
        *(asked("list", "pods", "", status) for status in (403, 0, 500)),
    ]
    assert refusals_in(exchanges) == ["get secrets in namespace shop", "list pods in namespace shop"]


def test_an_edit_is_openly_refused_only_by_a_complaint_that_is_new():
    def widget(reason):
        ready = {"type": "Ready", "status": "True" if reason == "Done" else "False", "reason": reason}
        return [{"kind": "Widget", "metadata": {"name": "one"}, "status": {"conditions": [ready]}}]

    def is_refused(before, fresh, after, warned_at=()):
        usual, wanted = (Expectation.learned_from(widget(each), widget(each)) for each in (before, fresh))
        warning = {"type": "Warning", "reason": "Deprecated", "message": "Use v2."}
        events = [Exchange(at, "create", "", resource="events", answer=warning) for at in warned_at]
        trial = SimpleNamespace(setup=SimpleNamespace(expected=usual), exchanges=lambda: events)
        return life_cycle._shows_refusal(trial, wanted, 5.0, widget(after))

    assert is_refused("Done", "Invalid", "Invalid")
    assert is_refused("Waiting", "Waiting", "Immutable")
    assert is_refused("Waiting", "Done", "Waiting")
    assert not is_refused("Waiting", "Waiting", "Waiting")
    assert not is_refused("Waiting", "Invalid", "Done")
    assert is_refused("Done", "Done", "Done", warned_at=[6.0])
    assert not is_refused("Done", "Done", "Done", warned_at=[1.0, 6.0])


def test_a_pod_that_is_not_ready_is_no_refusal_and_its_restarts_are_no_difference():
    def pod(is_ready, **container):
        conditions = [{"type": "Ready", "status": str(is_ready)}]
        status = {"conditions": conditions, "containerStatuses": [{"name": "a", **container}]}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "status": status}

    expected = Expectation.learned_from([pod(True, restartCount=0)], [pod(True, restartCount=0)])
    assert expected.differences([pod(True, restartCount=2, lastState={"terminated": {"exitCode": 1}})]) == []
    assert expected.differences([pod(False, restartCount=0)])
    assert not expected.has_new_complaint(pod(False))
    assert expected.has_new_complaint(pod(False) | {"apiVersion": "example.com/v1"})
    counting = [[{"kind": "Db", "metadata": {"name": "one"}, "status": {"restartCount": n}}] for n in (1, 2)]
    assert Expectation.learned_from(counting[0], counting[0]).differences(counting[1])


async def test_edits_that_the_server_refuses_use_up_none_of_the_six(monkeypatch):
    async def there_and_back(trials, edit):
        if int(edit.what) % 2:
            raise life_cycle._NotStored("invalid")
        return edit.what != "0"

    monkeypatch.setattr(life_cycle, "_there_and_back", there_and_back)
    monkeypatch.setattr(life_cycle, "derived", lambda *given: [Edit(str(n), []) for n in range(given[-1])])
    inputs = SimpleNamespace(edits=[], samples=[], prerequisites=[], seed=0)
    said = await life_cycle.edit(SimpleNamespace(setup=SimpleNamespace(inputs=inputs, subjects={})))
    assert said == "There and back by 2; 4; 6; 8; 10. Openly refused: 0; 1; 3; 5; 7; 9."


async def test_what_comes_back_after_a_clean_moment_counts_as_left():
    # At each look, the samples are read and then the children.
    reads = itertools.chain(
        [[], []], itertools.cycle([[], [{"kind": "Secret", "metadata": {"name": "late"}}]])
    )

    async def read_all(addresses):
        return next(reads)

    inputs, objects = SimpleNamespace(timeout=0.3), SimpleNamespace(read_all=read_all)
    trial = Trial(SimpleNamespace(webhooks=None, inputs=inputs, quiet=0.2, objects=objects), Evidence())
    trial.state, trial.children = AsyncMock(), lambda since: []
    trial.setup.subjects = {}
    with pytest.raises(Failed, match="Secret late: it is left"):
        await life_cycle._all_gone(trial, "After the deletion")


@pytest.mark.parametrize(("has_node", "ready_in_the_end"), [(True, 2), (False, 0)])
async def test_an_end_state_is_not_taken_while_pods_start(has_node, ready_in_the_end):
    def servers(ready):
        spec = {"replicas": 2, "updateStrategy": {"type": "OnDelete"}}
        kind = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "generation": 1}}
        status = {"observedGeneration": 1, "replicas": 2, "readyReplicas": ready}
        return [kind | {"spec": spec, "status": status}]

    inputs = SimpleNamespace(timeout=30, has_node=has_node)
    trial = Trial(
        SimpleNamespace(webhooks=None, inputs=inputs, quiet=0, is_known=True, lock=None), Evidence()
    )
    trial.state = AsyncMock(side_effect=[servers(0), servers(0), servers(1), servers(2)])
    trial._next_look = AsyncMock()
    assert (await trial.settles()).end == servers(ready_in_the_end)


def test_a_long_value_is_shown_where_it_differs_and_cut_only_after_its_secret_is_struck():
    def state(dsn):
        return [{"kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"dsn": dsn}}]

    note_secret(secret := "a-password-that-straddles-the-cut")
    (said,) = Expectation.learned_from(state("a"), state("a")).differences(state("x" * 60 + secret))
    assert said.endswith("x[redacted]', not 'a'")
    long = Expectation.learned_from(state("x" * 200 + "a"), state("x" * 200 + "a"))
    assert long.differences(state("x" * 200 + "b")) == [
        f"ConfigMap c: data.dsn is ...{'x' * 30}b', not ...{'x' * 30}a'"
    ]


def test_null_is_as_good_as_absent():
    empty, null = ([{"kind": "Widget", "metadata": {"name": "one"}, "spec": each}] for each in ({}, None))
    assert Expectation.learned_from(empty, empty).differences(null) == []
