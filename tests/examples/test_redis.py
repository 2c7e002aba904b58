"""The Redis example with real Redis, as real processes that have only their generated rights."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys

import pytest
import yaml

from examples.redis_operator import Redis, operator
from standfast.client import Invalid, NotFound
from standfast.kinds.apps_v1 import StatefulSet
from standfast.kinds.core_v1 import Pod, Secret, Service
from standfast.testing.plane.binaries import tool
from standfast.testing.replica import eventually
from tests.harness.fleet import ROOT, SHORT_TIMING, Fleet
from tests.harness.proxy import kubeconfig_for

EXAMPLE = ROOT / "examples/redis_operator.py"
SAMPLE = ROOT / "examples/redis_operator.yaml"

# Notes its arguments, and waits while the test holds it by its name or by one of them.
STAND_IN = """#!/bin/sh
cd {folder}
echo "$HOSTNAME $*" >> calls
for word in {name} "$@"; do
    while [ -e "hold-$word" ]; do touch "held-$word"; sleep 0.05; done
done
exec {folder}/image/{name} "$@"
"""
# A server's folder starts empty, until the test makes it last as a volume would.
MKTEMP = """#!/bin/sh
[ -e {folder}/volumes ] || rm -rf {folder}/$HOSTNAME.data
mkdir -p {folder}/$HOSTNAME.data
echo {folder}/$HOSTNAME.data
"""


class Image:
    """What Pods find on their PATH. The local node ignores a Pod's own image."""

    def __init__(self, on_node, folder):
        self.folder = folder
        folder.mkdir()
        scripts = {name: STAND_IN.format(folder=folder, name=name) for name in ("redis-server", "redis-cli")}
        scripts["mktemp"] = MKTEMP.format(folder=folder)
        for name, script in scripts.items():
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
            on_node.provide(folder / name)

    def use(self, version):
        (self.folder / "next").symlink_to(tool("redis-cli", package="redis-server", version=version).parent)
        (self.folder / "next").replace(self.folder / "image")

    def hold(self, *words):
        for word in words:
            (self.folder / f"held-{word}").unlink(missing_ok=True)
            (self.folder / f"hold-{word}").touch()

    async def held(self, word):
        await eventually((self.folder / f"held-{word}").exists, word, 60)

    def release(self, word):
        (self.folder / f"hold-{word}").unlink()


class Cache:
    """The sample, as its users see it."""

    def __init__(self, client):
        self.client = client
        self.acknowledged = set()

    async def password(self):
        return (await self.client.get(Secret, "cache")).data["password"].decode()

    async def primary(self):
        return (await self.client.get(Service, "cache")).spec.selector["statefulset.kubernetes.io/pod-name"]

    @contextlib.asynccontextmanager
    async def connect(self, pod, *, log_in=True):
        if not (address := (await self.client.get(Pod, pod)).status.pod_ip):
            raise ConnectionError(f"{pod} has no address")
        reader, writer = await asyncio.open_connection(address, 6379)

        async def answer():
            line = (await reader.readuntil(b"\r\n")).decode().strip()
            if line[0] == "*":
                return [await answer() for _ in range(int(line[1:]))]
            return (await reader.readexactly(int(line[1:]) + 2))[:-2].decode() if line[0] == "$" else line

        async def ask(command):
            writer.write(f"{command}\r\n".encode())
            return await answer()

        with contextlib.closing(writer):
            if log_in:
                await ask(f"AUTH {await self.password()}")
            yield ask

    async def ask(self, pod, command, **options):
        async with self.connect(pod, **options) as ask:
            return await ask(command)

    async def info(self, pod):
        return dict(line.split(":", 1) for line in (await self.ask(pod, "INFO")).splitlines() if ":" in line)

    async def is_linked(self, pod):
        return (await self.info(pod)).get("master_link_status") == "up"

    @contextlib.asynccontextmanager
    async def written_to(self):
        async def write():
            while True:
                with contextlib.suppress(OSError, EOFError, NotFound):
                    async with self.connect(await self.primary()) as ask:
                        while await ask(f"SADD numbers {len(self.acknowledged)}") in (":0", ":1"):
                            self.acknowledged.add(str(len(self.acknowledged)))
                            await asyncio.sleep(0.005)
                await asyncio.sleep(0.1)

        async with asyncio.TaskGroup() as group:
            writing = group.create_task(write())
            await self.takes_writes()
            yield
            await self.takes_writes()
            writing.cancel()

    async def takes_writes(self):
        before = len(self.acknowledged)
        await eventually(lambda: len(self.acknowledged) > before + 20, "writes")

    async def change(self, **spec):
        await self.client.patch(Redis, "cache", {"spec": spec})

    async def settled(self, holds=bool):
        async def look():
            redis = await self.client.get(Redis, "cache")
            ready = {(c.status, c.observed_generation) for c in redis.status.conditions if c.type == "Ready"}
            return ready == {("True", redis.metadata.generation)} and holds(redis) and redis

        return await eventually(look, "the Redis to be Ready", 90, 0.1)

    async def assert_whole(self, size):
        pods = [pod.metadata.name for pod in await self.client.list(Pod)]
        assert pods == [f"cache-{index}" for index in range(size)]
        assert [pod for pod in pods if (await self.info(pod))["role"] == "master"] == [await self.primary()]
        async with self.connect(await self.primary()) as ask:
            await ask("INCR checks")
            assert await ask(f"WAIT {size - 1} 20000") == f":{size - 1}"
        for pod in pods:
            assert self.acknowledged - set(await self.ask(pod, "SMEMBERS numbers")) == set(), pod


