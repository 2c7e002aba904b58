"""Which cluster is chosen, and what a request to it carries."""

import subprocess
import sys
import traceback

import pytest

from standfast.client.config.loading import load_config
from standfast.support.errors import UsageError
from standfast.support.redaction import redact


async def headers_of(config):
    return list((await config.authenticator.current()).headers)


def test_the_order_is_argument_variable_pod_home(kubeconfig, pod, monkeypatch):
    kubeconfig({"server": "https://home"}, at="home/.kube/config")
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig({"server": "https://variable"}, at="variable")))
    assert load_config(kubeconfig({"server": "https://argument"})).server == "https://argument:443"
    assert (load_config().server, load_config().in_cluster) == ("https://variable:443", False)
    monkeypatch.delenv("KUBECONFIG")
    assert (load_config().server, load_config().in_cluster) == ("https://192.0.2.1:443", True)
    assert load_config(context="dev").server == "https://home:443"
    (pod / "token").unlink()
    assert load_config().server == load_config("~/.kube/config").server == "https://home:443"


def test_a_mistyped_path_never_falls_back_to_another_cluster(kubeconfig, tmp_path, monkeypatch):
    kubeconfig(at="home/.kube/config")
    with pytest.raises(UsageError, match=r"Cannot read .*typo: No such file"):
        load_config(tmp_path / "typo")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "typo"))
    with pytest.raises(UsageError, match=r"KUBECONFIG names no file that exists: .*typo"):
        load_config()


def test_no_configuration_at_all():
    with pytest.raises(UsageError, match=r"Found no kubeconfig.*--kubeconfig"):
        load_config()


def test_a_pod_with_no_token(pod):
    (pod / "token").unlink()
    with pytest.raises(UsageError, match="automountServiceAccountToken"):
        load_config()


def test_an_ipv6_service_host_is_bracketed(pod, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "2001:db8::1")
    assert load_config().server == "https://[2001:db8::1]:443"


