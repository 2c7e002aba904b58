"""A stand-in logind on a real, private D-Bus daemon."""

import asyncio
import contextlib
import os
import shutil
import tempfile

import pytest
from dbus_fast import Message, MessageType, Variant
from dbus_fast.aio import MessageBus

from standfast.process import PIPE, ChildProcess

NAME, PATH, MANAGER = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
CONFIG = """<busconfig>
  <listen>{address}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>
"""


class StandInLogind:
    """Serves from the test's loop, so the test must not block while a client waits for an answer.

    Like logind, it refuses a new lock between `announce(True)` and `announce(False)`.
    """

    def __init__(self, tmp_path, longest_delay=5.0):
        self.longest_delay = longest_delay
        self.requests = []  # the arguments of each granted Inhibit call
        self.answering = asyncio.Event()  # clear it to hold answers back
        self.answering.set()
        self._folder = tmp_path
        self._preparing = False
        self._locks = []  # the reading end of each lock's pipe
        self._calls = asyncio.Queue()

    async def __aenter__(self):
        if not shutil.which("dbus-daemon"):
            pytest.skip("dbus-daemon is not on PATH")
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(20):
            # A socket's path is limited to about 100 bytes, which `tmp_path` may exceed.
            address = f"unix:path={stack.enter_context(tempfile.TemporaryDirectory(prefix='bus'))}/socket"
            self.env = {"DBUS_SYSTEM_BUS_ADDRESS": address}
            config, log = self._folder / "bus.conf", self._folder / "bus.log"
            config.write_text(CONFIG.format(address=address))
            command = ["dbus-daemon", f"--config-file={config}", "--nofork", "--nosyslog", "--print-address"]
            self.daemon = stack.enter_context(ChildProcess(command, stdout=PIPE, stderr=log))
            assert await asyncio.to_thread(self.daemon.stdout.readline), log.read_text()
            self.bus = await MessageBus(address, negotiate_unix_fd=True).connect()
            self.bus.add_message_handler(self._receive)
            self._server = asyncio.create_task(self._serve())
            stack.push_async_callback(self._stop)
            await self.bus.request_name(NAME)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception):
        await self._stack.aclose()

    def announce(self, shutting_down):
        self._preparing = shutting_down
        self.bus.send(Message.new_signal(PATH, MANAGER, "PrepareForShutdown", "b", [shutting_down]))

    @property
    def locks_taken(self):
        return len(self._locks)

    @property
    def locks_held(self):
        """A lock counts until every copy of its descriptor is closed, in whatever process."""
        return sum(map(_has_writer, self._locks))

    def _receive(self, message):
        if message.message_type is not MessageType.METHOD_CALL or message.path != PATH:
            return False
        self._calls.put_nowait(message)
        return True

    async def _serve(self):
        while True:
            call = await self._calls.get()
            await self.answering.wait()
            reply = self._answer(call)
            try:
                await self.bus.send(reply)
            finally:
                for descriptor in reply.unix_fds:
                    os.close(descriptor)

    def _answer(self, call):
        properties = {
            "InhibitDelayMaxUSec": Variant("t", round(self.longest_delay * 1e6)),
            "PreparingForShutdown": Variant("b", self._preparing),
        }
        match call.interface, call.member, call.body:
            case "org.freedesktop.DBus.Properties", "Get", [owner, name] if (
                owner == MANAGER and name in properties
            ):
                return Message.new_method_return(call, "v", [properties[name]])
            case "org.freedesktop.login1.Manager", "Inhibit", ["shutdown", _, _, "delay"]:
                if self._preparing:
                    return Message.new_error(call, f"{NAME}.OperationInProgress", "A shutdown is under way")
                reading, writing = os.pipe()
                os.set_blocking(reading, False)
                self._locks.append(reading)
                self.requests.append(call.body)
                return Message.new_method_return(call, "h", [0], [writing])
        return Message.new_error(call, "org.freedesktop.DBus.Error.UnknownMethod", "Not in the stand-in")

    async def _stop(self):
        self._server.cancel()
        await asyncio.gather(self._server, return_exceptions=True)
        self.bus.disconnect()
        await asyncio.gather(self.bus.wait_for_disconnect(), return_exceptions=True)
        while self._locks:
            os.close(self._locks.pop())


def _has_writer(reading):
    try:
        return os.read(reading, 1) != b""
    except BlockingIOError:
        return True
