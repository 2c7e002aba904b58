"""Putting CRDs on a cluster."""

import asyncio
from collections.abc import Sequence

from standfast.client import Client
from standfast.kinds._wire import Json
from standfast.support.errors import StandfastError

_TIMEOUT = 30.0


async def install_crds(client: Client, crds: Sequence[Json]) -> None:
    """Returns once the server serves them."""
    stored = [await client.apply(crd) for crd in crds]
    missing = {(crd["spec"]["group"], crd["spec"]["names"]["plural"]) for crd in stored}
    try:
        async with asyncio.timeout(_TIMEOUT):
            while missing := missing - {(kind.group, kind.plural) for kind in await client.discover()}:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    except TimeoutError:
        names = ", ".join(sorted(f"{plural}.{group}" for group, plural in missing))
        raise StandfastError(
            f"The server does not serve {names}. Another CRD may use the same names."
        ) from None
