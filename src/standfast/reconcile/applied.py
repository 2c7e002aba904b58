"""Telling, without asking the server, that a server-side apply would change nothing."""

import re
from decimal import Decimal
from typing import Any

import msgspec

from standfast.kinds._wire import Json

_ADDRESS = ("name", "namespace")  # never listed among a manager's fields

# Where the server fills in defaults within a value that is owned as a whole, by the field they lie under.
_DEFAULTS: dict[str, Json] = {
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "ports": {"protocol": "TCP"},
    "roleRef": {"apiGroup": "rbac.authorization.k8s.io"},
    "subjects": {"apiGroup": "rbac.authorization.k8s.io"},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "volumeClaimTemplates": {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "status": {"phase": "Pending"},
    },
    "spec": {"volumeMode": "Filesystem"},
}
_WITH_PLAIN_STRINGS = ("subjects", "tolerations")  # in these, "" is the same as absent
_QUANTITY_MAPS = frozenset({"limits", "requests", "hard", "capacity", "overhead", "max", "min"})
_QUANTITY = re.compile(r"([0-9]{0,20}\.?[0-9]{1,20})(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi|)")
_SCALES: dict[str, Decimal | int] = {"m": Decimal("0.001"), "": 1}
_SCALES |= {unit: 1000**power for power, unit in enumerate(["k", "M", "G", "T", "P"], 1)}
_SCALES |= {unit: 1024**power for power, unit in enumerate(["Ki", "Mi", "Gi", "Ti", "Pi"], 1)}


def is_applied(body: Json, live: Json, field_manager: str) -> bool:
    """Whether `live` holds every value of `body`, and the manager owns exactly those fields.

    It errs towards False, which costs a needless write and nothing else. Bodies come `without_nulls`.
    """
    for entry in live["metadata"].get("managedFields") or ():
        if (entry.get("manager"), entry.get("operation")) == (field_manager, "Apply") and (
            entry.get("apiVersion") == body["apiVersion"] and not entry.get("subresource")
        ):
            given = {key: value for key, value in body.items() if key not in ("apiVersion", "kind")}
            given["metadata"] = {key: value for key, value in body["metadata"].items() if key not in _ADDRESS}
            if not given["metadata"]:
                del given["metadata"]
            return _Comparison(_is_built_in(body)).holds_map(given, live, entry.get("fieldsV1") or {}, "")
    return False


def without_nulls(body: Json) -> Json:
    """In a built-in kind, an applied null leaves the same trace as a 0 or False that is not stored."""

    def strip(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strip(each) for key, each in value.items() if each is not None}
        return [strip(each) for each in value] if isinstance(value, list) else value

    return strip(body) if _is_built_in(body) and b"null" in msgspec.json.encode(body) else body


def _is_built_in(body: Json) -> bool:
    group = body["apiVersion"].rpartition("/")[0]
    return "." not in group or group in ("networking.k8s.io", "rbac.authorization.k8s.io")


class _Comparison:
    """Walks a body, the live object and a manager's field set together."""

    def __init__(self, is_built_in: bool) -> None:
        # Only built-in kinds are normalised: empty values dropped, quantities rewritten.
        self._normalised = is_built_in

    def holds(self, given: Any, live: Any, owned: Json, under: str) -> bool:
        if not owned.keys() - {"."}:
            return self._same(given, live, under)
        if isinstance(given, dict):
            return self.holds_map(given, live if isinstance(live, dict) else {}, owned, under)
        if isinstance(given, list) and isinstance(live, list):
            return self._holds_list(given, live, owned, under)
        return False

    def holds_map(self, given: Json, live: Json, owned: Json, under: str) -> bool:
        if any(field != "." and field[2:] not in given for field in owned):
            return False  # a field that is no longer given has to be removed
        for key, value in given.items():
            fields = owned.get("f:" + key)
            if fields is None:
                # Field sets have no entry for an empty list whose items would be owned one by one.
                if value != [] or live.get(key, [] if self._normalised else None) != []:
                    return False
            elif not (
                self._same_quantity(value, live.get(key), under)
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
            found = [(key, fields) for key, fields in items if self._has_key(value, key, under)]
            if len(found) != 1:
                return False
            key, fields = found[0]
            places = [at for at, each in enumerate(live) if self._has_key(each, key, under)]
            if len(places) != 1 or not self.holds(value, live[places[0]], fields, under):
                return False
            positions += places
        return positions == sorted(set(positions))  # order matters, as in `env`

    def _has_key(self, item: Any, key: Any, under: str) -> bool:
        if not isinstance(key, dict) or not isinstance(item, dict):
            return bool(item == key)
        defaults = _DEFAULTS.get(under, {})
        return all(item.get(field, defaults.get(field)) == value for field, value in key.items())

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
            is_dropped = given == [] or (given == "" and under in _WITH_PLAIN_STRINGS)
            return given is None or (self._normalised and is_dropped)
        if (under, key) == ("volumeClaimTemplates", "status") and not given:
            return True
        return self._same_quantity(given, live[key], under) or self._same(given, live[key], key)

    def _same_quantity(self, given: Any, live: Any, under: str) -> bool:
        if not self._normalised or under not in _QUANTITY_MAPS:
            return False
        amount = _amount(given)
        if amount is None or amount != _amount(live):
            return False
        # The server keeps binary units where it can, so 1Ki would replace 1024.
        return str(live).endswith("i") == (str(given).endswith("i") and amount % 1024 == 0)


def _amount(quantity: Any) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(quantity))
    return Decimal(found[1]) * _SCALES[found[2]] if found else None
