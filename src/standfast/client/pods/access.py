"""The one way into a Pod. Commands, logs and forwarded ports all get their connections here."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from standfast.client.address import object_path
from standfast.client.api import Api
from standfast.client.errors import Forbidden, Invalid, KindNotServed, NotFound, Unavailable, refusal_of
from standfast.client.http.connection import Connection
from standfast.client.http.request import BothGates, Request, WriteGate, ambient_gate
from standfast.client.pods.target import POD, PodTarget, default_container
from standfast.kinds.base.wire import parse

if TYPE_CHECKING:
    from standfast.client.pods.channel import Channel

T = TypeVar("T")

OUTPUT_LIMIT = 16 * 1024 * 1024


@dataclass(frozen=True)
class PodAccess:
    api: Api
    pod: PodTarget

    def request(self, subresource: str, doing: str, query: dict[str, str]) -> Request:
        """`doing` is as in "read the log of". All but a log is held to the gates of the code that asks."""
        path, action = object_path(POD, self.pod.key, subresource), f"{doing} Pod {self.pod.key}"
        gate = None if subresource == "log" else self._gate()
        return Request("GET", path, action, self.api.timeout, query, gate=gate, attempts=self.api.attempts)

    async def open(self, request: Request) -> Connection:
        """As `Transport.open`."""
        if request.stand_in:
            request.stand_in.refuse(request)
        if request.gate and (hook := self.api.before_write):
            subresource = request.path.rpartition("/")[2]
            if on_end := hook(POD, self.pod.key, subresource, request):
                on_end(b"")
        try:
            return await self.api.transport.open(request)
        except (KindNotServed, NotFound) as error:
            said = refusal_of(error).message
            if isinstance(error, NotFound) and "could not find the requested resource" not in said:
                raise
            said = request.withhold(said) or "HTTP 404"
            raise Unavailable(
                f"Cannot {request.action}: its node answers {said!r}. Is the Pod running?",
                status=404,
            ) from None

    @contextlib.asynccontextmanager
    async def channel(self, request: Request, protocol: str) -> AsyncIterator[Channel]:
        """Its outcome counts as unknown, unless the block settles the request."""
        from standfast.client.pods.channel import open_channel  # aiohttp is slow to import

        try:
            async with open_channel(self.open, request, protocol) as channel:
                yield channel
        finally:
            request.settle(answered=False)

    async def in_container(self, container: str | None, call: Callable[[dict[str, str]], Awaitable[T]]) -> T:
        """`call` gets the query that names it. The Pod is read only if need be, as that takes a right."""
        chosen = container or self.pod.container
        try:
            return await call({"container": chosen} if chosen else {})
        except Invalid as error:
            if chosen or not refusal_of(error).message.startswith("a container name must be specified"):
                raise
        try:
            pod = parse(await self.api.get(POD, self.pod.key))
        except Forbidden as error:
            raise Forbidden(
                f"Pod {self.pod.key} has several containers, and this user may not read its default. "
                'Give container=, or in an operator declare permissions={"pods": ["get"]}.',
                status=error.status,
            ) from None
        return await call({"container": default_container(pod)})

    def _gate(self) -> WriteGate | None:
        own, ambient = self.api.gate, ambient_gate.get()
        return BothGates(own, ambient) if own and ambient and own is not ambient else own or ambient
