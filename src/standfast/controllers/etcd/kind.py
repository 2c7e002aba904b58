"""The EtcdMembership kind."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from standfast import Model, Resource, Status
from standfast.kinds import keyed_by, rule

URL_PATTERN = r"^https?://(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?):[1-9][0-9]{0,4}$"
MOST_MEMBERS = 15

Url = Annotated[
    str,
    Meta(max_length=300),
    rule(
        f"self.matches(r'{URL_PATTERN}')",
        "must be http:// or https://, a host and a port, with no path, as in http://10.0.0.1:2380",
    ),
]
Port = Annotated[int, Meta(ge=1, le=65535)] | str


class MemberSpec(Model):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]
    peer_url: Url = field(name="peerURL")
    """Where other members reach it. This is what identifies a member."""
    client_url: Url = field(name="clientURL")
    """Where clients, and this controller, reach it."""


class PodSelector(Model):
    """Each Pod in this namespace that has the labels is a member, under the Pod's name."""

    match_labels: Annotated[dict[str, str], Meta(min_length=1)]
    peer_port: Port = 2380
    """A number, or the name of a container's port."""
    client_port: Port = 2379
    """A number, or the name of a container's port."""
    address: Literal["PodIP", "DNS"] = "PodIP"
    """DNS is <hostname>.<subdomain>.<namespace>.svc, which a StatefulSet's Pod keeps when it is replaced."""
    remove_after_seconds: Annotated[int, Meta(ge=0, le=30 * 86400)] = 300
    """How long a member's Pod must have been gone before the member is removed."""


class Tls(Model):
    secret_name: Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
    """A Secret with ca.crt, tls.crt and tls.key. It is read anew for each look at etcd."""


Members = Annotated[
    list[MemberSpec],
    Meta(min_length=1, max_length=MOST_MEMBERS),
    keyed_by("name"),
    rule(
        "self.all(a, self.exists_one(b, b.peerURL == a.peerURL) "
        "&& self.exists_one(b, b.clientURL == a.clientURL))",
        "each member needs a peerURL and a clientURL of its own",
    ),
]


class EtcdMembershipSpec(Model):
    members: Members | None = None
    pod_selector: PodSelector | None = None
    tls: Tls | None = None


class MemberStatus(Model):
    id: str
    """In hexadecimal, as etcdctl shows it."""
    name: str
    peer_url: str = field(name="peerURL")
    client_url: str | None = field(default=None, name="clientURL")
    role: Literal["Voter", "Learner"]
    health: Literal["Healthy", "Unhealthy", "NotStarted", "Unknown"]
    leader: bool = False
    absent_since: datetime | None = None
    """When its Pod was first seen to be gone."""


class EtcdMembershipStatus(Status):
    cluster_id: str | None = field(default=None, name="clusterID")
    """The cluster that first answered. No other is ever changed."""
    voters: int | None = None
    desired: int | None = None
    members: list[MemberStatus] | None = None


class EtcdMembership(
    Resource,
    group="standfast.dev",
    version="v1alpha1",
    columns={"Voters": ".status.voters", "Desired": ".status.desired"},
):
    """The members that a running etcd cluster should have."""

    spec: Annotated[
        EtcdMembershipSpec,
        rule("has(self.members) != has(self.podSelector)", "give either members or podSelector"),
    ]
    status: EtcdMembershipStatus
