"""A server that plays API server and node, for the faults that real ones do not show on demand."""

import asyncio
import contextlib
import json

from aiohttp import WSMsgType, web

from standfast import Client
from standfast.client.http.request import ambient_gate
from tests.config.certificates import Issued
from tests.harness.proxy import kubeconfig_for

V4, V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"
ROOT = Issued("root")
SUCCESS = b'\x03{"metadata":{},"status":"Success"}'


def failure(message, code=0, **more):
    return {"kind": "Status", "status": "Failure", "message": message, "code": code, **more}


def ending(status):
    return b"\x03" + json.dumps(status).encode()


def exit_code(code):
    return ending(failure("non-zero", details={"causes": [{"reason": "ExitCode", "message": str(code)}]}))


def refusing(code, message):
    async def answer(request):
        return web.json_response(failure(message, code), status=code)

    return answer


def talking(*steps, protocols=(V5, V4), **options):
    """Each step is a message, or a function of the socket and the request."""

    async def answer(request):
        socket = web.WebSocketResponse(protocols=protocols, **options)
        await socket.prepare(request)
        with contextlib.suppress(ConnectionError):
            for step in steps:
                await (step(socket, request) if callable(step) else socket.send_bytes(step))
        return socket

    return answer


async def hang_up(socket, request):
    request.transport.close()


async def wait_for_the_end(socket, request):
    async for _ in socket:
        pass


async def echo(socket, request):
    """Until stdin is closed, or the client leaves."""
    back = b"\x01" if request.path.endswith("exec") else b"\x00"
    async for message in socket:
        if message.type is WSMsgType.BINARY and message.data == b"\xff\x00":
            return
        await socket.send_bytes(back + message.data[1:])


class Scripted:
    """Each request gets the next answer, and the last one serves for all that follow."""

    def __init__(self, folder, *answers, name="127.0.0.1"):
        self.answers, self.requests, self.open = list(answers), [], 0
        self._folder, self._name = folder, name

    async def __aenter__(self):
        self.ca_file = self._folder / "ca.crt"
        self.ca_file.write_bytes(ROOT.certificate)
        tls = Issued("server", ROOT, hosts=[self._name]).server_context(self._folder, clients=ROOT)
        self._runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.server = f"https://127.0.0.1:{self._runner.addresses[0][1]}"
        self.kubeconfig = kubeconfig_for(self._folder / "config", self.server, ca_file=self.ca_file)
        self.client = Client(self.kubeconfig, namespace="shop", timeout=10)
        return self

    async def __aexit__(self, *exception):
        await self.client.close()
        await self._runner.cleanup()

    async def _answer(self, request):
        if request.path.endswith("/portforward") and "Upgrade" not in request.headers:
            return await refusing(400, "Upgrade request required")(request)
        self.requests.append(request)
        self.peer = request.get_extra_info("peercert")
        self.open += 1
        try:
            return await (self.answers.pop(0) if self.answers[1:] else self.answers[0])(request)
        finally:
            self.open -= 1


def under(fence, work):
    """Runs it as a task that is held to the fence."""

    async def fenced():
        ambient_gate.set(fence)
        return await work

    return asyncio.create_task(fenced())
