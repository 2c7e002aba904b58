"""A typed Kubernetes client, and its errors."""

from standfast.client.config.tls import tls_context
from standfast.client.errors import (
    AlreadyExists,
    ApiError,
    Conflict,
    EvictionBlocked,
    Forbidden,
    Invalid,
    KindNotServed,
    NotFound,
    Unavailable,
)
from standfast.client.pods.commands import CommandFailed, ExecResult
from standfast.client.pods.forward import PortForward
from standfast.client.typed import Change, Client

__all__ = [
    "AlreadyExists",
    "ApiError",
    "Change",
    "Client",
    "CommandFailed",
    "Conflict",
    "EvictionBlocked",
    "ExecResult",
    "Forbidden",
    "Invalid",
    "KindNotServed",
    "NotFound",
    "PortForward",
    "Unavailable",
    "tls_context",
]
