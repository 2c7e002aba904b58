import random

import pytest

from standfast.client import Conflict, NotFound, api
from standfast.client.selectors import Selector
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.base.resource import kind_of
from standfast.kinds.core_v1 import ConfigMap, Namespace, Secret, ServiceAccount
from standfast.kinds.rbac_v1 import Role
from standfast.support.errors import UsageError
from tests.client.tools import config_map, names, script
from tests.harness.proxy import refusal
from tests.harness.widgets import GROUP, ClusterWidget, Widget, widget


async def test_a_typed_object_goes_through_every_verb(client, namespace):
    created = await client.create(widget(text="created"))
    assert created.metadata.namespace == namespace
    assert await client.get(Widget, "one") == created
    assert (await client.apply(widget(text="applied"))).spec.text == "applied"

    patched = await client.patch(Widget, "one", {"spec": {"refs": ["a"]}})
    assert (patched.spec.text, patched.spec.refs) == ("applied", ["a"])
    patched = await client.patch(Widget, "one", [{"op": "add", "path": "/spec/refs/-", "value": "b"}])
    assert patched.spec.refs == ["a", "b"]

    patched.spec.refs = None
    replaced = await client.replace(patched)
    assert replaced.spec.refs is None
    assert await client.list(Widget) == [replaced]
    assert await client.delete(replaced) is True
    assert await client.delete(Widget, "one") is False


async def test_a_dict_is_answered_with_a_dict(client):
    manifest = {"apiVersion": f"{GROUP}/v1", "kind": "Widget", "metadata": {"name": "one"}}
    await client.create(manifest)
    applied = await client.apply(manifest | {"spec": {"text": "applied"}})
    applied["spec"]["text"] += " and replaced"
    replaced = await client.replace(applied)
    assert replaced["spec"]["text"] == "applied and replaced"
    assert await client.delete(replaced)
    assert manifest["metadata"] == {"name": "one"}  # the caller's own is left alone


async def test_status_is_written_through_its_subresource_alone(client):
    obj = await client.create(widget(text="kept"))
    obj.spec.text, obj.status.length = "ignored", 1
    obj = await client.replace(obj, subresource="status")
    assert (obj.spec.text, obj.status.length) == ("kept", 1)
    obj = await client.patch(Widget, "one", {"status": {"length": 2}}, subresource="status")
    assert obj.status.length == 2
    obj.status.length = 3
    assert (await client.apply(obj, subresource="status")).status.length == 3


async def test_a_strategic_patch_merges_lists(client):
    await client.create(ConfigMap(metadata=ObjectMeta(name="one", finalizers=["a.dev/a"])))
    patched = await client.patch(ConfigMap, "one", {"metadata": {"finalizers": ["b.dev/b"]}}, strategic=True)
    assert sorted(patched.metadata.finalizers) == ["a.dev/a", "b.dev/b"]


async def test_a_cluster_scoped_kind_ignores_the_default_namespace(client, namespace):
    created = await client.create(ClusterWidget(metadata=ObjectMeta(name=namespace)))
    assert created.metadata.namespace == ""
    assert created in await client.list(ClusterWidget)
    assert await client.delete(ClusterWidget, namespace)


async def test_lists_are_scoped_by_namespace_and_field(client, namespace):
    other = await client.create(Namespace(metadata=ObjectMeta(name=f"{namespace}-other")))
    labels = {"test": namespace}
    await client.create(config_map("here", labels))
    await client.create(
        ConfigMap(metadata=ObjectMeta(name="there", namespace=other.metadata.name, labels=labels))
    )
    assert names(await client.list(ConfigMap)) == ["here"]
    assert names(await client.list(ConfigMap, namespace=other.metadata.name)) == ["there"]
    assert names(await client.list(ConfigMap, all_namespaces=True, labels=labels)) == ["here", "there"]
    found = await client.list(ConfigMap, all_namespaces=True, labels=labels, fields="metadata.name=there")
    assert names(found) == ["there"]
    with pytest.raises(UsageError, match="not both"):
        await client.list(ConfigMap, namespace="a", all_namespaces=True)


async def test_pages_make_one_snapshot(client, proxy, proxied, monkeypatch):
    monkeypatch.setattr(api, "_PAGE_SIZE", 2)
    for name in "abcde":
        await client.create(config_map(name))

    async def delete_first(request, forward):
        await client.delete(ConfigMap, "e")
        return await forward()

    script(proxy, delete_first, when=lambda request: "continue" in request.query)
    assert names(await proxied.list(ConfigMap)) == list("abcde")
    assert len(proxy.requests) == 3


async def test_a_list_whose_pages_expire_starts_over_in_one_piece(client, proxy, proxied, monkeypatch):
    monkeypatch.setattr(api, "_PAGE_SIZE", 2)
    for name in "abc":
        await client.create(config_map(name))
    script(proxy, refusal(410, "Expired"), when=lambda request: "continue" in request.query)
    assert names(await proxied.list(ConfigMap)) == list("abc")
    assert "limit" not in proxy.requests[-1].query


