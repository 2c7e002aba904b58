"""Whatever the API server accepts in a lock, someone leads and `standfast locks` lists it."""

import asyncio
import json

import pytest

import standfast
from standfast.cli.main import main
from standfast.client.address import Key
from standfast.kinds.coordination_v1 import Lease
from standfast.leadership.lease.record import HANDOVER_ANNOTATION, HOLDER_POD_ANNOTATION, LEASE
from standfast.testing.replica import eventually
from tests.locks.steps import make_lock, make_pod

TIMES = [
    "9999-12-31T23:59:59.999999Z",
    "0000-01-01T00:00:00.000000Z",
    "9999-12-31T23:59:59.999999-12:00",  # shown as the year 10000
    "0000-01-01T00:00:00.000000+12:00",  # shown as the year -1
]
MOST = 2**31 - 1


@pytest.fixture
def lead(plane, namespace, monkeypatch):
    monkeypatch.setenv("POD_NAME", "me")
    timing = {"lease_duration": 6, "renew_deadline": 5, "retry_period": 0.1}
    return lambda: standfast.lead("odd", namespace=namespace, kubeconfig=plane.kubeconfig, **timing)


@pytest.fixture
def edit(client, namespace):
    """Goes round the class, which does not take every time. With no change, it reads."""

    async def edit(spec=None, annotations=None):
        if not (spec or annotations):
            return json.loads(await client._api.get(LEASE, Key(namespace, "odd")))
        patch = {"metadata": {"annotations": annotations or {}}, "spec": spec or {}}
        return json.loads(await client._api.patch(LEASE, Key(namespace, "odd"), patch))

    return edit


@pytest.fixture
def listed(plane, namespace, capsys):
    async def listed():
        flags = ["locks", f"--kubeconfig={plane.kubeconfig}", "-n", namespace, "-ojson"]
        assert await asyncio.to_thread(main, flags) == 0
        return [each["name"] for each in json.loads(capsys.readouterr().out)]

    return listed


@pytest.fixture
async def first_term(client, lead):
    await make_pod(client, "me")
    async with lead() as term:
        return term


@pytest.mark.parametrize("time", TIMES)
async def test_odd_times_on_a_strangers_lease_and_on_our_own(first_term, lead, edit, listed, time):
    times = {"renewTime": time, "acquireTime": time}
    async with lead():
        ours = await edit()
    note = ours["metadata"]["annotations"][HOLDER_POD_ANNOTATION]
    stranger = {"holderIdentity": ours["spec"]["holderIdentity"], "leaseDurationSeconds": 1}
    await edit(times | stranger, {HOLDER_POD_ANNOTATION: note})
    assert await listed() == ["odd"]
    async with asyncio.timeout(20), lead() as term:
        assert term > first_term
        odd = (await edit(times))["spec"]

        async def is_renewed():
            spec = (await edit())["spec"]
            return spec["renewTime"] != odd["renewTime"] and spec["renewTime"].startswith("2")

        await eventually(is_renewed)


@pytest.mark.parametrize(
    ("spec", "annotations"),
    [
        ({"leaseTransitions": MOST, "leaseDurationSeconds": MOST}, {}),
        ({"holderIdentity": "x"}, {HOLDER_POD_ANNOTATION: '{"a":' + "[" * 100_000, HANDOVER_ANNOTATION: "?"}),
        ({}, {"filler": "x" * (256 * 1024 - 10)}),
    ],
    ids=["the largest numbers", "garbage in our notes", "no room for our notes"],
)
async def test_terms_go_on_growing(first_term, lead, edit, listed, spec, annotations):
    await edit(spec, annotations)
    assert await listed() == ["odd"]
    async with asyncio.timeout(20), lead() as term:
        assert term > first_term


async def test_a_lease_that_never_expires_is_named_and_can_be_deleted(first_term, lead, edit, client, caplog):
    async def stand():
        async with lead() as term:
            return term

    await edit({"holderIdentity": "x", "leaseDurationSeconds": MOST})
    async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
        standing = tasks.create_task(stand())
        await eventually(lambda: "if that holder is gone, delete the Lease" in caplog.text)
        await client.delete(Lease, "odd")
        assert await standing > first_term


@pytest.mark.parametrize("since", ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "soon"])
async def test_a_lock_for_life_with_an_odd_time_is_listed(client, listed, since):
    await make_lock(client, name="odd", annotations={"standfast.dev/held-since": since})
    assert await listed() == ["odd"]
