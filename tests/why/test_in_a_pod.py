"""`standfast why` finds a leader that runs in a Pod, through the API server and the node."""

import asyncio
import json
import sys

import yaml

from standfast.cli.main import main
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.testing.replica import eventually
from tests.harness.fleet import ROOT
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget


async def test_it_forwards_a_port_and_names_the_right_for_that(on_node, namespace, tmp_path, capsys):
    client, kubeconfig = on_node.client, on_node.plane.kubeconfig
    await install_crds(client, crds_for([Widget]))
    await client.create(widget())
    env = {"PYTHONPATH": str(ROOT), "TEST_FOLDER": str(tmp_path), "TEST_REPLICA": "b"}
    env |= {"POD_NAME": "leader", "POD_NAMESPACE": namespace}
    run = ["run", "tests.harness.scripted", "-n", namespace, f"--kubeconfig={kubeconfig}"]
    container = {"name": "main", "image": "none", "command": [sys.executable, "-m", "standfast", *run]}
    await on_node.start(
        "leader", container | {"env": [{"name": name, "value": each} for name, each in env.items()]}
    )
    await settled(client, timeout=60)

    async def why(config):
        return await asyncio.to_thread(main, ["why", "widget/one", "-n", namespace, f"--kubeconfig={config}"])

    assert await why(kubeconfig) == 0
    assert "woken by  start of term" in capsys.readouterr().out

    await on_node.kubectl("create", "clusterrole", namespace, "--verb=list", "--resource=leases")
    await on_node.kubectl(
        "create", "clusterrolebinding", namespace, f"--clusterrole={namespace}", f"--user={namespace}"
    )
    config = yaml.safe_load(kubeconfig.read_text())
    config["users"][0]["user"]["as"] = namespace
    (limited := tmp_path / "limited").write_text(json.dumps(config))

    async def refusal():
        assert await why(limited) == 1
        return "leases" not in (line := capsys.readouterr().err) and line  # until the role has arrived

    assert f"Ask for `get` and `create` on pods/portforward in namespace {namespace}." in await eventually(
        refusal
    )
