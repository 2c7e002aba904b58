"""Answers `standfast why`, on a loopback listener of its own."""

import ipaddress
import socket
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import SplitResult, parse_qsl

import msgspec
from msgspec.structs import replace

from standfast.client.address import key_for
from standfast.operator.ports.pages import Page, serve_pages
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

    def why(url: SplitResult) -> Page:
        if not is_loopback(url.hostname or ""):  # a web page that has pointed its own name here
            return Page(b"Ask at 127.0.0.1.\n", status=HTTPStatus.FORBIDDEN)
        (answer, controllers), query = replica(), dict(parse_qsl(url.query))
        if controllers is not None:
            asked = (query.get(each, "") for each in ("kind", "namespace", "name"))
            answer = _answered(answer, controllers, *asked)
        return Page(msgspec.json.encode(answer), "application/json")

    await serve_pages(listener, {"/why": why}, most=_MOST_CONNECTIONS, patience=1.0)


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
