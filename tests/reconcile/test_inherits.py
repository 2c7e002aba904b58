"""Taking over the finalizers of a predecessor."""

import logging

import pytest

from standfast import Operator
from standfast.support.errors import UsageError
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.reconcile.steps import barrier, gone, once, until
from tests.reconcile.test_finalizers import OURS, record

KOPF, FORMER, THEIRS = "kopf.zalando.org/KopfFinalizerMarker", "standfast.dev/former", "example.com/theirs"


@pytest.fixture
def operator():
    return Operator("widgets", inherits=[KOPF, FORMER])


async def make(client, name, *finalizers, deleted=False, labels=None):
    obj = widget(name, labels)
    obj.metadata.finalizers = list(finalizers)
    await client.create(obj)
    if deleted:
        await client.delete(Widget, name)


async def finalizers_of(client, name):
    return (await client.get(Widget, name)).metadata.finalizers


async def test_each_is_swapped_for_ours_in_one_write(client, run, operator, writes):
    record(operator)
    await make(client, "one", KOPF, THEIRS, FORMER)
    await make(client, "both", OURS, KOPF)
    async with run(operator):
        assert (await settled(client)).metadata.finalizers == [THEIRS, OURS]
        assert (await settled(client, "both")).metadata.finalizers == [OURS]
    patches = sorted(each for each in await writes.take() if "/status" not in each)
    assert patches == ["patch widgets both 200", "patch widgets one 200"]


async def test_what_is_already_being_deleted_is_finalized_first(client, run, operator, caplog):
    calls = record(operator)
    await make(client, "one", KOPF, deleted=True)
    await make(client, "both", KOPF, OURS, THEIRS, deleted=True)
    caplog.set_level(logging.INFO)
    async with run(operator):
        await gone(client, Widget)
        await once(client, Widget, "both", lambda obj: obj.metadata.finalizers == [THEIRS])
        await until(
            lambda: f"Finalized. Its deletion waits for another's finalizer: {THEIRS}." in caplog.text
        )
    assert sorted(calls) == [("finalize", "both"), ("finalize", "one")]


async def test_one_that_is_deleted_just_before_the_swap_is_finalized(client, run, operator, proxy):
    calls = record(operator)

    async def delete_first(request, forward):
        if request.method == "PATCH":
            await client.delete(Widget, "one")
        return await forward()

    proxy.on_request = delete_first
    await make(client, "one", KOPF)
    async with run(operator, proxy.kubeconfig):
        await gone(client, Widget)
    assert calls == [("finalize", "one")]


@pytest.mark.parametrize("option", [{"labels": {"mine": "yes"}}, {"fields": {"spec.text": ""}}])
async def test_objects_that_we_do_not_handle_keep_theirs(client, run, operator, option):
    calls = record(operator, **option)
    for name in ("live", "leaving"):
        await make(client, name, KOPF)
        await client.patch(Widget, name, {"spec": {"text": "other"}})
    await client.delete(Widget, "leaving")
    async with run(operator):
        await barrier(client, labels={"mine": "yes"})
    assert await finalizers_of(client, "live") == await finalizers_of(client, "leaving") == [KOPF]
    assert len(calls) == 1


async def test_with_no_finalize_handler_it_stays_and_the_log_says_so_once(client, run, operator, caplog):
    @operator.reconcile(Widget)
    async def handle(obj, ctx): ...

    await make(client, "one", KOPF)
    caplog.set_level(logging.INFO)
    async with run(operator):
        await settled(client)
        await client.delete(Widget, "one")
        await barrier(client)
        await client.patch(Widget, "one", {"spec": {"text": "edited"}})
        await barrier(client)
    assert await finalizers_of(client, "one") == [KOPF]
    assert caplog.text.count(f"waits for another's finalizer: {KOPF}") == 1


@pytest.mark.parametrize("inherits", [KOPF, [""], [3], ["a b"], ["orphan"]])
def test_what_is_no_list_of_finalizers_is_refused(inherits):
    with pytest.raises(UsageError, match="inherits="):
        Operator("widgets", inherits=inherits)
