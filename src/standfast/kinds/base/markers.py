"""What a CRD can say of a field beyond its type. Each goes in `Annotated[...]`."""

import msgspec


def rule(cel: str, message: str) -> msgspec.Meta:
    """A CEL expression over `self`, in wire names, that the server holds the field to."""
    return msgspec.Meta(extra_json_schema={"x-kubernetes-validations": [{"rule": cel, "message": message}]})


def immutable() -> msgspec.Meta:
    """The server refuses to change the value. An optional field can still be set or removed."""
    return rule("self == oldSelf", "cannot be changed")


def keyed_by(key: str, *more: str) -> msgspec.Meta:
    """The list's items are told apart, and merged, by these fields, given in wire names."""
    schema = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key, *more]}
    return msgspec.Meta(extra_json_schema=schema)
