"""The etcd controller, frozen between deciding on a change and making it."""

import asyncio
import os
import signal
from pathlib import Path

from standfast.controllers.etcd import operator  # noqa: F401
from standfast.controllers.etcd.gateway import Gateway
from standfast.support.waiting import uninterrupted

add_learner = Gateway.add_learner


async def attempt(gateway, *arguments):
    note = Path(os.environ["TEST_FOLDER"], "freezing")
    note.touch()
    signal.raise_signal(signal.SIGSTOP)
    (outcome,) = await asyncio.gather(add_learner(gateway, *arguments), return_exceptions=True)
    note.write_text(type(outcome).__name__)


# Shielded, so that only the fence stands in its way, and not the cancellation that follows.
Gateway.add_learner = lambda *arguments: uninterrupted(attempt(*arguments))
