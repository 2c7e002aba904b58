"""It lists with resourceVersion=0, as client-go does. With no defect, it reads live before it deletes."""

import asyncio
import contextlib
import os
from pathlib import Path

from standfast import Client
from standfast.client import ApiError
from standfast.client.http.request import Request
from standfast.kinds import ObjectMeta
from standfast.kinds.base.wire import parse
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.widgets import GROUP, Widget

PATH = f"/apis/{GROUP}/v1/widgets"
DEFECT = Path(os.environ["DEFECT_FILE"]).read_text()


async def serve(client, name, wanted):
    for each in wanted:
        await client.apply(ConfigMap(metadata=ObjectMeta(name=f"{name}-{each}", labels={"of": name})))
    for child in await client.list(ConfigMap, labels={"of": name}):
        if (part := child.metadata.name.removeprefix(f"{name}-")) not in wanted:
            is_careful = DEFECT != "trusts its view"
            if not (is_careful and part in ((await client.get(Widget, name)).spec.refs or ())):
                await client.delete(child)


async def main():
    uids = {}
    async with Client() as client:
        while True:
            with contextlib.suppress(ApiError):
                listed = await client._api.transport.send(
                    Request("GET", PATH, "list", 5, {"resourceVersion": "0"})
                )
                for each in parse(listed)["items"]:
                    name, uid = each["metadata"]["name"], each["metadata"]["uid"]
                    if uids.setdefault(name, uid) != uid and DEFECT == "cleans up after namesakes":
                        for child in await client.list(ConfigMap, labels={"of": name}):
                            await client.delete(child)
                    uids[name] = uid
                    await serve(client, name, each["spec"].get("refs") or [])
            await asyncio.sleep(0.1)


asyncio.run(main())
