"""`standfast manifests`: the server accepts it, and it is all that an operator needs."""

import contextlib
import signal

import pytest
import yaml

from standfast import Model, Operator, Resource, Status, metadata_only, uncached
from standfast.controllers.etcd import EtcdMembership
from standfast.controllers.templates.folder import read_crds
from standfast.deploy.crd.definition import crd_for
from standfast.deploy.install import install_crds
from standfast.deploy.manifests import crd_manifests
from standfast.deploy.rbac import Placement, rbac_for
from standfast.kinds import ObjectMeta, kind_named
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import ConfigMap, Node, Secret, Service
from standfast.operator.operator import declarations_of
from standfast.support.certificates import Authority
from standfast.testing.etcd import EtcdMembers
from standfast.testing.replica import eventually
from tests.deploy.steps import kubectl, manifests, pod_kubeconfig, standfast
from tests.harness.crds import temporary_crds
from tests.harness.fleet import ROOT
from tests.harness.in_process import settled
from tests.harness.widgets import Widget


@pytest.fixture
def operate(plane, client, fleet, namespace, tmp_path):
    """Applies the manifests, and runs what their Deployment would, with a Pod's token."""

    @contextlib.asynccontextmanager
    async def operate(target, *flags, env=None):
        printed = manifests(target, "--image", "example.com/operator:1", "-n", namespace, *flags)
        await client.apply(
            {
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {"name": namespace, "labels": {"pod-security.kubernetes.io/warn": "restricted"}},
            }
        )
        await install_crds(client, printed.of("CustomResourceDefinition"))
        kubectl(plane, tmp_path, "apply", "--server-side", "--force-conflicts", "-f-", text=printed.text)
        pod = printed.of("Deployment")[0]["spec"]["template"]["spec"]
        arguments = [each.replace("$(POD_NAMESPACE)", namespace) for each in pod["containers"][0]["args"]]
        source = ROOT / arguments[0] if (ROOT / arguments[0]).exists() else arguments[0]
        kubeconfig = await pod_kubeconfig(plane, client, tmp_path, pod["serviceAccountName"], "pod")
        command = [
            "run",
            source,
            *arguments[1:],
            "--listen=127.0.0.1:0",
            "--log-level=debug",
            *fleet.lock_flags,
        ]
        replica = fleet.spawn(
            "pod", command, kubeconfig, env={"POD_NAME": "pod", "POD_NAMESPACE": namespace, **(env or {})}
        )
        yield
        assert 'code="403"' not in (await replica.fetch("/metrics"))[1]
        replica.send_signal(signal.SIGTERM)
        assert (await replica.ends(), "forbidden" in replica.output) == (0, False)

    return operate


async def apply_example(client, name):
    for manifest in yaml.safe_load_all((ROOT / "examples" / name).read_text()):
        await client.apply(manifest)


@pytest.mark.parametrize("flags", [["--fence"], ["--election", "for-life"]])
async def test_the_website_example_runs_under_its_rbac(operate, client, flags):
    async with operate("examples/website.py", *flags):
        await apply_example(client, "website.yaml")
        await eventually(lambda: client.list(Service, fields="metadata.name=hello"), "its Service")


async def test_the_tenant_example_runs_under_its_rbac(operate, client, tmp_path):
    async def is_gone():
        return not await client.list(kind)

    documents = list(yaml.safe_load_all((ROOT / "examples/tenant_database.yaml").read_text()))
    kind = kind_named(f"{documents[-1]['apiVersion']}/{documents[-1]['kind']}")
    async with operate("examples/tenant_database.py", env={"DATABASES": str(tmp_path)}):
        await apply_example(client, "tenant_database.yaml")
        await eventually(lambda: client.list(Deployment, fields="metadata.name=acme"), "its Deployment")
        await client.delete(documents[-1])
        await eventually(is_gone, "its finalizer")


async def test_the_etcd_controller_runs_under_its_rbac(operate, client, plane, tmp_path):
    authority = Authority()
    data = dict(zip(("tls.crt", "tls.key"), authority.issue_for_client("controller", "etcd"), strict=True))
    await client.create(
        Secret(metadata=ObjectMeta(name="tls"), data=data | {"ca.crt": authority.certificate})
    )
    head = {"apiVersion": "standfast.dev/v1alpha1", "kind": "EtcdMembership", "metadata": {"name": "main"}}
    with contextlib.closing(EtcdMembers(plane.binary("etcd"), tmp_path / "etcd", authority)) as etcd:
        await etcd.bootstrap("a")
        async with operate("standfast.controllers.etcd"):
            for names, reason in (("ab", "LearnerNotStarted"), ("a", "Reconciled")):
                await client.apply(
                    head | {"spec": {"members": [*map(etcd.entry, names)], "tls": {"secretName": "tls"}}}
                )
                await settled(client, "main", reason, EtcdMembership)


