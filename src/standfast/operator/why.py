"""Answers `standfast why`, on a loopback listener of its own."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable

import msgspec
from aiohttp import web
from msgspec.structs import replace

from standfast.client.address import key_for
from standfast.operator.port import Port
from standfast.reconcile.controllers import Controllers
from standfast.reconcile.why.answers import Answer, about_all, about_object, names_of

_MOST_CONNECTIONS = 8


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def serve_why(
    listener: socket.socket, replica: Callable[[], tuple[Answer, Controllers | None]]
) -> None:
    """Until cancelled. `replica` says who is asked, and gives its work if it has any."""

    async def why(request: web.Request) -> web.Response:
        if not is_loopback(request.url.host or ""):  # a web page that has pointed its own name here
            raise web.HTTPForbidden(text="Ask at 127.0.0.1.\n")
        answer, controllers = replica()
        if controllers is not None:
            answer = _answered(
                answer, controllers, *(request.query.get(each, "") for each in ("kind", "namespace", "name"))
            )
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    app = web.Application()
    app.add_routes([web.get("/why", why)])
    async with Port(listener, most=_MOST_CONNECTIONS, patience=1.0).serving(app, shutdown_timeout=0.1):
        await asyncio.Future()


def _answered(answer: Answer, controllers: Controllers, kind_name: str, namespace: str, name: str) -> Answer:
    kind = next((each for each in controllers if kind_name.lower() in names_of(each)), None)
    if kind and name:
        return about_object(answer, controllers[kind], key_for(kind, namespace, name))
    if kind or not kind_name:
        return about_all(answer, controllers, kind, namespace)
    handled = ", ".join(each.resource for each in controllers) or "no kind"
    return replace(
        answer, error=f"The operator {answer.operator} has no handler for {kind_name}. It handles {handled}."
    )
