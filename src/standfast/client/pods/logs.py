"""Reading and following a container's log."""

import asyncio
import codecs
import contextlib
import math
from collections.abc import AsyncGenerator
from datetime import datetime, timedelta

from standfast.client.errors import Invalid, Unavailable
from standfast.client.http.connection import Connection
from standfast.client.pods.access import PodAccess
from standfast.client.pods.commands import checked_limit
from standfast.support.clock import format_time, require_seconds
from standfast.support.errors import UsageError, describe

Since = float | timedelta | datetime

_LONGEST_LINE = 1024 * 1024  # in characters


def log_query(previous: bool, tail: int | None, since: Since | None, timestamps: bool) -> dict[str, str]:
    query = {name: "true" for name, is_on in (("previous", previous), ("timestamps", timestamps)) if is_on}
    if tail is not None:
        if type(tail) is not int or tail < 0:
            raise UsageError(f"tail must be a number of lines, or None for all, not {tail!r}.")
        query["tailLines"] = str(tail)
    if isinstance(since, datetime):
        query["sinceTime"] = format_time(since)
    elif since is not None:
        seconds = since.total_seconds() if isinstance(since, timedelta) else since
        query["sinceSeconds"] = str(math.ceil(require_seconds("since", seconds)))
    return query


async def read_log(access: PodAccess, container: str | None, query: dict[str, str], limit: int) -> str:
    log, limit = bytearray(), checked_limit(limit)
    cannot = f"Cannot read the log of Pod {access.pod.key}"
    try:
        async with (
            asyncio.timeout(access.api.timeout),
            contextlib.aclosing(_pieces(access, container, query)) as pieces,
        ):
            async for piece in pieces:
                log += piece
                if len(log) > limit:
                    raise Invalid(
                        f"{cannot}: it is over {limit:,} bytes. "
                        "Use tail=, since= or follow=True, or raise limit=."
                    )
    except TimeoutError:
        raise Unavailable(f"{cannot}: it did not come within {access.api.timeout:g}s.") from None
    return log.decode(errors="replace")


async def follow_log(access: PodAccess, container: str | None, query: dict[str, str]) -> AsyncGenerator[str]:
    """Lines without their ends. One that is too long comes in parts."""
    decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
    async with contextlib.aclosing(_pieces(access, container, query | {"follow": "true"})) as pieces:
        async for piece in pieces:
            *lines, rest = (rest + decoder.decode(piece)).split("\n")
            for line in lines:
                for part in _parts(line.removesuffix("\r")):
                    yield part
            *whole, rest = _parts(rest)
            for part in whole:
                yield part
    if rest := rest + decoder.decode(b"", final=True):
        yield rest


def _parts(line: str) -> list[str]:
    return [line[start : start + _LONGEST_LINE] for start in range(0, len(line), _LONGEST_LINE)] or [""]


async def _pieces(access: PodAccess, container: str | None, query: dict[str, str]) -> AsyncGenerator[bytes]:
    async def connect(which: dict[str, str]) -> Connection:
        return await access.open(access.request("log", "read the log of", query | which))

    connection = await access.in_container(container, connect)
    try:
        connection.keep_alive()
        while piece := await connection.read_piece():
            yield piece
    except OSError as error:
        raise Unavailable(f"The log of Pod {access.pod.key} broke off ({describe(error)}).") from None
    finally:
        connection.abort()
