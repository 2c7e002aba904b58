"""What the API server would have validated, for manifests that never pass through one."""

import difflib
import re
import signal
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec.inspect as shapes

from standfast.kinds import Resource
from standfast.kinds.core_v1 import ConfigMap, Container, LifecycleHandler, Pod, Probe, Secret
from standfast.node.pods.environment import amount, data_of
from standfast.support.yaml_files import shape_of, without_none

SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

_MOST = 2**31 - 1
_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_LETTERS = "lower-case letters, digits and -"
# Each rule is a pattern and its description.
_LABEL = (rf"(?=.{{1,63}}\Z){_PART}", f"1 to 63 {_LETTERS}, with no - at either end")
_SUBDOMAIN = (rf"(?=.{{1,253}}\Z){_PART}(?:\.{_PART})*", f"1 to 253 {_LETTERS}, or such names joined by dots")
_PORT_NAME = (rf"(?=.{{1,15}}\Z)(?=.*[a-z])(?!.*--){_PART}", f"1 to 15 {_LETTERS}, with at least one letter")
_VARIABLE = (r"[ -<>-~]+", "printable ASCII characters other than =")
_KEY = (r"[-._a-zA-Z0-9]{1,253}", "1 to 253 letters, digits and - . _")
_HEADER = (r"[-A-Za-z0-9]+", "letters, digits and -")
_ONE_LINE = (r"[^\r\n]*", "one line")
# kubectl prints these. Nothing reads them.
_IGNORED = {".apiVersion", ".kind", ".status", ".metadata.managedFields", ".metadata.selfLink"}


class Fault(NamedTuple):
    path: str  # as in `.spec.containers[0].name`
    cause: str  # what follows the path in a sentence


def spelling_faults(data: Any, kind: type[Resource]) -> Iterator[Fault]:
    """The fields of a manifest that its kind does not have, and text that no process can be given."""
    return _spelling(data, shape_of(kind), "")


def faults(obj: Pod | ConfigMap | Secret) -> Iterator[Fault]:
    yield from _text(".metadata.name", obj.metadata.name, _SUBDOMAIN)
    yield from _text(".metadata.namespace", obj.metadata.namespace or "default", _LABEL)
    if isinstance(obj, Pod):
        yield from _pod(obj)
    elif not all(re.fullmatch(_KEY[0], key) for key in data_of(obj)):
        yield Fault(".data", f"must have keys of {_KEY[1]}")


def _spelling(data: Any, shape: shapes.Type | None, at: str) -> Iterator[Fault]:
    shape = without_none(shape)
    if isinstance(data, str) and "\0" in data and at.startswith((".spec", ".metadata")):
        yield Fault(at, "holds a NUL character, which no process can be given")
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from _spelling(item, getattr(shape, "item_type", None), f"{at}[{index}]")
    elif isinstance(data, dict):
        known = {field.encode_name: field.type for field in getattr(shape, "fields", ())}
        for key, value in data.items():
            if f"{at}.{key}" in _IGNORED:
                continue
            if key in known or not isinstance(shape, shapes.StructType):
                yield from _spelling(value, known.get(key), f"{at}.{key}")
            else:
                nearest = difflib.get_close_matches(key[:100], known, n=1)
                advice = f"Did you mean {nearest[0]}?" if nearest else "Check its indentation, or remove it"
                yield Fault(f"{at}.{key[:100]}", f"is not a known field. {advice}")


