"""A proxy in front of the real API server, through which tests inject faults."""

import asyncio
import contextlib
import json
import ssl

import aiohttp
from aiohttp import web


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


def refusal(code, reason="", message="injected", headers=None):
    status = {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}
    return web.json_response(status, status=code, headers=headers)


class FaultProxy:
    """Forwards everything, until a test sets `on_request` or `on_event`.

    `async on_request(request, forward)` returns the response, which `await forward()` gets from the server.
    `async on_event(request, event)` returns the watch event to pass on, or None to drop it.
    """

    def __init__(self, plane, folder):
        self.on_request = None
        self.on_event = None
        self.requests = []
        self.kubeconfig = folder / "proxied.kubeconfig"
        self._plane = plane

    async def __aenter__(self):
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        self._upstream = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0), timeout=aiohttp.ClientTimeout()
        )
        app = web.Application(client_max_size=8 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        kubeconfig_for(self.kubeconfig, f"http://127.0.0.1:{self._runner.addresses[0][1]}")
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()
        await self._upstream.close()

    @staticmethod
    def hang_up(request):
        request.transport.abort()
        return web.Response()

    async def _handle(self, request):
        body = await request.read()
        self.requests.append(request)

        async def forward():
            return await self._forward(request, body)

        return await (self.on_request(request, forward) if self.on_request else forward())

    async def _forward(self, request, body):
        headers = {
            name: request.headers[name]
            for name in ("Accept", "Content-Type", "User-Agent")
            if name in request.headers
        }
        headers["Authorization"] = f"Bearer {self._plane.token}"
        url = self._plane.server + request.raw_path
        async with self._upstream.request(request.method, url, headers=headers, data=body or None) as answer:
            if "watch" not in request.query or answer.status != 200:
                return web.Response(
                    status=answer.status, body=await answer.read(), content_type="application/json"
                )
            stream, unfinished = web.StreamResponse(), b""
            with contextlib.suppress(ConnectionError):
                await stream.prepare(request)
                async for chunk in answer.content.iter_any():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for event in map(json.loads, lines):
                        if event := await self.on_event(request, event) if self.on_event else event:
                            await stream.write(json.dumps(event, separators=(",", ":")).encode() + b"\n")
            return stream


async def forever():
    await asyncio.Future()
