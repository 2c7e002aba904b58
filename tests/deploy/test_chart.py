"""The chart and the plain YAML are the same objects, whatever the values."""

import json
import random
import sys
from types import SimpleNamespace

import pytest
import yaml

from standfast.cli.main import main
from standfast.client import Forbidden
from standfast.deploy.policies import KEEP
from standfast.support.yaml_files import parse_documents
from standfast.support.yaml_output import dump_documents
from standfast.testing.replica import eventually
from tests.deploy.packages import Helm
from tests.deploy.steps import kubectl
from tests.harness.fleet import ROOT

AWKWARD = [
    *(
        "{{ .Release.Name }}",
        '{{- fail "x" -}}',
        "}}{{{",
        "<no value>",
        "a: b\n---\nkind: Secret\n",
        "$(X) %s",
    ),
    *(
        'it\'s "so" \\ # not',
        "no",
        "007",
        "1e3",
        "null",
        "~",
        "",
        " a ",
        "*a",
        "é\u2028😀\t",
        "x\n\n",
        "2001-01-01",
    ),
]
ODD_OPERATOR = f"""
from typing import Annotated, Literal
from msgspec import Meta
from standfast import Model, Operator, Resource, Status
from standfast.kinds.core_v1 import ConfigMap

class Spec(Model):
    '''Write {{{{ .Values.x }}}} for <no value>.

    ---
    '''
    mode: Literal{AWKWARD!r} = "no"
    size: Annotated[float, Meta(le=1e21, description="{{{{{{ }}}}\\n\\n")] = 0.5

class Region(Resource, group="odd.example.com", version="v1", scope="Cluster"):
    spec: Spec
    status: Status

operator = Operator("3{"d" * 58}")

@operator.reconcile(Region, owns=[ConfigMap], migrate=True)
async def region(region, ctx): ...

@operator.validate(ConfigMap)
async def check(config): ...
"""
TERM = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "1"]}]}
PEERS = [{"namespaceSelector": {"matchLabels": {"team": "watch"}}}]
EVERYTHING = {
    "image": {
        "repository": "localhost:5000/other",
        "tag": "2.0",
        "digest": "sha256:ab",
        "pullPolicy": "Never",
    },
    "imagePullSecrets": [{"name": "registry"}],
    "replicas": 3,
    "namespaces": ["default", "kube-public"],
    "resources": {"limits": {"memory": "1Gi", "cpu": 0.5}, "requests": {"cpu": None}},
    "env": [
        {"name": "A", "value": "b"},
        {"name": "B", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
    ],
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 86400000}],
    "affinity": {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}
    },
    "priorityClassName": "system-cluster-critical",
    "podSecurityContext": {"runAsUser": 1000660000},
    "labels": {"team": "a", "app.kubernetes.io/name": "mine"},
    "annotations": {"note": "b"},
    "podLabels": {"team": "", "pod": "c"},
    "podAnnotations": {"pod": "d"},
    "fence": {"enabled": True},
    "serviceMonitor": {"enabled": True, "labels": {"release": "e"}, "interval": "1m30s"},
    "alerts": {"enabled": True, "labels": {"release": "f"}},
    "networkPolicy": {"enabled": True, "metricsFrom": PEERS},
}


def parsed(text):
    return [document.data() for document in parse_documents(text, source="output")]


