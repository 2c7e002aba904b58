"""A Redis kind: a primary with replicas, a password, upgrades that lose no write, and timed snapshots.

docs/redis.md says how to run it, and what it leaves out.
"""

import asyncio
import secrets
from typing import Annotated

from msgspec import Meta

from standfast import Context, Model, Operator, Progress, Resource, Waiting
from standfast.kinds import ObjectMeta, immutable
from standfast.kinds import apps_v1 as apps
from standfast.kinds import core_v1 as core
from standfast.kinds.apps_v1 import StatefulSet
from standfast.kinds.core_v1 import EnvVar, EnvVarSource, Pod, Secret, Service, ServicePort, ServiceSpec
from standfast.kinds.meta_v1 import LabelSelector

# A server starts as a replica of nothing (port 0), so one that comes back empty cannot wipe the others.
# The settings go in by stdin, since anyone on the host can read a process's arguments.
START = """exec redis-server - <<END
bind $POD_IP
replica-announce-ip $POD_IP
replicaof $POD_IP 0
repl-diskless-sync-delay 0
requirepass $REDISCLI_AUTH
masterauth $REDISCLI_AUTH
dir ${DATA:-`mktemp -d`}
save ""
shutdown-on-sigterm save
END"""
CLI = ["sh", "-c", 'exec redis-cli -e -h "$POD_IP" "$@"', "sh"]


class RedisSpec(Model):
    image: str
    replicas: Annotated[int, Meta(ge=2)] = 3
    """How many Pods there are, counting the primary."""
    storage: Annotated[str, immutable()] = ""
    """The size of each Pod's volume, such as 1Gi. Empty for none."""
    snapshot_seconds: Annotated[int, Meta(ge=0)] = 3600


class RedisStatus(Progress):
    primary: str = ""


class Redis(Resource, group="example.com", version="v1", plural="redises"):
    spec: RedisSpec
    status: RedisStatus


operator = Operator("redis", permissions={Pod: ["list", "delete"], "pods/exec": ["get", "create"]})


@operator.reconcile(Redis, owns=[Secret, Service, StatefulSet], resync=15)
async def manage(redis: Redis, ctx: Context) -> None:
    await ctx.create_once(Secret(string_data={"password": secrets.token_hex()}, immutable=True))
    found = ctx.get(StatefulSet, redis.metadata.name)
    size = max(redis.spec.replicas, (found and found.spec.replicas) or 0)  # it shrinks last, after a switch
    servers = await ctx.apply(stateful_set_for(redis, size))
    if servers.status.observed_generation != servers.metadata.generation:
        raise Waiting("Starting", "The StatefulSet's controller has not seen the latest spec.")

    listed = await ctx.client.list(Pod, labels={"example.com/redis": redis.metadata.name})
    pods = {pod.metadata.name: pod for pod in listed}
    # The last primary is asked first, or a switch between two answers could look like having none.
    names = sorted(pods, key=lambda name: (name != redis.status.primary, name))
    infos = {name: await info(ctx, name) for name in names if is_ready(pods[name])}
    primary = redis.status.primary = await find_primary(ctx, infos, len(infos) == len(pods) == size)
    selector = {"statefulset.kubernetes.io/pod-name": primary}
    await ctx.apply(Service(spec=ServiceSpec(selector=selector, ports=[ServicePort(port=6379)])))

    wanted = [f"{redis.metadata.name}-{index}" for index in range(redis.spec.replicas)]
    replicas = [name for name in wanted if name != primary]
    behind = set(replicas) - await follow(ctx, infos, pods[primary].status.pod_ip or "")
    revision = servers.status.update_revision or ""
    old = {name for name in pods if pods[name].metadata.labels.get("controller-revision-hash") != revision}

    async def replace() -> None:
        if todo := sorted(old.intersection(replicas), key=lambda name: (name not in behind, name)):
            is_spare = todo[0] in behind or not behind  # a good copy never goes while another is missing
            if is_spare and not pods[todo[0]].metadata.deletion_timestamp:
                await ctx.client.delete(pods[todo[0]])
            raise Waiting("Replacing", f"Still to be replaced: {', '.join(todo)}.", after=1)

    async def switch() -> None:
        if primary in old or primary not in wanted:
            # Redis holds writes back until the heir has them all. After 5 s it gives up, and we try again.
            heir = pods[replicas[0]].status.pod_ip or ""
            await call(ctx, primary, "FAILOVER", "TO", heir, "6379", "TIMEOUT", "5000")
            raise Waiting("Switching", f"{replicas[0]} is taking over from {primary}.", after=0.2)

    # Each new primary has a new ID. So the steps run again after a switch, and replace the former one.
    key = f"{redis.metadata.generation}/{servers.metadata.generation}/{infos[primary]['master_replid']}"
    await ctx.step("snapshot", snapshot, redis, ctx, key=revision)
    await ctx.step("replace", replace, key=key)
    if behind:
        raise Waiting("Syncing", f"Not yet in step with {primary}: {', '.join(sorted(behind))}.", after=1)
    await ctx.step("switch", switch, key=key)
    ctx.require_ready(await ctx.apply(stateful_set_for(redis, redis.spec.replicas)))