async def test_the_template_example_runs_under_its_rbac(operate, client):
    async def has_outputs():
        return (
            len(await client.list(kind, all_namespaces=True, labels="machineconfiguration.openshift.io/role"))
            == 5
        )

    kind = kind_named("machineconfiguration.openshift.io/v1/MachineConfig")
    crds = read_crds(ROOT / "examples/machine-config")
    async with temporary_crds(client, crds), operate("examples/machine-config"):
        await apply_example(client, "machine-config/config.yaml")
        await eventually(has_outputs, "its MachineConfigs")


@pytest.mark.parametrize(
    "flags", [[], ["-A", "-n", "kube-public", "--webhook-secret", "tls"], ["--election", "none"]]
)
def test_the_output_is_the_same_each_time_accepted_and_a_kustomize_base(plane, tmp_path, flags):
    arguments = ["examples/webhooks.py", "--image", "example.com/operator:1", *flags]
    printed = manifests(*arguments)
    assert manifests(*arguments).text == printed.text
    kubectl(
        plane,
        tmp_path,
        "apply",
        "--server-side",
        "--force-conflicts",
        "--dry-run=server",
        "-f-",
        text=printed.text,
    )
    (tmp_path / "all.yaml").write_text(printed.text)
    (tmp_path / "kustomization.yaml").write_text("{resources: [all.yaml], namespace: moved}")
    moved = kubectl(plane, tmp_path, "kustomize", tmp_path)
    assert "namespace: moved" in moved
    assert not any(f"namespace: {old}" in moved for old in ("default", "kube-public"))


def rights(operator, placement):
    return {
        (each["kind"], rule["resources"][0], *rule.get("resourceNames", ())): " ".join(rule["verbs"])
        for each in rbac_for(declarations_of(operator), placement)
        for rule in each.get("rules", ())
    }


async def handler(obj, ctx):
    pass


def test_rbac_grants_what_is_declared_and_no_more():
    operator = Operator("least", permissions={"pods/log": ["get"]})
    operator.reconcile(
        Widget, owns=[uncached(Secret), metadata_only(ConfigMap)], reads=[Node], permissions={Node: ["patch"]}
    )(handler)
    assert rights(operator, Placement("home", is_namespaced=True)) == {
        ("ClusterRole", "nodes"): "list watch patch",
        ("Role", "configmaps"): "get list watch create patch delete",
        ("Role", "secrets"): "get create patch delete",
        ("Role", "widgets"): "get list watch",
        ("Role", "widgets/status"): "patch",
        ("Role", "widgets/finalizers"): "update",
        ("Role", "events"): "create patch",
        ("Role", "pods"): "get list watch",
        ("Role", "pods/log"): "get",
        ("Role", "leases"): "create",
        ("Role", "leases", "least"): "get list watch update",
    }


class Sized(Model):
    replicas: int = 1


class SizedStatus(Status):
    replicas: int = 0


class Pool(Resource, group="scale.example.com", version="v1", scale=True):
    spec: Sized
    status: SizedStatus


def test_only_the_operators_own_crds_are_printed():
    class Settings(Resource, group="scale.example.com", version="v1"): ...

    class Theirs(Resource, group="scale.example.com", version="v1", external=True): ...

    operator = Operator("pools")
    operator.reconcile(Pool, owns=[Widget, Theirs], reads=[metadata_only(Settings)])(handler)
    crds = crd_manifests(declarations_of(operator), Placement("home", False))
    assert [crd["spec"]["names"]["kind"] for crd in crds] == ["Pool", "Settings"]


async def test_kubectl_scale_works(plane, client, namespace, tmp_path):
    await install_crds(client, [crd_for(Pool)])
    await client.create(Pool(metadata=ObjectMeta(name="one")))
    kubectl(plane, tmp_path, "scale", "pools.scale.example.com/one", "--replicas=3", "-n", namespace)
    assert (await client.get(Pool, "one")).spec.replicas == 3


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "--image"),
        (["--image=x", "--fence", "--election=none"], "reads the Lease"),
        (["--image=x", "-n", "A"], "namespace"),
    ],
)
def test_a_wrong_call_prints_no_yaml(flags, said):
    done = standfast("manifests", "examples/website.py", *flags)
    assert (done.returncode, done.stdout, said in done.stderr) == (2, "", True)
