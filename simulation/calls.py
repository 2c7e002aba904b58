"""Requests and answers as they are on the wire."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl

_PATH = re.compile(
    r"/apis?/(?P<version>v1|[^/]+/[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"(?:/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?)?"
)


class Call(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    version: str = ""
    namespace: str = ""
    plural: str = ""
    name: str = ""
    subresource: str = ""
    body: bytes = b""

    @classmethod
    def parse(cls, message: bytes) -> "Call":
        head, _, body = message.partition(b"\r\n\r\n")
        return cls(*_parse_head(head), body)

    @property
    def is_watch(self) -> bool:
        return "watch" in self.query

    @property
    def is_write(self) -> bool:
        return self.method != "GET"

    def __str__(self) -> str:
        what = "/".join(filter(None, (self.plural, self.name, self.subresource))) or self.path
        return f"{'WATCH' if self.is_watch else self.method} {what}"


@functools.lru_cache(4096)
def _parse_head(head: bytes) -> tuple[str, str, dict[str, str], dict[str, str], str, str, str, str, str]:
    first, *lines = head.decode().split("\r\n")
    method, target, _ = first.split()
    path, _, query = target.partition("?")
    headers = dict(line.split(": ", 1) for line in lines)
    version, namespace, plural, name, subresource = (
        found.groups("") if (found := _PATH.fullmatch(path)) else [""] * 5
    )
    return method, path, dict(parse_qsl(query)), headers, version, namespace, plural, name, subresource


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    body: bytes

    @property
    def message(self) -> bytes:
        return b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (self.status, len(self.body), self.body)


STREAM_BEGINS = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAM_ENDS = b"0\r\n\r\n"


def event_in_stream(change: str, obj: bytes) -> bytes:
    line = b'{"type":"%b","object":%b}\n' % (change.encode(), obj)
    return b"%x\r\n%b\r\n" % (len(line), line)
