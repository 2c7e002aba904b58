"""Reading and clearing leader-for-life locks, for candidates and `standfast locks` alike."""

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, Conflict, NotFound
from standfast.client.events import Notice
from standfast.kinds.base.kind import Kind, is_dns_subdomain
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.for_life.rules import CONFIG_MAP, Finding, Unreadable, judge, owners_of
from standfast.leadership.pods import POD


async def read(api: Api, kind: Kind, key: Key) -> Json | None:
    """`None` only where the server says that the object does not exist."""
    try:
        return parse(await api.get(kind, key))
    except NotFound:
        return None


async def examine(api: Api, lock: Json) -> Finding:
    pods: dict[str, Json | Unreadable | None] = {}
    for name, _ in owners_of(lock):
        try:
            can_exist = is_dns_subdomain(name)
            pods[name] = await read(api, POD, Key(lock["metadata"]["namespace"], name)) if can_exist else None
        except ApiError as error:
            pods[name] = Unreadable(str(error))
    return judge(lock, pods)


async def clear(api: Api, lock: Json) -> bool:
    """Deletes exactly the lock that was examined. False if it has since changed or gone.

    It is not handed to a new owner in place, since the garbage collector may be about to delete that UID.
    """
    metadata = lock["metadata"]
    exactly = {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}
    try:
        await api.delete(CONFIG_MAP, Key(metadata["namespace"], metadata["name"]), {"preconditions": exactly})
    except (Conflict, NotFound):
        return False
    return True


def recovery_notice(key: Key, finding: Finding) -> Notice:
    return Notice("StaleLockRecovered", f"Cleared the stale lock {key}: {finding.reason}.", warning=True)