async def test_selectors_match_as_the_server_does(client):
    values = [None, "", "x", "in"]
    objects = []
    for number, pair in enumerate((a, b) for a in values for b in values):
        labels = {key: value for key, value in zip(("a", "b.dev/b"), pair, strict=True) if value is not None}
        objects.append(await client.create(config_map(f"n{number}", labels)))
    forms = ["K", "!K", "K=x", "K == in", "K=", "K!=x", "K!=", "K in (x,in)", "K in ()", "K notin ( x, )"]
    terms = [form.replace("K", key) for form in forms for key in ("a", "b.dev/b")]
    rng = random.Random(1)
    for text in terms + [", ".join(rng.sample(terms, 2)) for _ in range(30)]:
        by_us = names(each for each in objects if Selector.parse(text).matches(each.metadata.labels))
        assert names(await client.list(ConfigMap, labels=text)) == by_us, text


@pytest.mark.parametrize("labels", ["a=b,", "a in x", "a=b c", "=b", {"a": "b,c=d"}, {"a": 1}, ["a"]])
def test_a_malformed_selector_is_refused(labels):
    with pytest.raises(UsageError):
        Selector.parse(labels)


async def test_a_dry_run_stores_nothing(client):
    stored = await client.create(config_map(text="stored"))
    assert (await client.create(config_map("two"), dry_run=True)).metadata.uid
    edited = config_map(text="edited")
    assert (await client.apply(edited, dry_run=True)).data == edited.data
    assert (await client.replace(edited, dry_run=True)).data == edited.data
    assert (await client.patch(ConfigMap, "one", {"data": edited.data}, dry_run=True)).data == edited.data
    assert await client.delete(stored, dry_run=True)
    assert await client.list(ConfigMap) == [stored]


async def test_deleting_an_object_spares_a_newer_one_of_its_name(client):
    old = await client.create(config_map())
    await client.delete(old)
    new = await client.create(config_map())
    with pytest.raises(Conflict):
        await client.delete(old)
    assert await client.get(ConfigMap, "one") == new


async def test_a_delete_passes_on_its_propagation(client):
    await client.delete(await client.create(widget()), propagation="Orphan")
    assert (await client.get(Widget, "one")).metadata.finalizers == ["orphan"]


async def test_discovery_finds_built_in_and_custom_kinds(client):
    expected = {kind_of(each) for each in (ConfigMap, Namespace, Deployment, Widget, ClusterWidget)}
    assert expected <= set(await client.discover())


async def test_discovery_leaves_out_a_group_whose_server_is_down(proxy, proxied):
    async def on_request(request, forward):
        return refusal(503, headers={"Retry-After": "60"}) if GROUP in request.path else await forward()

    proxy.on_request = on_request
    kinds = await proxied.discover()
    assert kind_of(ConfigMap) in kinds
    assert kind_of(Widget) not in kinds


@pytest.mark.parametrize("kind", [ConfigMap, Widget])
async def test_apply_stores_awkward_text_as_given(client, kind):
    ranges = [range(0x300), range(0x2020, 0x2030), range(0xFEF0, 0x10002), [0xD7FF, 0xE000, 0x10FFFF]]
    text = "".join(f" {chr(code)} " for codes in ranges for code in codes) + '\\u0041 "#: - \\/ \r\n'
    await client.apply(config_map(text=text) if kind is ConfigMap else widget(text=text))
    stored = await client.get(kind, "one")
    assert (stored.data["text"] if kind is ConfigMap else stored.spec.text) == text


async def test_a_secret_takes_text_and_gives_bytes(client):
    secret = Secret(metadata=ObjectMeta(name="one"), string_data={"a": "é"}, data={"b": b"\xff"})
    assert (await client.apply(secret)).data == {"a": "é".encode(), "b": b"\xff"}


@pytest.mark.parametrize("name", ["", ".", "..", "one/status", "../secrets/one", "%2e%2e"])
async def test_a_name_that_would_change_the_path_is_never_sent(proxy, proxied, name):
    for call in (proxied.get, proxied.delete):
        with pytest.raises(UsageError, match="not a valid name"):
            await call(ConfigMap, name)
    if name:
        with pytest.raises(UsageError, match="not a valid namespace"):
            await proxied.list(ServiceAccount, namespace=name)
    assert not proxy.requests


@pytest.mark.parametrize("name", ["one?x=1", "one#x", "system:one two é"])
async def test_odd_characters_stay_part_of_the_name(client, name):
    await client.create(Role(metadata=ObjectMeta(name="one")))
    with pytest.raises(NotFound):
        await client.get(Role, name)
    await client.apply(Role(metadata=ObjectMeta(name=name)))
    assert await client.delete(Role, name)
    assert names(await client.list(Role)) == ["one"]
