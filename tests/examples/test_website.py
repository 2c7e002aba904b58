import pytest

from examples.website import Website, operator
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import ConfigMap, Service
from tests.harness.fleet import ROOT


@pytest.fixture
async def site(cluster):
    await cluster.install(operator)
    await cluster.apply(ROOT / "examples/website.yaml")
    return await cluster.client.get(Website, "hello")


async def test_it_is_ready_once_its_pods_are(cluster, site):
    async with cluster.run(operator) as running:
        site = await running.settled(site, reason="PodsStarting")
        assert site.status.available_replicas == 0
        await cluster.mark_available("hello")
        site = await running.settled(site)
    assert (site.status.available_replicas, site.status.url) == (1, f"http://hello.{cluster.namespace}.svc")


async def test_a_new_page_is_rolled_out_and_a_lost_child_comes_back(cluster, site):
    client = cluster.client
    async with cluster.run(operator) as running:
        before = await cluster.mark_available("hello")
        await client.patch(Website, "hello", {"spec": {"html": "new"}})
        await client.delete(Service, "hello")
        await running.settled(site)
    assert (await client.get(ConfigMap, "hello")).data == {"index.html": "new"}
    assert (await client.get(Deployment, "hello")).spec.template != before.spec.template
    assert (await client.get(Service, "hello")).spec.ports[0].port == 80
