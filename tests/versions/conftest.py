import base64
import json
import uuid

import aiohttp
import pytest

from standfast.testing.plane.flags import ETCD_SOCKET
from tests.harness.crds import remove_crd


class Etcd:
    """The objects of one kind, as they are stored."""

    def __init__(self, session, folder):
        self._session = session
        self._folder = folder

    async def objects(self):
        found = await self._ask("range", key=f"{self._folder}/", range_end=f"{self._folder}0")
        return [json.loads(base64.b64decode(each["value"])) for each in found.get("kvs", ())]

    async def versions(self):
        return [each["apiVersion"].partition("/")[2] for each in await self.objects()]

    async def put(self, obj):
        key = f"{self._folder}/{obj['metadata']['namespace']}/{obj['metadata']['name']}"
        await self._ask("put", key=key, value=json.dumps(obj))

    async def _ask(self, verb, **fields):
        body = {name: base64.b64encode(text.encode()).decode() for name, text in fields.items()}
        async with self._session.post(f"/v3/kv/{verb}", json=body, raise_for_status=True) as response:
            return await response.json()


@pytest.fixture
async def group(client):
    """Of the test's own kind `Disk`, whose CRD goes afterwards."""
    group = f"g{uuid.uuid4().hex[:8]}.example.com"
    yield group
    await remove_crd(client, f"disks.{group}")


@pytest.fixture
async def etcd(plane, group):
    connector = aiohttp.UnixConnector(str(plane._folder.path / ETCD_SOCKET))
    async with aiohttp.ClientSession("http://localhost", connector=connector) as session:
        yield Etcd(session, f"/registry/{group}/disks")
