"""One etcd cluster and its EtcdMembership, as a user handles them."""

import asyncio
import base64
import itertools

from standfast.controllers.etcd import EtcdMembership
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import Secret
from standfast.kinds.events_v1 import Event
from standfast.support.certificates import Authority
from standfast.support.waiting import running
from standfast.testing.etcd import EtcdMembers
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.widgets import ready_of


def voters(names):
    return dict.fromkeys(names, "voter")


def manifest(spec, name="main"):
    return {
        "apiVersion": "standfast.dev/v1alpha1",
        "kind": "EtcdMembership",
        "metadata": {"name": name},
        "spec": spec,
    }


class Site:
    def __init__(self, plane, client, folder, name, tls):
        self.name = name
        self.authority = Authority() if tls else None
        self.etcd = EtcdMembers(plane.binary("etcd"), folder / name, self.authority)
        self.acknowledged = set()
        self._client = client

    def close(self):
        self.etcd.close()

    def starting_members(self):
        return running(self.etcd.start_when_published(self._client, self.name))

    async def store_certificate(self, signer=None):
        certificate, key = (signer or self.authority).issue_for_client("controller", "etcd")
        data = {"ca.crt": self.authority.certificate, "tls.crt": certificate, "tls.key": key}
        await self._client.apply(Secret(metadata=ObjectMeta(name=self.name), data=data))

    async def ask_for(self, members):
        spec = {"members": [self.etcd.entry(each) if isinstance(each, str) else each for each in members]}
        tls = {"tls": {"secretName": self.name}} if self.authority else {}
        await self._client.apply(manifest(spec | tls, self.name))

    async def becomes(self, reason="Reconciled", timeout=40):
        return await settled(self._client, self.name, reason, EtcdMembership, timeout)

    async def says(self, reason):
        return ready_of(await self.becomes(reason)).message

    async def shows(self, condition, what="the status", timeout=30):
        async def look():
            status = (await self._client.get(EtcdMembership, self.name)).status
            return status.members and condition(status) and status

        return await eventually(look, what, timeout)

    async def scale_to(self, names):
        await self.ask_for(names)
        status = (await self.becomes()).status
        assert await self.etcd.roles(next(each.name for each in status.members if each.leader)) == voters(
            names
        )
        return status

    async def events(self):
        events = [each for each in await self._client.list(Event) if each.regarding.name == self.name]
        return [
            each.note.removeprefix("Had etcd ") for each in sorted(events, key=lambda each: each.event_time)
        ]

    async def keep_writing(self):
        for number in itertools.count():
            names = list(self.etcd.running)
            if await self.etcd.put(names[number % len(names)], key := f"key-{number}"):
                self.acknowledged.add(key)
            await asyncio.sleep(0.02)

    async def keys(self, member):
        everything = {"key": "AA==", "range_end": "AA==", "keys_only": True}
        answer = await eventually(lambda: self.etcd.ask(member, "kv/range", everything))
        return {base64.b64decode(each["key"]).decode() for each in answer["kvs"]}
