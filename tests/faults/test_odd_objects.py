"""Whatever the server accepts in one object harms no other."""

import copy
import dataclasses
import json
from typing import Any

import pytest

from standfast import Model, Operator, Resource, Status
from standfast.cache.informer import Informer, Scope
from standfast.client.address import Collection, Key, collection_path, object_path
from standfast.client.api import Api
from standfast.client.http.request import MERGE_PATCH, Request
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import InvalidObject, ObjectMeta
from standfast.kinds.apps_v1 import ControllerRevision
from standfast.kinds.base.resource import kind_of
from standfast.kinds.base.wire import decode
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap
from standfast.support.waiting import Notifier
from standfast.testing.replica import eventually
from tests.cache.conftest import process
from tests.client.tools import config_map, new_group
from tests.harness.in_process import settled
from tests.harness.widgets import widget

__all__ = ["process"]


class Spec(Model):
    extra: Any = None


class FreeStatus(Status):
    extra: Any = None


class Free(Resource, group=new_group(), version="v1"):
    spec: Spec
    status: FreeStatus


def nested(levels):
    return b'{"a":' * levels + b"1" + b"}" * levels


def deep_manager(levels):
    fields = b'{"f:a":' * levels + b"{}" + b"}" * levels
    entry = b'"manager":"other","operation":"Update","apiVersion":"%s","fieldsType":"FieldsV1","fieldsV1":%s'
    return lambda cls: (
        b'{"metadata":{"managedFields":[{%s}]}}' % (entry % (kind_of(cls).api_version.encode(), fields))
    )


@pytest.fixture
async def verbatim(client, namespace):
    """Reads an object, or patches it with those very bytes."""
    await install_crds(client, crds_for([Free]))

    async def send(cls, name, patch=None, subresource=""):
        path = object_path(kind_of(cls), Key(namespace, name), subresource)
        request = Request("PATCH" if patch else "GET", path, "test", 30, body=patch, content_type=MERGE_PATCH)
        return await client._api.transport.send(request)

    return send


