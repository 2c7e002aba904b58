"""Server-side apply across versions, which has parts of objects converted."""

import asyncio
import contextlib
import json
from typing import Annotated

import pytest
from msgspec import Meta

from standfast import Model, Operator, Resource, Status
from standfast.client import ApiError
from standfast.operator.operator import declarations_of
from standfast.operator.webhooks.conversion import ConversionRequest, convert
from standfast.testing.replica import eventually
from tests.deploy.steps import kubectl
from tests.harness.crds import remove_crd

GROUP = "parts.standfast.example"


class OldSpec(Model):
    size: Annotated[str, Meta(pattern="^[0-9]+Gi$")]
    host: str
    tier: str = "standard"
    note: str | None = None


class OldStatus(Status):
    used: int | None = None


class OldDisk(Resource, group=GROUP, version="v1", kind="Disk"):
    spec: OldSpec
    status: OldStatus


class Size(Model):
    gibibytes: int


class Spec(Model):
    size: Size
    node: str
    storage_class: str = "standard"
    remark: str | None = None


class DiskStatus(Status):
    used_gibibytes: int | None = None


class Disk(Resource, group=GROUP, version="v2"):
    spec: Spec
    status: DiskStatus


def disks(is_picky=False):
    operator = Operator("disks")

    def checked(host):
        if is_picky and not host.startswith("node-"):
            raise ValueError("no such node")
        return host

    @operator.convert(OldDisk, Disk)
    def upgrade(old):
        size = Size(gibibytes=int(old.spec.size.removesuffix("Gi")))
        spec = Spec(size=size, node=checked(old.spec.host), storage_class=old.spec.tier, remark=old.spec.note)
        return Disk(spec=spec, status=DiskStatus(used_gibibytes=old.status.used))

    @operator.convert(Disk, OldDisk)
    def downgrade(new):
        size, host = f"{new.spec.size.gibibytes}Gi", checked(new.spec.node)
        spec = OldSpec(size=size, host=host, tier=new.spec.storage_class, note=new.spec.remark)
        return OldDisk(spec=spec, status=OldStatus(used=new.status.used_gibibytes))

    return operator


def disk(version, **parts):
    return {"apiVersion": f"{GROUP}/{version}", "kind": "Disk", "metadata": {"name": "one"}, **parts}


@pytest.fixture
def serving(cluster, plane, tmp_path):
    """Gives `kubectl apply --server-side`, which returns the object as it is then stored, in v1."""

    async def apply(manifest, manager="kubectl", *flags):
        arguments = ["apply", "--server-side", f"--field-manager={manager}", "-n", cluster.namespace, *flags]
        await asyncio.to_thread(kubectl, plane, tmp_path, *arguments, "-f-", text=json.dumps(manifest))
        return await cluster.client.get(OldDisk, "one")

    async def converts():
        with contextlib.suppress(ApiError):
            return await cluster.client.create(
                disk("v1", spec={"size": "1Gi", "host": "node-a"}), dry_run=True
            )

    @contextlib.asynccontextmanager
    async def serving(operator):
        async with cluster.run(operator):
            try:
                await eventually(converts, "the webhook")
                yield apply
            finally:
                await remove_crd(cluster.client, f"disks.{GROUP}")

    return serving


@pytest.mark.parametrize("is_picky", [False, True])
async def test_one_manager_goes_from_version_to_version(serving, cluster, is_picky):
    async with serving(disks(is_picky)) as apply:
        await apply(disk("v1", spec={"size": "10Gi", "host": "node-a", "tier": "gold", "note": "n"}))
        await apply(disk("v1", status={"used": 3}), "meter", "--subresource=status")
        stored = await apply(disk("v2", spec={"size": {"gibibytes": 11}, "node": "node-a"}))
        assert (stored.spec, stored.status.used) == (OldSpec(size="11Gi", host="node-a"), 3)
        stored = await apply(disk("v2", status={"usedGibibytes": 4}), "meter", "--subresource=status")
        assert (stored.spec.size, stored.status.used) == ("11Gi", 4)
        stored = await apply(disk("v1", spec={"size": "12Gi", "host": "node-b"}))
        assert stored.spec == OldSpec(size="12Gi", host="node-b")


async def test_two_managers_keep_their_own_fields_and_nothing_is_invented(serving, cluster):
    client = cluster.client
    async with serving(disks()) as apply:
        await apply(disk("v1", spec={"size": "10Gi", "host": "node-a"}), "first")
        await apply(disk("v2", spec={"node": "node-a", "remark": "theirs"}), "second")
        stored = await apply(disk("v2", spec={"size": {"gibibytes": 11}}), "first")
        assert stored.spec == OldSpec(size="11Gi", host="node-a", note="theirs")
        stored = await apply(disk("v1", spec={"host": "node-a"}), "second")
        assert stored.spec == OldSpec(size="11Gi", host="node-a")
        with pytest.raises(AssertionError, match='conflict with "first"'):
            await apply(disk("v1", spec={"host": "node-a", "size": "1Gi"}), "second")
        with pytest.raises(AssertionError, match="size: Required value"):
            await apply(disk("v1", spec={"note": "no size"}), "first")
        assert await client.get(OldDisk, "one") == stored


def converted(operator, manifest):
    request = ConversionRequest("uid", f"{GROUP}/v2", [manifest])
    answer = convert(declarations_of(operator).converters, request)
    return answer["convertedObjects"][0] if "convertedObjects" in answer else answer["result"]["message"]


def test_only_what_was_given_comes_out():
    assert converted(disks(), disk("v1", spec={"size": "5Gi"}))["spec"] == {"size": {"gibibytes": 5}}
    assert "spec" not in converted(disks(), disk("v1", spec=None, metadata=None))


def test_an_object_that_was_never_applied_and_lacks_a_field_is_an_error():
    stored = disk("v1", spec={"size": "5Gi"}, metadata={"name": "one", "managedFields": [{"manager": "m"}]})
    assert "missing required field `host`" in converted(disks(), stored)


def test_a_function_that_takes_no_stand_ins_loses_nothing_in_silence():
    message = converted(disks(is_picky=True), disk("v1", spec={"note": "kept", "tier": "standard"}))
    assert "spec.note would be lost" in message
    assert "no such node" in converted(disks(is_picky=True), disk("v1", spec={"size": "1Gi", "host": "x"}))
