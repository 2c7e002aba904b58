"""CRDs as the real server takes them."""

import enum
import itertools
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pytest
from msgspec import Meta, field

from standfast import Model, Resource, Status
from standfast.deploy.crd.definition import crd_for
from standfast.kinds import ObjectMeta, apps_v1, batch_v1, core_v1
from standfast.kinds.base.wire import plain, to_manifest
from tests.kinds.raw_api import RawApi, Refused

GROUP = "crds.standfast.dev"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
SHOPS = f"/apis/{GROUP}/v1/namespaces/default/shops"
SIGNS = f"/apis/{GROUP}/v1alpha1/signage"
BY_NAME = Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]})
ODD = Meta(extra_json_schema={"x-kubernetes-validations": [{"rule": "self % 2 == 1", "message": "is even"}]})


class Tier(enum.Enum):
    BASIC = "basic"
    GOLD = "gold"


class Till(Model):
    name: str
    drawers: int = 1


class Hours(Model):
    opens: int = 9


class Owner(TypedDict):
    name: str
    phone: NotRequired[str | None]


@dataclass
class Point:
    x: float
    y: float = 0.5


class ShopSpec(Model):
    title: Annotated[str, Meta(min_length=1, max_length=8, pattern="^[a-z]*$", examples=["corner"])]
    staff: Annotated[int, Meta(ge=0, lt=10, multiple_of=2)] = 2
    margin: Annotated[float, Meta(gt=0, le=1, multiple_of=0.25)] | None = None
    floors: Annotated[int, ODD] | None = None
    tier: Tier = Tier.BASIC
    former_tier: Tier | None = Tier.GOLD
    door: Literal["front", "back"] | None = None
    port: int | str | None = None
    shelves: Literal["auto"] | int | None = None
    mode: Literal["off", 1] | None = None
    ratio: int | float | None = None
    tills: Annotated[list[Till], BY_NAME, Meta(max_length=2)] = field(default_factory=list)
    sidecars: Annotated[list[core_v1.Container], BY_NAME] | None = None
    hours: Hours = field(default_factory=Hours)
    tags: set[str] | None = None
    corner: tuple[int, int] | None = None
    aisles: tuple[str, ...] = ("a",)
    gaps: list[int | None] | None = None
    prices: Annotated[dict[str, int], Meta(max_length=2)] | None = None
    opened: datetime | None = None
    audited: date | None = None
    serial: uuid.UUID | None = None
    logo: Annotated[bytes, Meta(max_length=6)] | None = None
    anything: Any = None
    notes: list[Any] | None = None
    values: dict[str, Any] | None = None
    owner: Owner | None = None
    place: Point | None = None
    pod_ip: str | None = field(default=None, name="podIP")
    template: core_v1.PodTemplateSpec | None = None
    resources: core_v1.ResourceRequirements | None = None


class ShopStatus(Status):
    address: str
    visitors: int = 0


class Shop(Resource, group=GROUP, version="v1", short_names=["shp"]):
    spec: ShopSpec
    status: ShopStatus | None = None


class Sign(Resource, group=GROUP, version="v1alpha1", plural="signage", scope="Cluster"):
    spec: Hours
    text: str = "open"


@pytest.fixture(scope="module")
def api(plane):
    api = RawApi(plane)
    crds = [api.send("POST", CRDS, crd_for(cls)) for cls in (Shop, Sign)]
    paths = [f"{CRDS}/{crd['metadata']['name']}" for crd in crds]
    deadline = time.monotonic() + 30
    while not all(is_established(api.get(path)) for path in paths):
        assert time.monotonic() < deadline, "the CRDs were never established"
        time.sleep(0.05)
    yield api
    for path in paths:
        api.send("DELETE", path)


def is_established(crd):
    conditions = crd["status"].get("conditions") or []
    return any(found["type"] == "Established" and found["status"] == "True" for found in conditions)


NAMES = (f"shop-{number}" for number in itertools.count())


def shop(**spec):
    metadata = {"name": next(NAMES)}
    return {"apiVersion": f"{GROUP}/v1", "kind": "Shop", "metadata": metadata, "spec": {"title": "a"} | spec}


def test_a_full_object_is_stored_unchanged(api):
    resources = core_v1.ResourceRequirements(limits={"cpu": 2, "memory": "1.5Gi"}, requests={"cpu": "500m"})
    probe = core_v1.Probe(http_get=core_v1.HTTPGetAction(port="http"))
    container = core_v1.Container(name="web", resources=resources, readiness_probe=probe)
    template = core_v1.PodTemplateSpec(
        metadata=ObjectMeta(labels={"app": "shop"}), spec=core_v1.PodSpec(containers=[container])
    )
    spec = ShopSpec(
        title="corner",
        staff=0,
        margin=1,
        floors=3,
        former_tier=None,
        door="back",
        port="http",
        shelves=4,
        mode=1,
        ratio=0.5,
        tills=[Till(name="a"), Till(name="b", drawers=0)],
        sidecars=[container],
        tags={"x", "y"},
        corner=(1, 2),
        aisles=(),
        gaps=[1, None],
        prices={"tea": 3},
        opened=datetime(2026, 1, 2, 3, 4, 5, 678, tzinfo=UTC),
        audited=date(2026, 1, 2),
        serial=uuid.uuid4(),
        logo=b"\xff\xfe\xfd\0\1\2",
        anything=[{"deep": None}, 1],
        notes=[None, {"a": 1}, "b"],
        values={"a": {"b": [1, "c"]}, "d": None},
        owner={"name": "Kim", "phone": None},
        place=Point(1.5),
        pod_ip="::1",
        template=template,
        resources=resources,
    )
    stored = api.try_out(SHOPS, to_manifest(Shop(metadata=ObjectMeta(name="full"), spec=spec)))
    assert stored["spec"] == plain(spec)


