"""Which step, timer or daemon made a child, so that `prune` can spare it."""

from contextvars import ContextVar

MADE_BY = "standfast.dev/made-by"

current_maker: ContextVar[str] = ContextVar("current_maker", default="")
