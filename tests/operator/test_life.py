"""Start-up, the lifespan, tasks, logs and metrics."""

import json
import signal
import socket

from prometheus_client.parser import text_string_to_metric_families

from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.proxy import kubeconfig_for
from tests.harness.rights import Account
from tests.harness.widgets import GROUP, widget


async def unready_because(replica, text):
    async def look():
        status, why = await replica.fetch("/readyz")
        return status == 503 and text in why and why

    return await eventually(look, f"readiness to say {text!r}")


async def test_handlers_get_the_lifespans_state_and_no_term_without_an_election(fleet, client):
    a = fleet.start("a", "--election=none")
    await client.create(widget())
    began = await fleet.notes("a", "begin")
    assert (began["state"], began["term"]) == ("state of a", None)
    assert await fleet.lease() is None
    await settled(client)
    assert a.stop() == 0


async def test_a_stop_interrupts_a_slow_set_up(fleet):
    a = fleet.start("a", env={"TEST_SET_UP": "hangs"})
    await fleet.notes("a", "set-up")
    await unready_because(a, "lifespan")
    a.send_signal(signal.SIGTERM)
    assert await a.ends(timeout=10) == 0
    assert await fleet.lease() is None


async def test_a_failed_set_up_exits_1_without_campaigning(fleet):
    a = fleet.start("a", env={"TEST_SET_UP": "fails"})
    assert await a.ends() == 1
    assert "scripted.py" in a.logged("ConnectionError: the database is down")[0]["traceback"]
    assert await fleet.lease() is None


async def test_a_task_that_fails_is_started_again(fleet):
    a = fleet.start("a", env={"TEST_TASK_FAILS_ONCE": "1"})
    await fleet.notes("a", "task begins", count=2)
    assert a.logged("the first run fails")[0]["task"] == "background"


async def test_logs_name_the_object_and_the_cause_but_no_token(fleet, client, plane, namespace):
    a = fleet.start("a", "--log-level=debug", env={"TEST_TOKEN": plane.token})
    await client.create(widget(script="leak"))
    line = await a.logs("ValueError: cannot log in with [redacted]")
    assert (line["level"], line["kind"], line["namespace"], line["name"]) == (
        "error",
        "Widget",
        namespace,
        "one",
    )
    assert line["traceback"].splitlines()[1].endswith("in widget")
    assert plane.token not in repr(await settled(client, reason="Error"))

    samples = {
        (sample.name, sample.labels.get("result") or sample.labels.get("code")): sample.value
        for family in text_string_to_metric_families((await a.fetch("/metrics"))[1])
        for sample in family.samples
    }
    assert samples["controller_runtime_reconcile_total", "error"] >= 1
    assert samples["controller_runtime_reconcile_total", "success"] == 0
    assert samples["controller_runtime_max_concurrent_reconciles", None] == 16
    assert samples["rest_client_requests_total", "201"] == 1

    assert a.stop() == 0
    assert plane.token not in a.output
    assert all(json.loads(line)["message"] for line in a.output.splitlines())


async def test_an_unreachable_server_is_one_message_and_is_retried(fleet, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        a = fleet.start("a", kubeconfig=kubeconfig_for(tmp_path / "config", server))
        assert "Check that it is up" in await unready_because(a, f"{server} is unreachable")

        async def has_retried():
            lines = (await a.fetch("/metrics"))[1].splitlines()
            return any('code="<error>"' in line and float(line.split()[-1]) > 5 for line in lines)

        await eventually(has_retried)
        assert await a.fetch("/livez") == (200, "ok\n")
        assert a.stop() == 0
    assert len(a.logged("unreachable")) == 1
    assert "Traceback" not in a.output


async def test_a_missing_crd_is_named_and_awaited(fleet, client, tmp_path, namespace):
    source = f"""
from standfast import Operator, Resource
class Late(Resource, group="{namespace}.example.com", version="v1"):
    pass
operator = Operator("widgets")
@operator.reconcile(Late)
async def late(obj, ctx):
    pass
"""
    (tmp_path / "late.py").write_text(source)
    a = fleet.start("a", target=tmp_path / "late.py")
    assert "Install its CRD" in await unready_because(a, "does not serve Late")
    assert await fleet.lease() is None
    exec(source, names := {"__name__": __name__})
    await install_crds(client, crds_for([names["Late"]]))
    await a.logs("Leading")
    await a.becomes_ready()
    assert len(a.logged("does not serve")) == 1


async def test_missing_permissions_are_named_and_awaited(fleet, client, plane, namespace, tmp_path):
    account = await Account.create(plane, client, namespace, tmp_path)
    await account.grant(GROUP, ["widgets", "widgets/status"], ["list", "watch", "patch"])
    await account.grant("", ["configmaps"], ["list", "create", "patch"])
    a = fleet.start("a", kubeconfig=account.kubeconfig)
    assert "Grant that verb" in await unready_because(a, 'cannot watch resource "configmaps"')

    await account.grant("", ["configmaps"], ["watch"])
    await unready_because(a, 'cannot get resource "leases"')
    await account.grant("coordination.k8s.io", ["leases"], ["get"])
    await unready_because(a, 'cannot create resource "leases"')
    await account.grant("coordination.k8s.io", ["leases"], ["create", "update"])
    await client.create(widget())
    await settled(client)
    await a.becomes_ready()
    assert a.stop() == 0
    assert "Traceback" not in a.output


async def test_a_missing_lock_namespace_is_named(fleet):
    a = fleet.start("a", "--lock-namespace=nowhere")
    assert "--lock-namespace" in await unready_because(a, '"nowhere" not found')
