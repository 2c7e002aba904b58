"""A logger whose every line names the object."""

import logging
from collections.abc import MutableMapping
from typing import Any

_logger = logging.getLogger("standfast.reconcile")


class ObjectLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, **subject: str) -> None:
        super().__init__(_logger, {"subject": subject})

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        kwargs["extra"] = {**(kwargs.get("extra") or {}), **(self.extra or {})}
        return msg, kwargs
