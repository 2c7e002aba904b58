"""Whether a process in this Pod still lives, which a lock that is never renewed cannot show.

Each binds a name among Linux's abstract sockets. A Pod's containers share those names, no file is needed, and
the kernel frees the name however the process ends. Nothing is sent or read.
"""

import contextlib
import hashlib
import socket


def show_presence(identity: str) -> socket.socket:
    """Until the socket is closed."""
    mark = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    with contextlib.suppress(OSError):  # where there are no such names, nobody is found to be gone
        mark.bind(_address(identity))
    return mark


def is_gone(identity: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(_address(identity))
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False


def _address(identity: str) -> str:
    return f"\0standfast/{hashlib.sha256(identity.encode(errors='replace')).hexdigest()}"
