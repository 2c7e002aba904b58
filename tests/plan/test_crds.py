"""What a plan says about new CRDs, held against what the API server then does."""

import copy
import uuid
from typing import Annotated, Any, Literal

import pytest
from msgspec import Meta

from standfast import Client, Model, Operator, Resource, Status
from standfast.client import Invalid
from standfast.controllers.templates import operator_for
from standfast.deploy.crd.definition import crd_for, crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import keyed_by, rule
from standfast.operator.operator import declarations_of
from standfast.plan.crd_comparison import Comparison
from standfast.plan.crds import crd_findings
from standfast.plan.schemas import faults
from standfast.testing.replica import eventually
from tests.harness.crds import temporary_crds
from tests.harness.fleet import ROOT
from tests.harness.rights import Account


def model(**fields):
    """A field is a type, or a type and a default."""
    types = {name: each[0] if isinstance(each, tuple) else each for name, each in fields.items()}
    defaults = {name: each[1] for name, each in fields.items() if isinstance(each, tuple)}
    return type(Model)("Part", (Model,), {"__module__": __name__, "__annotations__": types, **defaults})


def lamp(spec, group="plan.example.com", version="v1", status=Status, **options):
    fields = {"__annotations__": {"spec": spec, **({"status": status} if status else {})}}
    return type(Resource)("Lamp", (Resource,), fields, group=group, version=version, **options)


def operator_of(cls, **options):
    async def handle(obj, ctx): ...

    operator = Operator("lamps")
    operator.reconcile(cls, **options)(handle)
    return operator


def said(findings, topic):
    return [each.text for each in findings if each.topic == topic]


def compare(old, new, *specs, stored=("v1",), managers=(), migrates=False):
    installed = crds_for(old)[0] | {"status": {"storedVersions": list(stored)}}
    comparison = Comparison(installed, crds_for(new)[0], {}, {}, migrates=migrates)
    for version in comparison.versions_to_read:
        for number, spec in enumerate(specs):
            metadata = {"namespace": "shop", "name": f"n{number}", "managedFields": managers}
            head = {"apiVersion": f"plan.example.com/{version}", "kind": "Lamp", "metadata": metadata}
            comparison.see(version, head | {"spec": spec})
    return comparison.findings()


Port, Wide = model(name=str), model(name=str, more=(str | None, None))
CASES = {
    "nested": (Wide, Port, {"name": "a", "more": "SECRET"}, {"name": "a"}, "spec.it.more is dropped"),
    "item": (list[Wide], list[Port], [{"name": "a", "more": "SECRET"}] * 2, [], "spec.it[].more is dropped"),
    "map": (
        dict[str, Wide],
        dict[str, Port],
        {"SECRET": {"name": "a", "more": "b"}},
        {"a": {"name": "a"}},
        "spec.it.*.more is dropped",
    ),
    "preserved": (dict[str, Any], Port, {"name": "a", "x": "SECRET"}, {"name": "a"}, "spec.it.x is dropped"),
    "required": (
        Wide,
        model(name=str, more=str),
        {"name": "a"},
        {"name": "a", "more": ""},
        "spec.it.more becomes required",
    ),
    "type": (int | str, int, "SECRET", 3, "spec.it changes its type"),
    "fraction": (float, int, 1.5, 2.0, "spec.it changes its type"),
    "enum": (Literal["a", "SECRET"], Literal["a"], "SECRET", "a", "spec.it has new limits"),
    "nullable enum": (list[str], list[Literal["a"] | None], ["SECRET"], ["a"], "spec.it[] has new limits"),
    "bound": (int, Annotated[int, Meta(lt=5)], 5, 4, "spec.it has new limits"),
    "length": (str, Annotated[str, Meta(max_length=2)], "SECRET", "éé", "spec.it has new limits"),
    "pattern": (str, Annotated[str, Meta(pattern=r"^\d+$")], "٣", "3", "spec.it has new limits"),
    "set": (list[int], set[int], [1, 1], [1, 2], "spec.it has new limits"),
    "keys": (
        list[Wide],
        Annotated[list[Wide], keyed_by("name")],
        [{"name": "a"}, {"name": "a", "more": "b"}],
        [{"name": "a"}, {"name": "b"}],
        "spec.it has new limits",
    ),
}


