"""A script that fetches conda-forge's packages: `download.py VERSION FOLDER SPEC...` fills FOLDER/prefix.

VERSION is the one that the first SPEC asks for.

It reports on stdout, one JSON object to a line. It is a process of its own because rattler's threads can be
neither interrupted nor unloaded, and so that the caller may already be running an event loop.
"""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

from rattler import Client, Gateway, RepoDataRecord, Subdir, VirtualPackage, install, solve
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter
from rattler.networking.middleware import RetryMiddleware

_CHANNEL = "conda-forge"
_UNUSED_DEPENDENCY = "kubernetes-node"  # the kubelet and its companions


def _report(**fields: object) -> None:
    # One write, as rattler reports from several threads.
    os.write(sys.stdout.fileno(), json.dumps(fields).encode() + b"\n")


class _Reporter(InstallerReporter):
    def __init__(self, records: list[RepoDataRecord]) -> None:
        self._total = sum(record.size or 0 for record in records)
        self._received = [0] * len(records)
        _report(received=0, total=self._total)

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        _report(received=sum(self._received), total=self._total)


async def _download(version: str, folder: Path, specs: list[str]) -> None:
    client = Client([RetryMiddleware(2)])
    gateway = Gateway(cache_dir=folder / "index", client=client)
    try:
        records = await solve([_CHANNEL], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    except SolverError:
        versions = await _available_versions(gateway, specs[0].split()[0])
        if any(not version or f"{available}.".startswith(f"{version}.") for available in versions):
            raise
        _report(versions=versions)
        return
    records = [record for record in records if record.name.normalized != _UNUSED_DEPENDENCY]
    await install(
        records,
        target_prefix=folder / "prefix",
        cache_dir=folder / "packages",
        client=client,
        execute_link_scripts=False,
        reporter=_Reporter(records),  # type: ignore[abstract]  # the other callbacks default to nothing
    )
    _report(done=True)


async def _available_versions(gateway: Gateway, package: str) -> list[str]:
    found = await gateway.query([_CHANNEL], [Subdir.current()], [package], recursive=False)
    versions = sorted(record.version for records in found for record in records)
    return list(dict.fromkeys(str(version) for version in versions))


def _one_line(error: Exception) -> str:
    """What failed and the root cause, without the chain between them."""
    chain = [" ".join(link.split()) for link in str(error).split("Caused by:")]
    text = ": ".join(dict.fromkeys([chain[0], chain[-1]])) or type(error).__name__
    return re.sub(r"://[^/\s]*@", "://", text)  # a proxy's URL may hold a password


if __name__ == "__main__":
    try:
        asyncio.run(_download(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:
        _report(failure=_one_line(error))
        sys.exit(1)
