"""`exec` against a scripted server. test_on_node.py has the real one."""

import asyncio
import contextlib
import dataclasses
import gc
import json
import os
import subprocess
import sys
import traceback

import pytest
import uvloop
from aiohttp import web

from standfast import Client, StandfastError
from standfast.client import CommandFailed, Forbidden, Invalid, Unavailable
from standfast.client.http.pool import ConnectionGroup
from standfast.client.pods import channel
from standfast.client.typed import BorrowedClient
from standfast.leadership.fence import Fence, LeadershipLost
from standfast.testing.replica import eventually
from tests.client.scripted_pods import (
    ROOT,
    SUCCESS,
    V4,
    V5,
    Scripted,
    echo,
    ending,
    exit_code,
    failure,
    hang_up,
    refusing,
    talking,
    under,
    wait_for_the_end,
)
from tests.config.certificates import Issued, common_name, data
from tests.config.proxies import http_connect, socks5, tunnel
from tests.harness.proxy import forever


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_input_and_output_pass_whole(run, tmp_path):
    async def check():
        async with Scripted(
            tmp_path, talking(b"\x01", b"\x02caf\xc3", b"\x02\xa9\xff", echo, SUCCESS)
        ) as far:
            sent = os.urandom(3_000_000)
            result = await far.client.exec("db-0", ["cat", "a b&c=+%", ""], stdin=sent)
        assert (result.returncode, result.stdout_bytes, result.stderr) == (0, sent, "café\ufffd")
        assert far.requests[0].query.getall("command") == ["cat", "a b&c=+%", ""]
        assert repr(result) == "ExecResult(returncode=0)"

    run(check())


async def test_without_stdin_it_asks_for_the_protocol_that_the_server_does_not_translate(tmp_path):
    async with Scripted(tmp_path, talking(SUCCESS, hang_up)) as far:
        for stdin in (None, "", "text"):
            await far.client.exec("db-0", ["true"], stdin=stdin)
    asked = [(each.headers["Sec-WebSocket-Protocol"], each.query.get("stdin")) for each in far.requests]
    assert asked == [(V4, None), (V4, None), (V5, "true")]


async def bare_403(request):
    return web.Response(status=403)


@pytest.mark.parametrize("answer", [talking(wait_for_the_end, protocols=[V4]), bare_403])
async def test_stdin_is_refused_where_it_cannot_be_closed(tmp_path, answer):
    async with Scripted(tmp_path, answer) as far:
        with pytest.raises(Invalid, match="Only that can close stdin"):
            await far.client.exec("db-0", ["cat"], stdin="text")


async def test_a_failure_has_the_status_and_the_end_of_stderr(tmp_path):
    async with Scripted(
        tmp_path, talking(b"\x01out", b"\x02" + b"x" * 9000 + b"disk full\n", exit_code(3))
    ) as far:
        assert (await far.client.exec("db-0", ["backup"], check=False)).returncode == 3
        with pytest.raises(
            CommandFailed, match=r"Pod shop/db-0, backup ended with status 3: .*full$"
        ) as caught:
            await far.client.exec("db-0", ["backup"])
    assert caught.value.result.stdout == "out"
    assert len(str(caught.value)) < 1200


async def hang_up_at_once(request):
    request.transport.abort()
    return web.Response()


async def login_page(request):
    return web.Response(text="<html>Log in</html>")


UNKNOWN_ENDS = {
    "before the upgrade": hang_up_at_once,
    "a gateway's error": refusing(504, "timed out"),
    "a login page": login_page,
    "a hang-up": talking(b"\x01half", hang_up),
    "a goodbye with no status": talking(b"\x01half"),
    "half a status": talking(SUCCESS[:-5]),
    "an empty status": talking(b"\x03{}"),
    "a failure with status 0": talking(exit_code(0)),
    "a broken stream": talking(ending(failure("error reading from error stream", 500))),
}


@pytest.mark.parametrize("answer", UNKNOWN_ENDS.values(), ids=UNKNOWN_ENDS)
async def test_no_exit_status_is_an_error_and_is_not_sent_again(tmp_path, answer):
    fence = Fence()
    async with Scripted(tmp_path, answer, talking(SUCCESS)) as far:
        with pytest.raises(Unavailable):
            await under(fence, far.client.exec("db-0", ["backup"], check=False))
    assert len(far.requests) == 1
    assert not fence.is_settled


