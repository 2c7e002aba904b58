"""A collection that is large enough to be compressed reads like any other."""

import asyncio
import base64
import json
import random

import pytest

from standfast.cache import informer
from standfast.cache.entry import Entry
from standfast.cache.packing import LARGEST_PACKED, PLAIN_BYTES
from standfast.cache.store import Store
from standfast.client.address import Key
from standfast.kinds import ObjectMeta
from standfast.kinds.base.resource import kind_of
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.testing.replica import eventually


def noise(size):
    """Always the same, and with no repeats of its own: only a sample can make it small."""
    return base64.b64encode(random.Random(0).randbytes(size)).decode()[:size]


def assert_shrunk(held):
    packed = [entry for _, entry in held.items() if entry.packer]
    assert packed
    assert all(len(entry.kept) < len(entry.raw) / 5 for entry in packed)


async def test_listed_watched_and_written_objects_read_back_whole_from_less_memory(
    process, client, namespace
):
    def settings(number, who):
        return ConfigMap(
            metadata=ObjectMeta(name=f"map-{number}"), data={"who": f"größe {who}", "text": noise(8000)}
        )

    def stored():
        return {key.name: json.loads(entry.raw)["data"] for key, entry in view.items()}

    wanted = [settings(number, "listed") for number in range(300)]
    await asyncio.gather(*map(client.create, wanted))
    ours = process()
    view = ours.cache.view(kind_of(ConfigMap))
    await ours.sync()
    for number, writer in enumerate([ours.client, client] * 5):
        wanted[number * 32] = await writer.apply(settings(number * 32, "later"))
    await eventually(lambda: stored() == {each.metadata.name: each.data for each in wanted})
    assert_shrunk(view)


def fill(store, sizes):
    raws = {Key("a", str(len(store) + number)): noise(size).encode() for number, size in enumerate(sizes)}
    for key, raw in raws.items():
        store.watched(key, Entry(raw, key.name, store.position + 1), store.position + 1)
    assert {key: store.get(key).raw for key in raws} == raws
    return [bool(store.get(key).packer) for key in raws]


def test_blobs_stay_plain_and_do_not_spoil_the_sample():
    store = Store()
    assert not any(fill(store, [LARGEST_PACKED + 1] * 40))
    fill(store, [4000] * 600)
    assert_shrunk(store)
    assert fill(store, [1, LARGEST_PACKED, LARGEST_PACKED + 1]) == [True, True, False]


def test_a_collection_that_shrinks_is_plain_again():
    store = Store()
    assert fill(store, [PLAIN_BYTES // 100] * 102)[-2:] == [False, True]
    for key, _ in list(store.items()):
        store.watched(key, None, store.position + 1)
    assert fill(store, [4000]) == [False]


@pytest.mark.parametrize("kind", [Secret, ConfigMap])
async def test_the_sample_does_not_keep_a_deleted_object(process, client, monkeypatch, kind):
    monkeypatch.setattr("standfast.cache.store.PLAIN_BYTES", 1)
    monkeypatch.setattr(informer, "_REPACK_PERIOD", 3600 if kind is Secret else 0.05, raising=False)

    def with_text(name, text):
        return {"apiVersion": "v1", "kind": kind.__name__, "metadata": {"name": name}, "data": {"a": text}}

    def samples():
        return b"".join(entry.packer._sample for _, entry in view.items() if entry.packer)

    await client.create(with_text("deleted", noise(400)))
    await client.create(with_text("kept", "a2VwdA=="))
    ours = process()
    view = ours.cache.view(kind_of(kind))
    await ours.sync()
    assert kind is Secret or noise(400).encode() in samples()
    await ours.client.delete(kind, "deleted")
    await eventually(lambda: noise(400).encode() not in samples(), timeout=5)
    ((_, kept),) = view.items()
    assert kept.packer
    assert json.loads(kept.raw)["data"] == {"a": "a2VwdA=="}
