"""Fixtures for the whole suite."""

import asyncio
import contextlib
import json
import os
import uuid
from pathlib import Path

import pytest

from standfast import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.support import redaction
from standfast.testing import ControlPlane
from tests.harness.audit import Writes
from tests.harness.fleet import Fleet
from tests.harness.in_process import operating
from tests.harness.on_node import NodeNamespace
from tests.harness.proxy import FaultProxy
from tests.harness.widgets import ClusterWidget, Widget

# No test, and nothing that one starts, may reach the machine's own logind.
os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = "unix:path=/nonexistent/bus"

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted", "Panic"],
    "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
}

SERVER_FIXTURES = {"plane", "managed_plane", "node_plane"}
WORKERS = 3


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out what needs a server or is marked slow")


def pytest_xdist_auto_num_workers(config):
    """Tests wait more than they work. A worker takes whole files, and starts a control plane of its own."""
    paths = [config.invocation_params.dir / argument.partition("::")[0] for argument in config.args]
    files = {file for path in paths for file in (path.rglob("test_*.py") if path.is_dir() else [path])}
    if len(files) < 2 or config.getoption("capture") == "no":  # what workers print is lost
        return 0
    return min(len(files), WORKERS)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker("server")
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def is_quick(item):
    return not (item.get_closest_marker("server") or item.get_closest_marker("slow"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A quick test finds no etcd or API server to start, and neither do its fixtures and child processes."""
    with pytest.MonkeyPatch.context() as patch:
        if is_quick(item):
            patch.setenv("STANDFAST_BINARIES", "/this-test-needs/pytest.mark.server")
        return (yield)


@pytest.fixture(scope="module", autouse=True)
def own_secrets():
    """The process masks each secret that it has met. One file's must not garble another's messages."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redaction, "_secrets", redaction._Secrets())
        yield


@pytest.fixture(scope="session")
def audit_log(tmp_path_factory):
    """Where `plane` records each write request that it has answered, one JSON object to a line."""
    return tmp_path_factory.mktemp("audit") / "audit.log"


@pytest.fixture(scope="session")
def plane(audit_log):
    """One control plane for all tests. It has no controller manager, so nothing is garbage collected."""
    policy = audit_log.with_name("policy.json")
    policy.write_text(json.dumps(AUDIT_POLICY))
    flags = [
        f"--audit-policy-file={policy}",
        f"--audit-log-path={audit_log}",
        "--audit-log-mode=blocking",
        "--audit-log-maxsize=100000",  # megabytes: never rotated under a reader
    ]
    with ControlPlane(extra_apiserver_flags=flags) as running:
        yield running


@pytest.fixture(scope="session")
def standfast_control_plane(plane):
    """The plugin's `cluster` fixture shares it."""
    return plane


@pytest.fixture(scope="session")
def managed_plane():
    """A second control plane, for tests that need the garbage collector or the built-in workloads."""
    with ControlPlane(controller_manager=True) as running:
        yield running


@pytest.fixture(scope="session")
def node_programs(tmp_path_factory):
    """A folder at the front of the PATH of `node_plane`'s Pods."""
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="session")
def node_plane(node_programs):
    """A third, as `standfast cluster --node` gives it: Pods really run, with logs, exec and port forwards."""
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(node_programs), prepend=os.pathsep)
            running = stack.enter_context(ControlPlane(node=True))
        yield running


@pytest.fixture
async def on_node(node_plane, node_programs, namespace, tmp_path):
    """A new namespace of `node_plane`, with an administrator's `client`. Its Pods end with the test."""
    async with NodeNamespace(node_plane, node_programs, namespace, tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def corpus():
    """Sample files that are kept outside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus is not at ../shared/corpus")
    return folder


@pytest.fixture(scope="session")
def widget_crds(plane):
    async def install():
        async with Client(plane.kubeconfig) as client:
            await install_crds(client, crds_for([Widget, ClusterWidget]))

    asyncio.run(install())


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
async def client(plane, widget_crds, namespace):
    """An administrator's client, in a new namespace."""
    async with Client(plane.kubeconfig, namespace=namespace, field_manager="by-hand") as client:
        await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        yield client


@pytest.fixture
def writes(audit_log, client, namespace):
    with contextlib.closing(Writes(audit_log, client, namespace)) as writes:
        yield writes


@pytest.fixture
async def proxy(plane, tmp_path):
    async with FaultProxy(plane, tmp_path) as proxy:
        yield proxy


@pytest.fixture
def run(plane, client, namespace):
    """`async with run(operator):` serves the test's namespace from this process."""

    def run(operator, kubeconfig=plane.kubeconfig, namespaces=(namespace,), selector=None, grace=2):
        return operating(operator, kubeconfig, namespaces, selector, grace)

    return run


@pytest.fixture
def fleet(plane, client, namespace, tmp_path):
    with contextlib.closing(Fleet(plane, client, namespace, tmp_path)) as fleet:
        yield fleet
