"""Plain JSON requests, so that what these tests see has passed through none of the code under test."""

import json
import ssl
import urllib.error
import urllib.request


class Refused(Exception):
    pass


class RawApi:
    def __init__(self, plane):
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=plane.ca_file))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        self._plane = plane

    def send(self, method, path, body=None, accept="application/json"):
        headers = {
            "Accept": accept,
            "Authorization": f"Bearer {self._plane.token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._plane.server + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=30) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(f"{error.code} {error.read().decode()}") from None

    def get(self, path):
        return self.send("GET", path)

    def try_out(self, path, body):
        """The object as the server would store it."""
        return self.send("POST", f"{path}?dryRun=All", body)
