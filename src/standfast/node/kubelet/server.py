"""The routes' port, and who may use it."""

import asyncio
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from standfast.client.config.tls import KeyPair, Pem, present
from standfast.node.agent import Agent
from standfast.node.kubelet.exec import serve_exec
from standfast.node.kubelet.logs import serve_logs
from standfast.node.kubelet.port_forward import serve_port_forward
from standfast.node.pods.container import ContainerWorker
from standfast.node.pods.pod import PodWorker
from standfast.operator.ports.app import AppPort
from standfast.support.errors import UsageError

_MOST_CONNECTIONS = 512
_LONGEST_ADDRESS = 1 << 20  # the kubelet's. It holds an exec's whole command
_LAST_OUTPUT = 0.5


@dataclass(frozen=True)
class KubeletSettings:
    listener: socket.socket
    tls: ssl.SSLContext
    client_name: str


def mutual_tls(certificate: Path, key: Path, client_authority: Path) -> ssl.SSLContext:
    """It trusts that authority alone, and none of the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    pair = KeyPair(
        Pem(f"--tls-cert-file {certificate}", path=str(certificate)),
        Pem(f"--tls-private-key-file {key}", path=str(key)),
    )
    present(context, pair, pair.certificate.read("CERTIFICATE"), pair.key.read("PRIVATE KEY"))
    try:
        context.load_verify_locations(
            cadata=Pem(f"--client-ca-file {client_authority}", path=str(client_authority)).read("CERTIFICATE")
        )
    except (ssl.SSLError, ValueError):
        raise UsageError(f"--client-ca-file {client_authority} holds no valid certificate.") from None
    return context


async def serve_kubelet(settings: KubeletSettings, agent: Agent) -> None:
    """Until cancelled. The API server has checked the user's rights, so only it may call."""
    port = AppPort(settings.listener, most=_MOST_CONNECTIONS, patience=1.0)

    @web.middleware
    async def only_the_api_server(request: web.Request, handler: Handler) -> web.StreamResponse:
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        names = [value for part in subject for key, value in part if key == "commonName"]
        if names != [settings.client_name]:
            raise web.HTTPForbidden(
                text=f"This node answers only the API server, and the certificate is for {names}. "
                "If that is the API server's, give the agent its name with --client-name."
            )
        return await handler(request)

    # Refusals have the status 400, since the API server hides the text of a 404.
    # They hold no ": ", or kubectl reads them as YAML and shows nothing.
    def pod_of(request: web.Request) -> PodWorker:
        key = request.match_info["namespace"], request.match_info["pod"]
        for worker in reversed(agent.pods.values()):  # a force-deleted namesake may still be stopping
            if (worker.pod.metadata.namespace, worker.pod.metadata.name) == key:
                return worker
        raise web.HTTPBadRequest(text=f"The Pod {'/'.join(key)} is not running on this node.")

    def container_of(request: web.Request) -> ContainerWorker:
        name = request.match_info["container"]
        for container in pod_of(request).containers:
            if container.spec.name == name:
                return container
        raise web.HTTPBadRequest(text=f"This node runs no container {name} for that Pod.")

    async def logs(request: web.Request) -> web.StreamResponse:
        return await serve_logs(request, port, pod_of(request), container_of(request))

    async def execute(request: web.Request) -> web.StreamResponse:
        return await serve_exec(request, port, container_of(request))

    async def forward(request: web.Request) -> web.StreamResponse:
        return await serve_port_forward(request, port, pod_of(request))

    async def anything_else(_: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(text="A standfast node serves only logs, exec and port forwards.")

    app = web.Application(middlewares=[only_the_api_server], handler_args={"max_line_size": _LONGEST_ADDRESS})
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs, allow_head=False)
    app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", execute)
    app.router.add_route("*", "/portForward/{namespace}/{pod}", forward)
    app.router.add_route("*", "/{path:.*}", anything_else)
    async with port.serving(app, shutdown_timeout=_LAST_OUTPUT, tls=settings.tls):
        await asyncio.Future()
