"""Generated manifests on a real cluster, and Pods' own tokens."""

import subprocess
import sys
from types import SimpleNamespace

import yaml

from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import Container, Pod, PodSpec
from tests.harness.fleet import ROOT
from tests.harness.proxy import kubeconfig_for


def standfast(*arguments, cwd=ROOT):
    command = [sys.executable, "-m", "standfast", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)


def manifests(*arguments, cwd=ROOT):
    done = standfast("manifests", *arguments, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, "")
    objects = list(yaml.safe_load_all(done.stdout))
    return SimpleNamespace(
        text=done.stdout, all=objects, of=lambda kind: [each for each in objects if each["kind"] == kind]
    )


def kubectl(plane, folder, *arguments, text=None):
    command = [plane.binary("kubectl"), "--kubeconfig", plane.kubeconfig, "--cache-dir", folder / "kubectl"]
    done = subprocess.run([*command, *arguments], input=text, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr  # a warning counts too
    return done.stdout


async def pod_kubeconfig(plane, client, folder, account, name):
    spec = PodSpec(service_account_name=account, containers=[Container(name="operator", image="none")])
    pod = await client.create(Pod(metadata=ObjectMeta(name=name), spec=spec))
    bound = [
        "--bound-object-kind=Pod",
        f"--bound-object-name={name}",
        f"--namespace={pod.metadata.namespace}",
    ]
    token = kubectl(plane, folder, "create", "token", account, *bound).strip()
    return kubeconfig_for(folder / f"{name}.kubeconfig", plane.server, {"token": token}, plane.ca_file)
