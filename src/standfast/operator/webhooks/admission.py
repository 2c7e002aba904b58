"""Answering an AdmissionReview with a typed handler."""

import asyncio
import base64
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

import msgspec
from typing_extensions import TypeVar

from standfast.client.patches import json_patch, replay
from standfast.client.typed import Client
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import InvalidObject, Json, R, decode, to_manifest
from standfast.reconcile.user_code import call_in_own_task
from standfast.support.errors import StandfastError, describe
from standfast.support.logs import ObjectLog
from standfast.support.redaction import as_message
from standfast.support.signatures import signature_of

State = TypeVar("State", covariant=True, default=Any)
Operation = Literal["CREATE", "UPDATE", "DELETE"]

TIMEOUT_SECONDS = 10
MIGRATOR = "/migrate"  # ends the field manager of a migration


class Denied(StandfastError):
    """Raised by a webhook to refuse the request. The user sees the message."""


@dataclass(frozen=True)
class Admission(Generic[R, State]):
    """Given to a `validate` or `mutate` handler beside the object."""

    operation: Operation
    old: R | None
    """What is stored, for an update."""
    user: str
    groups: tuple[str, ...]
    dry_run: bool
    state: State
    """What the lifespan yielded."""
    client: Client
    """Live, and for reading only: a webhook also runs on standbys, and for requests that then fail."""
    log: logging.LoggerAdapter[logging.Logger]
    _warnings: list[str] = field(default_factory=list, repr=False)

    def warn(self, message: str) -> None:
        """kubectl shows it, whatever the outcome."""
        self._warnings.append(as_message(" ".join(str(message).split()), 256))


@dataclass(frozen=True)
class Hook:
    role: Literal["validate", "mutate"]
    cls: type[Resource]
    handler: Callable[..., Awaitable[object]]
    operations: tuple[Operation, ...]
    fail_open: bool

    @property
    def path(self) -> str:
        kind = kind_of(self.cls)
        return f"/{self.role}/{kind.resource}/{kind.version}"


class _User(msgspec.Struct):
    username: str = ""
    groups: tuple[str, ...] = ()


class _Options(msgspec.Struct, rename="camel"):
    field_manager: str = ""


class AdmissionRequest(msgspec.Struct, rename="camel"):
    uid: str
    operation: Operation
    user_info: _User
    name: str = ""
    namespace: str = ""
    object: Json | None = None
    old_object: Json | None = None
    dry_run: bool = False
    options: _Options | None = None


async def admit(hook: Hook, request: AdmissionRequest, state: object, client: Client) -> Json:
    """Raises only for a failure of a hook that fails open, which the API server then passes over."""
    log = ObjectLog(kind=kind_of(hook.cls).name, namespace=request.namespace, name=request.name)
    warnings: list[str] = []
    response: Json = {"uid": request.uid, "allowed": True, "warnings": warnings}
    if _is_housekeeping(request):
        return response
    try:
        stored = request.object or request.old_object or {}
        obj = decode(hook.cls, msgspec.json.encode(stored))
        before, user = to_manifest(obj), request.user_info
        old = _old(hook.cls, request)
        given = Admission(
            request.operation, old, user.username, user.groups, request.dry_run, state, client, log, warnings
        )
        async with asyncio.timeout(TIMEOUT_SECONDS - 1):
            await call_in_own_task(hook.handler, *(obj, given)[: len(signature_of(hook.handler).parameters)])
        if hook.role == "mutate" and (
            patch := json_patch(stored, replay(before, to_manifest(obj), stored, unchanged=True))
        ):
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(msgspec.json.encode(patch)).decode(),
            }
    except Denied as denial:
        return response | _refusal(403, str(denial))
    except Exception as error:
        if not isinstance(error, InvalidObject):
            bug = None if isinstance(error, StandfastError) else error
            log.error("The %s handler failed: %s", hook.role, describe(error), exc_info=bug)
        if hook.fail_open:
            raise
        is_misfit = isinstance(error, InvalidObject)
        return response | _refusal(422 if is_misfit else 500, describe(error))
    return response


def _old(cls: type[R], request: AdmissionRequest) -> R | None:
    """One that no longer fits its class must not keep its own repair out."""
    try:
        return decode(cls, msgspec.json.encode(request.old_object)) if request.operation == "UPDATE" else None
    except InvalidObject:
        return None


def _is_housekeeping(request: AdmissionRequest) -> bool:
    """Or an object that was stored before a rule was made could not be served, migrated or deleted."""
    if not (request.object and request.old_object):
        return False
    new, old = (
        {**each, "metadata": each.get("metadata") or {}} for each in (request.object, request.old_object)
    )
    moved = new["metadata"].get("finalizers") != old["metadata"].get("finalizers")
    for each in (new, old):
        each["metadata"] = each["metadata"] | {"finalizers": None, "managedFields": None}
    migrates = request.options is not None and request.options.field_manager.endswith(MIGRATOR)
    return (moved or migrates) and new == old


def _refusal(code: int, message: str) -> Json:
    return {"allowed": False, "status": {"code": code, "message": as_message(message, 4096)}}
