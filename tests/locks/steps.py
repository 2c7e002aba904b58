"""Pods as a kubelet would report them, and candidates inside the test's own process."""

import asyncio
import contextlib

import standfast
from standfast.client import NotFound
from standfast.kinds import ObjectMeta, OwnerReference
from standfast.kinds.core_v1 import ConfigMap, Container, Pod, PodSpec
from standfast.support.waiting import running
from standfast.testing.replica import eventually

LOCK = "widgets"
# With so rare a poll, whatever happens within a test is the work of a watch.
NO_POLLING = {"lease_duration": 300, "renew_deadline": 200, "retry_period": 100}
NO_POLLING_FLAGS = [f"--{name.replace('_', '-')}={seconds}s" for name, seconds in NO_POLLING.items()]


async def make_pod(client, name, node=None, containers=("main",)):
    spec = PodSpec(containers=[Container(name=each, image="none") for each in containers], node_name=node)
    return await client.create(Pod(metadata=ObjectMeta(name=name), spec=spec))


async def set_status(client, name, **status):
    await client.patch(Pod, name, {"status": status}, subresource="status")


async def make_lock(client, *owners, name=LOCK, data=None, **metadata):
    """As operator-lib makes it."""
    references = [
        OwnerReference(
            api_version="v1", kind=type(each).__name__, name=each.metadata.name, uid=each.metadata.uid
        )
        for each in owners
    ]
    metadata = ObjectMeta(name=name, owner_references=references, **metadata)
    return await client.create(ConfigMap(metadata=metadata, data=data))


async def lock_owner(client):
    with contextlib.suppress(NotFound):
        return (await client.get(ConfigMap, LOCK)).metadata.owner_references[0].name


async def config_maps(client):
    """Their names, without the one that a controller manager puts in each namespace."""
    return [
        each.metadata.name
        for each in await client.list(ConfigMap)
        if each.metadata.name != "kube-root-ca.crt"
    ]


async def is_untouched(client, lock):
    stored = await client.get(ConfigMap, lock.metadata.name)
    return stored.metadata.resource_version == lock.metadata.resource_version


class Candidate:
    term = None
    loss = None

    async def leads(self):
        return await eventually(lambda: self.term, "the candidate to lead", timeout=10)


@contextlib.asynccontextmanager
async def standing(pod, monkeypatch, **options):
    candidate = Candidate()

    async def stand():
        monkeypatch.setenv("POD_NAME", pod)
        try:
            async with standfast.lead(LOCK, election="for-life", **NO_POLLING | options) as candidate.term:
                await asyncio.Future()
        except standfast.LeadershipLost as loss:
            candidate.loss = str(loss)

    async with running(stand()):
        await asyncio.sleep(0)  # for it to read POD_NAME
        yield candidate