class Operators:
    def __init__(self, fleet, kubeconfig):
        self.fleet = fleet
        self.started = {}
        self._kubeconfig = kubeconfig

    def add(self):
        who = f"operator{len(self.started)}"
        options = {"target": EXAMPLE, "kubeconfig": self._kubeconfig, "timing": SHORT_TIMING}
        self.started[who] = self.fleet.start(who, **options)

    def logged(self, text):
        return any(process.logged(text) for process in self.started.values())

    async def kill_leader(self):
        leader = self.started[(await self.fleet.lease("redis")).spec.holder_identity.partition("_")[0]]
        leader.kill()
        assert await leader.ends() == -signal.SIGKILL
        self.add()


@pytest.fixture
async def operators(on_node, tmp_path):
    generate = [
        sys.executable,
        "-m",
        "standfast",
        "manifests",
        EXAMPLE,
        "--image=none",
        "-n",
        on_node.namespace,
    ]
    manifests = yaml.safe_load_all(await asyncio.to_thread(subprocess.check_output, generate))
    for each in manifests:
        if each["kind"].endswith(("Definition", "ServiceAccount", "Role", "RoleBinding")):
            await on_node.client.apply(each)
    await on_node.kubectl("wait", "--for=condition=Established", "crd/redises.example.com")
    token = (await on_node.kubectl("create", "token", "redis")).stdout.decode().strip()
    plane = on_node.plane
    kubeconfig = kubeconfig_for(tmp_path / "kubeconfig", plane.server, {"token": token}, plane.ca_file)
    with contextlib.closing(Fleet(plane, on_node.client, on_node.namespace, tmp_path)) as fleet:
        yield Operators(fleet, kubeconfig)


def is_back(pod, restarts):
    [server] = pod.status.container_statuses
    return server.restart_count > restarts and server.ready