@pytest.mark.parametrize(
    "spec", [{"port": 80}, {"shelves": "auto"}, {"mode": "off"}, {"logo": ""}, {"anything": "text"}], ids=str
)
def test_the_other_side_of_each_choice_is_accepted(api, spec):
    assert spec.items() <= api.try_out(SHOPS, shop(**spec))["spec"].items()


def test_the_server_fills_in_the_defaults_that_the_class_would(api):
    stored = api.try_out(SHOPS, shop(unknown=1, door=None))
    assert stored["spec"] == plain(ShopSpec(title="a"))


@pytest.mark.parametrize(
    "spec",
    [
        {"title": None},
        {"title": ""},
        {"title": "muchtoolong"},
        {"title": "UPPER"},
        {"staff": -2},
        {"staff": 10},
        {"staff": "two"},
        {"margin": 0},
        {"margin": 1.25},
        {"staff": 3},
        {"floors": 2},
        {"tier": "silver"},
        {"formerTier": "silver"},
        {"door": "side"},
        {"port": True},
        {"shelves": "many"},
        {"mode": 2},
        {"ratio": "half"},
        {"tills": [{"name": "a"}, {"name": "a"}]},
        {"tills": [{"name": "a"}, {"name": "b"}, {"name": "c"}]},
        {"tills": [{"drawers": 1}]},
        {"sidecars": [{"image": "nameless"}]},
        {"tags": ["x", "x"]},
        {"corner": [1]},
        {"aisles": [1]},
        {"prices": {"tea": "dear"}},
        {"prices": {"a": 1, "b": 2, "c": 3}},
        {"opened": "yesterday"},
        {"audited": "2026-13-01"},
        {"serial": "1234"},
        {"logo": "no base64"},
        {"logo": "MTIzNDU2Nw=="},
        {"values": []},
        {"owner": {}},
        {"place": {"y": 1}},
        {"resources": {"limits": {"memory": "lots"}}},
        {"template": {"spec": {"containers": [{"ports": [{"containerPort": "http"}]}]}}},
    ],
    ids=str,
)
def test_a_bad_object_is_refused_for_its_bad_field(api, spec):
    with pytest.raises(Refused, match=rf"^422 .*spec\.{next(iter(spec))}"):
        api.try_out(SHOPS, shop(**spec))


def test_a_spec_with_a_required_field_is_required(api):
    with pytest.raises(Refused, match="spec: Required value"):
        api.try_out(SHOPS, shop() | {"spec": None})


def test_a_spec_without_one_is_defaulted(api):
    stored = api.try_out(
        SIGNS, {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Sign", "metadata": {"name": "a"}}
    )
    assert (stored["spec"], stored["text"]) == ({"opens": 9}, "open")


def test_the_runtimes_status_is_accepted_alone_and_printed(api):
    created = api.send("POST", SHOPS, shop() | {"status": {"visitors": 5}})
    assert "status" not in created
    path = f"{SHOPS}/{created['metadata']['name']}"
    ready = {
        "type": "Ready",
        "status": "False",
        "reason": "Stocking",
        "message": "",
        "lastTransitionTime": "2026-01-02T03:04:05Z",
        "observedGeneration": 1,
    }
    status = {"observedGeneration": 1, "conditions": [{"type": "Open", "status": "True"}, ready]}
    assert api.send("PATCH", f"{path}/status", {"status": status})["status"] == status

    table = api.send("GET", path, accept="application/json;as=Table;g=meta.k8s.io;v=v1")
    assert [column["name"] for column in table["columnDefinitions"]] == ["Name", "Ready", "Reason", "Age"]
    assert table["rows"][0]["cells"][1:3] == ["False", "Stocking"]

    with pytest.raises(Refused, match="Duplicate value"):
        api.send("PATCH", f"{path}/status", {"status": {"conditions": [ready, ready]}})
    with pytest.raises(Refused, match="Unsupported value"):
        api.send("PATCH", f"{path}/status", {"status": {"conditions": [ready | {"status": "Maybe"}]}})


def test_the_names_are_accepted(api):
    names = api.get(f"{CRDS}/shops.{GROUP}")["status"]["acceptedNames"]
    assert (names["singular"], names["shortNames"], names["listKind"]) == ("shop", ["shp"], "ShopList")


def test_whole_built_in_specs_and_kinds_can_be_embedded(api):
    class FleetSpec(Model):
        database: apps_v1.StatefulSetSpec
        backup: batch_v1.CronJob | None = None
        services: list[core_v1.Service] = field(default_factory=list)

    class Fleet(Resource, group=GROUP, version="v1"):
        spec: FleetSpec

    crd = crd_for(Fleet)
    stored = api.try_out(CRDS, crd)
    assert stored["spec"]["versions"] == crd["spec"]["versions"]
