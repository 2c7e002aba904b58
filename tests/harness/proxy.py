"""The fault proxy as tests use it, and kubeconfigs of their own."""

import asyncio
import json

from standfast import testing

refusal = testing.FaultProxy.refusal


def kubeconfig_for(path, server, user=None, ca_file=None):
    cluster = {"server": server} | ({"certificate-authority": str(ca_file)} if ca_file else {})
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user or {}}],
    }
    path.write_text(json.dumps(config))
    return path


class FaultProxy(testing.FaultProxy):
    """Also keeps the requests themselves, for their queries and headers."""

    def __init__(self, plane, folder):
        super().__init__(plane, folder)
        self.requests = []

    async def _handle(self, request):
        await request.read()
        self.requests.append(request)
        return await super()._handle(request)


async def forever():
    await asyncio.Future()
