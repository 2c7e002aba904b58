"""examples/web-chart, beside the chart that `helm create` writes."""

import json
import subprocess

import pytest
import yaml

from standfast.controllers.templates.engine import Engine
from standfast.controllers.templates.folder import read_crds, read_folder
from standfast.controllers.templates.job import Job
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import Secret
from standfast.testing.plane.binaries import tool
from standfast.testing.replica import eventually
from tests.deploy.test_manifests import operate  # noqa: F401
from tests.harness.crds import temporary_crds
from tests.harness.fleet import ROOT
from tests.templates.folders import config
from tests.templates.steps import end_job

pytestmark = pytest.mark.server  # Helm is installed as the control plane is

EXAMPLE = ROOT / "examples/web-chart"
NOTED = {"annotations": {"a": "b"}}
EVERYTHING = {
    "nameOverride": "store",
    "image": {"repository": "example.com/a", "tag": "7", "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "pull"}],
    "serviceAccount": {"name": "mine", "automount": False} | NOTED,
    "podAnnotations": {"c": "d"},
    "podLabels": {"e": "f"},
    "podSecurityContext": {"fsGroup": 2000},
    "securityContext": {"runAsNonRoot": True},
    "service": {"type": "NodePort", "port": 8080},
    "ingress": {"enabled": True, "className": "a", "tls": [{"hosts": ["a.test"], "secretName": "tls"}]}
    | NOTED,
    "httpRoute": {"enabled": True, "rules": [{"matches": [{"method": "GET"}], "filters": [{"type": "A"}]}]}
    | NOTED,
    "resources": {"limits": {"cpu": "100m"}},
    "livenessProbe": {"httpGet": None, "exec": {"command": ["true"]}},
    "autoscaling": {"enabled": True, "targetMemoryUtilizationPercentage": 70},
    "volumes": [{"name": "a", "emptyDir": {}}],
    "volumeMounts": [{"name": "a", "mountPath": "/a"}],
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"podAffinity": {}},
    "test": {"enabled": True},
}
EVERYTHING["httpRoute"]["rules"][0]["matches"][0]["path"] = {"value": "/a"}


def helm(*arguments, text=None):
    command = [tool("helm", package="kubernetes-helm"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    helm("create", folder := tmp_path_factory.mktemp("helm") / "web")
    return folder


def ours(name, values):
    result = Engine(read_folder(EXAMPLE)).render(Job(name, "default", "", values, False))
    assert result.problems == []
    return {(each["kind"], each["metadata"]["name"]): each for each in result.manifests}


def shared(value):
    """Without what names the tool, and without the password."""
    if isinstance(value, list):
        return [shared(each) for each in value]
    if not isinstance(value, dict):
        return value
    own = ("helm.sh/", "standfast.dev/", "app.kubernetes.io/managed-by", "checksum/", "envFrom", "namespace")
    kept = {key: shared(each) for key, each in value.items() if not key.startswith(own)}
    return {key: each for key, each in kept.items() if each or key != "annotations"}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("shop", {}),
        ("shop", EVERYTHING),
        ("my-web", {"serviceAccount": {"create": False}, "replicaCount": 0, "readinessProbe": None}),
        ("shop", {"fullnameOverride": "a" * 62 + "-b", "httpRoute": {"enabled": True}}),
    ],
)
def test_it_makes_the_objects_that_the_chart_makes(chart, name, values):
    printed = helm("template", name, chart, "--values=-", text=json.dumps(values))
    theirs = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(printed) if each}
    test_pod = theirs.pop(next(key for key in theirs if key[0] == "Pod"))
    made = ours(name, values | {"test": {"enabled": True}})
    assert shared({repr(key): made.pop(key) for key in theirs}) == shared(
        {repr(k): v for k, v in theirs.items()}
    )
    assert sorted(kind for kind, _ in made) == ["ConfigMap", "Job", "Job", "Secret"]
    assert list(made.values())[-1]["spec"]["template"]["spec"] == test_pod["spec"]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({}, "port-forward service/shop-web 8080:80"),
        ({"service": {"type": "NodePort"}}, "nodePort"),
        ({"service": {"type": "LoadBalancer"}}, "loadBalancer"),
        ({"ingress": {"enabled": True}}, "\nhttp://chart-example.local/\n"),
        ({"httpRoute": {"enabled": True}}, "http://chart-example.local/headers"),
        ({"httpRoute": {"enabled": True, "hostnames": []}}, "get gateway gateway"),
    ],
)
def test_its_notes_say_how_to_reach_the_application(values, said):
    assert said in ours("shop", values)["ConfigMap", "shop-web-notes"]["data"]["notes"]


def test_it_has_fewer_lines_even_without_the_charts_comments(chart):
    def lines(folder):
        files = [each for each in folder.rglob("*") if each.is_file() and not each.name.startswith(".")]
        return [line.strip() for each in files for line in each.read_text().splitlines()]

    assert len(lines(EXAMPLE)) < len([line for line in lines(chart) if line and not line.startswith("#")])


async def test_it_runs_under_its_rbac(operate, client, says):  # noqa: F811
    def given(**more):
        return config(EVERYTHING | more, name="shop", operator="web", version="1.16.0")

    async def rolls_out():
        await end_job(client, "shop-store-migrate")
        await eventually(lambda: client.list(Deployment), "the Deployment")

    async with temporary_crds(client, read_crds(EXAMPLE)), operate("examples/web-chart"):
        assert "shop-store-migrate" in await says(given(), "ChildNotReady")
        await rolls_out()
        assert len((await client.get(Secret, "shop-store")).data["PASSWORD"]) == 32
        assert "shop-store-migrate" in await says(given(image={"tag": "8"}), "ChildNotReady")
        [container] = (await client.get(Deployment, "shop-store")).spec.template.spec.containers
        assert container.image == "example.com/a:7"
