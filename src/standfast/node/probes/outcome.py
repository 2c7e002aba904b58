"""What the HTTP, TCP and gRPC probes share."""

import enum
import errno
import os
import socket
import ssl
from typing import NamedTuple


class Result(enum.Enum):
    SUCCESS = enum.auto()
    FAILURE = enum.auto()
    ERROR = enum.auto()  # the probe could not be made, and counts for nothing


class Outcome(NamedTuple):
    result: Result
    message: str = ""


class Refused(Exception):
    """Nothing listens at this address, so another may be tried. The text is the probe's failure message."""


class Target(NamedTuple):
    host: str
    port: int
    timeout: float
    deadline: float  # by the loop's clock

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def failed_connection(error: OSError, message: str) -> Outcome:
    if error.errno == errno.ECONNREFUSED:
        raise Refused(message) from error
    return Outcome(Result.FAILURE, message)


def describe_dial(error: OSError, address: str) -> str:
    """In the words of Go's dialer, which are what people search for."""
    if isinstance(error, ssl.SSLError):
        return f"tls: handshake with {address} failed: {error.reason}"
    if isinstance(error, socket.gaierror):
        return f"dial tcp {address}: no such host"
    if isinstance(error, TimeoutError):
        return f"dial tcp {address}: i/o timeout"
    cause = os.strerror(error.errno).lower() if error.errno else str(error) or "connection closed"
    return f"dial tcp {address}: connect: {cause}"