@pytest.fixture
def generate(capsys, monkeypatch, tmp_path):
    """`standfast manifests` in this process, which is ten times as fast."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def generate(target, *flags, values=None, status=0):
        if values is not None:
            text = values if isinstance(values, str) else dump_documents([values])
            (tmp_path / "values.yaml").write_text(text)
            flags += ("--values", tmp_path / "values.yaml")
        assert main(["manifests", str(target), "--image=example.com/x:1.2", *map(str, flags)]) == status
        out, err = capsys.readouterr()
        objects = parsed(out)
        return SimpleNamespace(text=out, said=err, all=objects, one={each["kind"]: each for each in objects})

    yield generate
    for name in ("odd", "webhooks", "website"):
        sys.modules.pop(name, None)


@pytest.fixture
def helm(tmp_path):
    return Helm(tmp_path)


def random_values(dice, home, has_lease):
    def texts():
        return {f"key{index}": each for index, each in enumerate(dice.sample(AWKWARD, 6))}

    others = {
        "image": {"tag": dice.choice(["", "{{x}}"])},
        "namespaces": dice.sample([home, "123", "no", "kube-system"], dice.randrange(4)),
        "allNamespaces": dice.random() < 0.5,
        "lockName": dice.choice(["", "7", "true", "x" * 63]),
        "env": [{"name": name, "value": each} for name, each in texts().items()],
        "crds": {"enabled": False},
        "openshift": True,
        "networkPolicy": {"enabled": True, "webhooksFrom": PEERS, "egress": dice.choice([[], None])},
        "priorityClassName": dice.choice(AWKWARD),
        **dict.fromkeys(("resources", "podSecurityContext", "tolerations", "podLabels")),
        **{key: texts() for key in ("labels", "annotations", "podAnnotations", "nodeSelector")},
    }
    values = {key: each for part in (EVERYTHING, others) for key, each in part.items() if dice.random() < 0.5}
    return values if has_lease else values | {"fence": {"enabled": False}, "replicas": 1}


def comparable(objects):
    """Less the two things that only a chart has: CRDs that are kept, and the last fence."""
    for each in objects:
        if each["kind"] == "CustomResourceDefinition":
            each["metadata"]["annotations"] |= KEEP
    ours = [each for each in objects if not each["metadata"]["name"].startswith("keep.")]
    return sorted(
        ours, key=lambda each: (each["kind"], each["metadata"]["name"], each["metadata"].get("namespace"))
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("examples/webhooks.py", ["-A", "--fence"]),
        ("examples/webhooks.py", ["--webhook-secret=tls", "--lock-name=b", "-l", "shard!=a", "--replicas=5"]),
        ("odd.py", ["-A"]),
        ("examples/website.py", ["--share"]),
        ("examples/machine-config", ["--election=none"]),
        ("standfast.controllers.etcd", ["-A", "--election=for-life", "--grace=1m"]),
    ],
)
def test_helm_renders_what_the_plain_yaml_holds(generate, helm, tmp_path, target, flags):
    if target == "odd.py":
        (target := tmp_path / target).write_text(ODD_OPERATOR)
    generate(target, "-n", "ignored", *flags, "--helm", chart := tmp_path / "chart")
    helm("lint", "--strict", chart)
    dice, has_lease = random.Random(str(flags)), "election" not in str(flags)
    shares = "--share" in flags
    for turn, name in enumerate(["a", "1.2.x", "9" * 53, "no", "a-b"]):
        home = dice.choice(["default", "1e3", "n" * 63, "null"])
        values = random_values(dice, home, has_lease) if turn else {}
        if shares and turn:
            values |= {"share": turn % 2 == 0, "fence": {"enabled": turn == 1}}
        plain = generate(target, "-n", home, *flags, values=values).all
        rendered = parsed(helm("template", name, chart, "-n", home, "-f", tmp_path / "values.yaml"))
        crds = [each for each in rendered if each["kind"] == "CustomResourceDefinition"]
        assert all(KEEP.items() <= each["metadata"]["annotations"].items() for each in crds)
        assert comparable(rendered) == comparable(plain), values
        assert ("--share" in str(rendered)) == values.get("share", shares)


def test_each_value_reaches_its_place(generate):
    made = generate("examples/webhooks.py", "-n", "home", values=EVERYTHING)
    template = made.one["Deployment"]["spec"]["template"]
    pod, [container] = template["spec"], template["spec"]["containers"]
    for key in ("imagePullSecrets", "nodeSelector", "tolerations", "affinity", "priorityClassName"):
        assert pod[key] == EVERYTHING[key]
    assert (container["image"], container["imagePullPolicy"]) == (
        "localhost:5000/other:2.0@sha256:ab",
        "Never",
    )
    assert container["resources"] == {"requests": {"memory": "64Mi"}, "limits": {"memory": "1Gi", "cpu": 0.5}}
    assert container["env"][-2:] == EVERYTHING["env"]
    assert "--namespace=default,kube-public" in container["args"]
    assert (made.one["Deployment"]["spec"]["replicas"], pod["securityContext"]["runAsUser"]) == (
        3,
        1000660000,
    )
    ours = {"app.kubernetes.io/name": "volumes"}
    assert template["metadata"] == {"labels": {"team": "", "pod": "c", **ours}, "annotations": {"pod": "d"}}
    for metadata in (each["metadata"] for each in made.all):
        assert (metadata["labels"]["team"], metadata["annotations"]["note"]) == ("a", "b")
    [hook] = made.one["ValidatingWebhookConfiguration"]["webhooks"]
    assert hook["namespaceSelector"]["matchExpressions"][0]["values"] == ["default", "kube-public"]
    assert made.one["NetworkPolicy"]["spec"] == {
        "podSelector": {"matchLabels": ours},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [
            {"ports": [{"protocol": "TCP", "port": 8080}], "from": PEERS},
            {"ports": [{"protocol": "TCP", "port": 9443}]},
        ],
        "egress": [{}],
    }
    monitor, alerts = made.one["ServiceMonitor"], made.one["PrometheusRule"]
    assert [each["metadata"]["labels"]["release"] for each in (monitor, alerts)] == ["e", "f"]
    assert monitor["spec"] == {
        "selector": {"matchLabels": ours},
        "endpoints": [{"port": "metrics", "interval": "1m30s"}],
    }
    narrowing, text = json.dumps('{namespace="home",name="volumes"}')[1:-1], json.dumps(alerts["spec"])
    assert text.count(narrowing) == 4
    assert json.loads(text.replace(narrowing, "")) == yaml.safe_load(
        (ROOT / "examples/alerts.yaml").read_text()
    )


async def test_the_server_takes_every_value_and_grants_the_listed_namespaces_alone(
    generate, plane, client, namespace, tmp_path
):
    async def may_list(where):
        asked = {"namespace": where, "verb": "list", "group": "apps", "resource": "deployments"}
        spec = {"user": f"system:serviceaccount:{namespace}:{account}", "resourceAttributes": asked}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
        answer = kubectl(plane, tmp_path, "create", "-o=json", "-f-", text=json.dumps(review))
        return json.loads(answer)["status"]["allowed"]

    off = {key: {"enabled": False} for key in ("crds", "fence", "serviceMonitor", "alerts")}
    made = generate("examples/website.py", "-n", namespace, values=EVERYTHING | off)
    account = made.one["ServiceAccount"]["metadata"]["name"]
    text = dump_documents(each for each in made.all if "AdmissionPolicy" not in each["kind"])
    kubectl(plane, tmp_path, "apply", "--server-side", "-f-", text=text)
    await eventually(lambda: may_list("kube-public"), "the rights")
    assert [await may_list(each) for each in ("default", namespace, "kube-system", "")] == [
        True,
        *[False] * 3,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "said"),
    [
        ("replicas: 2\nreplicaCount: 3", "line 2: replicaCount is not known. Choose from: image, "),
        ("fence: {enable: true}", "fence.enable is not known. Choose from: enabled."),
        ("tolerations:\n- key: a\n- kye: b", "line 3: tolerations[1].kye is not known"),
        ("image: {tag: 1.10}", "image.tag must be a tag in quotes"),
        ("image:", "image cannot be null"),
        ("replicas: 0", "replicas must be a whole number, 1 or more"),
        ('namespaces: ["a\' || true"]', "namespaces[0] must be a namespace's name"),
        ('lockName: "a\\n"', "lockName must be up to 63"),
        ("env: [{name: POD_NAME, value: x}]", "env[0].name must be a name other than POD_NAME"),
        ('env: [{name: A, value: "hunter2\\N"}]', "env[0].value must be text"),
        ("fence: {enabled: true}", "fence.enabled must be false, as there is no Lease"),
    ],
)
def test_a_wrong_value_is_an_error_in_both(generate, helm, tmp_path, values, said):
    call = ["examples/website.py", "--election=for-life"]
    refused = generate(*call, values=values, status=2)
    assert (refused.text, said in refused.said, "hunter2" in refused.said) == ("", True, False), refused.said
    generate(*call, "--helm", tmp_path / "chart")
    assert "schema" in helm.attempt("template", tmp_path / "chart", "-f", tmp_path / "values.yaml").stderr


@pytest.mark.slow
def test_it_works_as_a_subchart_whose_defaults_came_from_a_file(generate, helm, tmp_path):
    parent = tmp_path / "parent"
    generate("examples/webhooks.py", "--helm", parent / "charts/volumes", values=EVERYTHING)
    needs = {"name": "volumes", "version": "2.0.0", "alias": "disks", "condition": "disks.enabled"}
    (parent / "Chart.yaml").write_text(
        json.dumps({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [needs]})
    )
    (parent / "values.yaml").write_text("{global: {a: b}, disks: {enabled: true, replicas: 4}}")
    plain = generate("examples/webhooks.py", values=EVERYTHING | {"replicas": 4}).all
    assert comparable(parsed(helm("template", parent))) == comparable(plain)


def test_a_folder_loses_what_is_stale_and_nothing_of_its_owners(generate, tmp_path):
    def contents():
        return {
            str(each.relative_to(chart)): each.read_bytes() for each in chart.rglob("*") if each.is_file()
        }

    generate("examples/webhooks.py", "--helm", chart := tmp_path / "chart")
    own = {"README.md": b"mine", "templates/copy.yaml": contents()["templates/webhooks.yaml"]}
    for name, content in (contents() | own).items():  # as git checks them out on Windows
        (chart / name).write_bytes(content if name in own else content.replace(b"\n", b"\r\n"))
    generate("examples/website.py", "--helm", chart)
    assert "templates/webhooks.yaml" not in contents()
    assert own.items() <= contents().items()

    (chart / "values.yaml").write_text("replicas: 9\n")
    (chart / "templates/webhooks.yaml").write_text("mine")
    before = contents()
    refused = generate("examples/webhooks.py", "--helm", chart, status=2)
    assert ("templates/webhooks.yaml, values.yaml." in refused.said, contents()) == (True, before)
    assert "is a file" in generate("examples/website.py", "--helm", chart / "README.md", status=2).said


@pytest.mark.slow
def test_a_chart_finds_openshift(generate, helm, tmp_path):
    generate("examples/webhooks.py", "--helm", tmp_path / "chart")
    rendered = parsed(helm("template", tmp_path / "chart", "--api-versions=security.openshift.io/v1"))
    assert comparable(rendered) == comparable(generate("examples/webhooks.py", "--openshift").all)


async def test_the_pod_leaves_its_user_to_openshift_and_is_restricted_elsewhere(generate, client, namespace):
    usual, template = (
        generate("examples/webhooks.py", *flags).one["Deployment"]["spec"]["template"]
        for flags in ([], ["--openshift"])
    )
    # restricted-v2 assigns these from the namespace's ranges, and refuses any others.
    assert not any(key in json.dumps(template) for key in ("runAsUser", "runAsGroup", "fsGroup", "seLinux"))
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await client.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}
    )
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "spec": template["spec"]}

    async def is_enforced():
        try:
            await client.create(pod | {"spec": pod["spec"] | {"securityContext": {}}}, dry_run=True)
        except Forbidden:
            return True

    await eventually(is_enforced, "the security level")
    for spec in (template["spec"], usual["spec"]):
        await client.create(pod | {"spec": spec}, dry_run=True)
