"""A class that knows only part of an object must not lose the rest."""

import copy
import random

import pytest

from standfast import Model, Resource
from standfast.client import Conflict
from standfast.client.patches import AmbiguousEdit, merge_patch, replay
from standfast.kinds.core_v1 import ConfigMap
from standfast.support.errors import UsageError
from tests.client.tools import config_map, script


class Port(Model):
    port: int
    protocol: str = "TCP"


class OldServiceSpec(Model):
    ports: list[Port]
    selector: dict[str, str] | None = None


class OldService(Resource, group="", version="v1", kind="Service"):
    spec: OldServiceSpec


async def create_service(client):
    ports = [
        {"name": "dns-tcp", "port": 53, "protocol": "TCP", "targetPort": 1},
        {"name": "dns-udp", "port": 53, "protocol": "UDP", "targetPort": 2},
        {"name": "web", "port": 80, "protocol": "TCP", "targetPort": 3},
    ]
    spec = {"ports": ports, "selector": {"a": "b"}, "sessionAffinity": "ClientIP"}
    manifest = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "one"}}
    await client.create(manifest | {"spec": spec})
    return manifest, ports


async def test_replace_keeps_the_fields_that_the_class_does_not_know(client):
    manifest, ports = await create_service(client)
    service = await client.get(OldService, "one")
    _, udp, web = service.spec.ports
    service.spec.ports, service.spec.selector = [web, udp], None
    service = await client.replace(service)
    service.spec.ports[0].port = 8080
    await client.replace(service)

    stored = (await client.apply(manifest, dry_run=True))["spec"]
    assert stored["ports"] == [ports[2] | {"port": 8080}, ports[1]]
    assert stored["sessionAffinity"] == "ClientIP"
    assert "selector" not in stored


async def test_replace_does_not_guess_which_item_was_removed(client):
    await create_service(client)
    service = await client.get(OldService, "one")
    _, udp, web = service.spec.ports
    web.port = 8080  # by its known fields, it could as well have been dns-tcp
    service.spec.ports = [web, udp]
    with pytest.raises(UsageError, match="which item of a list was removed"):
        await client.replace(service)
    assert len((await client.get(OldService, "one")).spec.ports) == 3


def test_removing_a_twin_is_ambiguous_only_if_their_unknown_fields_differ():
    def remove_one(*hidden):
        stored = [{"v": 1, "hidden": each} for each in hidden]
        return replay(known_part(stored), [{"v": 1}], stored, unchanged=True, strict=True)

    assert remove_one(1, 1) == [{"v": 1, "hidden": 1}]
    with pytest.raises(AmbiguousEdit):
        remove_one(1, 2)


async def test_replace_refuses_an_object_that_changed_since_it_was_read(client):
    stale = await client.create(config_map(text="first"))
    await client.patch(ConfigMap, "one", {"data": {"text": "second"}})
    with pytest.raises(Conflict):
        await client.replace(stale)


async def test_replace_loses_no_write_made_between_its_read_and_its_own(client, proxy, proxied):
    await client.create(config_map())

    async def write_first(request, forward):
        await client.patch(ConfigMap, "one", {"data": {"text": "theirs"}})
        return await forward()

    script(proxy, write_first, when=lambda request: request.method == "PUT")
    with pytest.raises(Conflict):
        await proxied.replace(config_map(text="ours"))


def known_part(value):
    """What a class sees: it knows neither `hidden` nor `name`."""
    if isinstance(value, dict):
        return {key: known_part(each) for key, each in value.items() if key not in ("hidden", "name")}
    return [known_part(each) for each in value] if isinstance(value, list) else value


class Editor:
    """Makes objects and edits them in full, which gives the result that a replay must reach."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.identity = self.rng.choice(["key", "port", None])

    def fresh(self):
        return self.rng.getrandbits(48)

    def item(self, depth, hidden=True):
        item = {"a": self.fresh(), "b": self.fresh(), "c": self.fresh()}
        if self.identity:
            item[self.identity] = self.rng.randrange(3)  # often shared, as by two protocols on one port
        if hidden:
            item[self.rng.choice(["hidden", "name"])] = self.fresh()
        if depth:
            item["part"] = self.item(depth - 1, hidden)
            item["items"] = [self.item(depth - 1, hidden) for _ in range(self.rng.randrange(5))]
        return item

    def edit(self, item):
        match self.rng.randrange(4):
            case 0:
                item["a"] = self.fresh()
            case 1:
                del item["b"]
            case 2:
                item["d"] = self.fresh()
        if "items" in item:
            items = item["items"]
            for each in (item["part"], *items):
                self.edit(each)
            # One removed and another added cannot be told from one rewritten.
            if items and self.rng.random() < 0.5:
                del items[self.rng.randrange(len(items))]
            else:
                items.append(self.item(0, hidden=False))
            self.rng.shuffle(items)


def test_any_edit_keeps_each_unknown_field_with_its_item():
    for seed in range(300):
        editor = Editor(seed)
        stored = editor.item(depth=2)
        expected, untouched = copy.deepcopy(stored), copy.deepcopy(stored)
        editor.edit(expected)
        replayed = replay(known_part(stored), known_part(expected), stored, unchanged=True, strict=True)
        assert replayed == expected, seed
        assert stored == untouched


def test_an_edit_finds_its_items_in_a_list_that_was_rearranged_meanwhile():
    for seed in range(300):
        editor = Editor(seed)
        stored = editor.item(depth=1)
        before, expected = known_part(stored), copy.deepcopy(stored)
        editor.edit(expected)
        editor.rng.shuffle(stored["items"])
        assert replay(before, known_part(expected), stored) == expected, seed


@pytest.mark.parametrize(
    ("stored", "after", "expected"),
    [
        pytest.param(
            [{"key": "a", "v": 1, "hidden": 1}],
            [{"key": "b", "v": 1}],
            [{"key": "b", "v": 1, "hidden": 1}],
            id="renamed",
        ),
        pytest.param(
            [{"key": "a", "v": 1, "hidden": 1}], [{"key": "b", "v": 2}], [{"key": "b", "v": 2}], id="another"
        ),
        pytest.param([{"v": 1, "hidden": 1}], [{"v": 2}], [{"v": 2, "hidden": 1}], id="rewritten"),
        pytest.param([[{"v": 1, "hidden": 1}]], [[{"v": 2}]], [[{"v": 2, "hidden": 1}]], id="nested"),
        pytest.param(
            [{"v": 1, "hidden": 1}, {"v": 1, "hidden": 2}],
            [{"v": 2}, {"v": 1}],
            [{"v": 2, "hidden": 1}, {"v": 1, "hidden": 2}],
            id="twins",
        ),
    ],
)
def test_which_items_count_as_the_same(stored, after, expected):
    assert replay(known_part(stored), after, stored, unchanged=True) == expected


def test_a_merge_patch_leads_to_the_desired_state_and_is_empty_there():
    def merged(target, patch):  # RFC 7386
        if not isinstance(patch, dict):
            return patch
        target = target if isinstance(target, dict) else {}
        changed = target | {key: merged(target.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in changed.items() if value is not None}

    for seed in range(100):
        editor = Editor(seed)
        current = editor.item(depth=2)
        desired = copy.deepcopy(current)
        editor.edit(desired)
        assert merged(current, merge_patch(current, desired)) == desired, seed
        assert merge_patch(desired, copy.deepcopy(desired)) == {}
