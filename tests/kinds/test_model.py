from datetime import UTC, datetime
from typing import ClassVar

import msgspec
import pytest

from standfast import Model, Resource, Status
from standfast.kinds import InvalidObject, ObjectMeta
from standfast.kinds.base.resource import kind_of
from standfast.kinds.base.wire import decode, to_manifest
from standfast.support.errors import UsageError


class Limits(Model):
    burst: int = 5


class GadgetSpec(Model):
    UNIT: ClassVar[str] = "px"
    display_name: str
    count: int = 0
    enabled: bool = False
    tags: list[str] = []  # noqa: RUF012
    extra: dict[str, str] = msgspec.field(default_factory=dict)
    note: str | None = None
    pod_ip: str = msgspec.field(default="::1", name="podIP")
    limits: Limits = Limits()


class GadgetStatus(Status):
    length: int = 0


class Gadget(Resource, group="example.com", version="v1"):
    spec: GadgetSpec
    status: GadgetStatus


def test_only_none_is_left_out_of_the_json():
    gadget = Gadget(metadata=ObjectMeta(name="a"), spec=GadgetSpec(display_name=""))
    assert to_manifest(gadget) == {
        "apiVersion": "example.com/v1",
        "kind": "Gadget",
        "metadata": {"name": "a"},
        "spec": {
            "displayName": "",
            "count": 0,
            "enabled": False,
            "tags": [],
            "extra": {},
            "podIP": "::1",
            "limits": {"burst": 5},
        },
        "status": {"length": 0},
    }


def test_defaults_are_not_shared_between_objects():
    first, second = GadgetSpec(display_name="a"), GadgetSpec(display_name="b")
    first.tags.append("x")
    first.limits.burst = 9
    assert (second.tags, second.limits.burst, GadgetSpec.UNIT) == ([], 5, "px")


def test_an_object_without_status_gets_an_empty_one():
    gadget = decode(Gadget, b'{"metadata":{"name":"a"},"spec":{"displayName":"x","unknown":1}}')
    assert gadget.status == GadgetStatus()


@pytest.mark.parametrize(
    ("rest", "field"),
    [(b',"spec":{"displayName":3}', "$.spec.displayName"), (b"", "`displayName` - at `$.spec`")],
)
def test_a_misfit_names_the_object_and_the_field(rest, field):
    with pytest.raises(InvalidObject, match="Gadget ns/a") as caught:
        decode(Gadget, b'{"metadata":{"name":"a","namespace":"ns"}' + rest + b"}")
    assert field in str(caught.value)


@pytest.mark.parametrize(
    ("name", "plural"), [("Policy", "policies"), ("Gateway", "gateways"), ("Ingress", "ingresses")]
)
def test_plurals_are_guessed(name, plural):
    class Guessed(Resource, group="example.com", version="v1", kind=name):
        pass

    assert kind_of(Guessed).plural == plural


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"group": "example.com"}, "needs both"),
        ({"group": "Example_com", "version": "v1"}, "must be a domain"),
        ({"group": "example.com", "version": "v1", "scope": "global"}, '"Namespaced" or "Cluster"'),
        ({"group": "example.com", "version": "v1", "plural": "Things"}, "lower-case"),
    ],
)
def test_a_wrong_declaration_names_the_fix(options, fix):
    with pytest.raises(UsageError, match=fix):

        class Wrong(Resource, **options):
            pass


def test_string_data_becomes_data():
    secret = {"apiVersion": "v1", "kind": "Secret", "data": {"a": b"1"}, "stringData": {"b": "2"}}
    manifest = to_manifest(secret)
    assert manifest["data"] == {"a": "MQ==", "b": "Mg=="}
    assert "stringData" not in manifest


def test_micro_times_keep_a_zero_fraction():
    spec = {"renewTime": datetime(2026, 1, 2, tzinfo=UTC)}
    manifest = to_manifest({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec})
    assert manifest["spec"]["renewTime"] == "2026-01-02T00:00:00.000000Z"
