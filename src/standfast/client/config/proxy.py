"""Chooses the proxy for a server, by the rules that Go programs such as kubectl follow."""

import ipaddress
import os
import re
from urllib.parse import unquote, urlsplit

from standfast.support.errors import UsageError
from standfast.support.redaction import note_secret

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def choose_proxy(server: str, proxy_url: str = "") -> str | None:
    """`proxy_url` if given, else what the environment says. The result always has a port."""
    if proxy_url:
        return _normalise(proxy_url, "proxy-url")
    url = urlsplit(server)
    variable = f"{url.scheme.upper()}_PROXY"
    proxy, host = _from_environment(variable), url.hostname or ""
    if not proxy or _is_loopback(host):
        return None
    port = url.port or _DEFAULT_PORTS[url.scheme]
    if any(_exempts(rule.strip(), host, port) for rule in _from_environment("NO_PROXY").lower().split(",")):
        return None
    return _normalise(proxy if "://" in proxy else f"http://{proxy}", variable)


def _from_environment(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _normalise(proxy: str, origin: str) -> str:
    try:
        url = urlsplit(proxy)
        port = url.port or _DEFAULT_PORTS.get(url.scheme)
    except ValueError:
        port = None
    if (
        not port
        or url.scheme not in _DEFAULT_PORTS
        or not url.hostname
        or "@" in url.path + url.query + url.fragment
    ):
        raise UsageError(
            f"{origin} is no proxy address. Write http://, https:// or socks5://, then HOST:PORT, "
            "and percent-encode a password."
        )
    note_secret(url.password or "")
    note_secret(unquote(url.password or ""))
    # In Go both spellings leave name resolution to the proxy.
    scheme = "socks5" if url.scheme == "socks5h" else url.scheme
    return f"{scheme}://{re.sub(r':[0-9]*$', '', url.netloc)}:{port}"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _exempts(rule: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers the server."""
    if rule == "*":
        return True
    address = _address(host)
    if "/" in rule:
        try:
            return address is not None and address in ipaddress.ip_network(rule, strict=False)
        except ValueError:
            return False
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", rule):
        if int(with_port[2]) != port:
            return False
        rule = with_port[1].strip("[]")
    if address:
        return address == _address(rule)
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return bool(rule) and (host == rule or host.endswith(f".{rule}"))