def _pod(pod: Pod) -> Iterator[Fault]:
    spec = pod.spec
    if not spec.containers:
        yield Fault(".spec.containers", "needs at least one container")
    yield from _choice(".spec.restartPolicy", spec.restart_policy, ("Always", "OnFailure", "Never"))
    yield from _choice(".spec.os.name", spec.os.name if spec.os else None, ("linux", "windows"))
    yield from _number(".spec.terminationGracePeriodSeconds", spec.termination_grace_period_seconds, 0)
    yield from _number(".spec.activeDeadlineSeconds", spec.active_deadline_seconds, 1)
    yield from _number(".spec.priority", spec.priority, -_MOST - 1)
    fixed = SYSTEM_PRIORITIES.get(spec.priority_class_name or "")
    if fixed and spec.priority not in (None, fixed):
        yield Fault(".spec.priority", "contradicts priorityClassName. Remove one of the two")
    if spec.priority_class_name and not fixed and spec.priority is None:
        known = " and ".join(SYSTEM_PRIORITIES)
        yield Fault(".spec.priorityClassName", f"is unknown: only {known} exist here. Set spec.priority")
    if spec.scheduling_gates:
        yield Fault(".spec.schedulingGates", "would hold the Pod back for ever. Remove it")
    if shared := spec.security_context:
        at = ".spec.securityContext"
        yield from _numbers(at, shared, ("run_as_user", "run_as_group", "fs_group"))
        for index, group in enumerate(shared.supplemental_groups or ()):
            yield from _number(f"{at}.supplementalGroups[{index}]", group, 0)
        yield from _choice(
            f"{at}.supplementalGroupsPolicy", shared.supplemental_groups_policy, ("Merge", "Strict")
        )
    yield from _resources(".spec.resources", spec.resources)
    names: set[str] = set()
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers or ()):
            at = f".spec.{field}[{index}]"
            if container.name in names:
                yield Fault(f"{at}.name", f"repeats {container.name!r}. Give each container its own name")
            names.add(container.name)
            yield from _container(at, container)
            yield from _variables(at, container)
            yield from _actions(at, container, field == "containers" or container.restart_policy == "Always")


def _container(at: str, container: Container) -> Iterator[Fault]:
    yield from _text(f"{at}.name", container.name, _LABEL)
    if container.command and not container.command[0]:
        yield Fault(f"{at}.command[0]", "is empty. Name a program")
    yield from _numbers(f"{at}.securityContext", container.security_context, ("run_as_user", "run_as_group"))
    yield from _resources(f"{at}.resources", container.resources)
    names: set[str] = set()
    for index, port in enumerate(container.ports or ()):
        here = f"{at}.ports[{index}]"
        yield from _number(f"{here}.containerPort", port.container_port or 0, 1, 65535)
        yield from _number(f"{here}.hostPort", port.host_port, 0, 65535)
        yield from _choice(f"{here}.protocol", port.protocol, ("TCP", "UDP", "SCTP"))
        if port.name:
            yield from _text(f"{here}.name", port.name, _PORT_NAME)
            if port.name in names:
                yield Fault(f"{here}.name", f"repeats {port.name!r}. Give each port its own name")
            names.add(port.name)


def _variables(at: str, container: Container) -> Iterator[Fault]:
    for index, bulk in enumerate(container.env_from or ()):
        here = f"{at}.envFrom[{index}]"
        yield from _exactly_one(here, bulk, ("config_map_ref", "secret_ref"))
        if bulk.prefix:
            yield from _text(f"{here}.prefix", bulk.prefix, _VARIABLE)
        for field, whole in (("configMapRef", bulk.config_map_ref), ("secretRef", bulk.secret_ref)):
            if whole:
                yield from _text(f"{here}.{field}.name", whole.name, _SUBDOMAIN)
    for index, variable in enumerate(container.env or ()):
        yield from _text(f"{at}.env[{index}].name", variable.name, _VARIABLE)
        if not (source := variable.value_from):
            continue
        here = f"{at}.env[{index}].valueFrom"
        if variable.value:
            yield Fault(here, "cannot stand beside value. Remove one of the two")
        yield from _exactly_one(here, source, source.__struct_fields__)
        for field, ref in (
            ("configMapKeyRef", source.config_map_key_ref),
            ("secretKeyRef", source.secret_key_ref),
        ):
            if ref:
                yield from _text(f"{here}.{field}.name", ref.name, _SUBDOMAIN)
                yield from _text(f"{here}.{field}.key", ref.key, _KEY)
        if source.resource_field_ref:
            yield from _quantity(f"{here}.resourceFieldRef.divisor", source.resource_field_ref.divisor or 1)


