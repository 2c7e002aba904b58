"""Decides whether host processes can give a Pod what it asks for, and as whom they run."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from standfast.kinds.core_v1 import (
    Container,
    EnvVarSource,
    Pod,
    PodSecurityContext,
    ResourceRequirements,
    SecurityContext,
    VolumeMount,
)

# For another user that names no group. Root's group, or the one numbered like the user, could grant rights.
NO_GROUP = 65534

_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_FIELD_PATH = re.compile(
    r"metadata\.(name|namespace|uid|(labels|annotations)\['[^']+'\])"
    r"|spec\.(nodeName|serviceAccountName)|status\.(podIP|hostIP)s?"
)
_RESOURCE = re.compile(r"(limits|requests)\.(cpu|memory|ephemeral-storage|hugepages-\w+)")


class Identity(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]

    @classmethod
    def of_this_process(cls) -> "Identity":
        return cls(os.geteuid(), os.getegid(), tuple(sorted(set(os.getgroups()))))


def refusals(pod: Pod, agent: Identity) -> list[str]:
    """Every reason why the Pod cannot run here, each a sentence. None means that it can."""
    reasons = [f"The Pod {reason}." for reason in _of_the_pod(pod)]
    for container in _containers(pod):
        found = (*_of_the_container(pod, container), *_of_the_user(pod, container, agent))
        reasons += [f"Container {container.name!r} {reason}." for reason in found]
    return reasons


def wants_token(container: Container) -> bool:
    """Whether it mounts the ServiceAccount token volume that the API server injects."""
    return any(_is_token(mount) for mount in container.volume_mounts or ())


def unenforced(pod: Pod) -> list[str]:
    """The confinement that the Pod asks for and will run without."""
    containers = _containers(pod)
    own = [container.security_context or SecurityContext() for container in containers]
    contexts: list[SecurityContext | PodSecurityContext] = [*own, _shared_context(pod)]
    resources = [pod.spec.resources, *(container.resources for container in containers)]
    asked = {
        "resources.limits": any(each and each.limits for each in resources),
        "seccompProfile": any(c.seccomp_profile and c.seccomp_profile.type != "Unconfined" for c in contexts),
        "appArmorProfile": any(
            c.app_armor_profile and c.app_armor_profile.type != "Unconfined" for c in contexts
        )
        or any(
            key.startswith("container.apparmor.security.beta.kubernetes.io/") and value != "unconfined"
            for key, value in pod.metadata.annotations.items()
        ),
        "seLinuxOptions": any(c.se_linux_options for c in contexts),
        "capabilities.drop": any(c.capabilities and c.capabilities.drop for c in own),
        "readOnlyRootFilesystem": any(c.read_only_root_filesystem for c in own),
        "allowPrivilegeEscalation": any(c.allow_privilege_escalation is False for c in own),
    }
    return [name for name, is_set in asked.items() if is_set]


def run_as(pod: Pod, container: Container, agent: Identity) -> Identity | None:
    """Whom the container's processes must become. `None` if the agent is that already."""
    own, shared = container.security_context or SecurityContext(), _shared_context(pod)
    uid = _first(own.run_as_user, shared.run_as_user, agent.uid)
    gid = _first(own.run_as_group, shared.run_as_group, agent.gid if uid == agent.uid else NO_GROUP)
    groups = set(shared.supplemental_groups or ())
    if shared.fs_group is not None:
        groups.add(shared.fs_group)
    if uid == agent.uid and shared.supplemental_groups_policy != "Strict":
        groups.update(agent.groups)
    if (uid, gid, groups | {gid}) == (agent.uid, agent.gid, {agent.gid, *agent.groups}):
        return None
    return Identity(uid, gid, tuple(sorted(groups)))


def _of_the_pod(pod: Pod) -> Iterator[str]:
    spec, shared = pod.spec, _shared_context(pod)
    resolver, name = "uses the host's name resolution", "has the host's name"
    for field, is_set, instead in (
        ("securityContext.sysctls", shared.sysctls, "shares the host's kernel settings"),
        ("securityContext.windowsOptions", shared.windows_options, "does not run on Windows"),
        ("os.name: windows", spec.os and spec.os.name == "windows", "does not run on Windows"),
        ("hostAliases", spec.host_aliases, resolver),
        ("dnsConfig", spec.dns_config, resolver),
        ("dnsPolicy: None", spec.dns_policy == "None", resolver),
        # A StatefulSet gives each Pod its own name as its hostname, which asks for nothing new.
        ("hostname", spec.hostname and spec.hostname != pod.metadata.name, name),
        ("hostnameOverride", spec.hostname_override, name),
        ("setHostnameAsFQDN", spec.set_hostname_as_fqdn, name),
        ("hostUsers: false", spec.host_users is False, "has no user namespace"),
        ("runtimeClassName", spec.runtime_class_name, "has no container runtime"),
        ("resourceClaims", spec.resource_claims, "is given no devices"),
        ("ephemeralContainers", spec.ephemeral_containers, "has no container to join"),
    ):
        if is_set:
            yield f"sets {field}, but a host process {instead}"


