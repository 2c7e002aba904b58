"""Finding the leaders that serve a kind, and asking them."""

import socket
from collections.abc import AsyncIterator, Sequence

import aiohttp
import msgspec
from yarl import URL

from standfast.client.address import Collection, Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, Forbidden, refusal_of
from standfast.client.typed import BorrowedClient
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse
from standfast.leadership.contact import Contact, contact_in
from standfast.leadership.for_life.rules import CONFIG_MAP, holder_of
from standfast.leadership.lease.record import LEASE, Record
from standfast.leadership.sharing.records import members_of
from standfast.leadership.survey import judge_lease
from standfast.reconcile.why.answers import Answer
from standfast.support.errors import StandfastError, UsageError, describe

_TIMEOUT = 10.0
_LARGEST_ANSWER = 4 * 1024 * 1024


async def ask_at(host: str, port: int, query: dict[str, str], advice: str) -> Answer:
    url = URL.build(scheme="http", host=host, port=port, path="/why", query=query)
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT)) as session,
            session.get(url, allow_redirects=False) as response,
        ):
            is_sized = (response.content_length or _LARGEST_ANSWER) < _LARGEST_ANSWER
            return msgspec.json.decode(await response.read() if is_sized else b"", type=Answer)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise StandfastError(f"No answer came from {host}:{port} ({describe(error)}). {advice}") from None
    except msgspec.DecodeError:
        raise StandfastError(
            f"What answers at {host}:{port} is not a replica's --why-listen. {advice}"
        ) from None


async def ask_leaders(
    api: Api, query: dict[str, str], lock_namespace: str | None, lock_name: str | None
) -> tuple[list[Answer], list[StandfastError]]:
    """The answers of all that have something to say, and why some were not reached. Raises if none has."""
    kind, everyone = query["kind"].lower(), list[Contact]()
    answers, errors = list[Answer](), list[StandfastError]()
    for lock in (LEASE, CONFIG_MAP):  # ConfigMaps are many, and leader-for-life is rare
        everyone += (contacts := await _contacts(api, lock, lock_namespace, lock_name))
        for contact in contacts:
            if not kind or any(kind in names for names in contact.kinds):
                try:
                    answers.append(await _ask(api, contact, query))
                except StandfastError as error:
                    errors.append(error)
        if useful := [each for each in answers if not each.error]:
            return [each for each in useful if each.is_leading or each.buckets] or useful, errors
    raise errors[0] if errors else UsageError(answers[0].error if answers else _nobody_serves(kind, everyone))


async def _ask(api: Api, contact: Contact, query: dict[str, str]) -> Answer:
    if not contact.pod:
        advice = f"The leader, {contact.holder}, runs in no Pod. Ask on {contact.host}, while it runs."
        if contact.host != socket.gethostname():
            raise StandfastError(advice)
        return await ask_at("127.0.0.1", contact.port, query, advice)
    namespace, _, name = contact.pod.partition("/")
    advice = f"Check the leader's Pod with `kubectl -n {namespace} describe pod {name}`."
    try:
        async with BorrowedClient(api, namespace).port_forward(name, contact.port) as forward:
            return await ask_at(forward.host, forward.port, query, advice)
    except Forbidden as error:
        raise StandfastError(
            f"You may not reach the leader, the Pod {contact.pod}. Ask for `get` and `create` on "
            f"pods/portforward in namespace {namespace}. The server said: {refusal_of(error).message}"
        ) from None
    except ApiError as error:
        raise StandfastError(f"{str(error).rstrip('.')}. {advice}") from None


async def _contacts(api: Api, lock: Kind, namespace: str | None, name: str | None) -> list[Contact]:
    collections = [Collection(lock, namespace or "", fields=f"metadata.name={name}" if name else "")]
    if name and lock is LEASE:
        collections.append(members_of(Key(namespace or "", name)))
    try:
        # A replica that shares may hold the lock besides its own Lease.
        return list(dict.fromkeys([each for where in collections async for each in _holders(api, where)]))
    except Forbidden as error:
        if lock is LEASE:
            raise StandfastError(f"{error} Or say where the lock is, with --lock-namespace.") from None
        return []


async def _holders(api: Api, collection: Collection) -> AsyncIterator[Contact]:
    async for page in api.pages(collection, metadata_only=collection.kind is CONFIG_MAP):
        for lock in (parse(item) for item in page.items or () if b"standfast.dev/" in bytes(item)):
            holder = holder_of(lock)
            if collection.kind is LEASE:
                record = Record.parse(lock)
                holder = (
                    record.holder if judge_lease(record, None, api.clock.wall_time())[0] == "held" else ""
                )
            if contact := contact_in(lock["metadata"], holder):
                yield contact


def _nobody_serves(kind: str, everyone: Sequence[Contact]) -> str:
    served = sorted({names[0] for contact in everyone for names in contact.kinds if names})
    others = f" Other leaders handle {', '.join(served[:10])}." if served else ""
    return (
        f"No operator that leads now handles {kind or 'any kind'}.{others} `standfast locks -A` shows who "
        "leads. A replica of the first release, or with --why-listen none, does not answer. For one with no "
        "election, give its --why-listen address as --at."
    )
