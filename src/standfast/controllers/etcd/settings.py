"""The ConfigMaps from which members start."""

from collections.abc import Sequence

from standfast import Context, Stalled, Waiting
from standfast.controllers.etcd.plan import Cluster, Desired, Member, desired_for
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap

_MADE_FOR = "standfast.dev/etcd-membership"
_LONGEST_NAME = 253


def check_names(owner: str, desired: Sequence[Desired]) -> None:
    for each in desired:
        if len(f"{owner}-{each.name}") > _LONGEST_NAME:
            message = f"The ConfigMap of {each.name} would have too long a name. Shorten this object's."
            raise Stalled("InvalidSpec", message)


async def publish(
    ctx: Context, owner: str, desired: Sequence[Desired], cluster: Cluster, member_names: Sequence[str]
) -> None:
    """Each is kept current, as etcd refuses a start whose initial cluster is not the present one."""
    for member in cluster.members:
        wish = desired_for(member, desired)
        if wish is None:
            continue
        name = f"{owner}-{wish.name}"
        existing = ctx.get(ConfigMap, name)
        was_ours = existing is not None and existing.metadata.annotations.get(_MADE_FOR) == owner
        if existing and not was_ours:
            if member.name:
                continue  # the user's own, with which they started this member
            message = f"The ConfigMap {name} is someone else's. Delete it, or start {wish.name} yourself."
            raise Waiting("ConfigMapInTheWay", message, after=1)
        metadata = ObjectMeta(name=name, annotations={_MADE_FOR: owner})
        await ctx.apply(
            ConfigMap(metadata=metadata, data=_settings(member, wish, desired, cluster)), adopt=was_ours
        )
    if cluster.has_quorum:  # or the list may be an old one
        keep = {f"{owner}-{name}" for name in member_names}
        for child in ctx.children(ConfigMap):
            if child.metadata.name not in keep:
                await ctx.client.delete(child)


def _settings(member: Member, wish: Desired, desired: Sequence[Desired], cluster: Cluster) -> dict[str, str]:
    def name_of(other: Member) -> str:
        """etcd goes by the URLs here, so a member that is on its way out needs only some unique name."""
        found = desired_for(other, desired)
        return found.name if found else f"{other.id:x}"

    everyone = sorted(f"{name_of(other)}={url}" for other in cluster.members for url in other.peer_urls)
    return {
        "ETCD_NAME": wish.name,
        "ETCD_INITIAL_CLUSTER": ",".join(everyone),
        "ETCD_INITIAL_CLUSTER_STATE": "existing",
        "ETCD_INITIAL_ADVERTISE_PEER_URLS": ",".join(member.peer_urls),
        "ETCD_ADVERTISE_CLIENT_URLS": wish.client_url,
    }
