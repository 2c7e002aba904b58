"""A TCP relay in front of the real API server. TLS passes through it untouched."""

import asyncio
import contextlib

from yarl import URL

from tests.harness.proxy import kubeconfig_for


class Relay:
    def __init__(self, plane, folder):
        self.kubeconfig = folder / "relayed.kubeconfig"
        self._plane = plane
        self._connections = set()
        self._silent = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        address = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        kubeconfig_for(self.kubeconfig, address, {"token": self._plane.token}, self._plane.ca_file)
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def silence(self):
        """No byte and no hang-up ever passes the connections that are open now. Returns their number."""
        self._silent |= self._connections
        return len(self._connections)

    async def _connect(self, from_client, to_client):
        connection, server = asyncio.current_task(), URL(self._plane.server)
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        with contextlib.suppress(asyncio.CancelledError), contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection(server.host, server.port)
            with contextlib.closing(to_server):
                await asyncio.gather(
                    self._copy(connection, from_client, to_server),
                    self._copy(connection, from_server, to_client),
                )

    async def _copy(self, connection, reader, writer):
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                if connection not in self._silent:
                    writer.write(data)
                    await writer.drain()
        if connection in self._silent:
            await asyncio.Future()
        writer.close()