@operator.every(Redis, lambda redis: redis.spec.snapshot_seconds)
async def snapshot(redis: Redis, ctx: Context) -> None:
    if not (primary := redis.status.primary):
        raise Waiting("NoPrimary", "There is nothing to save yet.", after=5)
    await call(ctx, primary, "BGSAVE")
    while True:
        state = await info(ctx, primary)
        if state["rdb_bgsave_in_progress"] == "0":
            break
        await asyncio.sleep(0.5)
    if state["rdb_last_bgsave_status"] != "ok":
        raise RuntimeError(f"{primary} could not save its snapshot. Its log says why.")


async def find_primary(ctx: Context, infos: dict[str, dict[str, str]], is_everyone: bool) -> str:
    primaries = [name for name in infos if infos[name]["role"] == "master"]
    states = {(each["loading"], each["master_failover_state"]) for each in infos.values()}
    if states == {("0", "no-failover")}:
        if len(primaries) == 1:
            return primaries[0]
        if not primaries and is_everyone:  # a Pod that is silent may be the primary, or have the most data
            best = max(infos, key=lambda name: int(infos[name]["master_repl_offset"]))
            await call(ctx, best, "REPLICAOF", "NO", "ONE")
    raise Waiting("NoPrimary", f"{len(infos)} Pods answer, and {len(primaries)} as a primary.", after=0.5)


async def follow(ctx: Context, infos: dict[str, dict[str, str]], address: str) -> set[str]:
    """Points every replica at the address, and returns those that already have its data."""
    replicas = {name for name in infos if infos[name]["role"] == "slave"}
    for name in (astray := {name for name in replicas if infos[name]["master_host"] != address}):
        await call(ctx, name, "REPLICAOF", address, "6379")
    return {name for name in replicas - astray if infos[name]["master_link_status"] == "up"}


async def call(ctx: Context, pod: str, *words: str) -> str:
    return (await ctx.client.exec(pod, [*CLI, *words], container="redis", timeout=15)).stdout


async def info(ctx: Context, pod: str) -> dict[str, str]:
    return dict(line.split(":", 1) for line in (await call(ctx, pod, "INFO")).splitlines() if ":" in line)


def is_ready(pod: Pod) -> bool:
    is_serving = any(each.ready for each in pod.status.container_statuses or [])
    return is_serving and not pod.metadata.deletion_timestamp


def stateful_set_for(redis: Redis, size: int) -> StatefulSet:
    labels = {"example.com/redis": redis.metadata.name}
    address = EnvVarSource(field_ref=core.ObjectFieldSelector(field_path="status.podIP"))
    password = EnvVarSource(secret_key_ref=core.SecretKeySelector(name=redis.metadata.name, key="password"))
    env = [EnvVar(name="POD_IP", value_from=address), EnvVar(name="REDISCLI_AUTH", value_from=password)]
    probe = core.Probe(exec=core.ExecAction(command=[*CLI, "PING"]), period_seconds=2, timeout_seconds=2)
    server = core.Container(
        name="redis", image=redis.spec.image, command=["sh", "-c", START], env=env, readiness_probe=probe
    )
    pod = core.PodSpec(containers=[server], automount_service_account_token=False)
    spec = apps.StatefulSetSpec(
        replicas=size,
        service_name=redis.metadata.name,
        pod_management_policy="Parallel",
        update_strategy=apps.StatefulSetUpdateStrategy(type="OnDelete"),  # the steps choose the order
        selector=LabelSelector(match_labels=labels),
        template=core.PodTemplateSpec(metadata=ObjectMeta(labels=labels), spec=pod),
    )
    if redis.spec.storage:
        room = core.VolumeResourceRequirements(requests={"storage": redis.spec.storage})
        claim = core.PersistentVolumeClaimSpec(access_modes=["ReadWriteOnce"], resources=room)
        spec.volume_claim_templates = [
            core.PersistentVolumeClaim(metadata=ObjectMeta(name="data"), spec=claim)
        ]
        # A volume that outlived a scale-down would bring old data into a later choice of primary.
        retention = apps.StatefulSetPersistentVolumeClaimRetentionPolicy(when_scaled="Delete")
        spec.persistent_volume_claim_retention_policy = retention
        server.volume_mounts = [core.VolumeMount(name="data", mount_path="/data")]
        env.append(EnvVar(name="DATA", value="/data"))
    return StatefulSet(spec=spec)
