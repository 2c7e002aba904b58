import json

import pytest

from standfast.client.address import Key
from standfast.client.selectors import Selector
from standfast.kinds import ObjectMeta, OwnerReference
from standfast.kinds.base.resource import kind_of
from standfast.kinds.core_v1 import ConfigMap, Container, Namespace, Pod, PodSpec, ServiceAccount
from standfast.support.errors import UsageError
from standfast.testing.replica import eventually
from tests.client.tools import config_map, hang_up_after, is_watch, script
from tests.harness.widgets import ClusterWidget, Widget, widget

FINALIZER = "test.standfast.dev/hold"
# Their deletes are answered differently: with a Status, with the object, and with a terminating one.
KINDS = [ConfigMap, ServiceAccount, Pod, Widget, ClusterWidget]


def new(kind, name, **metadata):
    spec = {"spec": PodSpec(containers=[Container(name="a", image="a")])} if kind is Pod else {}
    return kind(metadata=ObjectMeta(name=name, **metadata), **spec)


def key_of(obj):
    return Key(obj.metadata.namespace, obj.metadata.name)


def holds(view, obj):
    entry = view.get(key_of(obj))
    return entry is not None and str(entry.version) == obj.metadata.resource_version


def held(view):
    return sorted(key.name for key, _ in view.items())


@pytest.mark.parametrize("kind", KINDS)
async def test_own_writes_are_seen_at_once_and_never_undone(process, flowing, client, namespace, kind):
    ours, labels = process(), {"test": namespace}
    view = ours.cache.view(kind_of(kind), labels=Selector.parse(labels))
    await ours.sync()
    flowing.clear()
    write, name = ours.client, namespace

    assert holds(view, await write.create(new(kind, name, labels=labels)))
    assert holds(view, await write.patch(kind, name, {"metadata": {"annotations": {"a": "b"}}}))
    await write.patch(kind, name, {"metadata": {"labels": None}})
    assert held(view) == []
    assert holds(view, await write.patch(kind, name, {"metadata": {"labels": labels}}))
    await write.delete(kind, name)
    assert held(view) == []

    obj = await write.apply(new(kind, name, labels=labels, finalizers=[FINALIZER]))
    assert holds(view, obj)
    await write.delete(obj)
    assert holds(view, await client.get(kind, name))
    await write.patch(kind, name, {"metadata": {"finalizers": None}})
    assert held(view) == []

    changed = []
    view.subscribe(lambda key, old, new: changed.append(key.name))
    last = await client.create(new(kind, f"{name}-last", labels=labels))
    flowing.set()
    await eventually(lambda: holds(view, last))
    assert changed == [last.metadata.name]
    await client.delete(last)


async def test_a_lagging_watch_never_shows_an_earlier_write_of_ours(process, flowing, client):
    ours = process()
    view = ours.cache.view(kind_of(ConfigMap))
    await ours.sync()
    flowing.clear()
    for text in ("first", "second"):
        await ours.client.apply(config_map(text=text))
    changed = []
    view.subscribe(lambda key, old, new: changed.append(key.name))
    await client.create(config_map("last"))
    flowing.set()
    await eventually(lambda: "last" in changed)
    assert changed == ["last"]


async def test_an_object_that_is_still_terminating_stays(process, flowing, namespace):
    ours = process()
    pods, namespaces = ours.cache.view(kind_of(Pod)), ours.cache.view(kind_of(Namespace))
    await ours.sync()
    flowing.clear()
    pod = new(Pod, "one")
    pod.spec.node_name = "node"
    await ours.client.delete(await ours.client.create(pod), grace_period=7)
    await ours.client.delete(Namespace, namespace)
    assert json.loads(pods.get(Key(namespace, "one")).raw)["metadata"]["deletionGracePeriodSeconds"] == 7
    assert b"deletionTimestamp" in namespaces.get(Key("", namespace)).raw


async def test_status_writes_enter_the_cache_and_dry_runs_do_not(process, flowing):
    ours = process()
    view = ours.cache.view(kind_of(Widget))
    await ours.sync()
    flowing.clear()
    await ours.client.create(widget())
    obj = await ours.client.patch(Widget, "one", {"status": {"length": 1}}, subresource="status")
    await ours.client.delete(obj, dry_run=True)
    await ours.client.create(widget("two"), dry_run=True)
    assert holds(view, obj)
    assert held(view) == ["one"]


