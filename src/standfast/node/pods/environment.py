"""A container's environment variables, by the kubelet's rules."""

import math
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from fractions import Fraction

from standfast.kinds.core_v1 import (
    ConfigMap,
    Container,
    EnvVarSource,
    Pod,
    ResourceFieldSelector,
    ResourceRequirements,
    Secret,
)
from standfast.support.errors import StandfastError
from standfast.support.redaction import note_secret

# Takes "Secret" or "ConfigMap" and a name. Gives that object's data, or None if it is absent.
Reader = Callable[[str, str], Awaitable[Mapping[str, bytes] | None]]

# More than Linux passes to a program as one string. It stops references that double at every step.
MOST_EXPANDED = 2**20

_QUANTITY = re.compile(r"(\+?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?)([a-zA-Z]*)")
_SCALES = {unit: Fraction(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_SCALES |= {f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)}


class MissingSource(StandfastError):
    """A variable has no value that a process could be given. The message names the object and the key."""


def data_of(holder: Secret | ConfigMap) -> dict[str, bytes]:
    """What variables can be taken from. As with the kubelet, that excludes a ConfigMap's `binaryData`."""
    if isinstance(holder, ConfigMap):
        return {key: text.encode() for key, text in (holder.data or {}).items()}
    return (holder.data or {}) | {key: text.encode() for key, text in (holder.string_data or {}).items()}


async def environment(pod: Pod, container: Container, read: Reader) -> dict[str, str]:
    """The container's own variables: `envFrom`, then `env`, with later ones winning.

    The Pod must have passed `admission.refusals`.
    """
    sources = _Sources(pod.metadata.namespace, read)
    variables: dict[str, str] = {}
    for bulk in container.env_from or ():
        for kind, ref in (("ConfigMap", bulk.config_map_ref), ("Secret", bulk.secret_ref)):
            if ref:
                values = await sources.values(kind, ref.name or "", None, optional=bool(ref.optional))
                variables |= {(bulk.prefix or "") + key: value for key, value in values.items()}
    for variable in container.env or ():
        if variable.value or not variable.value_from:
            variables[variable.name] = expand(variable.value or "", variables)
        elif (value := await _value_from(pod, container, variable.value_from, sources)) is not None:
            variables[variable.name] = value
    return variables


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces `$(NAME)` with its value and `$$` with `$`, in one pass. Unknown names stay as written."""
    added = 0

    def replace(found: re.Match[str]) -> str:
        nonlocal added
        value = "$" if found[1] is None else variables.get(found[1], found[0])
        added += len(value) - len(found[0])
        if added > MOST_EXPANDED:
            raise MissingSource(f"Expanding {found[0]} passes the limit of {MOST_EXPANDED:,} characters.")
        return value

    # No reference closes after the last bracket, and searching for one there would take quadratic time.
    end = text.rfind(")") + 1
    return re.sub(r"\$\$|\$\(([^)]*)\)", replace, text[:end]) + text[end:].replace("$$", "$")


def host_capacity() -> dict[str, str]:
    """This host's processors and memory, as Quantities."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return {"cpu": str(os.cpu_count() or 1), "memory": f"{memory // 1024}Ki"}


def amount(quantity: str | float) -> Fraction | None:
    """The number that a Quantity stands for. `None` if it is negative or no Quantity."""
    found = _QUANTITY.fullmatch(str(quantity).strip())
    return Fraction(found[1]) * _SCALES[found[2]] if found and found[2] in _SCALES else None


class _Sources:
    """Reads each object once, so that a container never starts with halves of two versions."""

    def __init__(self, namespace: str, read: Reader) -> None:
        self._namespace = namespace
        self._read = read
        self._known: dict[tuple[str, str], Mapping[str, bytes] | None] = {}

    async def values(self, kind: str, name: str, key: str | None, *, optional: bool) -> dict[str, str]:
        """One key of an object, or with `None` all of them."""
        if (kind, name) not in self._known:
            self._known[kind, name] = await self._read(kind, name)
        data, holder = self._known[kind, name], f"{kind} {self._namespace or 'default'}/{name}"
        if data is None or (key is not None and key not in data):
            if optional:
                return {}
            if data is not None:
                raise MissingSource(f"{holder} has no key {key!r}.")
            raise MissingSource(f"{holder} was not found" + (f", so key {key!r} is missing." if key else "."))
        chosen = data if key is None else {key: data[key]}
        for each, value in chosen.items():
            if kind == "Secret":
                note_secret(value)
            if b"\0" in value:
                raise MissingSource(f"Key {each!r} of {holder} holds a NUL byte, which no variable can.")
        return {each: os.fsdecode(value) for each, value in chosen.items()}


async def _value_from(pod: Pod, container: Container, source: EnvVarSource, sources: _Sources) -> str | None:
    if source.field_ref:
        return _field(pod, source.field_ref.field_path)
    if source.resource_field_ref:
        return _resource(pod, container, source.resource_field_ref)
    for kind, ref in (("ConfigMap", source.config_map_key_ref), ("Secret", source.secret_key_ref)):
        if ref:
            values = await sources.values(kind, ref.name or "", ref.key, optional=bool(ref.optional))
            return values.get(ref.key)
    return None


def _field(pod: Pod, path: str) -> str:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    if found := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return (metadata.labels if found[1] == "labels" else metadata.annotations).get(found[2], "")
    fields = {
        "metadata.name": metadata.name,
        "metadata.namespace": metadata.namespace,
        "metadata.uid": metadata.uid,
        "spec.nodeName": spec.node_name,
        "spec.serviceAccountName": spec.service_account_name or spec.service_account,
        "status.podIP": status.pod_ip,
        "status.podIPs": ",".join(each.ip for each in status.pod_ips or ()),
        "status.hostIP": status.host_ip,
        "status.hostIPs": ",".join(each.ip for each in status.host_ips or ()),
    }
    if path not in fields:
        raise MissingSource(f"The downward API does not offer {path!r}.")
    return fields[path] or ""


def _resource(pod: Pod, container: Container, ref: ResourceFieldSelector) -> str:
    everyone = (*(pod.spec.init_containers or ()), *pod.spec.containers)
    target = next((each for each in everyone if each.name == ref.container_name), container)
    own = target.resources or ResourceRequirements()
    side, _, name = ref.resource.partition(".")
    if side == "requests":
        # The API server copies a limit to a request that is left out.
        found = amount({**(own.limits or {}), **(own.requests or {})}.get(name, 0))
    else:
        limits = (own.limits, (pod.spec.resources or ResourceRequirements()).limits, host_capacity())
        found = next(filter(None, (amount(each.get(name, 0)) for each in limits if each)), None)
    return str(math.ceil((found or 0) / (amount(ref.divisor or 1) or Fraction(1))))
