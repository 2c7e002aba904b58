"""A typed Kubernetes client, and its errors."""

from standfast.client.errors import (
    AlreadyExists,
    ApiError,
    Conflict,
    Forbidden,
    Invalid,
    KindNotServed,
    NotFound,
    Unavailable,
)
from standfast.client.tls import tls_context
from standfast.client.typed import Client
from standfast.client.watching import Change

__all__ = [
    "AlreadyExists",
    "ApiError",
    "Change",
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "KindNotServed",
    "NotFound",
    "Unavailable",
    "tls_context",
]
