import asyncio
import os
import pty
import select
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

from standfast.client.config import exec_plugin
from standfast.client.config.auth import CredentialsError
from standfast.client.config.loading import load_config
from standfast.support.clock import format_time, wall_time
from standfast.support.errors import UsageError
from standfast.support.redaction import redact
from tests.config.certificates import Issued, data, shake_hands

V1 = "client.authentication.k8s.io/v1"
LOAD = (
    "import asyncio, sys; from standfast.client.config.loading import load_config; "
    "current = load_config(sys.argv[1]).authenticator.current; "
)


@pytest.fixture(autouse=True)
def no_terminal(monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda _: False)


@pytest.fixture
def authenticator(kubeconfig, plugin):
    return load_config(kubeconfig(user=plugin.user())).authenticator


@pytest.fixture
def lifeline(plugin):
    """A pipe that a script opens as "$here/lifeline". It reads empty once all its holders are dead."""
    os.mkfifo(plugin.folder / "lifeline")
    pipe = os.open(plugin.folder / "lifeline", os.O_RDONLY | os.O_NONBLOCK)

    def read():
        assert select.select([pipe], [], [], 10)[0]
        return os.read(pipe, 100)

    yield read
    os.close(pipe)


def expiring_in(seconds):
    return {"expirationTimestamp": format_time(wall_time() + timedelta(seconds=seconds))}


async def token_of(authenticator):
    return dict((await authenticator.current()).headers)["Authorization"].removeprefix("Bearer ")


async def test_a_token_is_kept_until_it_expires_or_is_refused(plugin, authenticator, skip_ahead):
    assert plugin.calls == []
    plugin.answer(token="first-token", **expiring_in(600))
    assert await token_of(authenticator) == "first-token"
    plugin.answer(token="second-token")
    skip_ahead(500)
    assert await token_of(authenticator) == "first-token"
    skip_ahead(101)
    assert await token_of(authenticator) == "second-token"
    plugin.answer(token="third-token")
    skip_ahead(10**6)
    assert await token_of(authenticator) == "second-token"
    assert authenticator.rejected(await authenticator.current())
    assert await token_of(authenticator) == "third-token"
    assert plugin.calls == [{"apiVersion": V1, "kind": "ExecCredential", "spec": {"interactive": False}}] * 3
    assert redact("third-token") == "[redacted]"


async def test_a_token_that_seems_expired_is_still_tried(plugin, authenticator, skip_ahead):
    plugin.answer(token="skewed", **expiring_in(-60))
    for seconds, calls in [(0, 1), (2, 1), (10, 2)]:
        skip_ahead(seconds)
        assert (await token_of(authenticator), len(plugin.calls)) == ("skewed", calls)


async def test_the_tls_context_changes_only_with_the_certificate(kubeconfig, plugin, tmp_path, skip_ahead):
    root = Issued("root")
    server = Issued("server", root, hosts=["cluster.test"]).server_context(tmp_path, clients=root)
    config = load_config(kubeconfig({"certificate-authority-data": data(root.certificate)}, plugin.user()))
    jane, joe, seen = Issued("jane", root), Issued("joe", root), []
    for who in (jane, jane, joe):
        pair = {"clientCertificateData": who.certificate.decode(), "clientKeyData": who.key.decode()}
        plugin.answer(**pair, **expiring_in(60))
        seen.append((await config.authenticator.current()).tls)
        skip_ahead(61)
    assert seen[0] is seen[1]
    assert [shake_hands(tls, server) for tls in seen] == ["jane", "jane", "joe"]


async def test_what_the_plugin_is_told(kubeconfig, plugin, monkeypatch):
    monkeypatch.setenv("INHERITED", "inherited")
    plugin.run_script('echo "$INHERITED|$APP_SECRET|$1|$2" >"$here/told"; cat "$here/answer"')
    plugin.answer(f"{V1}beta1", token="t")
    cluster = {"tls-server-name": "api", "certificate-authority-data": data(Issued("root").certificate)}
    extensions = [
        {"name": "other", "extension": {"a": "b"}},
        {"name": "client.authentication.k8s.io/exec", "extension": {"port": 1, "none": None}},
    ]
    user = plugin.user(
        command="./plugin/login",
        apiVersion=f"{V1}beta1",
        interactiveMode=None,
        args=["two words", 8080],
        env=[{"name": "APP_SECRET", "value": "env-secret"}],
        provideClusterInfo=True,
    )
    config = load_config(kubeconfig(cluster | {"extensions": extensions}, user | {"as": "jane"}))
    headers = (await config.authenticator.current()).headers
    assert headers == (("Authorization", "Bearer t"), ("Impersonate-User", "jane"))
    assert (plugin.folder / "told").read_text() == "inherited|env-secret|two words|8080\n"
    expected = cluster | {"server": "https://cluster.test:6443", "config": {"port": 1, "none": None}}
    assert plugin.calls[0]["spec"]["cluster"] == expected
    assert redact("env-secret") == "[redacted]"


async def test_static_credentials_suppress_the_plugin(kubeconfig, plugin):
    config = load_config(kubeconfig(user=plugin.user() | {"token": "static"}))
    assert (await token_of(config.authenticator), plugin.calls) == ("static", [])


