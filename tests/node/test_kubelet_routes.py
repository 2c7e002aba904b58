"""Logs, exec and port forwards, through a real API server."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys

import aiohttp
import pytest

from standfast.kinds.core_v1 import Node, Pod
from standfast.support.certificates import Authority
from standfast.testing.plane.binaries import tool
from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import eventually
from tests.harness.on_node import shell
from tests.node.pods import gone, is_alive, runs_as_root

IDLE = "exec sleep 600"
ECHO = """
import socket, sys
for connection, _ in iter(socket.create_server((sys.argv[1], int(sys.argv[2]))).accept, None):
    with connection:
        while (data := connection.recv(65536)) not in (b"", b"bye"):
            connection.sendall(data)
"""


@contextlib.asynccontextmanager
async def websocket(on_node, path, query, protocol="v4.channel.k8s.io"):
    plane = on_node.plane
    url = f"{plane.server}/api/v1/namespaces/{on_node.namespace}/pods/{path}"
    tls = ssl.create_default_context(cafile=plane.ca_file)
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {plane.token}"}) as session,
        session.ws_connect(url, params=query, protocols=[protocol], ssl=tls) as connection,
    ):
        assert connection.protocol == protocol
        yield connection


async def logs(on_node, *words):
    done = await on_node.kubectl("logs", *words)
    return (done.stderr if done.returncode else done.stdout).decode()


async def test_kubectl_logs_with_its_options(on_node, tmp_path):
    script = f"""
        if mkdir {tmp_path}/ran 2>/dev/null; then echo first run; exit 1; fi
        echo one; echo two >&2; printf th
        until [ -e {tmp_path}/go ]; do sleep 0.02; done
        echo ree; echo four; {IDLE}"""
    await on_node.start(
        "web",
        script,
        shell(f"echo other; {IDLE}", "other"),
        until=lambda pod: any(each.restart_count for each in pod.status.container_statuses or ()),
    )
    follower = await on_node.spawn_kubectl("logs", "web", "--follow")
    assert await follower.stdout.readexactly(8) == b"one\ntwo\n"
    (tmp_path / "go").touch()
    assert await follower.stdout.readexactly(11) == b"three\nfour\n"

    assert await logs(on_node, "web", "--previous") == "first run\n"
    assert await logs(on_node, "web", "-c", "other") == "other\n"
    assert "previous terminated container" in await logs(on_node, "web", "-c", "other", "--previous")
    assert await logs(on_node, "web", "--tail=2") == "three\nfour\n"
    assert await logs(on_node, "web", "--limit-bytes=5", "--follow") == "one\nt"
    assert await logs(on_node, "web", "--since=1h") == "one\ntwo\nthree\nfour\n"
    assert await logs(on_node, "web", "--since-time=2999-01-01T00:00:00Z") == ""
    stamped = await logs(on_node, "web", "--timestamps")
    assert re.findall(r"(?m)^\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9}Z (.*)$", stamped) == [
        "one",
        "two",
        "three",
        "four",
    ]

    await on_node.client.delete(Pod, "web")
    assert (await follower.stdout.read(), await follower.wait()) == (b"", 0)


async def test_a_pod_shows_no_log_of_its_namesake_and_says_why_it_has_none(on_node):
    for word in ("old", "new"):
        await on_node.start(
            "job", f"echo {word}", restartPolicy="Never", until=lambda pod: pod.status.phase == "Succeeded"
        )
        assert await logs(on_node, "job", "--follow") == f"{word}\n"
        await on_node.client.delete(Pod, "job")
    await on_node.start("job", {"name": "main", "image": "nginx"}, until=lambda pod: pod.status.reason)
    assert "is waiting to start: Unsupported" in await logs(on_node, "job")
    assert b"is not running" in (await on_node.kubectl("exec", "job", "--", "true")).stderr


async def test_kubectl_exec_runs_as_the_container_does(on_node, tmp_path):
    user = {"securityContext": {"runAsUser": 4321}} if runs_as_root() else {}
    await on_node.start("web", shell(IDLE, workingDir="/usr", env=[{"name": "WORD", "value": "hi"}], **user))

    def run(*command, **more):
        return on_node.kubectl("exec", "-i", "web", "--", *command, **more)

    done = await run("sh", "-c", 'echo "$WORD $PWD $(id -u)" "$0"; echo oh >&2; exit 3', "$(WORD)")
    assert done.stdout == f"hi /usr {4321 if user else os.geteuid()} $(WORD)\n".encode()
    assert (done.returncode, done.stderr.splitlines()[0]) == (3, b"oh")
    data = os.urandom(8 << 20)
    done = await run("cat", stdin=data)
    assert (done.returncode, done.stdout == data) == (0, True)
    assert (await run("head", "-c", "3", stdin=data)).stdout == data[:3]
    assert (await run("sh", "-c", "kill -TERM $$")).returncode == 143
    assert b"Cannot start 'no-such-program'" in (await run("no-such-program")).stderr


async def test_what_is_not_served_is_refused_in_plain_words(on_node, monkeypatch):
    await on_node.start("web", IDLE)
    async with websocket(
        on_node, "web/exec", {"command": "sh", "stdout": "true", "tty": "true"}
    ) as connection:
        messages = [message.data async for message in connection]
    assert (messages[0], messages[1][0]) == (b"\1", 3)
    assert "no terminal" in json.loads(messages[1][1:])["message"]
    assert b"port-forward needs SPDY" in (await on_node.kubectl("port-forward", "web", ":80")).stderr
    assert b"serves only logs, exec" in (await on_node.kubectl("attach", "web")).stderr
    monkeypatch.setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "false")
    assert b"not by SPDY" in (await on_node.kubectl("exec", "web", "--", "true")).stderr


async def start_exec(on_node, pod, script=f"sleep 600 & echo $$ $!; {IDLE}"):
    kubectl = await on_node.spawn_kubectl("exec", "-i", pod, "--", "sh", "-c", script)
    pids = [int(word) for word in (await kubectl.stdout.readline()).split()]
    assert pids, await kubectl.stderr.read()
    return kubectl, pids


async def test_an_exec_ends_with_its_client_or_its_container(on_node):
    await on_node.start("web", IDLE)
    for unread_input in (0, 32 << 20):
        kubectl, pids = await start_exec(on_node, "web")
        kubectl.stdin.write(bytes(unread_input))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(kubectl.stdin.drain(), 0.5)
        kubectl.kill()
        await asyncio.gather(*map(gone, pids))

    finished, [background] = await start_exec(on_node, "web", "sleep 600 & echo $!")
    assert await finished.wait() == 0
    kubectl, pids = await start_exec(on_node, "web")
    assert is_alive(background)
    await on_node.client.delete(Pod, "web")
    assert await kubectl.wait() == 137
    await asyncio.gather(*map(gone, [background, *pids]))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_an_exec_ends_with_the_agent_and_the_next_agent_has_the_log(on_node, fleet, namespace, number):
    def start_agent(*flags):
        words = ["node", "--name", namespace, "--state", fleet.folder / "state", "--no-logind", *flags]
        return fleet.spawn("agent", words, kubeconfig=on_node.plane.kubeconfig)

    folder = on_node.plane.ca_file.parent
    flags = [f"--tls-cert-file={folder}/node.crt", f"--tls-private-key-file={folder}/node.key"]
    flags.append(f"--client-ca-file={folder}/ca.crt")
    agent = start_agent(*flags)
    await agent.becomes_ready()
    await on_node.start("web", f"echo $$; {IDLE}", nodeName=namespace)
    kubectl, pids = await start_exec(on_node, "web")
    follower = await on_node.spawn_kubectl("logs", "web", "--follow")
    first = await follower.stdout.readline()
    agent.send_signal(number)
    await agent.ends()
    await asyncio.gather(*map(gone, pids), follower.wait())
    await kubectl.wait()
    assert "Traceback" not in agent.output

    if number == signal.SIGTERM:
        assert (kubectl.returncode, follower.returncode) == (137, 0)
        await start_agent().becomes_ready()  # with no routes, and so with no port to show
        assert not (await on_node.client.get(Node, namespace)).status.daemon_endpoints.kubelet_endpoint.port
    else:
        start_agent(*flags)
        await on_node.until("web", lambda pod: pod.status.container_statuses[0].restart_count)
        assert await logs(on_node, "web", "--previous") == first.decode()


async def test_output_waits_for_a_slow_reader(on_node, tmp_path):
    await on_node.start("web", IDLE)
    size, written = 100 << 20, []
    kubectl, [pid] = await start_exec(on_node, "web", f"echo $$; exec head -c {size} /dev/zero")

    def has_stalled():
        with open(f"/proc/{pid}/io") as counters:  # noqa: PTH123
            written.append(int(re.search(r"wchar: (\d+)", counters.read())[1]))
        return written[-3:] == written[-1:] * 3

    await eventually(has_stalled, "the command to be held back", pause=0.1)
    assert written[-1] < size / 2
    while chunk := await kubectl.stdout.read(1 << 20):
        size -= len(chunk)
    assert (size, await kubectl.wait()) == (0, 0)


async def test_a_port_forward_reaches_the_pods_own_sockets_and_no_others(on_node):
    def echo(name, host, port):
        probe = {"tcpSocket": {"port": port}}
        command = [sys.executable, "-I", "-c", ECHO, host, str(port)]
        address = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        return {"name": name, "image": "none", "command": command, "env": [address], "readinessProbe": probe}

    def is_ready(pod):
        return any((each.type, each.status) == ("Ready", "True") for each in pod.status.conditions or ())

    own, local, neighbours = unused_port(), unused_port(), unused_port()
    await asyncio.gather(
        on_node.start("web", echo("own", "$(IP)", own), echo("local", "127.0.0.1", local), until=is_ready),
        on_node.start("neighbour", echo("main", "127.0.0.1", neighbours), until=is_ready),
    )
    async with websocket(on_node, "web/portforward", {"ports": f"{own},{local}"}) as connection:
        for channel, port in enumerate([own, own, local, local]):
            assert await connection.receive_bytes() == bytes([channel]) + port.to_bytes(2, "little")
        for message in (b"\0hello", b"\2there"):
            await connection.send_bytes(message)
            assert await connection.receive_bytes() == message
            await connection.send_bytes(message[:1] + b"bye")
        assert [message async for message in connection] == []

    with socket.create_server(("127.0.0.1", 0)) as hosts:
        for port in (hosts.getsockname()[1], neighbours):
            async with websocket(on_node, "web/portforward", {"ports": port}) as connection:
                *_, error = [await connection.receive_bytes(timeout=10) for _ in range(3)]
            assert error.startswith(
                f"\1Cannot forward port {port} of the Pod web: connection refused".encode()
            )


async def test_only_the_api_servers_certificate_is_answered(on_node, tmp_path):
    await on_node.start("web", IDLE)
    status, folder = (await on_node.client.get(Node, "local")).status, on_node.plane.ca_file.parent
    assert status.addresses[0].address == "127.0.0.1"
    node = f"https://127.0.0.1:{status.daemon_endpoints.kubelet_endpoint.port}"
    forged = Authority().issue_for_client("kube-apiserver-kubelet-client", "system:masters")
    for suffix, content in zip(("crt", "key"), forged, strict=True):
        (tmp_path / f"forged.{suffix}").write_bytes(content)

    async def ask(pair, path=f"containerLogs/{on_node.namespace}/web/main"):
        tls = ssl.create_default_context(cafile=on_node.plane.ca_file)
        if pair:
            tls.load_cert_chain(f"{pair}.crt", f"{pair}.key")
        async with aiohttp.ClientSession() as session, session.get(f"{node}/{path}", ssl=tls) as response:
            return response.status

    assert await ask(folder / "kubelet-client") == 200
    assert await ask(folder / "admin") == 403
    assert await ask(folder / "admin", f"exec/{on_node.namespace}/web/main?command=true") == 403
    assert await ask(folder / "admin", f"portForward/{on_node.namespace}/web?port=1") == 403
    for pair in (None, tmp_path / "forged", folder / "node"):
        with pytest.raises(aiohttp.ClientConnectionError):
            await ask(pair)


async def test_a_pod_runs_an_installed_tool(on_node, tmp_path):
    for program in ("redis-server", "redis-cli"):
        on_node.provide(await asyncio.to_thread(tool, program, package="redis-server", version="8.8"))
    ping = "redis-cli -h $STANDFAST_POD_IP ping"
    probe = {"exec": {"command": ["sh", "-c", ping]}}
    redis = shell(
        "exec redis-server --bind $STANDFAST_POD_IP", workingDir=str(tmp_path), readinessProbe=probe
    )
    await on_node.start(
        "redis", redis, until=lambda pod: any(each.ready for each in pod.status.container_statuses or ())
    )
    assert (await on_node.kubectl("exec", "redis", "--", "sh", "-c", ping)).stdout == b"PONG\n"
    assert "version=8.8." in await logs(on_node, "redis")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--name n --tls-cert-file c --tls-private-key-file k", "also give --client-ca-file"),
        ("--name n --kubelet-port 0", "also give --tls-cert-file"),
        ("--pods . --client-ca-file c", "Use --name, not --pods"),
    ],
)
def test_half_a_configuration_is_refused(flags, said, tmp_path):
    command = [sys.executable, "-m", "standfast", "node", "--kubeconfig=absent", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=30)
    assert (done.returncode, said in done.stderr) == (2, True)
