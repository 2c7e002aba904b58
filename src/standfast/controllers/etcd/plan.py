"""The one next change to a cluster, from the desired members and what etcd reports now. No I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Desired:
    name: str
    peer_url: str
    client_url: str
    may_join: bool = True  # not so for a Pod that is being deleted


@dataclass(frozen=True)
class Member:
    id: int
    name: str  # empty until it has started
    peer_urls: tuple[str, ...]
    is_learner: bool
    answers_at: tuple[str, ...] = ()
    problem: str = ""  # why it is unhealthy

    @property
    def is_healthy(self) -> bool:
        return not self.problem

    @property
    def label(self) -> str:
        return self.name or f"{self.id:x}"

    def is_at(self, desired: Desired) -> bool:
        return desired.peer_url.lower() in (url.lower() for url in self.peer_urls)


@dataclass(frozen=True)
class Cluster:
    members: tuple[Member, ...]
    leader: int

    @property
    def voters(self) -> list[Member]:
        return [member for member in self.members if not member.is_learner]

    @property
    def has_quorum(self) -> bool:
        return _is_quorate(self.voters)


@dataclass(frozen=True)
class AddLearner:
    desired: Desired


@dataclass(frozen=True)
class Promote:
    member: Member


@dataclass(frozen=True)
class MoveLeadership:
    member: Member
    to: Member


@dataclass(frozen=True)
class Remove:
    member: Member


@dataclass(frozen=True)
class Blocked:
    """No change for now. A refusal needs a person; anything else may pass by itself."""

    reason: str
    message: str
    is_refusal: bool = False


Change = AddLearner | Promote | MoveLeadership | Remove


def desired_for(member: Member, desired: Sequence[Desired]) -> Desired | None:
    return next(filter(member.is_at, desired), None)


def next_step(
    desired: Sequence[Desired], cluster: Cluster, spared: Collection[int] = ()
) -> Change | Blocked | None:
    """`None` when all is as desired. Members in `spared` are not desired, but may come back."""
    if not cluster.has_quorum:
        message = f"Too few voters are healthy to make any change. {_problems(cluster.voters)}"
        return Blocked("NoQuorum", message, is_refusal=True)
    strangers = [member for member in cluster.members if not desired_for(member, desired)]
    surplus = [member for member in strangers if member.id not in spared]
    return (
        _refuse_mismatch(desired, strangers)
        or _drop_dead_weight(cluster, surplus)
        or _finish_learner(desired, cluster)
        or _grow(desired, cluster)
        or _shrink(desired, cluster, surplus)
        or _report(cluster, strangers)
    )


def _refuse_mismatch(desired: Sequence[Desired], strangers: Sequence[Member]) -> Blocked | None:
    """A mistyped peerURL would otherwise have a live member replaced by one that can never start."""
    for member in strangers:
        for each in desired:
            if each.client_url in member.answers_at:
                message = (
                    f"{each.name} should have the peerURL {each.peer_url}, but the member that answers at "
                    f"{each.client_url} has {', '.join(member.peer_urls)}. Correct the spec, or run "
                    "`etcdctl member update`."
                )
                return Blocked("PeerURLMismatch", message, is_refusal=True)
    return None


def _drop_dead_weight(cluster: Cluster, surplus: Sequence[Member]) -> Remove | Blocked | None:
    """These add nothing to the quorum, and etcd takes no new learner while they are there."""
    idle = [member for member in surplus if member.is_learner or not member.is_healthy]
    if followers := [member for member in idle if member.id != cluster.leader]:
        return Remove(followers[0])
    if idle:
        message = f"{idle[0].label} leads etcd, and cannot be asked to hand over: {idle[0].problem}."
        return Blocked("LeaderUnreachable", message, is_refusal=True)
    return None


def _finish_learner(desired: Sequence[Desired], cluster: Cluster) -> Promote | Blocked | None:
    for member in cluster.members:
        if member.is_learner and (wish := desired_for(member, desired)):
            if member.is_healthy and wish.may_join:
                return Promote(member)
            if member.name:
                problem = member.problem or "its Pod is being deleted"
                return Blocked("LearnerUnhealthy", f"The learner {wish.name} cannot be promoted: {problem}.")
            message = f"Start {wish.name} with the settings in its ConfigMap and an empty data directory."
            return Blocked("LearnerNotStarted", message)
    return None


def _grow(desired: Sequence[Desired], cluster: Cluster) -> AddLearner | Blocked | None:
    missing = [
        each
        for each in desired
        if each.may_join and not any(member.is_at(each) for member in cluster.members)
    ]
    if not missing:
        return None
    if problems := _problems(cluster.voters):
        message = f"{missing[0].name} can join only while every voter is healthy. {problems}"
        return Blocked("MemberUnhealthy", message)
    if len(cluster.voters) < len(cluster.members):
        return None  # a spared learner is in the way
    return AddLearner(missing[0])


def _shrink(
    desired: Sequence[Desired], cluster: Cluster, surplus: Sequence[Member]
) -> Change | Blocked | None:
    """Only once everything that is desired has joined, so that a replacement never lowers the count."""
    staying = [member for member in cluster.voters if desired_for(member, desired)]
    if not surplus or not all(any(member.is_at(each) for member in staying) for each in desired):
        return None
    leaving = min(surplus, key=lambda member: member.id == cluster.leader)
    heirs = [member for member in staying if member.is_healthy]
    remaining = [member for member in cluster.voters if member is not leaving]
    if not (heirs and _is_quorate(remaining)):
        cost = "its quorum" if heirs else "the way to one, as no member that stays is healthy"
        message = f"Removing {leaving.label} would cost the cluster {cost}. {_problems(remaining)}"
        return Blocked("WouldLoseQuorum", message, is_refusal=True)
    return MoveLeadership(leaving, heirs[0]) if leaving.id == cluster.leader else Remove(leaving)


def _report(cluster: Cluster, strangers: Sequence[Member]) -> Blocked | None:
    if strangers:
        names = ", ".join(member.label for member in strangers)
        return Blocked("PodAbsent", f"Keeping {names} for now, since a Pod is away and may come back.")
    if problems := _problems(cluster.members):
        return Blocked("MemberUnhealthy", problems)
    return None


def _is_quorate(voters: Sequence[Member]) -> bool:
    return sum(member.is_healthy for member in voters) > len(voters) // 2


def _problems(members: Sequence[Member]) -> str:
    return " ".join(f"{member.label}: {member.problem}." for member in members if member.problem)
