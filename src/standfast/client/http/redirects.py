"""Where a redirect leads, by the rules of Go's HTTP client, on which kubectl stands."""

import dataclasses
import ssl
from typing import NamedTuple

from yarl import URL

from standfast.client.config.auth import Credentials
from standfast.client.config.loading import ClusterConfig
from standfast.client.config.proxy import choose_proxy
from standfast.client.errors import ApiError, Forbidden, Unavailable
from standfast.client.http.request import Request
from standfast.client.http.route import Route

REDIRECTS = frozenset({301, 302, 303, 307, 308})

_KEEP_THE_METHOD = (307, 308)
_MOST_REQUESTS = 10


class Hop(NamedTuple):
    url: URL
    route: Route
    detour: Route | None  # the same, where the server's own connections do not lead there
    tls: ssl.SSLContext | None
    gets_credentials: bool
    number: int

    def lacks_credentials(self, request: Request, status: int) -> ApiError:
        return Forbidden(
            f"Cannot {request.action}: the server redirects to {self.url.origin()}, which wants credentials. "
            "They are not passed on to another host. If you trust it, make it the kubeconfig's server.",
            status=status,
        )


def next_hop(
    config: ClusterConfig,
    credentials: Credentials,
    request: Request,
    last: Hop | None,
    status: int,
    location: bytes,
) -> Hop:
    def refused(why: str) -> ApiError:
        return Unavailable(
            f"Cannot {request.action}: the server redirects {why}. Put the API server's own address in the "
            "kubeconfig.",
            status=status,
        )

    home = URL(config.server, encoded=True)
    here = last.url if last else URL(config.server + request.target, encoded=True)
    number = last.number + 1 if last else 1
    try:
        url = here.join(URL(location.decode()))
        origin = url.origin()
    except ValueError:
        raise refused("to something that is no address") from None
    if url.scheme not in ("https", here.scheme):
        raise refused(f"to {origin}, which is not HTTPS")
    if request.method != "GET" and status not in _KEEP_THE_METHOD:
        # Go would send a GET in its place, whose answer would pass for that of a write.
        raise refused(f"to {origin} with HTTP {status}, which would turn this write into a read")
    if number >= _MOST_REQUESTS:
        raise refused(f"{number} times in a row")

    is_home = (url.scheme, url.host, url.port) == (home.scheme, home.host, home.port)
    proxy = config.proxy_url or choose_proxy(str(origin))
    route = Route(dataclasses.replace(config, server=str(origin), proxy_url=proxy))
    tls = (credentials.tls or ssl.create_default_context()) if url.scheme == "https" else None
    is_kin = f".{url.host}".endswith(f".{home.host}")  # the same host on any port, or a subdomain
    gets_credentials = is_kin and (last is None or last.gets_credentials)
    return Hop(url, route, None if is_home else route, tls, gets_credentials, number)
