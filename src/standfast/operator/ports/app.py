"""An aiohttp application on a port: the webhooks, and the node's routes for the API server."""

import contextlib
import logging
import ssl
from collections.abc import AsyncIterator, Iterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from standfast.operator.ports.port import REQUEST_SECONDS, Port, allow, answered


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each client that sends garbage or hangs up."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | ConnectionError))


_server_log = logging.getLogger("standfast.http")
_server_log.addFilter(_is_our_fault)


class AppPort(Port):
    @contextlib.asynccontextmanager
    async def serving(
        self, app: web.Application, *, shutdown_timeout: float, tls: ssl.SSLContext | None = None
    ) -> AsyncIterator[None]:
        app.on_response_prepare.append(_on_response)
        runner = web.AppRunner(
            app, access_log=None, logger=_server_log, shutdown_timeout=shutdown_timeout, auto_decompress=False
        )
        await runner.setup()
        assert runner.server
        async with self.accepting(runner.server, tls, finish=runner.cleanup):
            yield

    @contextlib.contextmanager
    def answering(self, request: web.Request) -> Iterator[None]:
        """For a handler that has read its request and needs time: meanwhile the connection is kept."""
        allow(request.transport, None)
        try:
            yield
        finally:
            allow(request.transport, REQUEST_SECONDS)


async def _on_response(request: web.Request, _: web.StreamResponse) -> None:
    answered(request.transport)
