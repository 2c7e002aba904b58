"""A collection that is large enough to be compressed reads like any other."""

import asyncio
import base64
import json
import random

import pytest

from standfast.cache.entry import Entry
from standfast.cache.packing import LARGEST_PACKED, PLAIN_BYTES
from standfast.cache.store import Store
from standfast.client.address import Key
from standfast.kinds import ObjectMeta
from standfast.kinds._resource import kind_of
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing._replica import eventually


def kept_bytes(held):
    return sum(len(entry.kept) for _, entry in held.items())


async def test_listed_watched_and_written_objects_read_back_whole_from_less_memory(
    process, client, namespace
):
    def settings(number, who):
        data = {f"key-{line}": f"größe {who} {number} {line} " * 20 for line in range(100)}
        return ConfigMap(metadata=ObjectMeta(name=f"map-{number}"), data=data)

    def stored():
        return {key.name: json.loads(entry.raw)["data"] for key, entry in view.items()}

    wanted = [settings(number, "listed") for number in range(150)]
    await asyncio.gather(*map(client.create, wanted))
    ours = process()
    view = ours.cache.view(kind_of(ConfigMap))
    await ours.sync()
    for number, writer in enumerate([ours.client, client] * 5):
        wanted[number * 16] = await writer.apply(settings(number * 16, "later"))
    await eventually(lambda: stored() == {each.metadata.name: each.data for each in wanted})
    assert kept_bytes(view) < sum(len(entry.raw) for _, entry in view.items()) / 2


@pytest.mark.parametrize("first", [LARGEST_PACKED + 1, 10_000], ids=["only blobs to sample", "ordinary"])
def test_any_bytes_survive_and_a_collection_that_shrinks_is_plain_again(first):
    rng, store = random.Random(0), Store()
    sizes = [first] * (PLAIN_BYTES // first + 1) + [0, 1, 500, 20_000, LARGEST_PACKED, LARGEST_PACKED + 1]
    raws = {Key("a", str(n)): base64.b64encode(rng.randbytes(size))[:size] for n, size in enumerate(sizes)}
    for key, raw in raws.items():
        store.watched(key, Entry(raw, key.name, store.position + 1), store.position + 1)
    assert {key: entry.raw for key, entry in store.items()} == raws
    assert [bool(entry.packer) for _, entry in store.items()][-7:] == [False, *[True] * 5, False]

    for key in raws:
        store.watched(key, None, store.position + 1)
    store.watched(key, Entry(b"{}", "new", store.position + 1), store.position + 1)
    assert store.get(key).kept == b"{}"