@pytest.mark.timeout(400)
async def test_the_data_stays_whole_though_the_leader_is_killed_in_each_step(on_node, operators, tmp_path):
    client, cache, image = on_node.client, Cache(on_node.client), Image(on_node, tmp_path / "programs")

    async def kill_leader_in(step, held):
        await image.held(held)
        redis = await client.get(Redis, "cache")
        assert redis.status.steps[step].state in ("Running", "Waiting")
        await operators.kill_leader()
        image.release(held)

    async def is_ending(pod):
        staying = [each for each in await client.list(Pod) if not each.metadata.deletion_timestamp]
        return pod.metadata.uid not in [each.metadata.uid for each in staying]

    async def crash(*pods):
        before = {
            pod: (await client.get(Pod, pod)).status.container_statuses[0].restart_count for pod in pods
        }
        for info in [await cache.info(pod) for pod in pods]:
            os.kill(int(info["process_id"]), signal.SIGKILL)
        for name in pods:
            await on_node.until(name, lambda pod: is_back(pod, before[pod.metadata.name]))

    image.use("7.4")
    operators.add()
    assert (await on_node.kubectl("apply", "-f", SAMPLE)).returncode == 0
    await cache.change(snapshotSeconds=0)
    assert (await cache.settled()).status.primary == "cache-0"
    assert (await cache.ask("cache-0", "DBSIZE", log_in=False)).startswith("-NOAUTH")

    # An upgrade. Commands that a killed leader has sent still run, once they are released.
    async with cache.written_to():
        image.use("8.8")
        image.hold("BGSAVE", "redis-server", "FAILOVER")
        await cache.change(image="redis:8.8")
        await kill_leader_in("snapshot", "BGSAVE")
        await eventually(
            lambda: operators.logged("Still to be replaced: cache-2."), "the second replica's turn"
        )
        assert not (await client.get(Pod, "cache-2")).metadata.deletion_timestamp
        assert (await cache.info("cache-2"))["redis_version"].startswith("7.4")
        await kill_leader_in("replace", "redis-server")
        await image.held("FAILOVER")
        versions = [(await cache.info(f"cache-{index}"))["redis_version"][:3] for index in range(3)]
        assert versions == ["7.4", "8.8", "8.8"]
        image.hold("redis-server")
        await kill_leader_in("switch", "FAILOVER")
        await image.held("redis-server")  # of the former primary
        await operators.kill_leader()
        image.release("redis-server")
        assert (await cache.settled()).status.primary == "cache-1"
    assert (await cache.info("cache-0"))["redis_version"].startswith("8.8")
    await cache.assert_whole(3)

    # The primary crashes, and comes back empty at the same address. By then cache-0 has fallen behind.
    image.hold("INFO")
    await client.patch(Redis, "cache", {"metadata": {"labels": {"bring": "a-pass"}}})
    await image.held("INFO")
    await cache.ask("cache-0", f"REPLICAOF {(await client.get(Pod, 'cache-0')).status.pod_ip} 0")
    async with cache.written_to():
        pass
    async with cache.connect("cache-1") as ask:
        await ask("INCR checks")
        assert await ask("WAIT 1 20000") == ":1"
    await crash("cache-1")
    assert await cache.ask("cache-1", "DBSIZE") == ":0"
    await operators.kill_leader()
    image.release("INFO")
    await cache.settled(lambda redis: redis.status.primary == "cache-2")
    await cache.assert_whole(3)

    # A scale-down that would remove the primary.
    async with cache.written_to():
        image.hold("FAILOVER")
        await cache.change(replicas=2)
        await image.held("FAILOVER")
        assert (await client.get(StatefulSet, "cache")).spec.replicas == 3
        await kill_leader_in("switch", "FAILOVER")
        assert (await cache.settled()).status.primary == "cache-0"
    await cache.assert_whole(2)

    # The primary's Pod is made again, with another address.
    await client.delete(Pod, "cache-0")
    await cache.settled(lambda redis: redis.status.primary == "cache-1")
    await cache.assert_whole(2)

    # An image that never starts costs one replica, until it is taken back.
    image.hold("redis-server")
    await cache.change(image="broken")
    await image.held("redis-server")
    broken = await client.get(Pod, "cache-0")
    await cache.change(image="redis:8.8")
    await eventually(lambda: is_ending(broken), "the broken Pod to be deleted")
    image.release("redis-server")
    assert (await cache.settled()).status.primary == "cache-1"

    # A timed snapshot, which holds all that was written.
    async with cache.written_to():
        pass
    image.hold("BGSAVE")
    await cache.change(snapshotSeconds=2)
    await image.held("BGSAVE")
    await operators.kill_leader()
    image.release("BGSAVE")
    redis = await cache.settled(lambda redis: redis.status.timers)
    assert {step.state for step in redis.status.steps.values()} == {"Done"}

    # With volumes, it outlasts a crash of all Pods. The replica's own file is older.
    await cache.change(snapshotSeconds=0)
    await cache.settled()
    (image.folder / "volumes").touch()
    await crash("cache-0", "cache-1")
    await eventually(lambda: cache.is_linked("cache-0"), "the replica to follow", 60)
    await cache.assert_whole(2)

    logs = [await client.logs(pod) for pod in await client.list(Pod)]
    logs += [process.output for process in operators.started.values()]
    public = (await on_node.kubectl("get", "redises,statefulsets,pods,events", "-oyaml")).stdout.decode()
    assert "kind: StatefulSet" in public
    assert await cache.password() not in "".join([*logs, public, (image.folder / "calls").read_text()])
    assert "forbidden" not in "".join(logs).lower()


async def test_the_server_accepts_the_volumes(cluster):
    async with cluster.run(operator) as running:
        sample = yaml.safe_load(SAMPLE.read_text().replace("# storage", "storage"))
        await cluster.client.create(sample)
        await running.settled(await cluster.client.get(Redis, "cache"), reason="Starting")
        spec = (await cluster.client.get(StatefulSet, "cache")).spec
    [claim], [server] = spec.volume_claim_templates, spec.template.spec.containers
    assert claim.spec.resources.requests == {"storage": "1Gi"}
    [data] = [each.value for each in server.env if each.name == "DATA"]
    assert [(each.name, each.mount_path) for each in server.volume_mounts] == [(claim.metadata.name, data)]


async def test_volumes_cannot_be_added_later(cluster):
    await cluster.install(operator)
    await cluster.apply(SAMPLE)
    with pytest.raises(Invalid, match="storage"):
        await cluster.client.patch(Redis, "cache", {"spec": {"storage": "1Gi"}})
