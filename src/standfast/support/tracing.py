"""OpenTelemetry spans, for programs that have set a tracer provider. No other program imports it.

All text is redacted here, and the SDK is never handed an exception, whose message it would record as is.
"""

import contextlib
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from standfast.support.errors import describe
from standfast.support.redaction import redact

Attributes = Mapping[str, str | int]

_API = "opentelemetry.trace"


def is_on() -> bool:
    api: Any = sys.modules.get(_API)
    if api is None or not hasattr(api, "get_current_span") or not hasattr(api, "get_tracer_provider"):
        return False  # not imported, or another thread is still importing it
    return not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider | api.NoOpTracerProvider)


def is_inside_span() -> bool:
    return is_on() and _current().is_recording()


@contextlib.contextmanager
def span(
    name: str, attributes: Attributes, *, starts_trace: bool = False, is_request: bool = False
) -> Iterator[None]:
    """Only for when tracing is on."""
    api = sys.modules[_API]
    with api.get_tracer("standfast").start_as_current_span(
        name,
        context=api.set_span_in_context(api.INVALID_SPAN) if starts_trace else None,
        kind=api.SpanKind.CLIENT if is_request else api.SpanKind.INTERNAL,
        attributes=_redacted(attributes),
        record_exception=False,
        set_status_on_exception=False,
    ):
        try:
            yield
        except Exception as error:
            fail(type(error).__name__, describe(error))
            raise


def annotate(attributes: Attributes) -> None:
    """Adds to the current span, if there is one."""
    if is_inside_span():
        _current().set_attributes(_redacted(attributes))


def fail(reason: str, message: str, bug: BaseException | None = None) -> None:
    """Marks the current span as failed."""
    if not is_inside_span():
        return
    annotate({"error.type": reason})
    _current().set_status(sys.modules[_API].StatusCode.ERROR, redact(message))
    if bug is not None:
        details = {
            "exception.type": type(bug).__name__,
            "exception.message": message,
            "exception.stacktrace": "".join(traceback.format_exception(bug)),
        }
        _current().add_event("exception", _redacted(details))


def _current() -> Any:
    return sys.modules[_API].get_current_span()


def _redacted(attributes: Attributes) -> Attributes:
    return {key: redact(value) if isinstance(value, str) else value for key, value in attributes.items()}