async def test_a_delete_whose_first_answer_was_lost_is_seen_at_once(process, proxy, flowing):
    ours = process()
    view = ours.cache.view(kind_of(ConfigMap))
    await ours.sync()
    flowing.clear()
    obj = await ours.client.create(config_map())
    script(proxy, hang_up_after, when=lambda request: request.method == "DELETE")
    await ours.client.delete(obj)
    assert held(view) == []


async def test_two_needs_share_one_informer(process, proxy, client):
    ours = process()
    views = [ours.cache.view(kind_of(Widget), labels=Selector.parse(each)) for each in ("a,b", "b, a")]
    await ours.sync()
    obj = await client.create(widget(labels={"a": "", "b": ""}))
    await eventually(lambda: all(holds(view, obj) for view in views))
    assert sum(map(is_watch, proxy.requests)) == 1


async def test_only_the_watched_namespaces_are_cached(process, client, namespace):
    second, third = f"{namespace}-2", f"{namespace}-3"
    ours = process(also=[second])
    view = ours.cache.view(kind_of(ConfigMap))
    for each in (second, third):
        await client.create(new(Namespace, each))
        await client.create(new(ConfigMap, "theirs", namespace=each))
    await ours.sync()
    for each in (namespace, second, third):
        await ours.client.create(new(ConfigMap, "ours", namespace=each))
    assert sorted(key for key, _ in view.items()) == [
        (namespace, "ours"),
        (second, "ours"),
        (second, "theirs"),
    ]
    assert [key for key, _ in view.items(namespace)] == [(namespace, "ours")]
    with pytest.raises(UsageError, match=f"--namespace {third}"):
        view.get(Key(third, "ours"))


async def test_labels_select_except_where_our_finalizer_is_held(process, client):
    ours, labels = process(), Selector.parse("a=b")
    plain = ours.cache.view(kind_of(Widget), labels=labels)
    finalizing = ours.cache.view(kind_of(Widget), labels=labels, finalizer=FINALIZER)
    await client.create(new(Widget, "unselected"))
    await client.create(new(Widget, "held", labels={"a": "b"}, finalizers=[FINALIZER]))
    await ours.sync()
    assert held(plain) == held(finalizing) == ["held"]
    obj = await client.patch(Widget, "held", {"metadata": {"labels": None}})
    await eventually(lambda: held(plain) == [] and holds(finalizing, obj))
    await client.patch(Widget, "held", {"metadata": {"finalizers": None}})
    await eventually(lambda: held(finalizing) == [])


async def test_other_managers_fields_are_trimmed_and_nothing_else(process, client):
    ours = process()
    view = ours.cache.view(kind_of(ConfigMap))
    await ours.client.apply(config_map("listed", a="ours"))
    await client.apply(config_map("listed", b="theirs"))
    await ours.sync()
    await client.apply(new(ConfigMap, "watched", annotations={"managedFields": "[]"}))
    await eventually(lambda: len(held(view)) == 2)
    listed, watched = (json.loads(entry.raw) for _, entry in sorted(view.items()))
    assert [each["manager"] for each in listed["metadata"]["managedFields"]] == ["ours"]
    assert listed["data"] == {"a": "ours", "b": "theirs"}
    assert watched["metadata"]["managedFields"] == []
    assert watched["metadata"]["annotations"] == {"managedFields": "[]"}


async def test_children_are_found_by_their_controller(process):
    ours = process()
    view = ours.cache.view(kind_of(ConfigMap))
    await ours.sync()

    async def own(name, uid, controller=True):
        owner = OwnerReference(api_version="v1", kind="Pod", name=uid, uid=uid, controller=controller)
        await ours.client.apply(new(ConfigMap, name, owner_references=[owner]))

    def children(uid):
        return sorted(key.name for key, _ in view.controlled_by(uid))

    await own("a", "first")
    await own("b", "first", controller=False)
    assert children("first") == ["a"]
    await own("a", "second")
    await own("c", "second")
    assert (children("first"), children("second")) == ([], ["a", "c"])