KNOWN_ENDS = [
    (talking(exit_code(1)), CommandFailed),
    (talking(ending(failure('exec: "backup": executable file not found in $PATH', 500))), Invalid),
    (refusing(500, "error dialing backend: connection refused"), Unavailable),
    (refusing(403, "no"), Forbidden),
]


@pytest.mark.parametrize(("answer", "error"), KNOWN_ENDS)
async def test_a_known_end_lets_the_lock_be_released(tmp_path, answer, error):
    fence = Fence()
    async with Scripted(tmp_path, answer) as far:
        with pytest.raises(error):
            await under(fence, far.client.exec("db-0", ["backup"]))
    assert fence.is_settled


async def test_arguments_and_stdin_reach_no_message(tmp_path, caplog):
    caplog.set_level("DEBUG", "standfast")
    command, stdin = ["psql", "--password=hunter22", "-c", "set 'sw\"ordfish'", "pw1"], "one\nopen-sesame\n"
    quoted = f"hunter22 {json.dumps(command[3])} open-sesame"

    async def quoting(request):
        said = f'Post "https://node{request.rel_url}": {quoted}'
        return web.json_response(failure(said, 500), status=500, headers={"Warning": f'299 - "{quoted}"'})

    answers = [
        quoting,
        talking(ending(failure(quoted, 500))),
        talking(b"\x02" + quoted.encode(), exit_code(1)),
    ]
    async with Scripted(tmp_path, *answers, talking(hang_up)) as far:
        for _ in range(4):
            with pytest.raises(StandfastError) as caught:
                await far.client.exec("db-0", command, stdin=stdin)
            shown = "".join(traceback.format_exception(caught.value)) + caplog.text
            assert "psql" in str(caught.value)
            assert not [each for each in ("hunter22", "ordfish", "sesame", "pw1") if each in shown]
    assert "The API server warns" in caplog.text


async def test_wrong_calls_send_nothing(tmp_path):
    async with Scripted(tmp_path, talking(SUCCESS)) as far:
        for command, options, said in [
            ("psql -p hunter22", {}, r'a list, as in .*\["sh", "-c", script\]'),
            ([], {}, "the program first"),
            (["sleep", 1], {}, "list of strings"),
            (["echo", "\ud800"], {}, "not valid Unicode"),
            (["cat"], {"stdin": 5}, "text or bytes, not int"),
            (["cat"], {"timeout": 0}, "timeout must be"),
            (["cat"], {"limit": None}, "limit must be"),
        ]:
            with pytest.raises(StandfastError, match=said) as caught:
                await far.client.exec("db-0", command, **options)
            assert "hunter22" not in str(caught.value)
    assert not far.requests


async def test_output_and_time_are_bounded(tmp_path):
    async with Scripted(tmp_path, talking(b"\x01123456", b"\x02789", wait_for_the_end)) as far:
        with pytest.raises(Invalid, match=r"over 8 bytes.*raise limit="):
            await far.client.exec("db-0", ["yes"], limit=8)
        with pytest.raises(Unavailable, match=r"did not end within 0\.2s.*may still be running"):
            await far.client.exec("db-0", ["yes"], timeout=0.2)
        await eventually(lambda: not far.open, "the connections to be closed")


async def test_a_dead_connection_is_noticed_and_a_quiet_one_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "_PING_PERIOD", 0.03)

    async def answer_pings(socket, request):
        for _ in range(12):
            await socket.pong((await socket.receive()).data)

    answers = talking(answer_pings, SUCCESS, autoping=False), talking(lambda *_: forever())
    async with Scripted(tmp_path, *answers) as far:
        await far.client.exec("db-0", ["sleep"])
        with pytest.raises(Unavailable, match="was silent"):
            await far.client.exec("db-0", ["sleep"])


async def test_either_gate_stops_it(tmp_path):
    async with Scripted(tmp_path, talking(SUCCESS)) as far:
        for own, ambient in [(Fence(0), None), (None, Fence(0)), (Fence(), Fence(0)), (Fence(0), Fence())]:
            client = BorrowedClient(dataclasses.replace(far.client._api, gate=own), "shop")
            with pytest.raises(LeadershipLost):
                await under(ambient, client.exec("db-0", ["true"]))
    assert not far.requests


