"""Whether an object has rolled out, by its own status. No I/O.

The rules are those of kstatus, in kubernetes-sigs/cli-utils. docs/reconciling.md lists where they differ.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from standfast.kinds.base.derived import whole_class
from standfast.kinds.base.resource import Resource, kind_of, part_type
from standfast.kinds.base.wire import Json, display_name, to_manifest
from standfast.kinds.groups import BUILT_IN_GROUPS
from standfast.reconcile.outcomes import Stalled, Waiting
from standfast.reconcile.summary import summary
from standfast.support.errors import UsageError

_NO_DEADLINE = 2**31 - 1  # a Deployment with this one gets no Progressing condition


class Problem(NamedTuple):
    text: str
    has_failed: bool = False


_UNSEEN = Problem("its controller has not seen the latest spec")


def require_ready(*objects: Resource | Mapping[str, Any] | None) -> None:
    problems = sorted(filter(None, map(problem_of, objects)), key=lambda each: not each.has_failed)
    if problems:
        message = summary([each.text for each in problems])
        raise Stalled("ChildFailed", message) if problems[0].has_failed else Waiting("ChildNotReady", message)


def problem_of(obj: Resource | Mapping[str, Any] | None) -> Problem | None:
    """What keeps it from being ready, as a sentence that names it."""
    if obj is None:
        return Problem("An object that is needed does not exist.")
    manifest = to_manifest(obj)
    rule = _RULES.get((manifest["apiVersion"].rpartition("/")[0], manifest["kind"]))
    if isinstance(obj, Resource):
        rule = rule or (_reporting if _reports_status(whole_class(type(obj))) else None)
        if rule and not hasattr(obj, "status"):
            raise UsageError(f"require_ready needs the status of {manifest['kind']}. Give the whole object.")
    problem = next(_problems(_Object(manifest), rule or _any_kind), None)
    if problem is None:
        return None
    name = display_name(manifest["kind"], manifest.get("metadata") or {})
    state = "has failed" if problem.has_failed else "is not ready"
    return problem._replace(text=f"{name} {state}: {problem.text.rstrip('.')}.")


def _reports_status(cls: type[Resource]) -> bool:
    """Whether the class says that a controller will answer. A dict cannot."""
    fields = getattr(part_type(cls, "status"), "__struct_encode_fields__", ())
    is_custom = kind_of(cls).group not in BUILT_IN_GROUPS
    return is_custom and ("conditions" in fields or "observedGeneration" in fields)


class _Object:
    """A custom kind may hold anything under the usual names."""

    def __init__(self, manifest: Json) -> None:
        self.metadata, self.spec, self.status = (
            part if isinstance(part := manifest.get(name), dict) else {}
            for name in ("metadata", "spec", "status")
        )
        listed = self.status.get("conditions")
        self.conditions: dict[str, Json] = {
            str(each.get("type")): each
            for each in (listed if isinstance(listed, list) else ())
            if isinstance(each, dict)
        }

    @property
    def replicas(self) -> int:
        return int(self.spec.get("replicas", 1))

    def count(self, field: str) -> int:
        return int(self.status.get(field) or 0)

    def has(self, condition: str, status: str = "True") -> bool:
        return self.conditions.get(condition, {}).get("status") == status

    def reason(self, condition: str) -> object:
        return self.conditions.get(condition, {}).get("reason")

    def cause(self, condition: str) -> str:
        found = self.conditions[condition]
        words = ": ".join(str(found[part]) for part in ("reason", "message") if found.get(part))
        return words or f"{condition} is {found.get('status')}"

    def is_outdated(self, report: Json) -> bool:
        """As text, since some controllers store the number as a string."""
        seen, generation = report.get("observedGeneration"), self.metadata.get("generation")
        return seen is not None and generation is not None and str(seen) != str(generation)

    def too_few(self, wanted: int, **words_for_field: str) -> Iterator[Problem]:
        for field, words in words_for_field.items():
            if self.count(field) < wanted:
                yield Problem(f"{self.count(field)} of {wanted} Pods {words}")

    def too_many(self) -> Iterator[Problem]:
        if self.count("replicas") > self.replicas:
            yield Problem(f"it still has {self.count('replicas')} Pods, not {self.replicas}")


_Rule = Callable[[_Object], Iterator[Problem]]
"""Only the first problem counts."""


def _problems(obj: _Object, rule: _Rule) -> Iterator[Problem]:
    if obj.metadata.get("deletionTimestamp"):
        yield Problem("it is being deleted")
    if obj.is_outdated(obj.status):  # so a failure of the spec before is none
        yield _UNSEEN
    for condition in ("Stalled", "Reconciling"):
        if obj.has(condition):
            is_current = not obj.is_outdated(obj.conditions[condition])
            yield Problem(obj.cause(condition), condition == "Stalled") if is_current else _UNSEEN
    yield from rule(obj)


def _any_kind(obj: _Object) -> Iterator[Problem]:
    if ready := obj.conditions.get("Ready"):
        if obj.is_outdated(ready):
            yield _UNSEEN
        if not obj.has("Ready"):
            yield Problem(obj.cause("Ready"))


def _reporting(obj: _Object) -> Iterator[Problem]:
    if not (obj.conditions or obj.status.get("observedGeneration")):
        yield _UNSEEN
    yield from _any_kind(obj)


def _observed(obj: _Object) -> Iterator[Problem]:
    """Counts that nobody has written yet read as 0, which may be just what is wanted."""
    if obj.metadata.get("generation") and not obj.status.get("observedGeneration"):
        yield _UNSEEN


def _deployment(obj: _Object) -> Iterator[Problem]:
    yield from _observed(obj)
    if obj.reason("Progressing") == "ProgressDeadlineExceeded":
        causes = [obj.cause(each) for each in ("Progressing", "ReplicaFailure") if each in obj.conditions]
        yield Problem(" ".join(causes), has_failed=True)
    for problem in _rollout(obj):
        if obj.spec.get("paused"):
            yield Problem("it is paused")
        yield Problem(obj.cause("ReplicaFailure")) if obj.has("ReplicaFailure") else problem


def _rollout(obj: _Object) -> Iterator[Problem]:
    yield from obj.too_few(obj.replicas, replicas="exist", updatedReplicas="are up to date")
    yield from obj.too_many()
    yield from obj.too_few(obj.replicas, availableReplicas="are available", readyReplicas="are ready")
    has_deadline = obj.spec.get("progressDeadlineSeconds", _NO_DEADLINE) != _NO_DEADLINE
    if has_deadline and not (
        obj.has("Progressing") and obj.reason("Progressing") == "NewReplicaSetAvailable"
    ):
        yield Problem("its rollout has not ended")
    if not obj.has("Available"):
        yield Problem("it is not available")


def _replica_set(obj: _Object) -> Iterator[Problem]:
    yield from _observed(obj)
    if obj.has("ReplicaFailure"):
        yield Problem(obj.cause("ReplicaFailure"))
    yield from obj.too_few(
        obj.replicas,
        fullyLabeledReplicas="exist",
        availableReplicas="are available",
        readyReplicas="are ready",
    )
    yield from obj.too_many()


def _stateful_set(obj: _Object) -> Iterator[Problem]:
    yield from _observed(obj)
    yield from obj.too_few(obj.replicas, replicas="exist", readyReplicas="are ready")
    yield from obj.too_many()
    strategy = obj.spec.get("updateStrategy") or {}
    if strategy.get("type") == "OnDelete":  # whoever chose that replaces the Pods in their own time
        return
    if (partition := (strategy.get("rollingUpdate") or {}).get("partition")) is not None:
        yield from obj.too_few(obj.replicas - partition, updatedReplicas="are up to date")
    elif obj.status.get("currentRevision") != obj.status.get("updateRevision"):
        yield from obj.too_few(obj.replicas, updatedReplicas="are up to date")
        yield Problem("its rollout has not ended")
    else:
        yield from obj.too_few(obj.replicas, currentReplicas="are up to date")


def _daemon_set(obj: _Object) -> Iterator[Problem]:
    if not obj.status.get("observedGeneration"):
        yield _UNSEEN
    is_manual = (obj.spec.get("updateStrategy") or {}).get("type") == "OnDelete"
    yield from obj.too_few(
        obj.count("desiredNumberScheduled"),
        currentNumberScheduled="exist",
        updatedNumberScheduled="are up to date" + (", and OnDelete replaces none by itself" * is_manual),
        numberAvailable="are available",
        numberReady="are ready",
    )


def _job(obj: _Object) -> Iterator[Problem]:
    if obj.has("Failed"):
        yield Problem(obj.cause("Failed"), has_failed=True)
    if not obj.has("Complete"):
        yield Problem("it is suspended" if obj.spec.get("suspend") else "it is not complete")


def _pod(obj: _Object) -> Iterator[Problem]:
    phase = obj.status.get("phase") or "Pending"
    if phase == "Succeeded" or (phase == "Running" and obj.has("Ready")):
        return
    if phase == "Failed":
        yield Problem(obj.status.get("message") or obj.status.get("reason") or "it ended with an error", True)
    for container in obj.status.get("containerStatuses") or ():
        if ((container.get("state") or {}).get("waiting") or {}).get("reason") == "CrashLoopBackOff":
            yield Problem(f"container {container.get('name')} keeps crashing", has_failed=True)
    for condition in ("PodScheduled", "Ready"):
        if obj.has(condition, "False"):
            yield Problem(obj.cause(condition))
    yield Problem(f"it is {phase}")


def _claim(obj: _Object) -> Iterator[Problem]:
    if obj.status.get("phase") == "Lost":
        yield Problem("its volume is lost", has_failed=True)
    if obj.status.get("phase") != "Bound":
        yield Problem("it is not bound. With WaitForFirstConsumer, that takes a Pod which uses it")


def _service(obj: _Object) -> Iterator[Problem]:
    if obj.spec.get("type") == "LoadBalancer" and not (obj.status.get("loadBalancer") or {}).get("ingress"):
        yield Problem("its load balancer has no address")


def _definition(obj: _Object) -> Iterator[Problem]:
    if obj.has("NamesAccepted", "False"):
        yield Problem(obj.cause("NamesAccepted"), has_failed=True)
    if obj.has("Established", "False") and obj.reason("Established") != "Installing":
        yield Problem(obj.cause("Established"), has_failed=True)
    if not obj.has("Established"):
        yield Problem("it is not established")


_RULES: dict[tuple[str, str], _Rule] = {
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Pod"): _pod,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _replica_set,
    ("apps", "StatefulSet"): _stateful_set,
    ("batch", "Job"): _job,
    ("policy", "PodDisruptionBudget"): _observed,
}
