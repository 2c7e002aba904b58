"""What converters lose, and how the `cluster` fixture says so."""

import shlex
import warnings

import pytest
from msgspec import field

from standfast import Model, Operator, Progress, Resource
from standfast.deploy.crd.definition import crd_for
from standfast.kinds import ObjectMeta
from standfast.operator.operator import declarations_of
from standfast.operator.webhooks.round_trip import losses
from standfast.support.errors import UsageError
from tests.deploy.steps import kubectl
from tests.docs import manual


class Port(Model):
    number: int
    name: str | None = None


class OldSpec(Model):
    ports: list[int] = field(default_factory=list)
    legacy: str | None = None


class NewSpec(Model):
    ports: list[Port] = field(default_factory=list)
    tier: str = "standard"


def disks(group="a.example.com", drops=()):
    class Old(Resource, group=group, version="v1", kind="Disk"):
        spec: OldSpec
        status: Progress

    class New(Resource, group=group, version="v2", kind="Disk"):
        spec: NewSpec
        status: Progress

    operator = Operator("disks")

    @operator.reconcile(New)
    async def handle(disk, ctx): ...

    @operator.convert(Old, New)
    def up(old):
        return New(spec=NewSpec(ports=[Port(number=each) for each in old.spec.ports]))

    @operator.convert(New, Old, drops=drops)
    def down(new):
        return Old(spec=OldSpec(ports=[each.number for each in new.spec.ports if 1 / each.number]))

    return operator, Old, New


def lost(spec, drops=(), **more):
    declared = declarations_of(disks(drops=drops)[0])
    obj = {"apiVersion": "a.example.com/v2", "kind": "Disk", "metadata": {"name": "a"}, **more}
    obj["spec"] = {"ports": [], "tier": "standard"} | spec
    return [each.path or each.failure for each in losses(declared.converters, declared.drops, obj)]


def test_what_is_lost_is_named_unless_it_is_meant():
    spec = {"tier": "fast", "ports": [{"number": 1, "name": "a"}, {"number": 2, "name": "b"}]}
    assert lost(spec) == ["spec.ports[].name", "spec.tier"]
    assert lost(spec, drops=["spec.ports", "spec.t"]) == ["spec.tier"]
    assert lost(spec, drops=["spec.ports[].name", ".spec.tier"]) == []
    assert lost({"ports": [{"number": 1}]}) == []
    assert lost({"ports": [{"number": 0}]}) == ["ZeroDivisionError"]


def test_what_the_runtime_stores_is_carried_over():
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "steps": {"drain": {"state": "Done"}},
        "timers": {"backup": {"lastRun": "2020-01-01T00:00:00Z"}},
    }
    assert lost({}, status=status) == []


@pytest.mark.parametrize("drops", ["spec.tier", [3], [""], None])
def test_drops_takes_a_list_of_paths(drops):
    with pytest.raises(UsageError, match="drops= takes a list of paths"):
        disks(drops=drops)


async def test_the_fixture_warns_and_fails_only_when_asked_to(cluster, group):
    operator, old, new = disks(group)
    with warnings.catch_warnings(record=True, action="error") as caught:
        async with cluster.run(operator) as running:
            metadata = ObjectMeta(name="new")
            await running.settled(
                await cluster.client.apply(new(metadata=metadata, spec=NewSpec(tier="fast")))
            )
            await cluster.client.apply(old(metadata=ObjectMeta(name="old"), spec=OldSpec(legacy="x")))
            await cluster.client.delete(old, "old")
    [warning] = caught
    assert warning.filename == __file__
    assert sorted(line.partition(". ")[0] for line in str(warning.message).splitlines()) == [
        f"Converting from v1 to v2 and back loses spec.legacy, as for Disk {cluster.namespace}/old",
        f"Converting from v2 to v1 and back loses spec.tier, as for Disk {cluster.namespace}/new",
    ]
    with pytest.raises(AssertionError, match=r"loses spec\.tier"):
        async with cluster.run(operator, lossless=True):
            pass
    async with cluster.run(disks(group, drops=["spec.tier"])[0], lossless=True):
        await cluster.client.delete(new, "new")


@pytest.mark.parametrize("by", ["the manual's command", "the fixture"])
async def test_the_webhook_can_be_removed_from_a_crd_that_was_applied(cluster, plane, group, tmp_path, by):
    operator, _, new = disks(group)
    async with cluster.run(operator):
        pass
    if by == "the fixture":
        await cluster.install(new)
    else:
        [command] = [line for line in manual.shell_lines(manual.page("versions")) if "=json " in line]
        kubectl(plane, tmp_path, *shlex.split(command.replace("disks.example.com", group))[1:])
    spec = (await cluster.client.apply(crd_for(new)))["spec"]
    assert (spec["conversion"], len(spec["versions"])) == ({"strategy": "None"}, 1)
