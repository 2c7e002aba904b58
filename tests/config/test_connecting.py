"""Each way of connecting, through the client and to a real API server."""

import asyncio
import base64
from urllib.parse import urlsplit

import pytest

from standfast.client import Client, Forbidden, Unavailable
from standfast.kinds.authentication_v1 import SelfSubjectReview
from standfast.kinds.core_v1 import Namespace
from standfast.support.errors import UsageError
from standfast.testing.plane.flags import unused_port
from tests.config.certificates import Issued, data
from tests.config.proxies import Gateway, http_connect, socks5, tunnel

ROOT = Issued("root")


@pytest.fixture
def cluster(plane):
    return {"server": plane.server, "certificate-authority-data": data(plane.ca_file.read_bytes())}


@pytest.fixture
def admin(plane):
    """The paths of a certificate and a key that the API server accepts."""
    return plane.ca_file.with_name("admin.crt"), plane.ca_file.with_name("admin.key")


@pytest.fixture
async def gateway(plane, tmp_path):
    tls = Issued("gateway", ROOT, hosts=["127.0.0.1"]).server_context(tmp_path, clients=ROOT)
    async with Gateway(plane, tls) as running:
        running.cluster = {"server": running.url, "certificate-authority-data": data(ROOT.certificate)}
        yield running


async def ask_who(client):
    return (await client.create(SelfSubjectReview())).status.user_info


async def who(path=None, **options):
    async with Client(path, **options) as client:
        return await ask_who(client)


async def lists(client):
    return "default" in [namespace.metadata.name for namespace in await client.list(Namespace)]


async def test_a_client_certificate(kubeconfig, cluster, admin):
    certificate, key = admin
    in_files = {"client-certificate": str(certificate), "client-key": str(key)}
    inline = {f"{name}-data": data(path.read_bytes()) for name, path in zip(in_files, admin, strict=True)}
    for user in (in_files, inline):
        assert (await who(kubeconfig(cluster, user))).username == "admin"


async def test_a_plugin_with_a_token(kubeconfig, cluster, plugin, plane):
    plugin.answer(token=plane.token)
    assert (await who(kubeconfig(cluster, plugin.user()))).username == "admin"


async def test_a_plugin_with_a_certificate(kubeconfig, cluster, plugin, admin):
    plugin.answer(clientCertificateData=admin[0].read_text(), clientKeyData=admin[1].read_text())
    assert (await who(kubeconfig(cluster, plugin.user()))).username == "admin"


async def test_a_failing_plugin_reaches_the_caller(kubeconfig, cluster, plugin):
    plugin.run_script("exit 3")
    with pytest.raises(Forbidden, match="login failed with exit status 3"):
        await who(kubeconfig(cluster, plugin.user()))


async def test_in_a_pod_whose_token_is_replaced(pod, plane, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(plane.server).port))
    (pod / "ca.crt").write_bytes(plane.ca_file.read_bytes())
    async with Client() as client:
        with pytest.raises(Forbidden, match="refuses the credentials"):
            await ask_who(client)
        (pod / "token").write_text(plane.token)
        assert (await ask_who(client)).username == "admin"


