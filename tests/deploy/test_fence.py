"""With the policy in place, the server takes writes from the holder's Pod alone."""

import asyncio
import contextlib
import signal
import subprocess
import uuid

import pytest

from standfast import Client
from standfast.client import Unavailable
from standfast.client.address import Key
from standfast.client.errors import FENCE_MESSAGE
from standfast.deploy.policies import fence_for
from standfast.kinds import ObjectMeta
from standfast.kinds.coordination_v1 import Lease, LeaseSpec
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.deploy.steps import kubectl, pod_kubeconfig, standfast


@pytest.fixture
async def pods(plane, client, namespace, tmp_path):
    """Clients of two Pods of the operator's, and one of another account's."""
    for account in ("operator", "bystander"):
        await client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})
        bind = [
            "create",
            "rolebinding",
            account,
            "--clusterrole=cluster-admin",
            f"--serviceaccount={namespace}:{account}",
        ]
        kubectl(plane, tmp_path, "-n", namespace, *bind)
    policy = standfast("locks", "--fence", "lock", "--service-account", "operator", "-n", namespace).stdout
    kubectl(plane, tmp_path, "apply", "-f-", text=policy)
    async with contextlib.AsyncExitStack() as stack:
        clients = []
        for account, pod in (("operator", "web"), ("operator", "web-2"), ("bystander", "other")):
            kubeconfig = await pod_kubeconfig(plane, client, tmp_path, account, pod)
            clients.append(
                await stack.enter_async_context(Client(kubeconfig, namespace=namespace, timeout=5))
            )
        yield clients


async def can_write(client):
    try:
        return bool(await client.create(ConfigMap(metadata=ObjectMeta(name=uuid.uuid4().hex))))
    except Unavailable as error:
        assert "does not hold the Lease" in str(error)
        return False


async def hold(client, holder):
    await client.apply(Lease(metadata=ObjectMeta(name="lock"), spec=LeaseSpec(holder_identity=holder)))


async def test_only_the_holder_writes_and_nobody_else_is_ever_affected(pods, client):
    first, second, bystander = pods

    async def who_can_write():
        return await asyncio.gather(*map(can_write, (first, second, bystander, client)))

    async def becomes(*expected):
        async def look():
            found = await who_can_write()
            assert found[2:] == [True, True]
            return found[:2] == list(expected)

        await eventually(look, f"the fence to admit {expected}")

    await hold(first, "web_1")
    await becomes(True, False)
    await hold(second, "web-2_1")  # a standby can take the Lease
    assert await can_write(second)
    await becomes(False, True)
    await hold(second, None)
    await becomes(False, False)
    await client.delete(Lease, "lock")
    await becomes(True, True)


async def fence_off(pod, holder):
    async def is_refused():
        return not await can_write(pod)

    await hold(holder, "web-2_1")
    await eventually(is_refused, "the policy")


async def test_deletes_subresources_and_cluster_objects_are_fenced_but_events_are_not(
    pods, plane, namespace, tmp_path
):
    grant = ["clusterrolebinding", namespace, "--clusterrole=cluster-admin"]
    kubectl(plane, tmp_path, "create", *grant, f"--serviceaccount={namespace}:operator")
    await fence_off(*pods[:2])
    standby = [plane.binary("kubectl"), f"--kubeconfig={tmp_path}/web.kubeconfig", f"--cache-dir={tmp_path}"]
    for write in (
        "delete pod other",
        "patch pod other --subresource=status -p {}",
        "create clusterrole fenced --verb=get --resource=pods",
    ):
        command = [*standby, "-n", namespace, *write.split(), "--dry-run=server"]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
        assert FENCE_MESSAGE in done.stderr, write
    about = {"kind": "Pod", "name": "web", "namespace": namespace}
    assert await pods[0].create(
        {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "note"}, "involvedObject": about}
    )


async def test_a_refused_write_is_sent_again(pods):
    """To a new leader, the server's copy of the Lease may be behind."""
    await fence_off(*pods[:2])
    answers = pods[0]._api.transport.answers
    answers.clear()
    assert not await can_write(pods[0])
    assert answers["POST", "422"] > 1


def test_either_setting_alone_keeps_a_missing_lease_from_blocking_other_users():
    """So no write can show that one of them was lost."""
    policy, binding = (each["spec"] for each in fence_for(Key("home", "lock"), Key("home", "operator")))
    assert (policy["failurePolicy"], binding["paramRef"]["parameterNotFoundAction"]) == ("Ignore", "Allow")


async def test_a_former_leaders_delayed_write_is_refused(pods, client, plane, fleet, namespace, tmp_path):
    """The write passes the leader's own fence, is held up on the way, and arrives after the takeover."""
    held, let_go = asyncio.Event(), asyncio.Event()
    program = tmp_path / "late.py"
    program.write_text(LATE)

    async def relay(reader, writer):
        async def pump(source, sink, is_request):
            while chunk := await source.read(1 << 16):
                if is_request and len(chunk) > 20_000:  # the one big write, which TLS hides from us
                    held.set()
                    await let_go.wait()
                sink.write(chunk)

        from_server, to_server = await asyncio.open_connection(
            "127.0.0.1", int(plane.server.rpartition(":")[2])
        )
        with contextlib.suppress(ConnectionError), contextlib.closing(to_server), contextlib.closing(writer):
            await asyncio.gather(pump(reader, to_server, True), pump(from_server, writer, False))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        slow = tmp_path / "slow.kubeconfig"
        address = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        slow.write_text((tmp_path / "web.kubeconfig").read_text().replace(plane.server, address))
        old = fleet.start("web", "--lock-name=lock", target=program, kubeconfig=slow)
        await asyncio.wait_for(held.wait(), 30)
        old.send_signal(signal.SIGSTOP)
        await fence_off(*pods[:2])
        refusals = await refusals_so_far(plane, tmp_path)
        let_go.set()

        async def has_arrived():
            return await refusals_so_far(plane, tmp_path) > refusals or await client.list(
                ConfigMap, fields="metadata.name=late"
            )

        await eventually(has_arrived, "the delayed write")
        old.kill()
    assert await client.list(ConfigMap, fields="metadata.name=late") == []


async def refusals_so_far(plane, folder):
    lines = (await asyncio.to_thread(kubectl, plane, folder, "get", "--raw=/metrics")).splitlines()
    wanted = ("apiserver_request_total", 'code="422"', 'resource="configmaps"')
    return sum(float(line.split()[-1]) for line in lines if all(part in line for part in wanted))


LATE = """
from standfast import Operator
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
import sys

operator = Operator("late")

@operator.task
async def write(ctx):
    metadata = ObjectMeta(name="late", namespace=sys.argv[sys.argv.index("--namespace") + 1])
    await ctx.client.create(ConfigMap(metadata=metadata, data={"big": "x" * 30_000}))
"""
