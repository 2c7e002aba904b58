"""Serves an operator's webhooks over TLS, on every replica and until its very end."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic, NoReturn, TypeVar

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.typed import BorrowedClient
from standfast.kinds.base.wire import Json
from standfast.operator.declarations import Declarations
from standfast.operator.ports.app import AppPort
from standfast.operator.settings import WebhookSettings
from standfast.operator.webhooks.admission import TIMEOUT_SECONDS, AdmissionRequest, Hook, admit
from standfast.operator.webhooks.certificates import (
    CONFIGURATION_VARIABLE,
    CONFIGURATIONS,
    CRD,
    SERVICE_VARIABLE,
    MountedCertificate,
    OwnCertificate,
    Served,
    secret_name,
)
from standfast.operator.webhooks.conversion import CONVERT_PATH, ConversionRequest, convert, versions_of
from standfast.support.errors import StandfastError, UsageError, require_extra
from standfast.support.waiting import running

log = logging.getLogger("standfast")

T = TypeVar("T")

_MOST_ADMISSION_BYTES = 8 << 20  # an object and its old self, each at the API server's limit
_MOST_CONVERSION_BYTES = 128 << 20  # a whole list comes at once
_MOST_CONNECTIONS = 1024
_RETRY_PAUSE = 1.0


class _Review(msgspec.Struct, Generic[T], rename="camel"):
    api_version: str
    kind: str
    request: T


class _NoWrites:
    is_open = False

    def check(self) -> NoReturn:
        raise UsageError("A webhook may only read. Do the write in a reconcile handler.")

    begin_write = check

    def end_write(self, doubt: float) -> None:
        pass


class WebhookServer:
    def __init__(
        self,
        declared: Declarations,
        settings: WebhookSettings,
        api: Api,
        namespace: str,
        registry: CollectorRegistry,
    ) -> None:
        self.problem = "Loading the webhooks' certificate."
        self._declared = declared
        self._port = AppPort(settings.listener, most=_MOST_CONNECTIONS, patience=0.5)
        self._api = dataclasses.replace(api, gate=_NoWrites())
        self._on_convert = settings.on_convert
        self._served = Served()
        self._certificate: MountedCertificate | OwnCertificate
        if settings.certificates:
            self._certificate = MountedCertificate(settings.certificates)
        else:
            require_extra("webhooks", "cryptography")
            configuration = os.environ.get(CONFIGURATION_VARIABLE) or settings.name
            callers = [
                (CONFIGURATIONS[role], configuration) for role in {hook.role for hook in declared.hooks}
            ]
            callers += [(CRD, name) for name in versions_of(declared.converters)]
            secret, service = Key(namespace, secret_name(settings.name)), os.environ.get(SERVICE_VARIABLE, "")
            self._certificate = OwnCertificate(api, secret, callers, service)
        name, labels = "controller_runtime_webhook_", ["webhook"]
        self._requests = Counter(
            name + "requests_total", "Requests, by status.", [*labels, "code"], registry=registry
        )
        self._seconds = Histogram(
            name + "latency_seconds", "How long requests took.", labels, registry=registry
        )
        self._in_flight = Gauge(
            name + "requests_in_flight", "Requests being served.", labels, registry=registry
        )

    @contextlib.asynccontextmanager
    async def serving(self, state: object) -> AsyncIterator[None]:
        async def on_admission(hook: Hook, request: AdmissionRequest) -> Json:
            return await admit(
                hook, request, state, BorrowedClient(self._api, request.namespace or "default")
            )

        async def on_conversion(request: ConversionRequest) -> Json:
            if self._on_convert:
                self._on_convert(request.objects)
            return convert(self._declared.converters, request)

        app = web.Application()
        for hook in self._declared.hooks:
            answer = functools.partial(on_admission, hook)
            app.router.add_post(
                hook.path, self._route(_Review[AdmissionRequest], _MOST_ADMISSION_BYTES, answer)
            )
        if self._declared.converters:
            app.router.add_post(
                CONVERT_PATH, self._route(_Review[ConversionRequest], _MOST_CONVERSION_BYTES, on_conversion)
            )
        port = self._port.serving(app, shutdown_timeout=TIMEOUT_SECONDS / 2, tls=self._served.context)
        async with port, running(self._keep_certificate()):
            yield

    def _route(
        self, review_type: Any, most_bytes: int, answer: Callable[[Any], Awaitable[Json]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def respond(request: web.Request) -> web.Response:
            try:
                if (request.content_length or 0) > most_bytes:
                    raise web.HTTPRequestEntityTooLarge(most_bytes, request.content_length or 0)
                body = await request.clone(client_max_size=most_bytes).read()
                review = msgspec.json.decode(body, type=review_type)
            except web.HTTPRequestEntityTooLarge:
                return web.Response(
                    status=413, text=f"The review passes the limit of {most_bytes >> 20} MiB."
                )
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, ConnectionError):
                return web.Response(status=400, text="This is no review of an API server's.")
            try:
                with self._port.answering(request):
                    response = await answer(review.request)
            except Exception:  # logged where it was raised
                return web.Response(status=500, text="The handler failed.")
            reply = {"apiVersion": review.api_version, "kind": review.kind, "response": response}
            return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

        async def measured(request: web.Request) -> web.Response:
            path = request.path
            with self._in_flight.labels(path).track_inprogress(), self._seconds.labels(path).time():
                response = await respond(request)
            self._requests.labels(path, response.status).inc()
            return response

        return measured

    async def _keep_certificate(self) -> None:
        logged = ""
        while True:
            try:
                await self._certificate.refresh(self._served)
                self.problem = logged = ""
            except StandfastError as error:
                if str(error) != logged:
                    log.warning("%s Retrying.", error)
                logged = str(error)
                self.problem = "" if self._served.chain else logged  # the last good one still serves
            await asyncio.sleep(_RETRY_PAUSE if logged else self._certificate.period)
