"""One request, and the last check before a write leaves the process."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Protocol
from urllib.parse import urlencode

import msgspec

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_encoded = functools.lru_cache(64)(urlencode)  # all writes have much the same query


class WriteGate(Protocol):
    """Decides whether writes may be sent, and learns how each one ended."""

    @property
    def is_open(self) -> bool: ...

    def check(self) -> None:
        """Raises if no write may start."""

    def begin_write(self) -> None:
        """Like `check`, and called at the last moment before the bytes are sent."""

    def end_write(self, doubt: float) -> None:
        """Follows each `begin_write`. The write may still land for `doubt` seconds."""


@dataclass(frozen=True, slots=True)
class BothGates:
    """For work that holds two locks."""

    outer: WriteGate
    inner: WriteGate

    @property
    def is_open(self) -> bool:
        return self.outer.is_open and self.inner.is_open

    def check(self) -> None:
        self.outer.check()
        self.inner.check()

    def begin_write(self) -> None:
        self.outer.begin_write()
        try:
            self.inner.begin_write()
        except Exception:
            self.outer.end_write(0.0)
            raise

    def end_write(self, doubt: float) -> None:
        self.outer.end_write(doubt)
        self.inner.end_write(doubt)


# Set while leading, so that even a client which user code opened for itself is held to the gate.
ambient_gate: ContextVar[WriteGate | None] = ContextVar("ambient_gate", default=None)


class StandIn(Protocol):
    """Answers in the server's place. `Api` hands it each request for an object or a page."""

    async def send(self, api: Any, kind: Any, key: Any, subresource: str, request: "Request") -> bytes: ...
    async def page(self, api: Any, collection: Any, request: "Request") -> bytes: ...
    def refuse(self, request: "Request") -> NoReturn: ...


class Request(msgspec.Struct):
    # Set in the process of a plan, where no client may store anything, whichever thread has made it.
    stand_in: ClassVar[StandIn | None] = None

    method: str
    path: str
    action: str  # completes "Cannot ...", as in "get ConfigMap default/web"
    timeout: float
    query: dict[str, str] = msgspec.field(default_factory=dict)
    accept: str = JSON
    body: bytes | None = None
    content_type: str = JSON
    gate: WriteGate | None = None
    # Whether arriving twice does no harm, so that it may be sent again when no answer came.
    repeatable: bool = True
    attempts: int = 5  # 0 once the caller has been cancelled
    most_bytes: int | None = None  # of the answer
    about_secret: bool = False
    in_flight: bool = False
    upgrade: tuple[str, ...] = ()  # the headers that ask for a WebSocket
    secret_query: str = ""  # encoded, and only beside `query`
    withhold: Callable[[str], str] = str  # strikes it from what the server says
    leaves_doubt: bool = True  # false where the request by itself changes nothing

    @property
    def target(self) -> str:
        if not self.query:
            return self.path
        return f"{self.path}?{_encoded(tuple(self.query.items()))}{self.secret_query}"

    @property
    def is_dry_run(self) -> bool:
        if self.method == "DELETE" and self.body:  # then the server ignores the query
            return bool(msgspec.json.decode(self.body).get("dryRun"))
        return "dryRun" in self.query

    def take_off(self) -> None:
        """Asks the gate. No await may come between this and the socket.

        Anything earlier could be followed by a slow handshake, a blocked loop or a frozen process.
        """
        if self.stand_in and (self.upgrade or not (self.method == "GET" or self.is_dry_run)):
            self.stand_in.refuse(self)
        if self.gate:
            self.gate.begin_write()
        self.in_flight = True

    def settle(self, *, answered: bool) -> None:
        if self.in_flight:
            self.in_flight = False
            if self.gate:
                # The server was told to give up after this long.
                self.gate.end_write(0.0 if answered or not self.leaves_doubt else self.timeout)
