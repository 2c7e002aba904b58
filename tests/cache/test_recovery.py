"""Catching up, auditing, and waiting for what the cluster still lacks."""

import asyncio
import itertools

import pytest

from standfast import Resource
from standfast.cache import informer
from standfast.client.address import Key
from standfast.client.selectors import Selector
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds.base.resource import kind_of
from standfast.kinds.core_v1 import ConfigMap
from standfast.support import clock
from standfast.support.waiting import running
from standfast.testing.replica import eventually
from tests.client.tools import config_map, grant, impersonating, is_list, is_watch, new_group, script
from tests.harness.proxy import refusal
from tests.harness.widgets import GROUP, widget

MINE = Selector.parse("mine=yes")


def lists(proxy):
    """Each list so far, as "full" or "metadata"."""
    accepted = [request.headers["Accept"] for request in proxy.requests if is_list(request)]
    return ["metadata" if "Metadata" in each else "full" for each in accepted]


def held(view):
    return sorted(key.name for key, _ in view.items())


async def synced(process):
    view = process.cache.view(kind_of(ConfigMap))
    await process.sync()
    return process, view


async def catch_up(process):
    await asyncio.wait_for(process.cache.catch_up(), 5)


async def test_a_quiet_kind_is_caught_up_without_a_relist(process, proxy, client):
    await client.create(config_map())
    standby, _ = await synced(process())
    await client.create(widget())  # moves the server's version past the standby's watch
    await catch_up(standby)
    assert lists(proxy) == ["full", "metadata"]


@pytest.mark.parametrize("change", ["create", "update", "delete"])
async def test_catching_up_does_not_depend_on_the_watch(process, plane, flowing, client, change):
    await client.create(config_map())
    standby, view = await synced(process())
    leader, truth = await synced(process(plane.kubeconfig))
    flowing.clear()
    if change == "delete":
        await leader.client.delete(ConfigMap, "one")
    else:
        await leader.client.apply(config_map("two" if change == "create" else "one", text="new"))
    await catch_up(standby)
    versions = [{key: entry.version for key, entry in each.items()} for each in (view, truth)]
    assert versions[0] == versions[1]


async def test_a_lagging_watch_brings_back_nothing_after_a_catch_up(process, plane, flowing):
    standby, view = await synced(process())
    leader, _ = await synced(process(plane.kubeconfig))
    flowing.clear()
    await leader.client.delete(await leader.client.create(config_map("short-lived")))
    await catch_up(standby)
    changed = []
    view.subscribe(lambda key, old, new: changed.append(key.name))
    flowing.set()
    await leader.client.create(config_map("last"))
    await eventually(lambda: "last" in changed)
    assert changed == ["last"]


async def test_an_old_event_that_arrives_during_a_catch_up_is_not_trusted(process, proxy, client):
    standby, view = await synced(process())
    asked = asyncio.Event()

    async def bring_only_the_create(request, event):
        await asked.wait()
        return event if event["type"] == "ADDED" else None

    async def answer_after_that_event(request, forward):
        asked.set()
        await eventually(lambda: held(view))
        return await forward()

    proxy.on_event = bring_only_the_create
    script(proxy, answer_after_that_event, when=is_list)
    await client.delete(await client.create(config_map()))
    await catch_up(standby)
    assert held(view) == []


async def test_catching_up_outlasts_failing_lists(process, proxy, flowing, client):
    standby, view = await synced(process())
    flowing.clear()
    await client.create(config_map())
    script(proxy, refusal(403), refusal(403), when=is_list)
    await catch_up(standby)
    assert held(view) == ["one"]


@pytest.mark.parametrize("dropped", ["ADDED", "MODIFIED", "DELETED"])
async def test_an_audit_heals_a_dropped_event(process, proxy, client, namespace, monkeypatch, dropped):
    monkeypatch.setattr(informer, "_AUDIT_PATIENCE", 0.1)
    await client.create(config_map("edited"))
    await client.create(config_map("deleted"))
    ours, view = await synced(process())

    async def drop(request, event):
        return None if event["type"] == dropped and event["object"]["metadata"]["name"] != "last" else event

    def is_true():
        return held(view) == ["added", "edited", "last"] and b"new" in view.get(Key(namespace, "edited")).raw

    proxy.on_event = drop
    await client.apply(config_map("edited", text="new"))
    await client.delete(ConfigMap, "deleted")
    await client.create(config_map("added"))
    await client.create(config_map("last"))
    await eventually(lambda: "last" in held(view))
    assert not is_true()
    await ours.start(ours.cache.audit(0.01))
    await eventually(is_true, timeout=5)


async def test_catching_up_notices_an_event_that_was_lost_before_later_ones(process, proxy, client):
    standby, view = await synced(process())

    async def drop(request, event):
        return None if event["object"]["metadata"].get("name") == "lost" else event

    async def list_before_the_next_event(request, forward):
        answer = await forward()
        await client.create(config_map("later"))
        await eventually(lambda: "later" in held(view))
        return answer

    proxy.on_event = drop
    script(proxy, list_before_the_next_event, when=is_list)
    await client.create(config_map("lost"))
    await catch_up(standby)
    assert held(view) == ["later", "lost"]


