"""A Pod's own ServiceAccount token. Nothing can be mounted, so it comes as a kubeconfig."""

import asyncio
import contextlib
import logging
import os
import shutil
from collections.abc import AsyncIterator
from datetime import datetime
from pathlib import Path

import msgspec

from standfast.client.address import Key, object_path
from standfast.client.api import Api
from standfast.client.errors import ApiError
from standfast.client.http.request import Request
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse
from standfast.kinds.core_v1 import Pod
from standfast.node.pods.admission import Identity
from standfast.support import clock
from standfast.support.redaction import note_secret
from standfast.support.waiting import running

log = logging.getLogger("standfast.node")

_SERVICE_ACCOUNT = Kind("", "v1", "ServiceAccount", "serviceaccounts")
_CONFIG_MAP = Kind("", "v1", "ConfigMap", "configmaps")
_LIFETIME = 3600
_RETRY_PAUSE = 10.0


@contextlib.asynccontextmanager
async def pod_credentials(
    api: Api, pod: Pod, folder: Path, owner: Identity | None
) -> AsyncIterator[dict[str, str]]:
    def write(name: str, text: str) -> None:
        # The folder stays the agent's, so that a Pod cannot plant a link where root will write.
        folder.mkdir(0o711, exist_ok=True)
        fresh = folder / f".{name}"
        fresh.touch(0o600)
        fresh.write_text(text)
        if owner:
            os.chown(fresh, owner.uid, owner.gid)
        fresh.replace(folder / name)

    async def keep_fresh(pause: float) -> None:
        while True:
            await asyncio.sleep(pause)
            try:
                token, pause = await request_token(api, pod)
                write("token", token)
            except (ApiError, OSError) as error:
                log.warning("Cannot renew the token of the Pod %s. %s", pod.metadata.name, error)
                pause = _RETRY_PAUSE

    authority = parse(await api.get(_CONFIG_MAP, Key(pod.metadata.namespace, "kube-root-ca.crt")))
    token, pause = await request_token(api, pod)
    try:
        write("token", token)
        write("ca.crt", authority.get("data", {}).get("ca.crt", ""))
        write("kubeconfig", _kubeconfig(api, pod.metadata.namespace))
        async with running(keep_fresh(pause)):
            yield {"KUBECONFIG": str(folder / "kubeconfig")}
    finally:
        shutil.rmtree(folder, ignore_errors=True)


async def request_token(api: Api, pod: Pod) -> tuple[str, float]:
    """A token that is bound to the Pod, and the seconds after which to renew it."""
    meta = pod.metadata
    account = Key(meta.namespace, pod.spec.service_account_name or "default")
    bound_to = {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
    body = msgspec.json.encode({"spec": {"expirationSeconds": _LIFETIME, "boundObjectRef": bound_to}})
    path = object_path(_SERVICE_ACCOUNT, account, "token")
    request = Request("POST", path, f"get a token for {account}", api.timeout, body=body)
    status = parse(await api.transport.send(request))["status"]
    note_secret(status["token"])
    left = (datetime.fromisoformat(status["expirationTimestamp"]) - clock.wall_time()).total_seconds()
    return status["token"], max(_RETRY_PAUSE, 0.8 * min(left, _LIFETIME))


def _kubeconfig(api: Api, namespace: str) -> str:
    config = api.transport.config
    cluster = {"server": config.server, "certificate-authority": "ca.crt"}
    if config.tls_server_name:
        cluster["tls-server-name"] = config.tls_server_name
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod", "namespace": namespace}}],
        "clusters": [{"name": "pod", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": "token"}}],
    }
    return msgspec.json.encode(document).decode()