@pytest.mark.parametrize(("old", "new", "hit", "spared", "text"), CASES.values(), ids=CASES)
def test_a_change_is_a_danger_only_for_the_objects_that_it_hits(old, new, hit, spared, text):
    old, new = [lamp(model(it=old))], [lamp(model(it=new))]
    [danger] = [each for each in compare(old, new, {"it": spared}, {"it": hit}) if each.topic != "note"]
    assert (danger.topic, danger.count) == ("crd", 1)
    assert danger.text.startswith(f"In v1, {text}: 1 object (shop/n1) would ")
    assert "SECRET" not in danger.text
    harmless = compare(old, new, {"it": spared})
    assert {each.topic for each in harmless} == {"note"}
    assert any("No stored object is hit" in each.text for each in harmless)


async def test_the_server_prunes_and_refuses_just_what_is_found(client):
    spec = model(**{f"f{at}": (case[1] | None, None) for at, case in enumerate(CASES.values())})
    crd = crd_for(lamp(spec, f"{uuid.uuid4().hex}.example.com"))
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    head = {"apiVersion": f"{crd['spec']['group']}/v1", "kind": "Lamp", "metadata": {"name": "one"}}
    async with temporary_crds(client, [crd]):
        for at, (_, _, hit, spared, _) in enumerate(CASES.values()):
            for value in (hit, spared):
                obj = head | {"spec": {f"f{at}": value}}
                try:
                    fate = (
                        "kept"
                        if (await client.create(obj, dry_run=True))["spec"] == obj["spec"]
                        else "pruned"
                    )
                except Invalid:
                    fate = "refused"
                found = ["pruned" if each.what == "dropped" else "refused" for each in faults(obj, schema)]
                assert fate == next(iter(found), "kept"), obj["spec"]


