"""Noticing assignments to the fields of a `Model`, which no comparison shows when the value stays."""

from collections.abc import Callable
from contextvars import ContextVar

on_assignment: ContextVar[Callable[[object, str], None] | None] = ContextVar("on_assignment", default=None)