async def test_impersonation(kubeconfig, cluster, plane):
    extra = {"example.com/scopes": ["read", "write"]}
    user = {"token": plane.token, "as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    info = await who(kubeconfig(cluster, user))
    assert (info.username, info.uid, info.extra) == ("zoë", "7", extra)
    assert info.groups == ["a", "b", "system:authenticated"]


async def test_tls_server_name_is_the_name_that_is_checked(kubeconfig, cluster, plane):
    user = {"token": plane.token}
    assert (await who(kubeconfig(cluster | {"tls-server-name": "localhost"}, user))).username == "admin"
    with pytest.raises(Unavailable, match=r"not trusted.*other\.test"):
        await who(kubeconfig(cluster | {"tls-server-name": "other.test"}, user), timeout=0.5)


def behind_proxy(cluster):
    """Only a proxy knows this name."""
    return cluster | {"server": "https://cluster.test:6443", "tls-server-name": "localhost"}


async def test_an_http_proxy_from_the_environment(kubeconfig, cluster, plane, monkeypatch):
    async with tunnel(plane, http_connect) as (port, asked):
        monkeypatch.setenv("HTTPS_PROXY", f"me:p%40s%C3%9F@127.0.0.1:{port}")
        assert (await who(kubeconfig(behind_proxy(cluster), {"token": plane.token}))).username == "admin"
    assert asked[0].startswith("CONNECT cluster.test:6443 ")
    assert base64.b64encode("me:p@sß".encode()).decode() in asked[0] and plane.token not in asked[0]


async def test_an_https_proxy(kubeconfig, cluster, plane, tmp_path):
    tls = Issued("proxy", ROOT, hosts=["127.0.0.1"]).server_context(tmp_path)
    cluster["certificate-authority-data"] = data(plane.ca_file.read_bytes() + ROOT.certificate)
    async with tunnel(plane, http_connect, tls) as (port, asked):
        path = kubeconfig(
            behind_proxy(cluster) | {"proxy-url": f"https://127.0.0.1:{port}"}, {"token": plane.token}
        )
        assert (await who(path, timeout=3)).username == "admin"
    assert asked[0].startswith("CONNECT cluster.test:6443 ")


async def test_a_socks5_proxy(kubeconfig, cluster, plane):
    async with tunnel(plane, socks5) as (port, asked):
        proxied = behind_proxy(cluster) | {"proxy-url": f"socks5://me:p%40ss@127.0.0.1:{port}"}
        assert (await who(kubeconfig(proxied, {"token": plane.token}))).username == "admin"
    assert asked == ["me:p@ss@cluster.test:6443"]


@pytest.mark.parametrize("password", ["secret%C3%9F", "secret" * 50])
async def test_a_password_that_socks_cannot_carry(kubeconfig, cluster, password):
    proxied = cluster | {"proxy-url": f"socks5://me:{password}@127.0.0.1:{unused_port()}"}
    with pytest.raises(UsageError, match="at most 255 characters") as raised:
        await who(kubeconfig(proxied, {}))
    assert "secret" not in str(raised.value)


async def test_a_token_file_replaced_under_a_path_prefix_costs_no_request(kubeconfig, gateway, tmp_path):
    def rotate_to(token):
        (tmp_path / "token").write_text(token)
        gateway.admitted = {token}

    rotate_to("old")
    async with Client(kubeconfig(gateway.cluster, {"tokenFile": "token"})) as client:
        assert await lists(client)
        rotate_to("new")
        assert await lists(client)
    assert gateway.callers == ["old", "old", "new"]


async def test_a_plugins_new_certificate_gets_a_new_connection(kubeconfig, gateway, plugin):
    async with Client(kubeconfig(gateway.cluster, plugin.user())) as client:
        for name in ("old", "new"):
            issued = Issued(name, ROOT)
            plugin.answer(
                clientCertificateData=issued.certificate.decode(), clientKeyData=issued.key.decode()
            )
            gateway.admitted = {name}
            assert await lists(client)
    assert gateway.callers == ["old", "old", "new"]


async def test_a_server_without_tls_is_named_to_its_proxy_in_each_request(kubeconfig):
    async def answer(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b'HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\n{"metadata": {}}')
        writer.close()

    asked = []
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as proxy:
        url = f"http://me:secret@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with Client(kubeconfig({"server": "http://cluster.test/k8s", "proxy-url": url}, {})) as client:
            await client.get(Namespace, "default")
    first, *headers = asked[-1].splitlines()
    assert first == "GET http://cluster.test:80/k8s/api/v1/namespaces/default HTTP/1.1"
    assert {"Host: cluster.test", "Proxy-Authorization: Basic bWU6c2VjcmV0"} <= set(headers)


@pytest.mark.parametrize(
    ("scheme", "reply", "said"),
    [
        ("http", b"HTTP/1.1 407 Who are you\r\n\r\n", r"the proxy refuses .*HTTP 407"),
        ("socks5", b"\x05\xff", "the proxy refuses"),
        ("http", None, "the proxy for .* is unreachable"),
        ("socks5", None, "the proxy for .* is unreachable"),
    ],
)
async def test_trouble_with_a_proxy_is_named_as_that(kubeconfig, cluster, scheme, reply, said):
    async def refuse(reader, writer):
        await reader.read(1000)
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        url = (
            f"{scheme}://me:secret@127.0.0.1:{proxy.sockets[0].getsockname()[1] if reply else unused_port()}"
        )
        with pytest.raises(Unavailable, match=said) as raised:
            await who(kubeconfig(behind_proxy(cluster) | {"proxy-url": url}, {}), timeout=5)
    assert "secret" not in str(raised.value)