async def test_the_fence_is_asked_after_connecting(tmp_path, monkeypatch):
    fence, take = Fence(), ConnectionGroup.take

    async def take_slowly(group):
        connection = await take(group)
        fence.close()
        return connection

    monkeypatch.setattr(ConnectionGroup, "take", take_slowly)
    async with Scripted(tmp_path, talking(SUCCESS)) as far:
        with pytest.raises(LeadershipLost):
            await under(fence, far.client.exec("db-0", ["true"]))
    assert not far.requests
    assert fence.is_settled


@pytest.mark.parametrize("how", ["fence", "cancel", "close"])
async def test_an_open_one_is_cut_and_its_outcome_stays_unknown(tmp_path, how):
    fence, started = Fence(), asyncio.Event()

    async def start(socket, request):
        await socket.receive()
        started.set()

    async with Scripted(tmp_path, talking(start, wait_for_the_end)) as far:
        running = under(fence, far.client.exec("db-0", ["sleep"], stdin="go", timeout=5))
        await started.wait()
        assert not fence.is_settled
        if how == "close":
            await far.client.close()
        else:
            (fence.close if how == "fence" else running.cancel)()
        error = {"fence": LeadershipLost, "cancel": asyncio.CancelledError, "close": Unavailable}[how]
        with pytest.raises(error) as caught:
            await running
        await eventually(lambda: not far.open, "the connection to be closed")
    assert "within" not in str(caught.value)
    assert fence.doubt_until


@pytest.mark.parametrize(("scheme", "handshake"), [("http", http_connect), ("socks5", socks5)])
async def test_it_goes_the_way_of_any_request(tmp_path, scheme, handshake):
    """Through a proxy, under a path and another TLS name, with a plugin's credentials that need renewal."""
    me = Issued("me", ROOT)
    plugin = f"""
import json, pathlib
calls = pathlib.Path({str(tmp_path / "calls")!r})
calls.open("a").write("x")
status = {{"token": "token-" + calls.read_text(), "clientCertificateData": {me.certificate.decode()!r},
          "clientKeyData": {me.key.decode()!r}}}
version = "client.authentication.k8s.io/v1"
print(json.dumps({{"apiVersion": version, "kind": "ExecCredential", "status": status}}))
"""
    user = {
        "as": "other",
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "interactiveMode": "Never",
            "command": sys.executable,
            "args": ["-c", plugin],
        },
    }
    async with (
        Scripted(tmp_path, refusing(401, "expired"), talking(b"\x01done", SUCCESS), name="api.test") as far,
        tunnel(far, handshake) as (port, asked),
    ):
        config = json.loads(far.kubeconfig.read_text())
        config["users"][0]["user"] = user
        config["clusters"][0]["cluster"] = {
            "server": "https://cluster.test:6443/k8s/c-1",
            "tls-server-name": "api.test",
            "certificate-authority-data": data(ROOT.certificate),
            "proxy-url": f"{scheme}://me:pw@127.0.0.1:{port}",
        }
        far.kubeconfig.write_text(json.dumps(config))
        async with Client(far.kubeconfig) as client:
            assert (await client.exec("db-0", ["true"])).stdout == "done"
    assert [each.headers["Authorization"] for each in far.requests] == ["Bearer token-x", "Bearer token-xx"]
    assert far.requests[1].path == "/k8s/c-1/api/v1/namespaces/default/pods/db-0/exec"
    assert (far.requests[1].headers["Impersonate-User"], common_name(far.peer)) == ("other", "me")
    assert len(asked) == 2


@pytest.mark.parametrize(
    "answer",
    [talking(SUCCESS, wait_for_the_end), talking(hang_up), talking(wait_for_the_end, protocols=[V5])],
)
async def test_nothing_is_left_for_the_garbage_collector(tmp_path, answer):
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda _, about: complaints.append(about["message"]))
    async with Scripted(tmp_path, answer) as far:
        with contextlib.suppress(StandfastError):
            await far.client.exec("db-0", ["true"])
    gc.collect()
    assert not complaints


def test_aiohttp_is_imported_only_on_use():
    code = "import sys, standfast.client; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
