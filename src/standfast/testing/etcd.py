"""Real etcd members on loopback, started the way that a user's Pods or units would start them."""

import asyncio
import base64
import contextlib
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import aiohttp

from standfast.client import Client
from standfast.kinds.core_v1 import ConfigMap
from standfast.process import ChildProcess
from standfast.support.certificates import Authority
from standfast.testing.plane.control_plane import clean_environment
from standfast.testing.plane.flags import LOOPBACK, unused_port
from standfast.testing.replica import eventually


class EtcdMembers:
    """`close` kills them all. With an authority, peers and clients alike must show certificates."""

    def __init__(self, program: Path, folder: Path, authority: Authority | None = None) -> None:
        self.running: dict[str, ChildProcess] = {}
        self.tls_flags: dict[str, str] = {}
        self._program = program
        self._folder = folder
        self._urls: dict[str, tuple[str, str]] = {}
        self._tls: ssl.SSLContext | None = None
        self._starts = 0
        folder.mkdir(parents=True, exist_ok=True)
        if authority:
            self._use_tls(authority)

    def close(self) -> None:
        for process in self.running.values():
            process.kill()

    def entry(self, name: str) -> dict[str, str]:
        """As it stands in `spec.members`."""
        if name not in self._urls:
            base = f"{'https' if self._tls else 'http'}://{LOOPBACK}"
            self._urls[name] = f"{base}:{unused_port()}", f"{base}:{unused_port()}"
        return {"name": name, "peerURL": self._urls[name][0], "clientURL": self._urls[name][1]}

    async def bootstrap(self, name: str) -> None:
        _, peer, client = self.entry(name).values()
        urls = {"ETCD_INITIAL_ADVERTISE_PEER_URLS": peer, "ETCD_ADVERTISE_CLIENT_URLS": client}
        self.start({"ETCD_NAME": name, "ETCD_INITIAL_CLUSTER": f"{name}={peer}", **urls})
        await eventually(lambda: self.put(name, "started"), f"etcd member {name} to start")

    def start(self, settings: Mapping[str, str]) -> None:
        """With an empty data directory."""
        self._starts += 1
        name = settings["ETCD_NAME"]
        own = {
            "ETCD_DATA_DIR": str(self._folder / f"{name}-{self._starts}"),
            "ETCD_LISTEN_PEER_URLS": settings["ETCD_INITIAL_ADVERTISE_PEER_URLS"],
            "ETCD_LISTEN_CLIENT_URLS": settings["ETCD_ADVERTISE_CLIENT_URLS"],
            **{f"ETCD_{flag}": value for flag, value in self.tls_flags.items()},
            **{f"ETCD_PEER_{flag}": value for flag, value in self.tls_flags.items()},
        }
        log = self._folder / f"{name}.log"
        environment = clean_environment() | own | dict(settings)
        self.running[name] = ChildProcess([self._program], stdout=log, stderr=log, env=environment)

    async def start_when_published(self, client: Client, membership: str) -> None:
        """Starts each member once, when its ConfigMap appears. Runs until cancelled."""
        async with contextlib.aclosing(client.watch(ConfigMap)) as changes:
            async for change in changes:
                settings = change.object.data or {}
                name = settings.get("ETCD_NAME")
                is_for_us = change.object.metadata.name == f"{membership}-{name}"
                if is_for_us and change.type != "DELETED" and name not in self.running:
                    self.start(settings)

    async def ask(self, name: str, route: str, request: object = None) -> dict[str, Any] | None:
        """That member's answer, or `None` for any failure."""
        url = f"{self.entry(name)['clientURL']}/v3/{route}"
        with contextlib.suppress(aiohttp.ClientError, OSError, asyncio.TimeoutError):
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(2)) as session,
                session.post(url, json=request or {}, ssl=self._tls or True) as response,
            ):
                return dict(await response.json()) if response.status == 200 else None
        return None

    async def put(self, name: str, key: str) -> bool:
        """Whether the write was acknowledged."""
        return bool(await self.ask(name, "kv/put", {"key": base64.b64encode(key.encode()).decode()}))

    async def roles(self, name: str) -> dict[str, str]:
        """Each member's role, as that member sees it. One that has not started goes by its peer URL."""
        listing = await eventually(lambda: self.ask(name, "cluster/member/list"), f"{name} to list members")
        return {
            each.get("name") or each["peerURLs"][0]: "learner" if each.get("isLearner") else "voter"
            for each in listing["members"]
        }

    def _use_tls(self, authority: Authority) -> None:
        # The gateway shows the member's own certificate to the member, so it must do for a client too.
        certificate, key = authority.issue_for_loopback_server(also_client=True)
        files = {"TRUSTED_CA_FILE": authority.certificate, "CERT_FILE": certificate, "KEY_FILE": key}
        for flag, content in files.items():
            (self._folder / flag).write_bytes(content)
            self.tls_flags[flag] = str(self._folder / flag)
        self.tls_flags["CLIENT_CERT_AUTH"] = "true"
        self._tls = ssl.create_default_context(cafile=self.tls_flags["TRUSTED_CA_FILE"])
        self._tls.load_cert_chain(self.tls_flags["CERT_FILE"], self.tls_flags["KEY_FILE"])
