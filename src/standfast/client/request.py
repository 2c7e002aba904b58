"""One request, and the last check before a write leaves the process."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from aiohttp.abc import AbstractStreamWriter
from aiohttp.payload import BytesPayload

JSON = "application/json"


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


@dataclass(slots=True)
class Request:
    method: str
    path: str
    action: str  # completes "Cannot ...", as in "get ConfigMap default/web"
    timeout: float
    query: dict[str, str] = field(default_factory=dict)
    accept: str = JSON
    body: bytes | None = None
    content_type: str = JSON
    gate: WriteGate | None = None
    # Whether arriving twice does no harm, so that it may be sent again when no answer came.
    repeatable: bool = True
    attempts: int = 5  # 0 once the caller has been cancelled
    about_secret: bool = False
    in_flight: bool = False


class GatedBody(BytesPayload):
    """Asks the gate once the connection is there, with no await between that and the socket.

    Anything earlier could be followed by a slow handshake, a blocked loop or a frozen process.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request.body or b"", content_type=request.content_type)
        self._request = request
        self._over = False
        self.was_sent = False
        self.refusal: Exception | None = None

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if self._over:
            raise ConnectionAbortedError("the request was given up")
        if self.was_sent:  # aiohttp itself resends a PUT or DELETE after a hang-up
            self._settle(answered=False)
            if not (self._request.repeatable and self._request.attempts):
                raise ConnectionAbortedError("the connection broke before the answer came")
        if self._request.gate:
            try:
                self._request.gate.begin_write()
            except Exception as refusal:
                self.refusal = refusal  # aiohttp would report it as a broken connection
                raise
        self.was_sent = self._request.in_flight = True
        await super().write_with_length(writer, content_length)

    def finish(self, *, answered: bool) -> None:
        self._over = True
        self._settle(answered=answered)

    def _settle(self, *, answered: bool) -> None:
        if self._request.in_flight:
            self._request.in_flight = False
            if self._request.gate:
                # The server was told to give up after this long.
                self._request.gate.end_write(0.0 if answered else self._request.timeout)
