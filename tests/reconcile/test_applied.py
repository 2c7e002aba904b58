"""`is_applied` against the server's own answer: a dry run of the same apply."""

import json
import os
import random

import pytest

from standfast import Client
from standfast.client.errors import ApiError
from standfast.client.patches import merge_patch
from standfast.kinds.base.wire import to_manifest
from standfast.reconcile.children.applied import is_applied, without_nulls
from standfast.support.errors import UsageError
from tests.reconcile.samples import children

ROUNDS = int(os.environ.get("APPLY_ROUNDS", "25"))


class Trial:
    def __init__(self, ours, others, namespace):
        self._ours, self._others, self._namespace = ours, others, namespace

    async def apply(self, body, dry_run=False):
        return await self._ours.apply(self._as_sent(body), dry_run=dry_run)

    async def edit_by_hand(self, edited):
        return await self._others.replace(edited)

    async def check(self, body, live):
        """What `is_applied` says. Where that is True, the server must agree."""
        if not is_applied(self._as_sent(body), live, "ours"):
            return False
        assert merge_patch(content(live), content(await self.apply(body, dry_run=True))) == {}
        return True

    def _as_sent(self, body):
        manifest = without_nulls(to_manifest(body))
        manifest["metadata"]["namespace"] = self._namespace
        return manifest


@pytest.fixture
async def trial(plane, client, namespace, gadgets):
    async with Client(plane.kubeconfig, field_manager="ours") as ours:
        yield Trial(ours, client, namespace)


def content(obj):
    # Some kinds count a new generation for an empty list, though they store nothing new.
    bookkeeping = dict.fromkeys(["managedFields", "resourceVersion", "generation"])
    return obj | {"metadata": obj["metadata"] | bookkeeping}


def places(value):
    """Every (container, key) within the value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def edited(manifest, rng):
    manifest = json.loads(json.dumps(manifest))
    content = {key: value for key, value in manifest.items() if key not in ("apiVersion", "kind", "status")}
    content["metadata"] = {"labels": manifest["metadata"].get("labels", {})}
    inner = [place for value in content.values() for place in places(value)]
    holder, key = rng.choice(inner)
    value = holder[key]
    match rng.choice(["drop", "drop", "empty", "null", "change", "change"]), value:
        case "drop", _:
            del holder[key]
        case "empty", _:
            holder[key] = type(value)()
        case "null", _:
            holder[key] = None
        case _, bool():
            holder[key] = not value
        case _, int():
            holder[key] = value + 1
        case _, str():
            holder[key] = value + "0"
        case _, [_, _, *_]:
            value.reverse()
        case _, list():
            value += value
        case _, dict():
            value["extra"] = "eA=="
    return manifest


@pytest.mark.parametrize("kind", children())
async def test_it_never_says_applied_where_the_server_would_change_something(trial, kind):
    original = to_manifest(children()[kind])
    rng = random.Random(kind)
    assert await trial.check(original, await trial.apply(original))
    for _ in range(ROUNDS * (4 if kind in ("Deployment", "Gadget") else 1)):
        try:
            live = await trial.apply(original)
            other = edited(original, rng)
            await trial.check(other, live)
            if rng.random() < 0.5:
                live = await trial.apply(other)
            else:
                live = await trial.edit_by_hand(edited(live, rng))
            await trial.check(other, live)
            await trial.check(original, live)
        except (ApiError, UsageError):
            continue  # many edits make no valid object


def container(body):
    return body["spec"]["template"]["spec"]["containers"][0]


def put(body, path, value):
    """`...` removes the field."""
    holder = container(body) if body["kind"] == "Deployment" else body["spec"]
    *parents, last = path.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[last] = value
    if value is ...:
        del holder[last]


@pytest.mark.parametrize(
    ("kind", "path", "first", "then"),
    [
        ("Deployment", "securityContext.runAsUser", None, 0),
        ("Deployment", "securityContext.runAsUser", 0, ...),
        ("Deployment", "securityContext.privileged", ..., False),
        ("Deployment", "env", [{"name": "A"}, {"name": "B"}], [{"name": "B"}, {"name": "A"}]),
        ("Deployment", "env", [{"name": "A"}, {"name": "B"}], [{"name": "A"}]),
        ("Deployment", "resources.requests.memory", "1024", "1Ki"),
        ("Service", "selector", {"a": "1", "b": "2"}, {"a": "1"}),
        ("Gadget", "metadata", ..., {}),
        ("Gadget", "steps", ..., []),
        ("Gadget", "ports", ..., []),
        ("Gadget", "limits.cpu", "500m", "0.5"),
        ("Gadget", "free.ratio", 1, True),
    ],
)
async def test_a_small_difference_is_seen(trial, kind, path, first, then):
    body = children()[kind]
    put(body, path, first)
    live = await trial.apply(body)
    put(body, path, then)
    assert json.dumps(content(await trial.apply(body, dry_run=True))) != json.dumps(content(live))
    assert not await trial.check(body, live)


async def test_what_others_add_beside_our_fields_costs_no_write(trial):
    body = children()["Deployment"]
    live = await trial.apply(body)
    live["metadata"]["labels"]["team"] = "blue"
    container(live)["env"].insert(1, {"name": "INJECTED", "value": "1"})
    live["spec"]["template"]["spec"]["containers"].append({"name": "mesh", "image": "mesh:1"})
    assert await trial.check(body, await trial.edit_by_hand(live))
