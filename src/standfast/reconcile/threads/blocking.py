"""The proxies under their public types, which `scripts/generate_blocking.py` writes to `blocking.pyi`."""

from standfast.reconcile.threads.proxies import BlockingClient, BlockingContext, BlockingTaskContext

__all__ = ["BlockingClient", "BlockingContext", "BlockingTaskContext"]
