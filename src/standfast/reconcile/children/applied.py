"""Telling, without asking the server, that a server-side apply would change nothing."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from standfast.kinds.base.wire import Json
from standfast.kinds.groups import BUILT_IN_GROUPS
from standfast.reconcile.fields import Path, applied_entry, has_key

_ADDRESS = ("name", "namespace")  # never listed among a manager's fields
_NORMALISED_GROUPS = frozenset(BUILT_IN_GROUPS) - {
    "apiextensions.k8s.io",
    "resource.k8s.io",
}  # these hold any JSON


def _table(**fields: str) -> dict[str, frozenset[str]]:
    return {under: frozenset(names.split()) for under, names in fields.items()}


# The tables below are about built-in kinds, and go by the field that a value lies under.

_CONTAINER = "imagePullPolicy terminationMessagePath terminationMessagePolicy"
_PROBE = "timeoutSeconds periodSeconds successThreshold failureThreshold"
# Given as "", 0 or [], these count as not given, and the server or a controller picks a value.
_PICKED = _table(
    spec="clusterIP clusterIPs concurrencyPolicy dnsPolicy externalTrafficPolicy healthCheckNodePort "
    "ipFamilies nodeName persistentVolumeReclaimPolicy podManagementPolicy policyTypes priorityClassName "
    "restartPolicy schedulerName serviceAccount serviceAccountName sessionAffinity type volumeName",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    livenessProbe=_PROBE,
    readinessProbe=_PROBE,
    startupProbe=_PROBE,
    ports="hostPort nodePort protocol targetPort",
    httpGet="path scheme",
    fieldRef="apiVersion",
    image="pullPolicy",
    strategy="type",
    updateStrategy="type",
    persistentVolumeClaimRetentionPolicy="whenDeleted whenScaled",
    roleRef="apiGroup",
    subjects="apiGroup",
) | {"": frozenset({"type"})}
# Given as {}, these leave the same trace as a value that is owned as a whole, but others may add to them.
_OPEN = {"metadata", "annotations", "labels", "data", "spec", "resources", "securityContext", "emptyDir"}
_OPEN |= {"strategy", "updateStrategy", "rollingUpdate", "persistentVolumeClaimRetentionPolicy", "behavior"}
_MAY_BE_UNSET = re.compile(rb'null|:(""|0[,}]|\[\])')

# The rest matter within a value that is owned as a whole. There the server fills in these defaults ...
_MATCH: Json = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
_DEFAULTS: dict[str, Json] = {
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "ports": {"protocol": "TCP", "name": ""},
    "endpoints": {"conditions": {}},
    "roleRef": {"apiGroup": "rbac.authorization.k8s.io"},
    "subjects": {"apiGroup": "rbac.authorization.k8s.io"},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "volumeClaimTemplates": {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "status": {"phase": "Pending"},
    },
    "spec": {"volumeMode": "Filesystem"},
    "onPodConditions": {"status": "True"},
    "rules": {"scope": "*"},
    "resourceRules": {"scope": "*"},
    "excludeResourceRules": {"scope": "*"},
    "matchConstraints": _MATCH,
    "matchResources": _MATCH,
}
# ... and stores no "" or 0 in these fields, nor any empty map.
_NEVER_EMPTY = _table(
    tolerations="effect key operator value",
    subjects="namespace",
    envFrom="prefix",
    resourceFieldRef="containerName",
    serviceAccountToken="audience",
    rules="host",
    tls="secretName",
    paths="path",
    port="name number",
    spec="volumeName",
    metadata="name namespace",
    scaleTargetRef="apiVersion",
    validations="message messageExpression",
)
_QUANTITY_MAPS = {"limits", "requests", "hard", "capacity", "overhead", "podFixed"}
_QUANTITY_MAPS |= {"max", "min", "default", "defaultRequest", "maxLimitRequestRatio"}  # of a LimitRange
_MAPS = _QUANTITY_MAPS | {"annotations", "labels", "matchLabels"}
_QUANTITIES = _table(
    emptyDir="sizeLimit",
    resourceFieldRef="divisor",
    target="averageValue value",
    scaleUp="tolerance",
    scaleDown="tolerance",
)
_QUANTITY = re.compile(r"\+?([0-9]{0,20}\.?[0-9]{1,20})(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi|)")
_SCALES: dict[str, Decimal | int] = {"m": Decimal("0.001"), "": 1}
_SCALES |= {unit: 1000**power for power, unit in enumerate(["k", "M", "G", "T", "P"], 1)}
_SCALES |= {unit: 1024**power for power, unit in enumerate(["Ki", "Mi", "Gi", "Ti", "Pi"], 1)}


def is_applied(body: Json, live: Json, field_manager: str) -> bool:
    """Whether `live` holds every value of `body`, and the manager owns exactly those fields.

    It errs towards False, which costs a needless write and nothing else. Bodies come `without_nulls`.
    """
    entry = applied_entry(live, field_manager, body["apiVersion"])
    if entry is None:
        return False
    given = {key: value for key, value in body.items() if key not in ("apiVersion", "kind")}
    given["metadata"] = {key: value for key, value in body["metadata"].items() if key not in _ADDRESS}
    if not given["metadata"]:
        del given["metadata"]
    return _Comparison(is_built_in(body)).holds_map(given, live, entry.get("fieldsV1") or {}, "")


def differing_fields(body: Json, live: Json) -> Iterator[Path]:
    """Where `live` does not hold a value of `body`, whoever owns it."""
    return _Comparison(is_built_in(body)).differences(body, live, (), "")


def without_nulls(body: Json) -> Json:
    """Leaves out of a built-in kind what means "not given": nulls, and zeros that the server replaces.

    Applied, they would leave a trace that cannot be told from that of a value.
    """

    def strip(value: Any, under: str) -> Any:
        if isinstance(value, dict):
            picked = _PICKED.get(under, ())
            return {
                key: strip(each, key)
                for key, each in value.items()
                if each is not None and (each or key not in picked)
            }
        return [strip(each, under) for each in value] if isinstance(value, list) else value

    return strip(body, "") if is_built_in(body) and _MAY_BE_UNSET.search(msgspec.json.encode(body)) else body


def is_built_in(body: Json) -> bool:
    group = body["apiVersion"].rpartition("/")[0]
    return "." not in group or group in _NORMALISED_GROUPS


class _Comparison:
    """Walks a body, the live object and a manager's field set together."""

    def __init__(self, is_built_in: bool) -> None:
        # Only built-in kinds are normalised: empty values dropped, quantities rewritten.
        self._normalised = is_built_in

    def holds(self, given: Any, live: Any, owned: Json, under: str) -> bool:
        if not owned.keys() - {"."}:
            return (given == {} and self._normalised and under in _OPEN) or self._same(given, live, under)
        if isinstance(given, dict):
            return self.holds_map(given, live if isinstance(live, dict) else {}, owned, under)
        if isinstance(given, list) and isinstance(live, list):
            return self._holds_list(given, live, owned, under)
        return False

    def holds_map(self, given: Json, live: Json, owned: Json, under: str) -> bool:
        if any(field != "." and field[2:] not in given for field in owned):
            return False  # a field that is no longer given has to be removed
        if under == "env" and "value" in given and "valueFrom" in live.keys() - given.keys():
            return False
        for key, value in given.items():
            fields = owned.get("f:" + key)
            if fields is None:
                # Field sets have no entry for an empty list whose items would be owned one by one.
                if value != [] or live.get(key, [] if self._normalised else None) != []:
                    return False
            elif not (
                self._same_quantity(key, value, live.get(key), under)
                or self.holds(value, live.get(key), fields, key)
            ):
                return False
        return True

    def _holds_list(self, given: list[Any], live: list[Any], owned: Json, under: str) -> bool:
        items = [(msgspec.json.decode(field[2:]), fields) for field, fields in owned.items() if field != "."]
        if len(items) != len(given):
            return False
        positions = []
        for value in given:
            found = [(key, fields) for key, fields in items if has_key(value, key)]
            if len(found) != 1:
                return False
            key, fields = found[0]
            places = [at for at, each in enumerate(live) if has_key(each, key)]
            if len(places) != 1 or not self.holds(value, live[places[0]], fields, under):
                return False
            positions += places
        return positions == sorted(set(positions))  # order matters, as in `env`

    def differences(self, given: Any, live: Any, path: Path, under: str) -> Iterator[Path]:
        if isinstance(given, dict) and isinstance(live, dict):
            for key, value in given.items():
                if not self._same_field(key, value, live, under) and (value or key in live):
                    yield from self.differences(value, live.get(key), (*path, key), key)
        elif isinstance(given, list) and isinstance(live, list) and len(given) == len(live):
            for at, items in enumerate(zip(given, live, strict=True)):
                yield from self.differences(*items, (*path, at), under)
        elif given != live:
            yield path

    def _same(self, given: Any, live: Any, under: str) -> bool:
        """For a value that is owned as a whole, so that anything extra in it would be removed."""
        if given is None or (live is None and self._normalised):
            return live is None and not given
        if isinstance(given, dict) and isinstance(live, dict):
            defaults = _DEFAULTS.get(under, {}) if self._normalised else {}
            for key in live.keys() - given.keys():
                is_filler = self._normalised and (
                    live[key] is None or (live[key] == {} and key == "metadata")
                )
                if not is_filler and (key not in defaults or live[key] != defaults[key]):
                    return False
            return all(self._same_field(key, value, live, under) for key, value in given.items())
        if isinstance(given, list) and isinstance(live, list):
            return len(given) == len(live) and all(map(self._same, given, live, [under] * len(given)))
        return bool(given == live) and isinstance(given, bool) == isinstance(live, bool)

    def _same_field(self, key: str, given: Any, live: Json, under: str) -> bool:
        if key not in live:
            # An absent field may be one that was never set: 0 and False can differ from that.
            is_dropped = given == [] or (not given and (key in _MAPS or key in _NEVER_EMPTY.get(under, ())))
            return given is None or (self._normalised and is_dropped)
        if (under, key) == ("volumeClaimTemplates", "status") and not given:
            return True
        return self._same_quantity(key, given, live[key], under) or self._same(given, live[key], key)

    def _same_quantity(self, key: str, given: Any, live: Any, under: str) -> bool:
        if not self._normalised or not (under in _QUANTITY_MAPS or key in _QUANTITIES.get(under, ())):
            return False
        amount = _amount(given)
        if amount is None or amount != _amount(live):
            return False
        # The server keeps binary units where it can, so 1Ki would replace 1024.
        return str(live).endswith("i") == (str(given).endswith("i") and amount % 1024 == 0)


def _amount(quantity: Any) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(quantity))
    return Decimal(found[1]) * _SCALES[found[2]] if found else None
