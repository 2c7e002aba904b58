import base64
import traceback
import uuid

import pytest
from aiohttp import web

from standfast import Client, Resource
from standfast.client import (
    AlreadyExists,
    ApiError,
    Conflict,
    Forbidden,
    Invalid,
    KindNotServed,
    NotFound,
    Unavailable,
)
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import InvalidObject, ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Secret
from tests.client.tools import config_map, impersonating, new_group, script
from tests.harness.proxy import kubeconfig_for, refusal
from tests.harness.widgets import GROUP, Widget, widget


async def test_an_absent_object_is_not_found(client, namespace):
    with pytest.raises(NotFound, match=f"Cannot get ConfigMap {namespace}/one"):
        await client.get(ConfigMap, "one")
    with pytest.raises(NotFound):
        await client.patch(Widget, "one", {"status": {}}, subresource="status")
    with pytest.raises(NotFound):
        await client.replace(widget())


async def test_a_taken_name_already_exists(client):
    await client.create(widget())
    with pytest.raises(AlreadyExists):
        await client.create(widget())


async def test_another_managers_field_is_a_conflict_unless_forced(client, proxied):
    await client.apply(config_map(text="theirs"))
    with pytest.raises(Conflict, match="by-hand"):
        await proxied.apply(config_map(text="ours"), force=False)
    assert (await proxied.apply(config_map(text="ours"))).data == {"text": "ours"}


@pytest.mark.parametrize("verb", ["create", "apply"])
@pytest.mark.parametrize(
    "manifest",
    [
        {"apiVersion": "v1", "kind": "ConfigMap", "data": {"not a key": ""}},
        {"apiVersion": "v1", "kind": "ConfigMap", "data": {"text": 1}},
        {"apiVersion": f"{GROUP}/v1", "kind": "Widget", "spec": {"text": 1}},
        {"apiVersion": "v1", "kind": "Secret", "immutable": "yes"},
        {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"cpu": "much"}}},
    ],
)
async def test_a_bad_object_is_invalid_and_is_sent_once(proxy, proxied, verb, manifest):
    with pytest.raises(Invalid):
        await getattr(proxied, verb)(manifest | {"metadata": {"name": "one"}})
    assert len([request for request in proxy.requests if request.method != "GET"]) == 1


async def test_a_conversion_webhook_that_is_down_is_no_bad_object(proxy, proxied):
    message = "failed to convert new object (a/one) to proper version: conversion webhook for Widget failed"
    script(proxy, refusal(500, message=message))
    assert (await proxied.apply(widget())).metadata.uid


async def test_a_missing_permission_names_the_verb_and_the_fix(plane, tmp_path):
    async with Client(impersonating(plane, tmp_path, "nobody")) as client:
        with pytest.raises(Forbidden, match=r'cannot delete resource "configmaps".*Grant that verb'):
            await client.delete(ConfigMap, "absent")


async def test_a_wrong_token_is_forbidden(plane, tmp_path):
    config = kubeconfig_for(tmp_path / "config", plane.server, {"token": "not-the-token"}, plane.ca_file)
    async with Client(config) as client:
        with pytest.raises(Forbidden, match="refuses the credentials") as caught:
            await client.get(ConfigMap, "one")
    assert caught.value.status == 401


@pytest.mark.parametrize(
    "declared",
    [
        {"group": "absent.dev", "version": "v1"},
        {"group": GROUP, "version": "v2", "kind": "Widget"},
        {"group": GROUP, "version": "v1", "kind": "Widget", "plural": "widgetz"},
        {"group": GROUP, "version": "v1", "kind": "Widget", "scope": "Cluster"},
        {"group": GROUP, "version": "v1", "kind": "ClusterWidget"},
        {"group": "", "version": "v1", "kind": "ConfigMap", "scope": "Cluster"},
        {"group": "apps", "version": "v1"},
    ],
)
async def test_a_kind_that_is_not_served_is_no_absent_object(client, declared):
    class Stranger(Resource, **declared):
        pass

    for call in (client.get, client.delete):
        with pytest.raises(KindNotServed):
            await call(Stranger, "one")


async def test_a_dict_of_an_unknown_kind_is_not_served(client):
    with pytest.raises(KindNotServed, match="Install its CRD"):
        await client.apply({"apiVersion": "absent.dev/v1", "kind": "Thing", "metadata": {"name": "one"}})


async def test_a_missing_subresource_is_no_absent_object(client):
    class Plain(Resource, group=new_group(), version="v1"):
        pass

    await install_crds(client, crds_for([Plain]))
    obj = await client.apply(Plain(metadata=ObjectMeta(name="one")))  # a new CRD delays a create by 2 s
    for call in (client.apply, client.replace):
        with pytest.raises(KindNotServed, match="no status subresource"):
            await call(obj, subresource="status")
    with pytest.raises(KindNotServed, match="no status subresource"):
        await client.patch(Plain, "one", {}, subresource="status")


@pytest.mark.parametrize(
    ("status", "error"), [(404, KindNotServed), (200, Unavailable), (302, Unavailable), (502, Unavailable)]
)
async def test_another_servers_page_is_no_absent_object(proxy, proxied, status, error):
    async def page(request, forward):
        return web.Response(status=status, text="<html>Not Found</html>", headers={"Retry-After": "60"})

    proxy.on_request = page
    for call in (proxied.get, proxied.delete):
        with pytest.raises(error):
            await call(ConfigMap, "one")
    with pytest.raises(error):
        await proxied.discover()


async def test_an_object_that_does_not_fit_names_its_field(client):
    class Counts(Resource, group="", version="v1", kind="ConfigMap"):
        data: dict[str, int]

    await client.create(config_map(text="text"))
    with pytest.raises(InvalidObject, match=r"\$\.data"):
        await client.list(Counts)


async def test_no_error_holds_a_secrets_data(client, caplog):
    value = uuid.uuid4().hex
    encoded = base64.b64encode(value.encode()).decode()
    await client.create(Secret(metadata=ObjectMeta(name="one")))
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "one"}}
    # Stored without decoding the answer, so that this process has never noted the value.
    await client._api.patch(*client._address(Secret, "one", None), {"data": {"password": encoded}})
    calls = [
        client.patch(Secret, "one", {"data": {"other": "not base64"}}),
        client.patch(Secret, "one", {"immutable": "yes"}),
        client.patch(Secret, "one", {"immutable": "yes"}, strategic=True),
        client.patch(Secret, "one", {"stringData": [value]}, strategic=True),
        client.patch(Secret, "one", {"data": value}, strategic=True),
        client.patch(Secret, "one", [{"op": "copy", "from": "/data", "path": "/type"}]),
        client.patch(Secret, "one", [{"op": "test", "path": "/data/password", "value": ""}]),
        client.apply(manifest | {"type": {"password": value}}),
        client.create(manifest | {"type": {"password": value}}),
    ]
    for call in calls:
        with pytest.raises(ApiError) as caught:
            await call
        shown = "".join(traceback.format_exception(caught.value)) + caplog.text
        assert value not in shown
        assert encoded not in shown
