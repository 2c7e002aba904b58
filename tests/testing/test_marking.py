"""`mark_ready` and `mark_failed` write what the server accepts, and what `require_ready` goes by."""

import pytest

from standfast import Operator, Stalled, StandfastError, Waiting
from standfast.kinds.apps_v1 import DaemonSet, Deployment, StatefulSet
from standfast.kinds.batch_v1 import Job
from standfast.kinds.core_v1 import ConfigMap, PersistentVolumeClaim
from standfast.reconcile.readiness import require_ready
from standfast.testing.fixture.cluster import open_cluster
from tests.harness.widgets import Widget, ready_of, widget
from tests.reconcile.workloads import claim, job, workload


@pytest.fixture(params=["alone", "with controllers"])
async def either(request, plane, managed_plane, tmp_path):
    async with open_cluster(plane if request.param == "alone" else managed_plane, tmp_path) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("kind", "manifest", "failure"),
    [
        (Deployment, workload("Deployment", replicas=2), Stalled),
        (StatefulSet, workload("StatefulSet", replicas=2), Waiting),
        (StatefulSet, workload("StatefulSet", updateStrategy={"type": "RollingUpdate"}), Waiting),
        (PersistentVolumeClaim, claim(), Stalled),
    ],
)
async def test_it_fails_and_gets_ready_again(either, kind, manifest, failure):
    await either.client.create(manifest)
    with pytest.raises(Waiting):
        require_ready(await either.client.get(kind, "one"))
    ready = await either.mark_ready(kind, "one")
    require_ready(ready, await either.client.get(kind, "one"))
    with pytest.raises(failure, match=f"{kind.__name__} {either.namespace}/one"):
        require_ready(await either.mark_failed(ready))
    require_ready(await either.mark_ready(ready))


async def test_a_daemon_set_is_marked_as_on_one_node(cluster):
    await cluster.client.create(workload("DaemonSet"))
    with pytest.raises(Waiting, match="0 of 1 Pods are available"):
        require_ready(await cluster.mark_failed(DaemonSet, "one"))
    require_ready(await cluster.mark_ready(DaemonSet, "one"))


async def test_a_job_ends_once(either):
    indexed = {"completionMode": "Indexed", "completions": 3}
    for number, spec in enumerate([{}, indexed, indexed | {"backoffLimitPerIndex": 1}, {"suspend": True}]):
        for name in (f"good-{number}", f"bad-{number}"):
            await either.client.create(job(name=name, **spec))
        require_ready(await either.mark_ready(Job, f"good-{number}"))
        with pytest.raises(Stalled, match="BackoffLimitExceeded"):
            require_ready(await either.mark_failed(Job, f"bad-{number}"))
    require_ready(await either.mark_ready(Job, "good-0"))
    with pytest.raises(StandfastError, match="already ended"):
        await either.mark_failed(Job, "good-0")


async def test_a_handler_follows_its_children(cluster):
    operator = Operator("widgets")

    @operator.reconcile(Widget, owns=[StatefulSet, Job])
    async def handle(obj, ctx):
        database = await ctx.apply(workload("StatefulSet", replicas=len(obj.spec.text)))
        ctx.require_ready(database, await ctx.apply(job(name=obj.spec.text)))

    async with cluster.run(operator) as running:
        one = await running.settled(await cluster.client.create(widget(text="a")), reason="ChildNotReady")
        await cluster.mark_ready(StatefulSet, "one")
        await cluster.mark_ready(Job, "a")
        await running.settled(one)
        await cluster.client.patch(Widget, "one", {"spec": {"text": "bb"}})
        await cluster.mark_failed(Job, "bb")
        assert ready_of(await running.settled(one, reason="ChildFailed")).message.splitlines() == [
            f"Job {cluster.namespace}/bb has failed: BackoffLimitExceeded.",
            f"StatefulSet {cluster.namespace}/one is not ready: its controller has not seen the latest spec.",
        ]


async def test_wrong_calls_name_the_fix(cluster):
    for arguments, fix in [
        ([ConfigMap, "one"], "only a Deployment"),
        ([Job], "and a name"),
        (["one"], "typed"),
    ]:
        with pytest.raises(StandfastError, match=fix):
            await cluster.mark_ready(*arguments)
