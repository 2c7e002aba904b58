"""Leads the API server's calls to whichever replica is up, as the webhooks' Service would."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from standfast.kinds.base.wire import Json
from standfast.support.certificates import Authority
from standfast.support.waiting import first_of

_LOOPBACK = "127.0.0.1"


class WebhookService:
    def __init__(self, folder: Path) -> None:
        self.ports: Callable[[], Iterable[int]] = tuple
        self.certificates = folder / "webhook-certs"
        self._authority = Authority()
        self._port = 0
        self._calls: set[asyncio.Task[Any]] = set()
        self.certificates.mkdir()
        for name, text in zip(
            ("tls.crt", "tls.key"), self._authority.issue_for_loopback_server(), strict=True
        ):
            (self.certificates / name).write_bytes(text)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator["WebhookService"]:
        server = await asyncio.start_server(self._relay, _LOOPBACK, 0)
        self._port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            server.close()
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)

    def pointed_here(self, value: Any) -> Any:
        """A manifest, with each `clientConfig` in it leading to this service."""
        if isinstance(value, list):
            return list(map(self.pointed_here, value))
        if not isinstance(value, dict):
            return value
        return {
            name: self._config(each)
            if name == "clientConfig"
            else each
            if name == "schema"
            else self.pointed_here(each)
            for name, each in value.items()
        }

    def _config(self, given: Json) -> Json:
        path = (given.get("service") or {}).get("path") or urlsplit(given.get("url", "")).path
        bundle = base64.b64encode(self._authority.certificate).decode()
        return {"url": f"https://{_LOOPBACK}:{self._port}{path}", "caBundle": bundle}

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if task := asyncio.current_task():
            self._calls.add(task)
            task.add_done_callback(self._calls.discard)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.CancelledError):
            for port in self.ports():
                try:
                    answers, calls = await asyncio.open_connection(_LOOPBACK, port)
                except OSError:
                    continue
                with contextlib.closing(calls):
                    await first_of(_copy(reader, calls), _copy(answers, writer))
                return


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while chunk := await source.read(65536):
        sink.write(chunk)
        await sink.drain()
