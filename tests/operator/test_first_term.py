"""A term begins with a check of the cache, unless its lists are fresh and nobody has led since they began."""

import asyncio

import pytest

from standfast import Operator
from standfast.cache import informer
from standfast.operator import replica
from standfast.testing.replica import eventually
from tests.harness.widgets import Widget, widget


def lease(holder, transitions=0):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 600, "leaseTransitions": transitions}
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "widgets"},
        "spec": spec,
    }


@pytest.fixture
def first_pass(proxy, client, namespace, monkeypatch):
    """What it saw, and after how many lists. `meanwhile` follows the first list, and no watch tells."""
    monkeypatch.setattr(informer, "_FRESH", 600)
    monkeypatch.setattr(replica, "_PATIENCE_WITH_THE_LOCK", 600)
    operator, seen = Operator("widgets"), []

    @operator.reconcile(Widget)
    async def note(obj, ctx):
        seen.append(
            (
                obj.spec.text,
                sum(each.verb == "list" and each.resource == "widgets" for each in proxy.exchanges),
            )
        )

    async def first_pass(meanwhile=None):
        pending = [meanwhile] if meanwhile else []

        async def on_request(request, forward):
            if pending and request.path.endswith("/widgets") and "watch" in request.query:
                await client.patch(Widget, "one", {"spec": {"text": "later"}})
                await pending.pop()()
            return await forward()

        async def on_event(request, event):
            return None if request.path.endswith("/widgets") else event

        await client.create(widget("one", text="first"))
        proxy.on_request, proxy.on_event = on_request, on_event
        scope = {"namespace": namespace, "lock_namespace": namespace}
        async with operator.running(kubeconfig=proxy.kubeconfig, listen=None, **scope):
            return (await eventually(lambda: seen))[0]

    return first_pass


@pytest.mark.parametrize("was_released", [False, True])
async def test_a_free_lock_costs_one_list(first_pass, client, was_released):
    if was_released:
        await client.apply(lease(""))
    assert await first_pass() == ("first", 1)


@pytest.mark.parametrize("before", [None, lease(""), lease("other")], ids=["absent", "released", "held"])
async def test_the_writes_of_a_leader_in_between_are_caught_up_with(first_pass, client, before):
    if before:
        await client.apply(before)
    assert (await first_pass(lambda: client.apply(lease("", transitions=1))))[0] == "later"


async def test_a_list_that_is_no_longer_fresh_is_checked(first_pass, monkeypatch):
    monkeypatch.setattr(informer, "_FRESH", 0)
    assert (await first_pass(lambda: asyncio.sleep(0)))[0] == "later"


async def test_a_list_that_began_before_the_look_at_the_lock_is_checked(first_pass, proxy, monkeypatch):
    async def late(election):
        await eventually(lambda: any(each.verb == "watch" for each in proxy.exchanges))
        await look(election)

    look = replica.Election.look
    monkeypatch.setattr(replica.Election, "look", late)
    monkeypatch.setattr(replica, "_PATIENCE_WITH_THE_LOCK", 0)
    assert (await first_pass(lambda: asyncio.sleep(0)))[0] == "later"
