"""Log lines: readable on a terminal, JSON elsewhere, and never with a secret in them."""

import logging
import os
import re
import sys
import traceback
from collections.abc import MutableMapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from standfast.support.redaction import redact

LogFormat = Literal["auto", "text", "json"]

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "subject"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_COLOURS = {logging.WARNING: "33", logging.ERROR: "31", logging.CRITICAL: "31"}
_PACKAGE = str(Path(__file__).parents[1]) + os.sep


def configure_logging(level: str = "info", form: LogFormat = "auto") -> None:
    handler = logging.StreamHandler()
    on_terminal = sys.stderr.isatty()
    if form == "text" or (form == "auto" and on_terminal):
        handler.setFormatter(TextFormatter(colour=on_terminal and not os.environ.get("NO_COLOR")))
    else:
        handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            **_subject(record),
            "message": _clean(_message(record)),
        }
        for name, value in vars(record).items():
            if name not in _STANDARD_FIELDS:
                line.setdefault(name, value if isinstance(value, int | float | None) else _clean(str(value)))
        if trace := _traceback(record):
            line["traceback"] = _clean(trace)
        return msgspec.json.encode(line, enc_hook=str).decode()


class TextFormatter(logging.Formatter):
    def __init__(self, colour: bool = False) -> None:
        super().__init__()
        self._colour = colour

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower():7}"
        if self._colour and record.levelno in _COLOURS:
            level = f"\x1b[{_COLOURS[record.levelno]}m{level}\x1b[0m"
        subject = _subject(record)
        if "task" in subject:
            about = f"task {subject['task']}: "
        elif subject:
            about = (
                f"{subject['kind']} {'/'.join(filter(None, (subject.get('namespace'), subject['name'])))}: "
            )
        else:
            about = ""
        time = datetime.fromtimestamp(record.created, UTC).astimezone().strftime("%H:%M:%S.%f")[:-3]
        lines = [f"{time} {level} {one_line(about + _clean(_message(record)))}"]
        lines += (f"    {one_line(line)}" for line in _clean(_traceback(record)).splitlines())
        return "\n".join(lines)


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (TypeError, ValueError, KeyError):  # logging would print the arguments itself, unredacted
        return f"{record.msg} {record.args}"


def _subject(record: logging.LogRecord) -> dict[str, str]:
    subject = getattr(record, "subject", None)
    return {name: value for name, value in subject.items() if value} if isinstance(subject, dict) else {}


def _traceback(record: logging.LogRecord) -> str:
    """From the user's first frame on, where there is one."""
    error = record.exc_info[1] if record.exc_info else None
    if error is None:
        return record.exc_text or ""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__)).rstrip()


def _clean(text: str) -> str:
    return redact(text).encode(errors="replace").decode()


def one_line(text: str) -> str:
    """Users' text can neither forge a line nor steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def _without_secrets(record: logging.LogRecord) -> bool:
    """Inside another program, the formatters are not ours."""
    if (clean := redact(message := _message(record))) != message:
        record.msg, record.args = clean, None
    if (trace := _traceback(record)) and (clean := redact(trace)) != trace:
        record.exc_info, record.exc_text = None, clean
    return True


_logger = logging.getLogger("standfast.reconcile")
for _name in ("standfast", _logger.name):  # those that carry what users' code says and raises
    logging.getLogger(_name).addFilter(_without_secrets)


class ObjectLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, **subject: str) -> None:
        super().__init__(_logger, {"subject": subject})

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        kwargs["extra"] = {**(kwargs.get("extra") or {}), **(self.extra or {})}
        return msg, kwargs
