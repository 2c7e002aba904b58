"""Which members a spec asks for, and which others get time to come back. No I/O."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from urllib.parse import urlsplit

from standfast import Stalled, Waiting
from standfast.controllers.etcd.kind import MOST_MEMBERS, URL_PATTERN, EtcdMembershipSpec, PodSelector
from standfast.controllers.etcd.plan import Desired
from standfast.kinds.core_v1 import Pod


def desired_members(spec: EtcdMembershipSpec, pods: Sequence[Pod]) -> list[Desired]:
    """`pods` are those that the spec selects. The CRD checks much of this too, but it may be an older one."""
    if bool(spec.members) == bool(spec.pod_selector):
        raise Stalled("InvalidSpec", "Give either members or podSelector.")
    desired = [Desired(each.name, each.peer_url, each.client_url) for each in spec.members or ()]
    if selector := spec.pod_selector:
        scheme = "https" if spec.tls else "http"
        desired = [member for pod in pods if (member := _from_pod(pod, selector, scheme))]
        if not desired:
            raise Waiting("NoPods", "No Pod with the labels of podSelector is running with an address.")
    if len(desired) > MOST_MEMBERS:
        raise Stalled("InvalidSpec", f"{len(desired)} members are more than {MOST_MEMBERS}. Select fewer.")
    _check_distinct(desired)
    return desired


def _check_distinct(desired: Sequence[Desired]) -> None:
    users: dict[object, str] = {}
    for member in desired:
        for role, url in (("peerURL", member.peer_url), ("clientURL", member.client_url)):
            user = f"the {role} of {member.name}"
            if (other := users.setdefault(_address(url, user), user)) is not user:
                raise Stalled("InvalidSpec", f"{url} is both {other} and {user}. Give each its own.")
        if users.setdefault(member.name, user) is not user:
            raise Stalled("InvalidSpec", f"Two members are called {member.name}. Rename one.")


def _address(url: str, user: str) -> tuple[str | None, int | None]:
    try:
        if re.fullmatch(URL_PATTERN, url):
            return urlsplit(url).hostname, urlsplit(url).port
    except ValueError:
        pass
    raise Stalled("InvalidSpec", f"{url!r}, {user}, is malformed. Write it as in http://10.0.0.1:2380.")


def _from_pod(pod: Pod, selector: PodSelector, scheme: str) -> Desired | None:
    name, spec = pod.metadata.name, pod.spec
    if _has_finished(pod):
        return None
    if selector.address == "DNS":
        if not (spec.hostname and spec.subdomain):
            message = f"The Pod {name} has no hostname and subdomain. Set them, or use address: PodIP."
            raise Stalled("InvalidPod", message)
        host = f"{spec.hostname}.{spec.subdomain}.{pod.metadata.namespace}.svc"
    elif ip := pod.status.pod_ip:
        host = f"[{ip}]" if ":" in ip else ip
    else:
        return None
    peer, client = (
        f"{scheme}://{host}:{_port(pod, port)}" for port in (selector.peer_port, selector.client_port)
    )
    return Desired(name, peer, client, may_join=pod.metadata.deletion_timestamp is None)


def _port(pod: Pod, port: int | str) -> int:
    if isinstance(port, int):
        return port
    for container in pod.spec.containers:
        for declared in container.ports or ():
            if declared.name == port and declared.container_port:
                return declared.container_port
    message = (
        f"The Pod {pod.metadata.name} has no port called {port!r}. Add it, or give a number without quotes."
    )
    raise Stalled("InvalidPod", message)


def _has_finished(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def patience(
    name: str,
    absent_since: datetime | None,
    selector: PodSelector,
    find: Callable[[str], Pod | None],
    now: datetime,
) -> tuple[bool, datetime | None]:
    """For a member that is not desired: whether to keep it for now, and since when its Pod has been gone."""
    pod = find(name) if name else None
    if pod and not _has_finished(pod):
        if not selector.match_labels.items() <= pod.metadata.labels.items():
            return False, None  # somebody took the label off on purpose
        if not pod.status.pod_ip:
            return True, None  # it is back, and about to get an address
    since = absent_since or now
    return (now - since).total_seconds() < selector.remove_after_seconds, since
