"""What is read from a class, and what is refused, with no server."""

import uuid
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from msgspec import Meta, field

from standfast import Model, Resource, Status
from standfast.client import Invalid
from standfast.deploy.crd.definition import crd_for, is_built_in
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta, apiextensions_v1, core_v1, immutable, rbac_v1
from standfast.support.errors import UsageError

GROUP = "crds.standfast.dev"


def schema_of(cls):
    return crd_for(cls)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def field_schema(hint, **default):
    body = {"__module__": __name__, "__annotations__": {"value": hint}, **default}
    spec_class = type(Model)("ThingSpec", (Model,), body)

    class Thing(Resource, group=GROUP, version="v1"):
        spec: spec_class

    return schema_of(Thing)["properties"]["spec"]["properties"]["value"]


def test_docstrings_become_descriptions():
    class Sized(Model):
        size: int
        """In metres."""

    class TentSpec(Sized):
        """What to pitch.

        And where.
        """

        colour: Annotated[str, Meta(description="Of the roof.")]
        pegs: int

    class Tent(Resource, group=GROUP, version="v1"):
        """A shelter."""

        spec: TentSpec
        status: Status

    schema = schema_of(Tent)
    spec = schema["properties"]["spec"]
    assert (schema["description"], spec["description"]) == ("A shelter.", "What to pitch.\n\nAnd where.")
    assert [found.get("description") for found in spec["properties"].values()] == [
        "In metres.",
        "Of the roof.",
        None,
    ]
    assert "description" not in schema["properties"]["status"]


@pytest.mark.parametrize(
    ("hint", "default", "expected"),
    [
        (bool, False, False),
        (str, "", ""),
        (list[str], ["a"], ["a"]),
        (set[str], {"c", "a", "b"}, ["a", "b", "c"]),
        (dict[str, int], field(default_factory=dict), {}),
        (list[str], field(default_factory=lambda: ["a"]), ["a"]),
        (bytes, b"1", "MQ=="),
        (core_v1.Container, core_v1.Container(name="a"), {"name": "a"}),
    ],
)
def test_constant_defaults_are_the_servers_too(hint, default, expected):
    assert field_schema(hint, value=default)["default"] == expected


@pytest.mark.parametrize(
    ("hint", "factory"),
    [
        (uuid.UUID, uuid.uuid4),
        (datetime, datetime.now),
        (date, date.today),
        (str, lambda: uuid.uuid4().hex),
        (list[str], lambda: [uuid.uuid4().hex for _ in "ab"]),
    ],
)
def test_a_changing_factory_is_no_default(hint, factory):
    assert "default" not in field_schema(hint, value=field(default_factory=factory))


def test_only_a_status_subclass_gets_columns_and_only_a_status_gets_the_subresource():
    class Counts(Model):
        seen: int = 3

    class Counted(Resource, group=GROUP, version="v1"):
        status: Counts

    class Bare(Resource, group=GROUP, version="v1"):
        spec: dict[str, Any]

    counted, bare = (crd_for(cls)["spec"]["versions"][0] for cls in (Counted, Bare))
    assert counted["subresources"] == {"status": {}}
    assert "additionalPrinterColumns" not in counted
    assert "subresources" not in bare


class Cat(Model):
    name: str


class Dog(Model):
    name: str


class TaggedCat(Cat, tag=True):
    pass


class TaggedDog(Dog, tag=True):
    pass


class Home(Model):
    parent: "Home | None" = None
    pet: Cat | Dog


class Tree(Model):
    branches: "list[Tree]"


class Pair(NamedTuple):
    left: int


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (Tree, r"Tree\.branches: .*inside itself.*dict\[str, Any\]"),
        (apiextensions_v1.JSONSchemaProps, r"JSONSchemaProps\.all_of: .*inside itself"),
        (Cat | Dog, r"ThingSpec\.value: .*an optional field for each"),
        (list[Home], r"Home\.pet: .*an optional field for each"),
        (TaggedCat | TaggedDog, r"ThingSpec\.value: .*an optional field for each"),
        (str | list[str], r"ThingSpec\.value: .*Use one type"),
        (Literal[1, 2] | str, r"ThingSpec\.value: .*Use one type"),
        (dict[int, str], r"ThingSpec\.value: .*Use dict\[str, \.\.\.\]"),
        (tuple[int, str], r"ThingSpec\.value: .*Use a Model"),
        (Path, r"ThingSpec\.value: .*the type Path\. Use a Model"),
        (Pair, r"ThingSpec\.value: .*the type Pair\. Use a Model"),
        (Annotated[str, Meta(pattern="^(?!kube-)")], r"ThingSpec\.value: .*`\(\?!`.*RE2"),
        (Annotated[str, Meta(ge=1)], r"ThingSpec\.value: .*numeric"),
        (
            Annotated[list[Cat], Meta(extra_json_schema={"x-kubernetes-list-map-keys": ["id"]})],
            r"ThingSpec\.value: .*key 'id'",
        ),
        ("Missing", r"ThingSpec: name 'Missing' is not defined\. Define"),
    ],
)
def test_what_cannot_be_expressed_names_the_field_and_the_fix(hint, message):
    with pytest.raises(UsageError, match=f"^{message}"):
        field_schema(hint)


def test_an_escaped_bracket_is_no_lookahead():
    assert field_schema(Annotated[str, Meta(pattern=r"\(?=\\1")])["pattern"] == r"\(?=\\1"


def test_a_default_that_breaks_its_own_bounds_is_refused():
    with pytest.raises(UsageError, match=r"ThingSpec\.value: the default '' does not fit"):
        field_schema(Annotated[str, Meta(min_length=1)], value="")


def test_built_in_kinds_are_told_by_their_group_and_have_no_crd():
    class Newer(Resource, group="apps", version="v2alpha1"):
        pass

    class Gateway(Resource, group="gateway.networking.k8s.io", version="v1"):
        pass

    assert [is_built_in(cls) for cls in (core_v1.Pod, rbac_v1.Role, Newer, Gateway)] == [True] * 3 + [False]
    with pytest.raises(UsageError, match="a group of your own"):
        crd_for(Newer)


def test_a_group_needs_a_dot():
    class Dotless(Resource, group="shops", version="v1"):
        pass

    with pytest.raises(UsageError, match="needs a dot"):
        crd_for(Dotless)


class Sized(Model):
    size: int = 1
    region: Annotated[str, immutable()] = "north"


def test_a_column_has_the_type_of_its_field():
    class Shown(Resource, group="example.com", version="v1", columns={"Size": ".spec.size"}):
        spec: Sized

    size, age = crd_for(Shown)["spec"]["versions"][0]["additionalPrinterColumns"]
    assert (size, age["name"]) == ({"name": "Size", "type": "integer", "jsonPath": ".spec.size"}, "Age")


def test_a_column_of_no_field_is_refused():
    class Shown(Resource, group="example.com", version="v1", columns={"Size": ".spec.sise"}):
        spec: Sized

    with pytest.raises(UsageError, match=r"no field 'sise'.*size, region"):
        crd_for(Shown)


async def test_the_server_holds_an_immutable_field(client):
    class Pinned(Resource, group="markers.example.com", version="v1"):
        spec: Sized

    await install_crds(client, [crd_for(Pinned)])
    await client.create(Pinned(metadata=ObjectMeta(name="one")))
    await client.patch(Pinned, "one", {"spec": {"size": 2}})
    with pytest.raises(Invalid, match=r"spec\.region.*cannot be changed"):
        await client.patch(Pinned, "one", {"spec": {"region": "south"}})