@pytest.fixture
def operator():
    operator = Operator("free")

    @operator.reconcile(Free, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(ConfigMap(data={"generation": str(obj.metadata.generation)}))

    return operator


async def ready_reason(verbatim, name, reason):
    async def has_it():
        return b'"reason":"%s"' % reason.encode() in await verbatim(Free, name)

    await eventually(has_it, f"{name} to be {reason}")


async def test_a_deep_object_is_invalid_alone_and_stays_whole(client, run, operator, verbatim, caplog):
    deep = {
        "listed": ("spec", 1500),
        "watched": ("spec", 4000),
        "in-status": ("status", 1500),
        "over": ("spec", 199),
    }

    async def deepen(name, part, levels):
        await client.create(Free(metadata=ObjectMeta(name=name)))
        patch = b'{"%s":{"extra":%s}}' % (part.encode(), b"[" * levels + b"]" * levels)
        await verbatim(Free, name, patch, "status" * (part == "status"))

    await deepen("listed", *deep["listed"])
    async with run(operator):
        for name in list(deep)[1:]:
            await deepen(name, *deep[name])
        await client.create(Free(metadata=ObjectMeta(name="at-the-limit")))
        await verbatim(Free, "at-the-limit", b'{"spec":{"extra":%s}}' % nested(198))
        await settled(client, "at-the-limit", kind=Free)
        for name, (_, levels) in deep.items():
            await ready_reason(verbatim, name, "InvalidObject")
            assert b"[" * levels + b"]" * levels in await verbatim(Free, name)
            assert f"/{name} is nested more than 200 levels deep" in caplog.text
        with pytest.raises(InvalidObject, match="listed is nested"):
            await client.get(Free, "listed")
        await verbatim(Free, "listed", b'{"spec":{"extra":null}}')
        await settled(client, "listed", kind=Free)


async def test_what_was_not_read_whole_is_never_written_back(client, verbatim):
    await client.create(Free(metadata=ObjectMeta(name="one")))
    await verbatim(Free, "one", b'{"spec":{"extra":%s}}' % (b"[" * 1500 + b"]" * 1500))
    read = await client.apply(
        {"apiVersion": kind_of(Free).api_version, "kind": "Free", "metadata": {"name": "one"}}
    )
    with pytest.raises(InvalidObject, match=r"Cannot update Free .* not read whole"):
        await client.replace(read)


async def test_deep_managed_fields_stop_nothing(client, run, operator, verbatim):
    await client.create(Free(metadata=ObjectMeta(name="one")))
    async with run(operator):
        await settled(client, kind=Free)
        for cls in (ConfigMap, Free):
            assert (await verbatim(cls, "one", deep_manager(1500)(cls))).count(b'"f:a"') == 1500
        await client.patch(Free, "one", {"spec": {"extra": 1}})
        await settled(client, kind=Free)
        child = await client.get(ConfigMap, "one")
        assert child.data == {"generation": "2"}
        await client.replace(child)
        assert (await verbatim(ConfigMap, "one")).count(b'"f:a"') == 1500


async def test_a_lease_with_deep_managed_fields_is_won(client, fleet, verbatim):
    await client.create(Lease(metadata=ObjectMeta(name="widgets")))
    assert (await verbatim(Lease, "widgets", deep_manager(1500)(Lease))).count(b'"f:a"') == 1500
    await client.create(widget())
    fleet.start("a")
    await settled(client)


async def test_a_cache_of_metadata_takes_deep_managed_fields(process, plane, client, verbatim):
    ours = process(plane.kubeconfig)
    view = ours.cache.view(dataclasses.replace(kind_of(ConfigMap), caching="metadata"))
    for name in ("listed", "watched"):
        await client.create(config_map(name))
        await verbatim(ConfigMap, name, deep_manager(1500)(ConfigMap))
        if name == "listed":
            await ours.sync()
    await client.create(config_map("last"))
    await eventually(lambda: len(list(view.items())) == 3)
    await ours.cache.catch_up()


@pytest.mark.parametrize("caching", ["metadata", kind_of(ConfigMap).caching])
def test_no_depth_falls_between_the_decoders_of_a_cache(caching):
    """Near Python's own limit, one decoder may overflow where the one before it did not."""
    api = Api(None, None, "ours", checks_collections=False)
    kind = dataclasses.replace(kind_of(ConfigMap), caching=caching)
    informer = Informer(api, Scope(Collection(kind)), Notifier())
    for levels in (*range(190, 210), *range(880, 1010), *range(1480, 1510)):
        managers = b'[{"manager":"ours","fieldsV1":%s}]' % (b"[" * levels + b"]" * levels)
        line = b'{"type":"ADDED","object":{"metadata":{"name":"one","managedFields":%s}}}' % managers
        informer._take(api.event_in(line, "watch it"))
        copy.deepcopy(json.loads(informer.store.get(Key("", "one")).raw))


@pytest.mark.parametrize("text", [rb"\ud800", rb"a\udc00", b"\xff"])
async def test_text_that_is_not_unicode_is_invalid_alone(process, plane, client, namespace, text):
    kind = kind_of(ControllerRevision)
    for name, data in ((b"odd", text), (b"sound", rb"\ud83d\ude00")):
        body = b'{"metadata":{"name":"%s"},"revision":1,"data":{"text":"%s"}}' % (name, data)
        await client._api.transport.send(
            Request("POST", collection_path(kind, namespace), "test", 30, body=body)
        )
    ours = process(plane.kubeconfig)
    view = ours.cache.view(kind)
    await ours.sync()
    assert decode(ControllerRevision, view.get(Key(namespace, "sound")).raw).data == {"text": "😀"}
    with pytest.raises(InvalidObject, match="odd holds text that is not valid Unicode"):
        decode(ControllerRevision, view.get(Key(namespace, "odd")).raw)


async def test_odd_times_in_other_conditions_stop_nothing_and_stay(client, run, operator, verbatim):
    times = [
        "0000-01-01T00:00:00Z",
        "9999-12-31T23:59:59-23:59",
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59.999999999Z",
        "2026-01-01T00:00:00+24:00",
        "2026-01-01t00:00:00z",
    ]
    theirs = [
        {"type": f"Other{at}", "status": "True", "lastTransitionTime": each} for at, each in enumerate(times)
    ]
    await client.create(Free(metadata=ObjectMeta(name="one")))
    await verbatim(Free, "one", json.dumps({"status": {"conditions": theirs}}).encode(), "status")
    async with run(operator):
        await ready_reason(verbatim, "one", "Reconciled")
    stored = json.loads(await verbatim(Free, "one"))["status"]["conditions"]
    assert [each for each in stored if each["type"] != "Ready"] == theirs
