import pytest

from standfast.client.config.proxy import choose_proxy
from standfast.support.errors import UsageError


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "api.corp.test", False),
        ("", "localhost", True),
        ("", "127.8.0.1", True),
        ("", "[::1]", True),
        ("*", "api.corp.test", True),
        ("other.test, CORP.test", "api.corp.test", True),
        ("corp.test", "corp.test", True),
        ("corp.test", "megacorp.test", False),
        (".corp.test", "corp.test", False),
        ("*.corp.test", "api.corp.test", True),
        ("corp.test:6443", "corp.test", True),
        ("corp.test:443", "corp.test", False),
        ("192.0.2.9/24", "192.0.2.1", True),
        ("192.0.2.0/25,nonsense/8", "192.0.2.200", False),
        ("192.0.2.0/24", "api.corp.test", False),
        ("192.0.2.1", "192.0.2.1", True),
        ("2.1", "192.0.2.1", False),
        ("2001:db8::/32", "[2001:db8::1]", True),
        ("2001:db8:0::1", "[2001:db8::1]", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]", True),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert choose_proxy(f"https://{host}:6443") == (None if direct else "http://proxy.test:3128")


def test_each_scheme_has_its_variable_and_capitals_win(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://all")
    monkeypatch.setenv("http_proxy", "http://small")
    monkeypatch.setenv("HTTP_PROXY", "https://capital/")
    assert choose_proxy("https://cluster.test:443") is None
    assert choose_proxy("http://cluster.test:80") == "https://capital:443"


def test_proxy_url_overrides_every_exemption(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    assert choose_proxy("https://127.0.0.1:6443", "socks5h://a:b@[::1]") == "socks5://a:b@[::1]:1080"


@pytest.mark.parametrize(
    "proxy", ["ftp://a:21", "http://", "http://a:b", "http://[", "http://a:12/hunter2@b"]
)
def test_a_bad_variable_is_named(monkeypatch, proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    with pytest.raises(UsageError, match=r"^HTTPS_PROXY is no proxy address"):
        choose_proxy("https://cluster.test:443")
