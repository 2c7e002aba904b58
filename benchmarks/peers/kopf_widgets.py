"""subjects/widgets.py for kopf. See kopf_settings.py too.

- An async event handler, not create, update and resume handlers: those keep their state in an annotation,
  which is one more write. There is no finalizer.
- A dict of the ConfigMaps, listed once and then watched, stands for the cache that the other two have, so
  that a child that is already right is not written again. With `@kopf.index` instead, a takeover of 1,000
  objects is many times slower.
- The child is written with aiohttp, which kopf has loaded anyway, over as many connections as standfast has
  workers.

It does less than standfast, all in kopf's favour: no retry of a failed handler, no repair of a child until
its Widget's next event, and no conditions in the status.
"""

import asyncio

import aiohttp
import kopf

children = {}  # each ConfigMap's text, by name: one namespace is served
listing = None


@kopf.on.startup()
async def connect(settings, memo, **_):
    login = kopf.login_with_kubeconfig(settings=settings)
    connector = aiohttp.TCPConnector(ssl=login.as_ssl_context(), limit=16)
    memo.api = aiohttp.ClientSession(login.server, connector=connector, headers=login.as_http_headers())


@kopf.on.cleanup()
async def disconnect(memo, **_):
    await memo.api.close()


@kopf.on.event("v1", "configmaps")
async def remember(event, name, body, **_):
    children[name] = None if event["type"] == "DELETED" else body.get("data", {}).get("text")


async def list_children(api, namespace):
    """kopf may hand over a Widget before it has handed over the ConfigMaps."""
    async with api.get(f"/api/v1/namespaces/{namespace}/configmaps", raise_for_status=True) as response:
        for child in (await response.json())["items"]:
            children.setdefault(child["metadata"]["name"], child.get("data", {}).get("text"))


@kopf.on.event("example.com", "v1", "widgets")
async def widget(event, namespace, name, body, spec, status, patch, memo, **_):
    global listing
    if event["type"] == "DELETED":
        return
    listing = listing or asyncio.create_task(list_children(memo.api, namespace))
    await listing
    text = spec["text"]
    if children.get(name) != text:
        child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"text": text}}
        kopf.append_owner_reference(child, owner=body)
        async with memo.api.patch(
            f"/api/v1/namespaces/{namespace}/configmaps/{name}?fieldManager=widgets&force=true",
            json=child,
            headers={"Content-Type": "application/apply-patch+yaml"},
            raise_for_status=True,
        ) as response:
            await response.read()  # or the connection is not used again
        children[name] = text
    if status.get("length") != len(text):
        patch.status["length"] = len(text)
