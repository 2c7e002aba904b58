"""Which listening sockets are a Pod's own. Pods share the host's network, so an address does not tell."""

import contextlib
import struct
from collections.abc import Collection, Iterator
from ipaddress import IPv6Address, ip_address
from pathlib import Path

from standfast.node.state import PROC, process_stat

_LISTENING = "0A"


def own_addresses(port: int, pod_ip: str, sessions: Collection[int]) -> list[str]:
    """The loopback addresses at which a process of those sessions, and no other, would answer on `port`."""
    listeners = list(_listeners(port))
    own = set(_open_files(sessions)) if listeners else set()

    def is_own(address: str) -> bool:
        # The kernel prefers the most exact match.
        for bound in (address, "::" if ":" in address else "0.0.0.0", "::"):
            if sockets := {socket for host, socket in listeners if host == bound}:
                return sockets <= own
        return False

    candidates = dict.fromkeys([pod_ip, "127.0.0.1", "::1"])
    return [each for each in candidates if ip_address(each).is_loopback and is_own(each)]


def _listeners(port: int) -> Iterator[tuple[str, str]]:
    """Each one's address, and what a descriptor for it links to."""
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError), (PROC / "net" / table).open() as rows:
            for _, local, _, state, *rest in map(str.split, rows):
                if state == _LISTENING and local.endswith(f":{port:04X}"):
                    yield _address(local.partition(":")[0]), f"socket:[{rest[5]}]"


def _address(text: str) -> str:
    """The kernel prints it as 32-bit words in the machine's byte order."""
    address = ip_address(
        b"".join(struct.pack("=I", *word) for word in struct.iter_unpack(">I", bytes.fromhex(text)))
    )
    return str(address.ipv4_mapped or address if isinstance(address, IPv6Address) else address)


def _open_files(sessions: Collection[int]) -> Iterator[str]:
    for process in PROC.glob("[0-9]*"):
        descriptors: list[Path] = []
        with contextlib.suppress(OSError):
            if int(process_stat(int(process.name))[3]) in sessions:
                descriptors = list((process / "fd").iterdir())
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                yield str(descriptor.readlink())
