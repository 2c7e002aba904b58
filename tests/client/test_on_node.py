"""`exec`, `logs` and `port_forward` through a real API server, to Pods that really run."""

import asyncio
import contextlib
import hashlib
import os
import socket
import sys

import pytest

from standfast import Client
from standfast.client import CommandFailed, Forbidden, Invalid, NotFound, Unavailable
from standfast.kinds import ObjectMeta
from standfast.kinds.authentication_v1 import TokenRequest
from standfast.leadership.fence import Fence, LeadershipLost
from standfast.testing import FaultProxy
from standfast.testing.replica import eventually
from tests.client.scripted_pods import under
from tests.harness.on_node import shell
from tests.harness.proxy import kubeconfig_for

IDLE = "exec sleep 600"
ECHO_SERVER = """
import socket, sys, threading
def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening", flush=True)
while True:
    threading.Thread(target=echo, args=[listener.accept()[0]]).start()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def echo_pod(on_node, port):
    command = [sys.executable, "-c", ECHO_SERVER, str(port)]
    pod = await on_node.start("echo", {"name": "main", "image": "none", "command": command})
    await eventually(lambda: on_node.client.logs(pod), "it to listen")
    return pod


def named(name):
    return shell(f"echo {name}; {IDLE}", name, env=[{"name": "WHO", "value": name}])


async def ask(forward, data):
    reader, writer = await asyncio.open_connection(forward.host, forward.port)
    with contextlib.closing(writer):
        writer.write(data)
        return await reader.readexactly(len(data))


async def test_exec(on_node):
    client, pod = on_node.client, await on_node.start("db", IDLE)
    result = await client.exec("db", ["sh", "-c", 'echo "$0"; echo warn >&2', "a b&c=é+%"])
    assert (result.returncode, result.stdout, result.stderr) == (0, "a b&c=é+%\n", "warn\n")

    script = "# a long script\n" * 5000 + "echo done"
    assert (await client.exec(pod, ["sh", "-c", script])).stdout == "done\n"

    large = os.urandom(10_000_000)
    assert (await client.exec(pod, ["cat"], stdin=large)).stdout_bytes == large
    assert hashlib.md5(large).hexdigest() in (await client.exec(pod, ["md5sum"], stdin=large)).stdout
    assert (await client.exec(pod, ["head", "-c1"], stdin=large)).stdout_bytes == large[:1]
    assert (await client.exec(pod, ["cat"])).stdout == ""
    assert (await client.exec(pod, ["head", "-c", "16000000", "/dev/zero"])).stdout_bytes == bytes(16_000_000)
    with pytest.raises(Invalid, match="raise limit="):
        await client.exec(pod, ["cat", "/dev/zero"])

    with pytest.raises(CommandFailed, match="sh ended with status 7: full"):
        await client.exec(pod, ["sh", "-c", "echo full >&2; exit 7"])
    with pytest.raises(Invalid, match="no-such-program"):
        await client.exec(pod, ["no-such-program"], check=False)
    with pytest.raises(Invalid, match="container other is not valid"):
        await client.exec(pod, ["true"], container="other")
    with pytest.raises(NotFound):
        await client.exec("absent", ["true"])


async def test_the_default_container_is_kubectls(on_node):
    client, pod = on_node.client, await on_node.start("two", named("first"), named("second"))
    await on_node.until("two", lambda pod: all(each.ready for each in pod.status.container_statuses))

    async def who(pod, **options):
        said = (await client.exec(pod, ["sh", "-c", "printenv WHO", "container"], **options)).stdout
        assert await eventually(lambda: client.logs(pod, **options), "its log") == said
        return said.strip()

    assert [await who("two"), await who(pod), await who(pod, container="second")] == [
        "first",
        "first",
        "second",
    ]
    for wanted, chosen in [("second", "second"), ("absent", "first")]:
        annotations = {"kubectl.kubernetes.io/default-container": wanted}
        pod = await client.patch(type(pod), "two", {"metadata": {"annotations": annotations}})
        assert await who("two") == await who(pod) == chosen


async def test_an_exec_ends_with_the_fence_or_the_pod(on_node, tmp_path):
    client, pod, fence = on_node.client, await on_node.start("db", IDLE), Fence()

    async def start(name, fence):
        running = under(fence, client.exec(pod, ["sh", "-c", f"touch {tmp_path / name}; {IDLE}"], timeout=30))
        await eventually((tmp_path / name).exists, "the command to start")
        return running

    fenced, other = await start("fenced", fence), await start("other", None)
    fence.close()
    with pytest.raises(LeadershipLost, match="cut its connection to run sh in Pod"):
        await fenced
    await client.delete(pod, grace_period=1)
    with pytest.raises((CommandFailed, Unavailable), match=r"status 1(37|43)|before the exit status"):
        await other


async def test_logs(on_node, tmp_path):
    go = tmp_path / "go"
    script = f"seq 200000; until [ -e {go} ]; do sleep 0.05; done; echo; printf last"
    client, pod = on_node.client, await on_node.start("job", script, restartPolicy="Never")
    numbers = [str(number + 1) for number in range(200_000)]
    lines = client.logs(pod, follow=True)
    assert [await anext(lines) for _ in numbers] == numbers
    assert (await client.logs("job", since=600)).split() == numbers
    assert await client.logs(pod, tail=2) == "199999\n200000\n"
    assert (await client.logs(pod, tail=1, timestamps=True)).endswith("Z 200000\n")
    go.touch()
    assert [line async for line in lines] == ["", "last"]

    with pytest.raises(Invalid, match="previous"):
        await client.logs(pod, previous=True)
    with pytest.raises(NotFound):
        await client.logs("absent")


async def test_port_forward(on_node):
    client, port = on_node.client, free_port()
    pod = await echo_pod(on_node, port)
    async with client.port_forward(pod, port) as forward:
        sent = [os.urandom(3_000_000) for _ in range(4)]
        assert await asyncio.gather(*(ask(forward, each) for each in sent)) == sent

    with pytest.raises(Unavailable, match="connection refused"):
        async with client.port_forward(pod, free_port()) as forward:
            await ask(forward, b"ping")
    with pytest.raises(NotFound):
        async with client.port_forward("absent", port):
            pytest.fail("It was opened.")

    with pytest.raises((NotFound, Unavailable)):
        async with client.port_forward(pod, port) as forward:
            reader, writer = await asyncio.open_connection(*forward)
            with contextlib.closing(writer), contextlib.suppress(ConnectionResetError):
                writer.write(b"a")
                assert await reader.read(1) == b"a"
                await client.delete(pod, grace_period=0)
                assert await reader.read() == b""
            await ask(forward, b"ping")


async def test_the_rights_that_a_refusal_names_are_enough(on_node, tmp_path):
    admin, port = on_node.client, free_port()
    await asyncio.gather(echo_pod(on_node, port), on_node.start("two", named("first"), named("second")))
    request = await admin.create(TokenRequest(metadata=ObjectMeta(name="default")), subresource="token")
    user = {"token": request.status.token}
    kubeconfig = kubeconfig_for(tmp_path / "config", on_node.plane.server, user, on_node.plane.ca_file)

    async def grant(resource, verbs):
        name = resource.replace("/", "-")
        common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
        rule = {"apiGroups": [""], "resources": [resource], "verbs": verbs}
        await admin.create({**common, "kind": "Role", "rules": [rule]})
        subjects = [{"kind": "ServiceAccount", "name": "default"}]
        binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": subjects}
        await admin.create({**common, "kind": "RoleBinding", **binding})

    async def forward_once():
        async with client.port_forward("echo", port) as forward:
            return await ask(forward, b"ping")

    async def is_allowed(call):
        with contextlib.suppress(Forbidden):
            return await call()

    async with Client(kubeconfig, namespace=on_node.namespace) as client:
        for call, resource, verbs in [
            (lambda: client.exec("echo", ["true"]), "pods/exec", ["get", "create"]),
            (lambda: client.logs("echo"), "pods/log", ["get"]),
            (forward_once, "pods/portforward", ["get", "create"]),
            (lambda: client.logs("two"), "pods", ["get"]),
        ]:
            with pytest.raises(Forbidden) as caught:
                await call()
            assert f"permissions={ {resource: verbs} }".replace("'", '"') in str(caught.value)
            await grant(resource, verbs)
            await eventually(lambda call=call: is_allowed(call), f"the right to {resource}")


async def test_a_node_out_of_reach_gives_no_argument_away(client, namespace):
    """This server translates v5, and then quotes the address that it could not reach."""
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}}
    node["status"] = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": free_port()}},
    }
    await client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
    for name, place in [("placed", {"nodeName": namespace}), ("pending", {})]:
        spec = {"containers": [shell(IDLE)], **place}
        await client.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    await client.create(node)
    try:
        for stdin in ("", "text"):
            fence = Fence()
            with pytest.raises(Unavailable, match="connection refused") as caught:
                await under(fence, client.exec("placed", ["login", "hunter22", "pw1"], stdin=stdin))
            assert "hunter22" not in str(caught.value) and "pw1" not in str(caught.value)
            assert fence.is_settled
    finally:
        await client.delete(node)
    with pytest.raises(Invalid, match="does not have a host"):
        async with client.port_forward("pending", 80):
            pytest.fail("It was opened.")


async def test_a_command_in_a_pod_passes_through_the_fault_proxy(on_node, tmp_path):
    await on_node.start("web", IDLE)
    async with (
        FaultProxy(on_node.plane, tmp_path) as proxy,
        Client(proxy.kubeconfig, namespace=on_node.namespace) as client,
    ):
        script = ["sh", "-c", "head -c 5; echo oh >&2; exit 3"]
        done = await client.exec("web", script, stdin="hello", check=False)
        assert (done.stdout, done.stderr, done.returncode) == ("hello", "oh\n", 3)
        proxy.act_as("a-stranger")
        with pytest.raises(Forbidden):
            await client.exec("web", ["true"])
    assert [each.status for each in proxy.exchanges if each.subresource == "exec"] == [101, 403]
