"""Pods as a cluster has them: of many workloads, each written by a controller, an injector and a kubelet."""

import asyncio
import random
import uuid
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.work import Json, for_each
from standfast import Client
from standfast.kinds.core_v1 import Pod
from standfast.support.clock import format_time

_WORDS = ("api", "auth", "cache", "cart", "edge", "feed", "gateway", "index", "ledger", "mail", "pay", "web")
_PODS_OF_A_WORKLOAD = 8
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")


async def create_unlike_pods(kubeconfig: Path, namespace: str, count: int) -> None:
    managers = ("kube-controller-manager", "injector", "kubelet")
    writers = [Client(kubeconfig, namespace=namespace, field_manager=each) for each in managers]
    controller, injector, kubelet = writers

    async def create(number: int) -> None:
        made, own = _pod(number), random.Random(-number)
        await controller.create(made)
        notes = {"example.com/network": f'[{{"ip":"{_address(own)}","mac":"{own.randbytes(6).hex(":")}"}}]'}
        await injector.patch(Pod, name_of(number), {"metadata": {"annotations": notes}})
        await kubelet.patch(Pod, name_of(number), {"status": _status(made, own)}, subresource="status")

    try:
        await for_each(range(count), create)
    finally:
        await asyncio.gather(*(each.close() for each in writers))


def name_of(number: int) -> str:
    return f"{_workload(number)}-{random.Random(number).randbytes(3).hex()}-{number}"


def _workload(number: int) -> str:
    return "-".join(random.Random(number // _PODS_OF_A_WORKLOAD).sample(_WORDS, 3))


def _pod(number: int) -> Json:
    rng, workload = random.Random(number // _PODS_OF_A_WORKLOAD), _workload(number)
    revision, volumes = rng.randbytes(5).hex(), rng.sample(_WORDS, rng.randint(0, 4))
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": f"{workload}-{revision}",
        "controller": True,
    }
    metadata = {
        "name": name_of(number),
        "labels": {"app": workload, "pod-template-hash": revision}
        | {f"example.com/{key}": rng.choice(_WORDS) for key in rng.sample(_WORDS, rng.randint(0, 6))},
        "annotations": {f"checksum/{key}": rng.randbytes(32).hex() for key in volumes},
        "ownerReferences": [owner | {"uid": str(uuid.UUID(bytes=rng.randbytes(16)))}],
    }
    spec = {
        "nodeName": f"node-{number * 7919 % 400}",
        "containers": [
            _container(name, volumes, rng) for name in rng.sample(_WORDS, rng.choice((1, 1, 2, 3)))
        ],
        "volumes": [{"name": name, "configMap": {"name": f"{workload}-{name}"}} for name in volumes],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _container(name: str, volumes: list[str], rng: random.Random) -> Json:
    port, memory = rng.randint(1024, 9999), f"{rng.randint(1, 64) * 32}Mi"
    probe = {"httpGet": {"path": f"/{rng.choice(_WORDS)}", "port": port}}
    return {
        "name": name,
        "image": f"example.com/{rng.choice(_WORDS)}/{name}:{rng.randbytes(4).hex()}",
        "args": [f"--{word}={rng.randint(1, 999)}" for word in rng.sample(_WORDS, rng.randint(0, 5))],
        "ports": [{"containerPort": port}],
        "env": [
            {"name": f"{word.upper()}_URL", "value": f"https://{word}-{rng.randbytes(4).hex()}.example.com"}
            for word in rng.sample(_WORDS, rng.randint(0, 12))
        ],
        "resources": {"requests": {"cpu": f"{rng.randint(1, 40) * 25}m"}, "limits": {"memory": memory}},
        "volumeMounts": [{"name": each, "mountPath": f"/etc/{each}"} for each in volumes],
    } | dict.fromkeys(rng.sample(("livenessProbe", "readinessProbe"), rng.randint(0, 2)), probe)


def _status(pod: Json, rng: random.Random) -> Json:
    at = format_time(datetime.fromtimestamp(1_750_000_000 + rng.randrange(10_000_000), UTC))
    containers = [
        {
            "name": each["name"],
            "image": each["image"],
            "imageID": f"{each['image']}@sha256:{random.Random(each['image']).randbytes(32).hex()}",
            "containerID": f"containerd://{rng.randbytes(32).hex()}",
            "ready": True,
            "started": True,
            "restartCount": rng.choice((0, 0, 0, 1, 7)),
            "state": {"running": {"startedAt": at}},
            "volumeMounts": each["volumeMounts"],
        }
        for each in pod["spec"]["containers"]
    ]
    return {
        "phase": "Running",
        "startTime": at,
        "hostIP": _address(rng),
        "podIP": _address(rng),
        "conditions": [{"type": each, "status": "True", "lastTransitionTime": at} for each in _CONDITIONS],
        "containerStatuses": containers,
    }


def _address(rng: random.Random) -> str:
    return f"10.{rng.randint(0, 255)}.{rng.randint(0, 255)}.{rng.randint(1, 254)}"
