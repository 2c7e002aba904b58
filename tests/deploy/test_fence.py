"""With the policy in place, the server takes writes from the holder's Pod alone."""

import asyncio
import contextlib
import signal
import uuid

import pytest

from standfast import Client
from standfast.client import Unavailable
from standfast.kinds import ObjectMeta
from standfast.kinds.coordination_v1 import Lease, LeaseSpec
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing._replica import eventually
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
        await hold(pods[1], "web-2_1")

        async def is_fenced_off():
            return not await can_write(pods[0])

        await eventually(is_fenced_off, "the policy")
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
