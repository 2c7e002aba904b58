"""Lists in pages: their size, and the next one being on its way."""

import asyncio
import contextlib

import pytest

from standfast.client import api
from standfast.client.address import Collection
from standfast.client.errors import Unavailable
from standfast.kinds import ObjectMeta
from standfast.kinds.base.resource import kind_of
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.harness.proxy import forever, refusal


async def create(client, sizes):
    names = [f"map-{number:03}" for number in range(len(sizes))]
    maps = (
        ConfigMap(metadata=ObjectMeta(name=name), data={"a": "x" * size})
        for name, size in zip(names, sizes, strict=True)
    )
    await asyncio.gather(*map(client.create, maps))
    return names


def limits(proxy):
    return [int(each.query["limit"]) for each in proxy.requests if each.path.endswith("/configmaps")]


@pytest.mark.parametrize(
    ("sizes", "asked"),
    [
        ([100] * 30, [500]),
        ([9_000] * 50, [500, 15, *[4] * 9]),
        ([200_000, 200_000, *[100] * 30], [500, 15, 1, 1, 1, 2, 4, 8, 16]),
        ([*[1] * 45, *[100_000] * 2], [500, 15, 30, 60, 1, 1]),
    ],
    ids=["small", "large", "each past the limit", "small before large"],
)
async def test_large_objects_come_fewer_at_a_time(client, proxied, proxy, monkeypatch, sizes, asked):
    monkeypatch.setattr(api, "_PAGE_BYTES", 40_000)
    monkeypatch.setattr(api, "_MOST_PAGE_BYTES", 160_000)
    names = await create(client, sizes)
    listed = await proxied.list(ConfigMap)
    assert [(each.metadata.name, len(each.data["a"])) for each in listed] == list(
        zip(names, sizes, strict=True)
    )
    assert limits(proxy) == asked


@pytest.fixture
async def pages(client, proxied, namespace, monkeypatch):
    monkeypatch.setattr(api, "_PAGE_SIZE", 2)
    await create(client, [1] * 6)
    async with contextlib.aclosing(proxied._api.pages(Collection(kind_of(ConfigMap), namespace))) as pages:
        yield pages


async def test_the_next_page_is_fetched_meanwhile_and_given_up_with_the_list(pages, proxy):
    async def on_request(request, forward):
        return await (forever() if "continue" in request.query else forward())

    proxy.on_request = on_request
    await anext(pages)
    await eventually(lambda: len(limits(proxy)) == 2)
    (fetching,) = [each for each in asyncio.all_tasks() if each.get_coro().__name__ == "fetch"]
    await pages.aclose()
    assert fetching.cancelled()


async def test_a_page_that_fails_meanwhile_is_raised_in_its_turn(pages, proxy):
    async def on_request(request, forward):
        return refusal(503) if "continue" in request.query else await forward()

    proxy.on_request = on_request
    assert len((await anext(pages)).items) == 2
    with pytest.raises(Unavailable):
        await anext(pages)
