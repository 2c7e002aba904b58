"""Writes as the API server itself recorded them."""

import json
import uuid

from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually


class Writes:
    """The writes of operators in one namespace, apart from those to their lock."""

    def __init__(self, audit_log, client, namespace):
        self._file = audit_log.open()
        self._file.seek(0, 2)
        self._client = client
        self._namespace = namespace
        self._unfinished = ""

    def close(self):
        self._file.close()

    async def take(self):
        """Those since the last call, as in "patch widgets/status one 200"."""
        # A write is logged just after its answer, so wait for a later one of our own.
        marker = f"marker-{uuid.uuid4().hex}"
        await self._client.create(ConfigMap(metadata=ObjectMeta(name=marker)), dry_run=True)
        records = []

        def has_marker():
            *lines, self._unfinished = (self._unfinished + self._file.read()).split("\n")
            records.extend(json.loads(line) for line in lines if self._namespace in line)
            return any(record["objectRef"].get("name") == marker for record in records)

        await eventually(has_marker, "the audit log")
        return [
            _summary(record) for record in records if record.get("userAgent", "").startswith("standfast/")
        ]


def _summary(record):
    target = record["objectRef"]
    resource = "/".join(filter(None, (target["resource"], target.get("subresource"))))
    return f"{record['verb']} {resource} {target.get('name', '')} {record['responseStatus']['code']}"