def _of_the_container(pod: Pod, container: Container) -> Iterator[str]:
    if not container.command:
        yield "has no command, and no image is pulled to supply one. Set command to a program on this host"
    projected = {volume.name for volume in pod.spec.volumes or () if volume.projected}
    mounts = [m for m in container.volume_mounts or () if not (_is_token(m) and m.name in projected)]
    if mounts:
        names = ", ".join(repr(mount.name) for mount in mounts)
        yield f"has volumeMounts ({names}), but a host process sees the host's files. Use their own paths"
    resources = container.resources or ResourceRequirements()
    devices = [name for name in {**(resources.limits or {}), **(resources.requests or {})} if "/" in name]
    context = container.security_context or SecurityContext()
    for field, is_set, instead in (
        ("volumeDevices", container.volume_devices, "is given no devices"),
        ("resources.claims", resources.claims, "is given no devices"),
        (f"resources {devices}", devices, "is given no devices"),
        ("stdin", container.stdin, "has nothing to read from"),
        ("tty", container.tty, "has no terminal"),
        ("securityContext.windowsOptions", context.windows_options, "does not run on Windows"),
        ("restartPolicyRules", container.restart_policy_rules, "restarts by the Pod's restartPolicy"),
    ):
        if is_set:
            yield f"sets {field}, but a host process {instead}"
    is_init = any(container is each for each in pod.spec.init_containers or ())
    if container.restart_policy and not (is_init and container.restart_policy == "Always"):
        yield "sets its own restartPolicy. Only a sidecar may: an init container with Always"
    for port in container.ports or ():
        if port.host_port and port.host_port != port.container_port:
            yield f"maps hostPort {port.host_port} to {port.container_port}, but no port is forwarded"
        if port.host_ip not in (None, "", "0.0.0.0", "::"):
            yield "sets a port's hostIP, but a host process chooses its own address to listen on"
    if hooks := container.lifecycle:
        for field, hook in (("postStart", hooks.post_start), ("preStop", hooks.pre_stop)):
            if hook and hook.tcp_socket:
                yield f"sets lifecycle.{field}.tcpSocket, which no kubelet runs. Use exec, httpGet or sleep"
    for variable in container.env or ():
        if variable.value_from and (source := _unavailable(pod, container, variable.value_from)):
            yield f"takes env {variable.name!r} from {source}"


def _unavailable(pod: Pod, container: Container, source: EnvVarSource) -> str | None:
    if source.file_key_ref:
        return "a fileKeyRef, which needs a volume"
    if source.field_ref and not _FIELD_PATH.fullmatch(source.field_ref.field_path):
        return f"fieldRef {source.field_ref.field_path!r}, which the downward API does not offer"
    if not (ref := source.resource_field_ref):
        return None
    if not _RESOURCE.fullmatch(ref.resource):
        return f"resourceFieldRef {ref.resource!r}, which the downward API does not offer"
    name = ref.container_name or container.name
    target = next((each for each in _containers(pod) if each.name == name), None)
    if target is None:
        return f"a resourceFieldRef to {name!r}, which is no container of this Pod"
    limits = (target.resources and target.resources.limits) or {}
    if ref.resource == "limits.ephemeral-storage" and "ephemeral-storage" not in limits:
        return "resourceFieldRef 'limits.ephemeral-storage', but sets no such limit"
    return None


def _of_the_user(pod: Pod, container: Container, agent: Identity) -> Iterator[str]:
    own, shared = container.security_context or SecurityContext(), _shared_context(pod)
    user = run_as(pod, container, agent) or agent
    if user != agent and agent.uid != 0:
        if user.uid != agent.uid:
            need = f"user {user.uid} (runAsUser)"
        elif user.gid != agent.gid:
            need = f"group {user.gid} (runAsGroup)"
        else:
            need = f"groups {list(user.groups)} (fsGroup, supplementalGroups, supplementalGroupsPolicy)"
        yield f"needs {need}, but the agent runs as {agent.uid}:{agent.gid} and only root can change that"
    non_root = shared.run_as_non_root if own.run_as_non_root is None else own.run_as_non_root
    if non_root and user.uid == 0:
        yield "sets runAsNonRoot, but would run as root. Set runAsUser to another user"
    if user.uid != 0:
        if own.privileged:
            yield f"sets privileged, but would run as user {user.uid}, not as root"
        if own.capabilities and own.capabilities.add:
            yield f"sets capabilities.add, but would run as user {user.uid}, not as root"


def _is_token(mount: VolumeMount) -> bool:
    return mount.name.startswith("kube-api-access-") and mount.mount_path == _TOKEN_PATH


def _containers(pod: Pod) -> list[Container]:
    return [*(pod.spec.init_containers or ()), *pod.spec.containers]


def _shared_context(pod: Pod) -> PodSecurityContext:
    return pod.spec.security_context or PodSecurityContext()


def _first(own: int | None, shared: int | None, default: int) -> int:
    return next((given for given in (own, shared) if given is not None), default)