def printing(status, version=V1):
    return f"""echo '{{"apiVersion": "{version}", "kind": "ExecCredential", "status": {status}}}'"""


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hunter2; echo 'Run aws sso login' >&2; exit 3", "exit status 3. It said: Run aws sso login"),
        ("kill -9 $$", "ended by signal 9"),
        ("true", "printed nothing"),
        ("echo hunter2", "printed no ExecCredential"),
        ('printf \'{"kind": "\\377"}\'', "printed no ExecCredential"),
        ("yes hunter2", "more than 1 MiB"),
        ("""echo '{"kind": "hunter2"}'""", "another kind"),
        (printing("null"), "neither a token nor a certificate"),
        (printing('{"token": "hunter2"}', f"{V1}beta1"), "answered with apiVersion"),
        (printing('{"token": "hunter2 x"}'), "holds a space"),
        (printing('{"token": "t", "expirationTimestamp": "hunter2"}'), "status.expirationTimestamp"),
        (printing('{"clientKeyData": "hunter2"}'), "only one of"),
        (printing('{"clientKeyData": "hunter2", "clientCertificateData": "x"}'), "holds no certificate"),
    ],
)
async def test_a_bad_plugin_is_explained_and_given_a_rest(
    plugin, authenticator, script, message, monkeypatch
):
    monkeypatch.setattr(exec_plugin.ExecPlugin, "pause", 30)
    monkeypatch.setattr("standfast.client.config.auth.redact", str)  # the message must be clean by itself
    plugin.run_script(script)
    for _ in range(3):
        with pytest.raises(CredentialsError, match=message) as caught:
            await authenticator.current()
    assert str(plugin.path) in str(caught.value) and "hunter2" not in str(caught.value)
    assert len(plugin.calls) == 1


async def test_a_plugin_with_a_wrong_interpreter(plugin, authenticator):
    plugin.path.write_text("#!/bin/sh\r\n")
    with pytest.raises(CredentialsError, match=r"cannot start.*#! line"):
        await authenticator.current()


async def test_a_plugin_that_hangs_is_killed_with_its_children(plugin, authenticator, lifeline, skip_ahead):
    plugin.run_script('exec >"$here/lifeline"; sleep 30 & echo up; wait')
    caller = asyncio.create_task(authenticator.current())
    assert await asyncio.to_thread(lifeline) == b"up\n"
    skip_ahead(61)
    with pytest.raises(CredentialsError, match="did not finish within 60 s"):
        await caller
    assert lifeline() == b""


async def test_a_child_that_keeps_the_pipes_open_holds_nothing_up(plugin, authenticator):
    plugin.run_script('sleep 30 & echo $! >"$here/browser"; cat "$here/answer"')
    plugin.answer(token="prompt")
    try:
        assert await asyncio.wait_for(token_of(authenticator), 10) == "prompt"
    finally:
        os.kill(int((plugin.folder / "browser").read_text()), signal.SIGKILL)


def test_a_running_plugin_ends_with_the_process(kubeconfig, plugin, lifeline):
    plugin.run_script('exec >"$here/lifeline"; echo up; exec sleep 30')
    code = LOAD + "loop = asyncio.new_event_loop(); task = loop.create_task(current()); "
    code += "loop.run_until_complete(asyncio.sleep(0)); sys.stdin.read()"
    command = [sys.executable, "-c", code, kubeconfig(user=plugin.user())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert lifeline() == b"up\n"
        process.communicate(timeout=10)
    assert lifeline() == b""


@pytest.mark.parametrize(("mode", "token"), [("IfAvailable", "typed"), ("Never", "nothing")])
def test_a_terminal_reaches_the_plugin_if_its_mode_allows(kubeconfig, plugin, mode, token):
    plugin.run_script("echo Code: >&2; read code; " + printing("""{"token": "'${code:-nothing}'"}"""))
    code = LOAD + "print(asyncio.run(current()).headers[0][1])"
    command = [sys.executable, "-c", code, kubeconfig(user=plugin.user(interactiveMode=mode))]
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "r+b", buffering=0) as person, os.fdopen(terminal, "rb"):
        person.write(b"typed\n")
        output = subprocess.check_output(command, stdin=terminal, stderr=terminal, timeout=60, text=True)
        assert b"Code:" in person.read(1000)
    assert output == f"Bearer {token}\n"
    assert plugin.calls[0]["spec"]["interactive"] == (mode != "Never")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "no-such-plugin", "installHint": "Ask IT.\n"}, "no-such-plugin is not on PATH. Ask IT."),
        ({"command": "./config"}, "is no executable file"),
        ({"command": ""}, "has no command"),
        ({"apiVersion": f"{V1}alpha1"}, f"Use {V1} or"),
        ({"interactiveMode": None}, "needs an interactiveMode"),
        ({"interactiveMode": "Sometimes"}, r"line \d+: .*'Sometimes'"),
        ({"interactiveMode": "Always"}, "no terminal"),
        ({"env": [{"name": "A=b"}]}, "needs a name"),
    ],
)
def test_a_plugin_that_could_never_run_is_refused_at_once(kubeconfig, plugin, settings, message):
    with pytest.raises(UsageError, match=message):
        load_config(kubeconfig(user=plugin.user(**settings)))
