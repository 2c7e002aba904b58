"""Each pass looks at etcd afresh, and makes at most one change."""

import ssl
from collections.abc import Sequence
from contextlib import aclosing
from datetime import UTC, datetime

from standfast import Context, Operator, Ref, Stalled, StandfastError, Waiting
from standfast.client import NotFound, tls_context
from standfast.controllers.etcd import plan, settings
from standfast.controllers.etcd.desired import desired_members, patience
from standfast.controllers.etcd.gateway import EtcdError, Gateway
from standfast.controllers.etcd.kind import EtcdMembership, MemberStatus, Tls
from standfast.controllers.etcd.plan import Change, Cluster, Desired, desired_for
from standfast.controllers.etcd.survey import survey
from standfast.kinds.core_v1 import ConfigMap, Pod, Secret

# etcd sends no events, so these are the seconds until the next look.
_WHILE_SETTLING = 0.25
_WHILE_WAITING = 1.0
_WHILE_REFUSING = 5.0

# What etcd says while it digests a change, or when someone else has just made this one.
_PASSING = (
    "in sync with leader",
    "unhealthy cluster",
    "can only promote a learner",
    "too many learner",
    "already exist",
    "member not found",
    "not leader",
    "no leader",
    "leader changed",
)

operator = Operator("etcd-membership", permissions={Secret: ["get"], ConfigMap: ["delete"]}, plannable=True)


def _pod_labels(membership: EtcdMembership) -> dict[str, str] | None:
    selector = membership.spec.pod_selector
    return selector.match_labels if selector else None


@operator.reconcile(EtcdMembership, owns=[ConfigMap], watches=[Ref(Pod, labels=_pod_labels)])
async def keep_membership(membership: EtcdMembership, ctx: Context) -> None:
    name, status = membership.metadata.name, membership.status
    known = status.members or []
    absences = {each.id: each.absent_since for each in known}
    for each in known:  # what stands if this pass cannot see etcd
        each.health, each.leader, each.absent_since = "Unknown", False, None

    labels = _pod_labels(membership)
    desired = desired_members(membership.spec, ctx.list(Pod, labels=labels) if labels else [])
    settings.check_names(name, desired)
    status.desired = len(desired)
    async with aclosing(Gateway(await _tls(ctx, membership.spec.tls), ctx.check_fence)) as etcd:
        known_urls = [each.client_url for each in known if each.client_url]
        try:
            cluster_id, cluster = await survey(etcd, desired, known_urls, status.cluster_id)
        except Stalled:
            ctx.requeue(_WHILE_REFUSING)
            raise
        spared = _record(membership, ctx, desired, cluster, absences)
        if not status.cluster_id:
            status.cluster_id = cluster_id  # stored by a pass of its own, before any change
            raise Waiting("ClusterFound", f"Found the cluster {cluster_id}.", after=0)
        await settings.publish(ctx, name, desired, cluster, [each.name for each in status.members or ()])
        match plan.next_step(desired, cluster, spared):
            case None:
                return
            case plan.Blocked(reason, message, is_refusal):
                ctx.requeue(_WHILE_REFUSING if is_refusal else _WHILE_WAITING)
                raise (Stalled if is_refusal else Waiting)(reason, message)
            case change:
                await _make(change, etcd, cluster, ctx)


async def _tls(ctx: Context, tls: Tls | None) -> ssl.SSLContext | None:
    if tls is None:
        return None
    try:
        # Live, since a cache would hold every Secret in the cluster.
        secret = await ctx.client.get(Secret, tls.secret_name)
    except NotFound:
        message = f"Create the Secret {tls.secret_name}, with ca.crt, tls.crt and tls.key."
        raise Waiting("SecretMissing", message, after=_WHILE_REFUSING) from None
    try:
        return tls_context(secret)
    except StandfastError as error:
        ctx.requeue(_WHILE_REFUSING)
        raise Stalled("SecretInvalid", str(error)) from None


def _record(
    membership: EtcdMembership,
    ctx: Context,
    desired: Sequence[Desired],
    cluster: Cluster,
    absences: dict[str, datetime | None],
) -> set[int]:
    """Puts the members in the status, and returns those whose Pod still has time to come back."""
    now, selector = datetime.now(UTC), membership.spec.pod_selector
    names = {each.id: each.name for each in membership.status.members or ()}
    spared, shown = set(), []
    for member in cluster.members:
        wish, absent_since = desired_for(member, desired), None
        # As last desired, since a Pod need not be called what etcd calls its member.
        name = wish.name if wish else names.get(f"{member.id:x}") or member.name
        if selector and not wish:
            before = absences.get(f"{member.id:x}")
            is_spared, absent_since = patience(name, before, selector, lambda pod: ctx.get(Pod, pod), now)
            spared |= {member.id} if is_spared else set()
        shown.append(
            MemberStatus(
                id=f"{member.id:x}",
                name=name,
                peer_url=",".join(member.peer_urls),
                client_url=next(iter(member.answers_at), wish.client_url if wish else None),
                role="Learner" if member.is_learner else "Voter",
                health="Healthy" if member.is_healthy else "Unhealthy" if member.name else "NotStarted",
                leader=member.id == cluster.leader,
                absent_since=absent_since,
            )
        )
    membership.status.members = sorted(shown, key=lambda each: (each.name, each.id))
    membership.status.voters = len(cluster.voters)
    return spared


async def _make(change: Change, etcd: Gateway, cluster: Cluster, ctx: Context) -> None:
    # The leader, where it answers: only it can hand over, and it is never the one being removed.
    healthy = [voter for voter in cluster.voters if voter.is_healthy and change != plan.Remove(voter)]
    url = min(healthy, key=lambda voter: voter.id != cluster.leader).answers_at[0]
    match change:
        case plan.AddLearner(desired):
            reason, text = "LearnerAdded", f"add {desired.name} as a learner"
            call = etcd.add_learner(url, desired.peer_url)
        case plan.Promote(member):
            reason, text = "MemberPromoted", f"make {member.label} a voter"
            call = etcd.promote(url, member.id)
        case plan.MoveLeadership(member, to):
            text = f"move its leadership from {member.label} to {to.label}"
            reason, call = "LeadershipMoved", etcd.move_leadership(url, to.id)
        case plan.Remove(member):
            reason, text, call = "MemberRemoved", f"remove {member.label}", etcd.remove(url, member.id)
    if ctx.planning:
        call.close()
        raise Waiting("Scaling", f"etcd would be asked to {text}.")
    try:
        await call
    except EtcdError as error:
        if any(passing in str(error) for passing in _PASSING):
            raise Waiting("Scaling", f"etcd will not {text} yet: {error}.", after=_WHILE_SETTLING) from None
        raise Waiting("ChangeFailed", f"etcd did not {text}: {error}.", after=_WHILE_WAITING) from None
    ctx.event(reason, f"Had etcd {text}.")
    raise Waiting("Scaling", f"Had etcd {text}.", after=0)
