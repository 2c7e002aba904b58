"""What a sharing replica keeps of the kinds that it caches. No I/O."""

from collections.abc import Collection

from standfast.cache.entry import Owner
from standfast.cache.informer import Keeps
from standfast.client.address import Key, key_for
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import kind_of
from standfast.leadership.sharing.buckets import Buckets, bucket_of
from standfast.reconcile.declaration import Declaration


def is_of_kind(owner: Owner, kind: Kind) -> bool:
    return owner.kind == kind.name and owner.api_version.rpartition("/")[0] == kind.group


def kept_part(kind: Kind, declarations: Collection[Declaration], buckets: Buckets) -> Keeps | None:
    """Those buckets' primaries and their children, and of an owned kind all that is no primary's child.

    `None` for a kind that is kept whole.
    """

    def is_among(kinds: Collection[Kind]) -> bool:
        return any((each.group, each.name) == (kind.group, kind.name) for each in kinds)

    read = [cls for each in declarations for cls in (*each.reads, *(watch.kind for watch in each.watches))]
    if is_among([kind_of(cls) for cls in read]):
        return None
    is_primary = is_among([each.kind for each in declarations])
    owners = [each.kind for each in declarations]  # `ctx.children` also works without `owns`

    def keeps(key: Key, controller: Owner | None) -> bool:
        if is_primary and bucket_of(key) in buckets:
            return True
        for primary in owners:
            if controller and is_of_kind(controller, primary):
                return bucket_of(key_for(primary, key.namespace, controller.name)) in buckets
        return not is_primary

    return keeps