def test_a_pod_starts_without_yaml(pod):
    code = (
        "import sys, standfast.client.config.loading as c; c.load_config(); sys.exit('yaml' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_the_namespace_is_the_pods_then_the_contexts(kubeconfig, pod, monkeypatch):
    path = kubeconfig(namespace="team")
    assert load_config().namespace == load_config(path).namespace == "pod-namespace"
    (pod / "namespace").unlink()
    assert (load_config().namespace, load_config(path).namespace) == ("default", "team")
    monkeypatch.setenv("POD_NAMESPACE", "named")
    assert load_config(path).namespace == "named"


def test_calls_go_to_the_contexts_namespace_then_the_pods(kubeconfig, pod):
    assert load_config(kubeconfig(namespace="team")).default_namespace == "team"
    assert load_config(kubeconfig()).default_namespace == load_config().default_namespace == "pod-namespace"


async def test_a_user_that_is_not_defined_has_no_credentials(kubeconfig, caplog):
    path = kubeconfig(user={"token": "unused"})
    path.write_text(path.read_text().replace("user: dev", "user: root"))
    assert await headers_of(load_config(path)) == []
    assert "the user 'root', which is not defined" in caplog.text


@pytest.mark.parametrize(
    "text",
    [None, "", "contexts: [{name: a}]", "current-context: a\ncontexts: [{name: a, context: {cluster: b}}]"],
)
def test_in_a_pod_files_that_lead_nowhere_give_way_to_its_account(pod, tmp_path, monkeypatch, caplog, text):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    if text is not None:
        (tmp_path / "config").write_text(text)
    assert load_config().in_cluster
    assert "Using this Pod's service account" in caplog.text
    with pytest.raises(UsageError):
        load_config(context="a")


def test_in_a_pod_a_wrong_file_is_still_an_error(pod, tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        load_config(tmp_path / "config")
    (tmp_path / "config").write_text("current-context: a")
    with pytest.raises(UsageError, match="defines no context"):
        load_config(tmp_path / "config")


async def test_the_first_file_wins_and_entries_are_taken_whole(kubeconfig, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    first = kubeconfig({"server": "https://first"}, {"token": "first"}, at="first")
    second = kubeconfig({"tls-server-name": "second"}, {"as": "second"}, at="second")
    third = kubeconfig({"server": "https://third"}, at="third", name="other")
    third.write_text(third.read_text().replace("user: other", "user: dev"))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent::{tmp_path}/empty:{first}:{second}:{third}")
    config, other = load_config(), load_config(context="other")
    assert (config.server, config.tls_server_name) == ("https://first:443", None)
    assert other.server == "https://third:443"
    assert await headers_of(config) == await headers_of(other) == [("Authorization", "Bearer first")]


async def test_a_relative_path_starts_at_the_file_that_defines_it(kubeconfig, tmp_path, monkeypatch):
    (tmp_path / "context").write_text("contexts: [{name: dev, context: {cluster: dev, user: dev}}]")
    kubeconfig(user={"tokenFile": "secrets/token"}, at="users/config")
    (tmp_path / "users/secrets").mkdir()
    (tmp_path / "users/secrets/token").write_text("relative\r\n", encoding="utf-16")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "context:users/config")
    assert await headers_of(load_config()) == [("Authorization", "Bearer relative")]


async def test_names_that_look_like_numbers(tmp_path):
    (tmp_path / "config").write_text(
        "current-context: 1.10\n"
        "contexts: [{name: '1.10', context: {cluster: 010, user: no, namespace: 2024}}]\n"
        "clusters: [{name: '010', cluster: {server: 'https://a', extensions: null}}]\n"
        "users: [{name: no, user: {token: 0012e3}}]\n"
    )
    config = load_config(tmp_path / "config")
    assert (config.namespace, await headers_of(config)) == ("2024", [("Authorization", "Bearer 0012e3")])


@pytest.mark.parametrize(
    ("cluster", "server"),
    [
        ({"server": "https://rancher.test/k8s/clusters/c-1/"}, "https://rancher.test:443/k8s/clusters/c-1"),
        ({"server": "HTTPS://Cluster.test:6443/?a=b"}, "https://cluster.test:6443"),
        ({"server": "https://a.test/with space/é%2F"}, "https://a.test:443/with%20space/%C3%A9%2F"),
        ({"server": "https://bücher.test"}, "https://xn--bcher-kva.test:443"),
        ({"server": "https://[::1]:6443"}, "https://[::1]:6443"),
        ({"server": "localhost:8080"}, "http://localhost:8080"),
        ({"server": "cluster.test:6443", "insecure-skip-tls-verify": True}, "https://cluster.test:6443"),
    ],
)
def test_server_addresses(kubeconfig, cluster, server):
    assert load_config(kubeconfig(cluster)).server == server


def test_compression_can_be_turned_off(kubeconfig):
    assert not load_config(kubeconfig()).disable_compression
    assert load_config(kubeconfig({"disable-compression": True})).disable_compression


async def test_no_credentials_travel_over_plain_http(kubeconfig):
    config = load_config(kubeconfig({"server": "http://cluster.test"}, {"token": "private", "as": "jane"}))
    credentials = await config.authenticator.current()
    assert (credentials.headers, credentials.tls) == ((("Impersonate-User", "jane"),), None)


async def test_basic_authentication_and_impersonation(kubeconfig):
    user = {"username": "a", "password": "b", "as": "jane", "as-uid": "7", "as-groups": ["x", "y"]}
    user["as-user-extra"] = {"example.com/a b": ["1", "2"]}
    assert await headers_of(load_config(kubeconfig(user=user))) == [
        ("Authorization", "Basic YTpi"),
        ("Impersonate-User", "jane"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "x"),
        ("Impersonate-Group", "y"),
        ("Impersonate-Extra-example.com%2Fa%20b", "1"),
        ("Impersonate-Extra-example.com%2Fa%20b", "2"),
    ]


async def test_a_token_file_is_reread_each_minute_and_after_a_refusal(pod, skip_ahead):
    config = load_config()
    first = await config.authenticator.current()
    (pod / "token").write_text("second-token")
    assert await config.authenticator.current() is first
    skip_ahead(61)
    second = await config.authenticator.current()
    assert (second.headers, second.tls) == ((("Authorization", "Bearer second-token"),), first.tls)
    (pod / "token").write_text("third-token")
    assert config.authenticator.rejected(second)
    assert await headers_of(config) == [("Authorization", "Bearer third-token")]
    assert redact("third-token") == "[redacted]"


async def test_a_token_file_beats_token_and_a_failed_read_keeps_the_last(kubeconfig, tmp_path, skip_ahead):
    config = load_config(kubeconfig(user={"token": "inline", "tokenFile": "token"}))
    assert await headers_of(config) == [("Authorization", "Bearer inline")]
    for content in ("from-file", ""):
        (tmp_path / "token").write_text(content)
        skip_ahead(61)
        assert await headers_of(config) == [("Authorization", "Bearer from-file")]


@pytest.mark.parametrize("user", [{"token": "secret-token"}, {"username": "a", "password": "secret-word"}])
async def test_secrets_stay_out_of_reprs_and_logs(kubeconfig, user):
    config = load_config(kubeconfig({"proxy-url": "http://a:secret%21proxy@proxy.test"}, user))
    credentials = await config.authenticator.current()
    sent = credentials.headers[0][1].split()[1]
    assert "secret" not in repr(config) and sent not in repr(credentials)
    assert redact(f"{[*user.values()][-1]} {sent} secret!proxy") == "[redacted] [redacted] [redacted]"
    assert not config.authenticator.rejected(credentials)


@pytest.mark.parametrize(
    ("cluster", "user", "message"),
    [
        ({"server": ""}, {}, "has no server"),
        ({"server": "ftp://a"}, {}, "'ftp://a' is no address"),
        ({"server": "https://a:port"}, {}, "is no address"),
        ({"server": "https://<your cluster>"}, {}, "is no address"),
        ({"server": "https://a:hunter2@b"}, {}, "holds a user name"),
        ({"server": "https://a:hunter2/x@b"}, {}, "is no address"),
        ({"tls-server-name": "https://a"}, {}, "tls-server-name is no host name"),
        ({"proxy-url": "socks4://a:hunter2@b"}, {}, "proxy-url is no proxy address"),
        ({"insecure-skip-tls-verify": "hunter2"}, {}, r"line \d+: Expected `bool`"),
        ({}, {"token": ["hunter2"]}, r"line \d+: Expected `str`.*users\[0\].user.token"),
        ({}, {"token": "hunter2\nX-Other: 1"}, "token holds a space, a line break"),
        ({}, {"token": "hunter2", "username": "a"}, "both a token and a username"),
        ({}, {"tokenFile": "absent"}, "Cannot read .*absent"),
        ({}, {"as-groups": ["a"]}, "Set `as`"),
        ({}, {"as": "a\r\nX-Other: 1"}, "Impersonate-User holds a line break"),
        ({}, {"auth-provider": {"name": "gcp", "config": {"a": "hunter2"}}}, "gke-gcloud-auth-plugin"),
    ],
)
def test_a_bad_entry_names_the_file_and_the_cause(kubeconfig, cluster, user, message):
    path = kubeconfig(cluster, user)
    with pytest.raises(UsageError, match=message) as caught:
        load_config(path)
    assert str(path) in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("current-context: dev", "", "sets no current-context.*Defined: 'dev'"),
        ("current-context: dev", "current-context: prod", "has no context 'prod'. Defined: 'dev'"),
        ("cluster: dev", "cluster: prod", "needs a cluster 'prod'"),
        ("users:", "users:\n- name: dev", "two users named 'dev'"),
        ("contexts:", "other:", "defines no context"),
        ("kind: Config", "kind: Secret", "is no kubeconfig"),
    ],
)
def test_a_broken_structure(kubeconfig, before, after, message):
    path = kubeconfig()
    path.write_text(path.read_text().replace(before, after))
    with pytest.raises(UsageError, match=message):
        load_config(path)