def _actions(at: str, container: Container, keeps_running: bool) -> Iterator[Fault]:
    probes = {
        "startupProbe": container.startup_probe,
        "livenessProbe": container.liveness_probe,
        "readinessProbe": container.readiness_probe,
    }
    for field, part in {**probes, "lifecycle": container.lifecycle}.items():
        if part and not keeps_running:
            yield Fault(f"{at}.{field}", "is not allowed in an init container without restartPolicy: Always")
    for field, probe in probes.items():
        if probe:
            yield from _probe(f"{at}.{field}", probe, container, kills=field != "readinessProbe")
    if not (hooks := container.lifecycle):
        return
    if hooks.stop_signal is not None and hooks.stop_signal not in signal.Signals.__members__:
        yield Fault(f"{at}.lifecycle.stopSignal", "must name a signal of this host, such as SIGINT")
    for field, hook in (("postStart", hooks.post_start), ("preStop", hooks.pre_stop)):
        if hook:
            here = f"{at}.lifecycle.{field}"
            yield from _exactly_one(here, hook, hook.__struct_fields__)
            yield from _numbers(f"{here}.sleep", hook.sleep, ("seconds",))
            yield from _handler(here, hook, container)


def _probe(at: str, probe: Probe, container: Container, *, kills: bool) -> Iterator[Fault]:
    yield from _exactly_one(at, probe, ("exec", "http_get", "tcp_socket", "grpc"))
    yield from _handler(at, probe, container)
    if probe.grpc:
        yield from _number(f"{at}.grpc.port", probe.grpc.port or 0, 1, 65535)
    yield from _numbers(at, probe, ("initial_delay_seconds", "period_seconds", "timeout_seconds"))
    yield from _numbers(at, probe, ("success_threshold", "failure_threshold"))
    if kills and (probe.success_threshold or 1) > 1:
        yield Fault(f"{at}.successThreshold", "must be 1 in a liveness or startup probe")
    yield from _number(f"{at}.terminationGracePeriodSeconds", probe.termination_grace_period_seconds, 1)
    if not kills and probe.termination_grace_period_seconds is not None:
        yield Fault(f"{at}.terminationGracePeriodSeconds", "is not allowed in a readiness probe")


def _handler(at: str, handler: Probe | LifecycleHandler, container: Container) -> Iterator[Fault]:
    if handler.exec and not handler.exec.command:
        yield Fault(f"{at}.exec.command", "is missing")
    for field, action in (("httpGet", handler.http_get), ("tcpSocket", handler.tcp_socket)):
        if action and not isinstance(action.port, str):
            yield from _number(f"{at}.{field}.port", action.port or 0, 1, 65535)
        elif action and all(port.name != action.port for port in container.ports or ()):
            yield Fault(
                f"{at}.{field}.port", "must be a number without quotes, or the name of one of the ports"
            )
    if request := handler.http_get:
        yield from _choice(f"{at}.httpGet.scheme", request.scheme, ("HTTP", "HTTPS"))
        for index, header in enumerate(request.http_headers or ()):
            yield from _text(f"{at}.httpGet.httpHeaders[{index}].name", header.name, _HEADER)
            yield from _text(f"{at}.httpGet.httpHeaders[{index}].value", header.value, _ONE_LINE)


def _resources(at: str, resources: object) -> Iterator[Fault]:
    for side in ("limits", "requests"):
        for name, quantity in (getattr(resources, side, None) or {}).items():
            yield from _quantity(f"{at}.{side}.{name}", quantity)


def _quantity(at: str, quantity: str | float) -> Iterator[Fault]:
    if amount(quantity) is None:
        yield Fault(at, "must be a quantity such as 2, 500m or 128Mi")


def _text(at: str, text: str | None, rule: tuple[str, str]) -> Iterator[Fault]:
    if not re.fullmatch(rule[0], text or ""):
        yield Fault(at, f"must be {rule[1]}" if text else "is missing")


def _choice(at: str, value: str | None, choices: Collection[str]) -> Iterator[Fault]:
    if value and value not in choices:
        yield Fault(at, f"must be one of {', '.join(choices)}")


def _number(at: str, value: int | None, least: int, most: int = _MOST) -> Iterator[Fault]:
    if value is not None and not least <= value <= most:
        yield Fault(at, f"must be a number from {least} to {most}")


def _numbers(at: str, part: object, fields: Collection[str]) -> Iterator[Fault]:
    for field in fields:
        yield from _number(f"{at}.{_camel(field)}", getattr(part, field, None), 0)


def _exactly_one(at: str, part: object, fields: Collection[str]) -> Iterator[Fault]:
    if sum(getattr(part, field) is not None for field in fields) != 1:
        yield Fault(at, f"needs exactly one of {', '.join(map(_camel, fields))}")


def _camel(field: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), field)
