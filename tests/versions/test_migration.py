"""Moving stored objects, among everything that can get in the way. etcd is the witness."""

import dataclasses
import logging
import shlex

import pytest

from standfast import Denied, Model, Operator, Resource, Status
from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, NotFound
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.deploy.rbac import Placement, rbac_for
from standfast.kinds import kind_of
from standfast.kinds.apiextensions_v1 import CustomResourceDefinition
from standfast.kinds.core_v1 import ConfigMap
from standfast.operator.migration import Migration
from standfast.operator.operator import declarations_of
from standfast.reconcile.fields import with_served_versions
from standfast.support.errors import UsageError
from standfast.support.waiting import running
from standfast.testing.replica import eventually
from tests.deploy.steps import kubectl
from tests.docs import manual
from tests.harness.rights import Account


class Spec(Model):
    size: int


def disk_class(group, version, has_status=True):
    fields = {"__annotations__": {"spec": Spec, **({"status": Status} if has_status else {})}}
    return type(Resource)("Disk", (Resource,), fields, group=group, version=version)


def operator_of(cls, **options):
    async def handle(obj, ctx): ...

    operator = Operator("disks")
    operator.reconcile(cls, migrate=True, **options)(handle)
    return operator


@pytest.fixture(autouse=True)
def haste(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "standfast")
    for name, seconds in {"period": 0.02, "patience": 0.2, "pause": 0}.items():
        monkeypatch.setattr(Migration, name, seconds)


class Disks:
    """A kind in two versions with one schema."""

    def __init__(self, client, group, etcd, has_status=True):
        self.client, self.etcd, self.name = client, etcd, f"disks.{group}"
        self.v1, self.v2 = (disk_class(group, version, has_status) for version in ("v1", "v2"))

    async def prepare(self, *namespaces):
        """Three objects that are stored as v1, while the CRD says v2."""
        await install_crds(self.client, crds_for([self.v1, self.v2]))
        for namespace in namespaces or [None]:
            for name in "abc":
                await self.client.apply(self.new(name, namespace))  # a create waits 2 s for a new CRD
        await self.store(self.v2, self.v1)
        return self

    def new(self, name, namespace=None):
        metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
        head = {"apiVersion": kind_of(self.v1).api_version, "kind": "Disk"}
        return head | {"metadata": metadata, "spec": {"size": 1}}

    async def store(self, *classes):
        """Returns once the server does."""
        await install_crds(self.client, crds_for(classes))

        async def is_in_force():
            await self.client.apply(self.new("probe"))
            [stored] = [each for each in await self.etcd.objects() if each["metadata"]["name"] == "probe"]
            await self.client.delete(self.v1, "probe")
            return stored["apiVersion"] == kind_of(classes[0]).api_version

        await eventually(is_in_force, "the new storage version")

    async def stored_versions(self):
        return (await self.client.get(CustomResourceDefinition, self.name)).status.stored_versions

    async def trimmed(self):
        async def is_trimmed():
            return await self.stored_versions() == ["v2"]

        await eventually(is_trimmed, "storedVersions to be trimmed")
        assert set(await self.etcd.versions()) == {"v2"}

    def migrating(self, before_patch=None, api=None):
        class Meddled(Api):
            async def patch(self, kind, key, patch, **options):
                if before_patch:
                    await before_patch(key.name)
                return await super().patch(kind, key, patch, **options)

        api = api or self.client._api
        meddled = Meddled(**{each.name: getattr(api, each.name) for each in dataclasses.fields(Api)})
        return running(Migration(meddled, kind_of(self.v2), []).migrate())


@pytest.fixture
async def disks(client, group, etcd):
    return await Disks(client, group, etcd).prepare()


async def logged(caplog, text):
    return await eventually(
        lambda: [each for each in caplog.messages if text in each], f"the log to say {text}"
    )


async def test_others_write_and_delete_meanwhile(disks, client, monkeypatch):
    monkeypatch.setattr("standfast.client.api._PAGE_SIZE", 2)
    sizes = iter(range(2, 1000))
    last = None

    async def meddle(name):
        nonlocal last
        if name == "a":  # each time, so that no write with a precondition would get through
            last = await client.patch(disks.v1, "a", {"spec": {"size": next(sizes)}})
        elif name == "b":
            await client.delete(disks.v1, "b")

    async with disks.migrating(meddle):
        await disks.trimmed()
    a, c = await client.list(disks.v2)
    assert (a.spec.size, c.spec.size, c.metadata.generation) == (last.spec.size, 1, 1)


async def test_a_server_that_still_stores_v1_is_outwaited(disks, etcd, monkeypatch):
    """Such a server stores v1 behind each round, and for longer than the migration's patience."""
    stale, _, _ = await etcd.objects()
    rounds = 0

    async def meddle(name):
        nonlocal rounds
        rounds += name == "a"

    write = Migration._rewrite

    async def rewrite(self, listed, *arguments):
        needs_another_look = await write(self, listed, *arguments)
        if listed.key.name == "a" and rounds <= 3:
            await etcd.put(stale)
        return needs_another_look

    monkeypatch.setattr(Migration, "_rewrite", rewrite)
    async with disks.migrating(meddle):
        await disks.trimmed()
    assert rounds > 4


async def test_a_quiet_first_round_proves_nothing(disks, client, etcd):
    stale, _, _ = await etcd.objects()
    for name in "abc":
        await client.patch(disks.v2, name, {})
    late = [stale]

    async def meddle(name):
        if name == "c" and late:
            await etcd.put(late.pop())

    async with disks.migrating(meddle):
        await disks.trimmed()


