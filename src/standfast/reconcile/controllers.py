"""The controllers of all kinds, and under which tenure each object is served."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.leadership.sharing.buckets import bucket_of
from standfast.reconcile.cluster import Cluster
from standfast.reconcile.controller import Controller

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure


class Controllers(dict[Kind, Controller]):
    """A leader has them for one term, and one tenure with all objects.

    A replica that shares keeps them, and has a tenure for each of its buckets. So `workers` is a limit for
    the process either way.
    """

    def __init__(self, cluster: Cluster, pass_on: Callable[[Kind, Key], None] | None = None) -> None:
        """`pass_on` wakes an object that another replica serves."""
        self.cluster = cluster
        self._pass_on = pass_on
        self._tenures: dict[int | None, Tenure] = {}
        self._starting: set[Tenure] = set()
        self._ended: set[int] = set()
        self._loop = asyncio.get_running_loop()
        super().__init__(
            {kind: Controller(cluster, each, self.tenure_of) for kind, each in cluster.kinds.items()}
        )

    def tenure_of(self, key: Key) -> Tenure | None:
        return self._tenures.get(None) or self._tenures.get(bucket_of(key))

    @property
    def buckets(self) -> set[int]:
        """Those for which work may begin. Any thread may ask."""
        return {
            bucket for bucket, each in self._tenures.copy().items() if each.is_started and bucket is not None
        }

    def wake(self, kind: Kind, key: Key) -> None:
        if self.tenure_of(key):
            self[kind].wake(key)
        elif self._pass_on:
            self._pass_on(kind, key)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """They note changes for the length of the block."""
        with contextlib.ExitStack() as stack:
            for controller in self.values():
                stack.enter_context(controller.collecting())
            yield

    @contextlib.contextmanager
    def serving(self, tenure: Tenure) -> Iterator[None]:
        """Its work must have ended by the end of the block."""
        self._tenures[tenure.bucket] = tenure
        try:
            yield
        finally:
            del self._tenures[tenure.bucket]
            if tenure.bucket is not None:
                self._ended.add(tenure.bucket)
                self._loop.call_soon(self._review)

    async def start(self, tenure: Tenure) -> None:
        self._starting.add(tenure)
        try:
            await asyncio.sleep(0)  # buckets come in groups, and each review goes through all objects
            self._review()
        finally:
            self._starting.discard(tenure)

    def stop(self, tenure: Tenure) -> None:
        """Nothing new starts for its objects."""
        tenure.is_started = False
        if not any(each.is_started for each in self._tenures.values()):
            for controller in self.values():
                controller.stop()

    def _review(self) -> None:
        ended, self._ended = self._ended, set()
        starting, self._starting = self._starting, set()
        for tenure in starting:
            tenure.is_started = True
        for controller in self.values():
            if ended:  # others work on those objects next, so all that we remember of them gets out of date
                controller.forget(lambda key: bucket_of(key) in ended)
            if starting:
                controller.start(lambda key: self.tenure_of(key) in starting)
