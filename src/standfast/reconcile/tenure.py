"""What all passes and tasks of one term share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from standfast.cache.view import View
from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.errors import NotFound
from standfast.client.events import EventRecorder
from standfast.client.openapi import Schemas
from standfast.kinds.base.kind import Kind
from standfast.leadership.term import Term


@dataclass(frozen=True)
class Runtime:
    api: Api  # fenced, and its writes enter the cache
    term: Term
    events: EventRecorder
    primaries: Mapping[Kind, View]  # narrowed by labels
    related: Mapping[Kind, View]  # whole
    finalizer: str
    state: object
    inherited_labels: tuple[str, ...] = ()  # which children get from their owner
    split_kinds: Collection[Kind] = ()  # cached only where they have those labels

    @cached_property
    def schemas(self) -> Schemas:
        return Schemas(self.api)

    async def read_live(self, kind: Kind, key: Key) -> bytes | None:
        try:
            return await self.api.get(kind, key)
        except NotFound:
            return None