def test_what_harms_no_object_is_a_note():
    old = lamp(model(size=(int | None, None), old=(str | None, None), free=Port))
    new = lamp(model(size=(int, 1), fresh=(str | None, None), free=dict[str, Any]))
    installed, wanted = crd_for(old), crd_for(new)
    wanted["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["required"] += ["size"]
    comparison = Comparison(installed, wanted, {}, {}, migrates=False)
    comparison.see("v1", {"apiVersion": "", "kind": "", "metadata": {}, "spec": {"free": {"name": "a"}}})
    assert [(each.topic, each.text) for each in comparison.findings()] == [
        ("note", "v1 gains spec.fresh."),
        ("note", "In v1, spec.size becomes required, and the server fills in its default."),
        ("note", "In v1, spec.old is dropped. No stored object is hit."),
    ]
    assert compare([old], [old], {"free": {"name": "a"}}) == []


def test_a_new_rule_is_unknown_while_there_are_objects():
    old, new = [lamp(model(it=int))], [lamp(model(it=Annotated[int, rule("self < 3", "too many")]))]
    assert [each.topic for each in compare(old, new, {"it": 1})] == ["unknown"]
    assert [each.topic for each in compare(old, new)] == ["note"]


def test_scope_and_subresources():
    found = compare([lamp(Port)], [lamp(Port, status=None, scope="Cluster")])
    scope, status = said(found, "crd")
    assert "from Namespaced to Cluster, which the server refuses" in scope
    assert "v1 loses its status subresource" in status


def test_a_version_that_goes():
    both, last = [lamp(Port, version="v2"), lamp(Port)], [lamp(Port, version="v2")]
    [danger] = said(compare(both, last, stored=["v1", "v2"]), "crd")
    assert danger.startswith("v1 is removed while objects may still be stored in it")

    def dangers(operation, migrates):
        managers = [{"manager": "flux", "operation": operation, "apiVersion": "plan.example.com/v1"}]
        found = compare(both, last, {"name": "a"}, stored=["v2"], managers=managers, migrates=migrates)
        return " ".join(said(found, "crd"))

    assert "can take no server-side apply" in dangers("Update", migrates=False)
    assert dangers("Update", migrates=True) == ""
    assert dangers("Apply", migrates=True).startswith("flux last applied 1 object (shop/n0) as v1.")


def test_paths_that_objects_choose_are_bounded():
    old, new = [lamp(dict[str, Any])], [lamp(model())]
    found = compare(old, new, *({f"key{number}": 1} for number in range(500)))
    assert (len(said(found, "crd")), len(said(found, "unknown"))) == (100, 1)


async def findings_for(client, operator):
    return await crd_findings(client._api, declarations_of(operator))


@pytest.fixture
async def installed(client):
    """A kind of the test's own, with five objects in two namespaces."""
    cls = lamp(model(size=int, color=(str | None, None)), f"{uuid.uuid4().hex}.example.com")
    crd = crd_for(cls)
    async with temporary_crds(client, [crd]):
        for size in range(5):
            metadata = {"name": f"n{size}", **({"namespace": "default"} if size == 4 else {})}
            spec = {"size": size, **({"color": "SECRET"} if size else {})}
            head = {"apiVersion": f"{crd['spec']['group']}/v1", "kind": "Lamp"}
            await client.apply(head | {"metadata": metadata, "spec": spec})
        yield cls, crd["spec"]["group"]


async def test_objects_are_counted_in_all_namespaces_and_pages(client, installed, namespace, monkeypatch):
    cls, group = installed
    monkeypatch.setattr("standfast.client.api._PAGE_SIZE", 2)
    assert await findings_for(client, operator_of(cls)) == []
    [found] = await findings_for(client, operator_of(lamp(model(size=int), group)))
    assert (found.topic, found.object, found.count) == ("crd", f"CustomResourceDefinition lamps.{group}", 4)
    names = f"default/n4, {namespace}/n1, {namespace}/n2, ..."
    assert found.text == f"In v1, spec.color is dropped: 4 objects ({names}) would lose it."


async def test_converters_are_tried_before_their_version_is_served(client, installed):
    old, group = installed
    spec = model(watts=Annotated[int, Meta(le=30)])
    new = lamp(spec, group, "v2")
    operator = operator_of(new)

    @operator.convert(old, new)
    def up(obj):
        return new(spec=spec(watts=10 * obj.spec.size + int("SECRET" if obj.spec.size == 0 else 0)))

    operator.convert(new, old)(lambda obj: old(spec=old.__annotations__["spec"](size=obj.spec.watts // 10)))
    found = await findings_for(client, operator)
    dangers = {each.text.partition(" (")[0]: each.count for each in found if each.topic == "crd"}
    assert dangers.items() >= {
        ("Converting from v1 to v2 and back loses spec.color, for 3 objects", 3),
        ("Converting from v1 to v2 and back fails with ValueError, for 1 object", 1),
        ("In v2, spec.watts has new limits: 1 object", 1),
    }
    assert "SECRET" not in str(found)
    assert said(found, "note") == ["v2 is new.", "Objects will be stored as v2, no longer as v1."]


async def test_a_missing_right_is_named_once(plane, client, installed, namespace, tmp_path):
    _, group = installed
    operator = operator_of(lamp(model(size=int), group), reads=[lamp(Port, group, kind="Bulb")])
    account = await Account.create(plane, client, namespace, tmp_path)
    async with Client(account.kubeconfig) as limited:
        [found] = await findings_for(limited, operator)
        assert found.topic == "unknown"
        assert "`get` on customresourcedefinitions.apiextensions.k8s.io" in found.text
        head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": namespace}}
        rules = [{"apiGroups": ["*"], "resources": ["customresourcedefinitions"], "verbs": ["get"]}]
        await client.create(head | {"kind": "ClusterRole", "rules": rules})
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": namespace},
            "subjects": [{"kind": "ServiceAccount", "name": "limited", "namespace": namespace}],
        }
        await client.create(head | {"kind": "ClusterRoleBinding", **binding})

        async def both():
            found = await findings_for(limited, operator)
            return [each.topic for each in found] == ["unknown", "note"] and found

        unknown, new = await eventually(both, "the role to count")
    assert f"`list` on lamps.{group}" in unknown.text
    assert "spec.color" in unknown.text
    assert new.text == "This CRD is new."


async def test_someone_elses_crd_is_not_compared_but_must_be_served(client, installed):
    _, group = installed
    assert await findings_for(client, operator_of(lamp(Port, group, external=True))) == []
    [found] = await findings_for(client, operator_of(lamp(Port, group, "v2", external=True)))
    assert (found.topic, "does not serve Lamp" in found.text) == ("crd", True)
    [found] = await findings_for(client, operator_of(lamp(Port, group, plural="lights")))
    assert (found.topic, 'plural="lamps"' in found.text) == ("crd", True)


async def test_a_template_folders_kinds(client):
    operator = operator_for(next(ROOT.glob("examples/**/operator.yaml")).parent)
    crds = crds_for(declarations_of(operator).served_classes)
    await install_crds(client, crds)
    assert [each for each in await findings_for(client, operator) if each.object] == []
    older = copy.deepcopy(crds[0])
    del older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"][
        "platform"
    ]
    found = Comparison(older, crds[0], {}, {}, migrates=False).findings()
    assert [each.text for each in found] == ["v1alpha1 gains spec.platform."]
