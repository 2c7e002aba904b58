"""Small proxies on loopback. Whatever name they are asked for, they lead to the test's API server."""

import asyncio
import contextlib
import ssl
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from tests.config.certificates import common_name


async def http_connect(reader, writer):
    request = (await reader.readuntil(b"\r\n\r\n")).decode()
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return request


async def socks5(reader, writer):
    async def counted():
        return await reader.readexactly((await reader.readexactly(1))[0])

    await reader.readexactly(1)
    await counted()
    writer.write(b"\x05\x02")  # asks for a password
    await reader.readexactly(1)
    user, password = await counted(), await counted()
    writer.write(b"\x01\x00")
    assert await reader.readexactly(4) == b"\x05\x01\x00\x03"  # connect, by name
    host, port = await counted(), int.from_bytes(await reader.readexactly(2))
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return f"{user.decode()}:{password.decode()}@{host.decode()}:{port}"


@contextlib.asynccontextmanager
async def tunnel(plane, handshake, tls=None):
    """Yields its port, and the list of what clients asked for."""
    asked, connections = [], []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)

    async def serve(reader, writer):
        connections.append(asyncio.current_task())
        asked.append(await handshake(reader, writer))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", urlsplit(plane.server).port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield server.sockets[0].getsockname()[1], asked
        await asyncio.wait_for(asyncio.gather(*connections), 10)


class Gateway:
    """Serves the API under a path prefix, as Rancher does, with credentials of its own."""

    PREFIX = "/k8s/clusters/c-1"

    def __init__(self, plane, tls):
        self._plane, self._tls = plane, tls
        self.admitted = set()
        self.callers = []

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get(self.PREFIX + "/{path:.*}", self._forward)
        self._runner = web.AppRunner(app, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}{self.PREFIX}"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def _forward(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        caller = token or common_name(request.get_extra_info("peercert"))
        self.callers.append(caller)
        if caller not in self.admitted:
            raise web.HTTPUnauthorized
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {self._plane.token}"}) as session,
            session.get(
                self._plane.server + request.path_qs.removeprefix(self.PREFIX),
                ssl=ssl.create_default_context(cafile=self._plane.ca_file),
            ) as answer,
        ):
            return web.Response(
                body=await answer.read(), status=answer.status, content_type="application/json"
            )
