from examples.secret_replicator import SharedSecret, operator
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import Namespace, Secret
from tests.harness.fleet import ROOT
from tests.harness.widgets import ready_of


async def test_copies_are_updated_and_revoked_while_one_namespace_refuses(cluster):
    client, home = cluster.client, cluster.namespace
    refusing, staying, leaving = (f"{home}-{each}" for each in "abc")

    async def copies():
        found = await client.list(Secret, all_namespaces=True, fields="metadata.name=registry")
        return {each.metadata.namespace: each.data["token"] for each in found}

    for name in (refusing, staying, leaving):
        await client.create(Namespace(metadata=ObjectMeta(name=name, labels={"example.com/registry": "yes"})))
    await client.create(Secret(metadata=ObjectMeta(name="source"), data={"token": b"old"}))
    async with cluster.run(operator, all_namespaces=True) as running:
        await cluster.apply(ROOT / "examples/secret_replicator.yaml")
        shared = await client.patch(SharedSecret, "registry", {"spec": {"namespace": home, "name": "source"}})
        assert (await running.settled(shared)).status.copies == 3

        await client.patch(Secret, "registry", {"immutable": True}, namespace=refusing)
        await client.patch(Secret, "source", {"stringData": {"token": "new"}})
        await running.settled(shared, reason="Immutable")
        await client.patch(Namespace, leaving, {"metadata": {"labels": None}})
        shared = await running.settled(shared, reason="Immutable")
        assert f"Secret {refusing}/registry" in ready_of(shared).message
        assert (shared.status.copies, await copies()) == (1, {refusing: b"old", staying: b"new"})

        await client.delete(Secret, "source")
        await running.settled(shared, reason="NoSource")
        assert await copies() == {}
        await client.delete(shared)