@pytest.mark.parametrize("moment", ["in the last round", "just before the trim"])
async def test_the_storage_version_goes_back_and_forth(disks, client, moment):
    times, flipped = 0, False

    async def meddle(name):
        nonlocal times, flipped
        times += name == "c"
        if not flipped and (times == 2 if moment == "in the last round" else name == disks.name):
            flipped = True
            await disks.store(disks.v1, disks.v2)
            await client.patch(disks.v1, "a", {})
            await disks.store(disks.v2, disks.v1)

    async with disks.migrating(meddle):
        await disks.trimmed()
    assert flipped


async def test_it_waits_while_the_crd_stores_another_version(disks, caplog):
    await disks.store(disks.v1, disks.v2)
    async with disks.migrating():
        await logged(caplog, "Its CRD stores v1, and this operator v2.")
        assert await disks.stored_versions() == ["v1", "v2"]


async def test_one_refused_object_holds_back_the_trim_but_no_other_object(disks, client, etcd, caplog, group):
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["disks/*"]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": group}}
    validations = [{"expression": "object.metadata.name != 'a'", "message": "It is frozen."}]
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": validations}
    binding = {"policyName": group, "validationActions": ["Deny"]}
    made = [
        await client.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy}),
        await client.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding}),
    ]

    async def is_frozen():
        try:
            await client.patch(disks.v2, "a", {}, dry_run=True)
        except ApiError:
            return True

    await eventually(is_frozen, "the policy to count")
    patched = []

    async def note(name):
        patched.append(name)

    async with disks.migrating(note):
        await eventually(lambda: patched.count("a") > 4, "several rounds")
        assert await etcd.versions() == ["v1", "v2", "v2"]
        assert await disks.stored_versions() == ["v1", "v2"]
        assert patched.count("b") <= 3
        [warning] = await logged(caplog, "1 object(s) cannot be written")
        assert "It is frozen." in warning
        await client.delete(disks.v2, "a")
        await disks.trimmed()
    for each in made:
        await client.delete(each)


async def test_a_subresource_that_is_not_served_is_no_deletion(disks, etcd):
    times = 0

    async def meddle(name):
        nonlocal times
        if name == "a" and (times := times + 1) < 4:
            raise NotFound("As from a server that does not know of `status` yet.", status=404)

    async with disks.migrating(meddle):
        await disks.trimmed()


async def test_a_missing_right_is_named(plane, disks, client, namespace, tmp_path, caplog):
    account = await Account.create(plane, client, namespace, tmp_path)
    async with type(client)(account.kubeconfig) as limited, disks.migrating(api=limited._api):
        [warning] = await logged(caplog, "waits")
    assert 'cannot get resource "customresourcedefinitions"' in warning
    assert "apply what `standfast manifests` prints" in warning


async def test_an_operator_of_one_namespace_moves_its_own_and_never_trims(
    cluster, client, group, etcd, caplog
):
    disks = await Disks(client, group, etcd).prepare("default", cluster.namespace)
    async with cluster.run(operator_of(disks.v2, reads=[disks.v1], labels={"selects": "nothing"})):
        await logged(caplog, f"in {cluster.namespace} is stored as v2. storedVersions stays")
    assert await etcd.versions() == ["v1"] * 3 + ["v2"] * 3
    assert await disks.stored_versions() == ["v1", "v2"]
    [command] = [line for line in manual.shell_lines(manual.page("versions")) if "=status" in line]
    kubectl(
        cluster._plane,
        cluster.kubeconfig.parent,
        *shlex.split(command.replace("disks.example.com", group))[1:],
    )
    assert await disks.stored_versions() == ["v2"]


async def test_the_operators_own_handlers_let_a_migration_through(cluster, client, namespace, group, etcd):
    disks = await Disks(client, group, etcd, has_status=False).prepare()
    operator = operator_of(disks.v2, reads=[disks.v1])

    @operator.validate(disks.v2)
    async def refuse(disk):
        raise Denied("Nothing may change.")

    async def is_refused(api, patch):
        try:
            await api.patch(kind_of(disks.v2), Key(namespace, "a"), patch, dry_run=True)
        except ApiError as error:
            return "Nothing may change" in str(error)

    async with cluster.run(operator, all_namespaces=True):
        await disks.trimmed()
        await eventually(lambda: is_refused(client._api, {}), "the webhook")
        migrator = dataclasses.replace(client._api, field_manager="disks/migrate")
        assert not await is_refused(migrator, {})
        assert await is_refused(migrator, {"spec": {"size": 2}})


def test_only_an_operator_of_all_namespaces_may_trim():
    def resources(is_namespaced):
        objects = rbac_for(
            declarations_of(operator_of(disk_class("a.b", "v2"))), Placement("x", is_namespaced)
        )
        rules = [rule for each in objects if each["kind"] == "ClusterRole" for rule in each["rules"]]
        return {rule["resources"][0]: rule["resourceNames"] for rule in rules if "resourceNames" in rule}

    assert resources(True) == {"customresourcedefinitions": ["disks.a.b"]}
    assert resources(False) == resources(True) | {"customresourcedefinitions/status": ["disks.a.b"]}


def test_one_managers_entries_of_both_versions_are_merged():
    old, new = (
        {"manager": "m", "operation": "Update", "apiVersion": version, "fieldsV1": {"f:spec": {field: {}}}}
        for version, field in (("a/v1", "f:x"), ("a/v2", "f:y"))
    )
    merged = new | {"fieldsV1": {"f:spec": {"f:x": {}, "f:y": {}}}}
    assert with_served_versions([new, old], frozenset({"a/v2"}), "a/v2") == [merged]


def test_someone_elses_kind_is_not_migrated():
    with pytest.raises(UsageError, match="whose CRD is yours"):
        operator_of(ConfigMap)