async def test_after_a_break_contents_are_compared_once_and_the_watch_stays(process, proxy, client):
    ours, view = await synced(process())
    await client.create(config_map("watched", text="a"))
    await ours.client.apply(config_map("written", text="b"))
    await eventually(lambda: len(held(view)) == 2)
    next(filter(is_watch, proxy.requests)).transport.abort()
    await eventually(
        lambda: sum(each.verb == "watch" and each.status == 200 for each in proxy.exchanges) == 2
    )
    await client.create(config_map("after"))
    await eventually(lambda: "after" in held(view))
    await catch_up(ours)
    await catch_up(ours)
    assert lists(proxy) == ["full", "full", "metadata"]
    assert sum(map(is_watch, proxy.requests)) == 2


@pytest.mark.parametrize("chosen_by", [{"selector": MINE}, {"labels": MINE, "finalizer": "a/b"}])
async def test_audits_are_paced_by_what_the_server_reads(process, proxy, client, monkeypatch, chosen_by):
    monkeypatch.setattr(informer, "_SECONDS_PER_OBJECT", 0.02)
    await asyncio.gather(*(client.create(config_map(f"other-{number}")) for number in range(24)))
    await client.create(config_map("mine", {"mine": "yes"}))
    ours = process()
    ours.cache.view(kind_of(ConfigMap), **chosen_by)
    await ours.sync()
    times = [clock.now()]

    async def note_audits(request, forward):
        if request.query.get("limit") == "500":
            times.append(clock.now())
        return await forward()

    proxy.on_request = note_audits
    await ours.start(ours.cache.audit(0.01))
    await eventually(lambda: len(times) > 2)
    assert times[2] - times[0] >= 0.99


async def test_an_audit_notices_a_server_whose_versions_went_back(process, proxy, client):
    ours, view = await synced(process())
    (watcher,) = ours.cache._all()
    watcher.store.advance(10**12)  # as if etcd had since been restored from a backup
    await watcher.audit()
    await client.create(config_map())
    await eventually(lambda: held(view) == ["one"], timeout=5)


async def test_an_audit_of_a_busy_kind_causes_no_relist(process, proxy, client):
    ours, _ = await synced(process())

    async def lag(request, event):
        await asyncio.sleep(0.005)
        return event

    async def churn(writer, name):
        for number in itertools.count():
            await writer.create(config_map(f"{name}-{number}"))
            await writer.apply(config_map(name, text=str(number)))
            await writer.delete(ConfigMap, f"{name}-{number}")
            await asyncio.sleep(0.03)

    proxy.on_event = lag
    async with running(churn(client, "theirs")), running(churn(ours.client, "ours")):
        await ours.start(ours.cache.audit(0.01))
        await eventually(lambda: len(lists(proxy)) > 25)
    assert lists(proxy).count("full") == 1


async def test_a_relist_after_lost_history_sees_a_deletion(process, proxy, client):
    await client.create(config_map())

    async def delete_and_expire(request, forward):
        await client.delete(ConfigMap, "one")
        return refusal(410, "Expired")

    script(proxy, delete_and_expire, when=is_watch)
    _, view = await synced(process())
    assert held(view) == []


async def test_missing_rights_are_named_until_they_arrive(process, plane, client, tmp_path):
    await client.create(config_map("early"))
    ours = process(impersonating(plane, tmp_path, "late"))
    view = ours.cache.view(kind_of(ConfigMap))
    await ours.start()
    for verb in ("list", "watch"):
        needle = f'cannot {verb} resource "configmaps"'
        await eventually(lambda needle=needle: needle in "".join(ours.cache.problems), needle)
        await client.create(config_map(f"before-{verb}"))
        await grant(client, "late", verb)
    await asyncio.wait_for(ours.cache.synced(), 20)
    await eventually(lambda: held(view) == ["before-list", "before-watch", "early"])


async def test_a_crd_that_arrives_late_is_waited_for(process, client):
    class Late(Resource, group=new_group(), version="v1"):
        pass

    ours = process()
    ours.cache.view(kind_of(Late))
    await ours.start()
    await eventually(lambda: "does not serve Late" in "".join(ours.cache.problems))
    await install_crds(client, crds_for([Late]))
    await asyncio.wait_for(ours.cache.synced(), 20)


async def test_a_class_with_the_wrong_scope_is_told_the_right_one(process):
    class Widget(Resource, group=GROUP, version="v1", scope="Cluster"):
        pass

    ours = process()
    ours.cache.view(kind_of(Widget))
    await ours.start()
    await eventually(lambda: 'scope="Namespaced"' in "".join(ours.cache.problems))


async def test_an_outage_brings_the_audit_forward(process, proxy, client, monkeypatch):
    monkeypatch.setattr(informer, "_AUDIT_PATIENCE", 0.1)
    ours, view = await synced(process())
    await ours.start(ours.cache.audit(600))

    async def drop(request, event):
        return None if event["object"]["metadata"].get("name") == "lost" else event

    proxy.on_event = drop
    await client.create(config_map("lost"))
    await client.create(config_map("last"))
    await eventually(lambda: held(view) == ["last"])
    script(proxy, refusal(503), when=is_watch)
    next(filter(is_watch, proxy.requests)).transport.abort()
    await eventually(lambda: held(view) == ["last", "lost"])
