"""systemd-logind: its announcements of a shutdown, and the lock that delays one."""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, TypeVar

from standfast.support.errors import StandfastError, require_extra
from standfast.support.waiting import Notifier

if TYPE_CHECKING:
    from dbus_fast import Message
    from dbus_fast.aio import MessageBus

T = TypeVar("T")

_CALL_TIMEOUT = 3.0
_NAME, _PATH, _MANAGER = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
_BUS = ("org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus")
_SIGNAL = "PrepareForShutdown"
_MATCH = f"type='signal',sender='{_NAME}',path='{_PATH}',interface='{_MANAGER}',member='{_SIGNAL}'"
_LOCK = ("shutdown", "standfast", "Pods need time to stop", "delay")


class LogindUnavailable(StandfastError):
    """logind cannot be reached, or has refused."""


class Logind:
    """A lock outlasts the connection that it was taken over: only `release` and `close` end it."""

    def __init__(self) -> None:
        self._bus: MessageBus | None = None
        self._watchers: set[asyncio.Task[None]] = set()
        self._lock: int | None = None
        self._lock_requests: set[int] = set()  # the serials of the calls whose lock is still wanted
        self._announcements: deque[bool] = deque()
        self._announced = 0
        self._shutting_down = False
        self._news = Notifier()

    async def connect(self) -> None:
        """May be called again after a loss. A shutdown that began or was cancelled meanwhile is announced."""
        self._disconnect()
        try:
            async with _asking("connect to logind"):
                require_extra("node", "dbus_fast")
                from dbus_fast import BusType
                from dbus_fast.aio import MessageBus

                self._bus = bus = await MessageBus(bus_type=BusType.SYSTEM, negotiate_unix_fd=True).connect()
                bus.add_message_handler(self._receive)
                watcher = asyncio.create_task(self._watch(bus))
                self._watchers.add(watcher)
                watcher.add_done_callback(self._watchers.discard)
                announced_before = self._announced
                await self._call(*_BUS, "AddMatch", _MATCH)
                shutting_down = await self._property("PreparingForShutdown", bool)
        except BaseException:
            self._disconnect()
            raise
        # A signal that came meanwhile is at least as new as the property.
        if self._announced == announced_before and shutting_down != self._shutting_down:
            self._announce(shutting_down)

    async def inhibit(self) -> None:
        """Takes a delay lock, then closes any earlier one. logind refuses while a shutdown is under way."""
        async with _asking("take logind's delay lock"):
            serial = self._connected().next_serial()
            self._lock_requests.add(serial)
            try:
                await self._call(_NAME, _PATH, _MANAGER, "Inhibit", *_LOCK, serial=serial)
                if serial in self._lock_requests:
                    raise LogindUnavailable("the answer holds no descriptor")
            finally:
                self._lock_requests.discard(serial)

    def release(self) -> None:
        """Also gives up a lock that has been asked for and has not yet arrived."""
        self._lock_requests.clear()
        self._hold(None)

    async def longest_delay(self) -> float:
        """The seconds after which logind goes ahead in spite of the lock."""
        async with _asking("read logind's InhibitDelayMaxUSec"):
            return await self._property("InhibitDelayMaxUSec", int) / 1e6

    async def next_announcement(self) -> bool:
        """True for a shutdown, False for its cancellation. A cancelled wait loses none."""
        await self._news.until(lambda: self._announcements or self._bus is None)
        if not self._announcements:
            raise LogindUnavailable("The connection to the system bus is lost.")
        return self._announcements.popleft()

    def close(self) -> None:
        """Releases the lock too."""
        self.release()
        self._disconnect()

    def _receive(self, message: "Message") -> None:
        """Runs in the callback that reads the socket, so no task can start a child before it."""
        for descriptor in message.unix_fds:
            os.set_inheritable(descriptor, False)
            if message.reply_serial in self._lock_requests:
                self._lock_requests.remove(message.reply_serial)
                self._hold(descriptor)
            else:  # as when it comes too late: nobody would ever release it
                os.close(descriptor)
        # The bus checks a broadcast's sender against our match rule, but anyone may address us directly.
        if not message.destination and (message.member, message.signature) == (_SIGNAL, "b"):
            self._announce(message.body[0])

    def _hold(self, lock: int | None) -> None:
        earlier, self._lock = self._lock, lock
        if earlier is not None:
            os.close(earlier)

    def _announce(self, shutting_down: bool) -> None:
        self._shutting_down = shutting_down
        self._announced += 1
        self._announcements.append(shutting_down)
        self._news.notify()

    async def _watch(self, bus: "MessageBus") -> None:
        """Ends with the connection."""
        with contextlib.suppress(Exception):
            await bus.wait_for_disconnect()  # type: ignore[no-untyped-call]
        if self._bus is bus:
            self._disconnect()

    def _disconnect(self) -> None:
        bus, self._bus = self._bus, None
        if bus is not None and bus.connected:
            bus.disconnect()
        self._news.notify()

    def _connected(self) -> "MessageBus":
        if self._bus is None:
            raise LogindUnavailable("not connected to the system bus")
        return self._bus

    async def _property(self, name: str, expected: type[T]) -> T:
        (variant,) = await self._call(_NAME, _PATH, "org.freedesktop.DBus.Properties", "Get", _MANAGER, name)
        if not isinstance(variant.value, expected):
            raise LogindUnavailable(f"{name} has the unexpected type {variant.signature}")
        return variant.value

    async def _call(
        self, name: str, path: str, interface: str, member: str, *arguments: str, serial: int = 0
    ) -> list[Any]:
        bus = self._connected()
        from dbus_fast import Message

        signature, body = "s" * len(arguments), list(arguments)
        reply = await bus.call(
            Message(name, path, interface, member, signature=signature, body=body, serial=serial)
        )
        if reply is None:
            raise LogindUnavailable("the connection was closed")
        if reply.error_name:
            raise LogindUnavailable(": ".join(map(str, [reply.error_name, *reply.body[:1]])))
        return list(reply.body)


@contextlib.asynccontextmanager
async def _asking(purpose: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_CALL_TIMEOUT):
            yield
    except TimeoutError:
        raise LogindUnavailable(f"Cannot {purpose}: no answer within {_CALL_TIMEOUT:g} s") from None
    except Exception as error:  # dbus-fast's errors have no common base
        raise LogindUnavailable(f"Cannot {purpose}: {str(error) or type(error).__name__}") from error
