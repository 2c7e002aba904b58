"""The webhooks' certificate: from files that someone else renews, or our own."""

import base64
import contextlib
import ssl
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from standfast.client.address import Key
from standfast.client.api import JSON_PATCH, Api
from standfast.client.config.tls import KeyPair, Pem, present
from standfast.client.errors import AlreadyExists, Conflict, NotFound
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse, to_manifest
from standfast.support import clock
from standfast.support.errors import StandfastError

SECRET = Kind("", "v1", "Secret", "secrets")
CRD = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", "Cluster")
CONFIGURATIONS = {
    role: Kind("admissionregistration.k8s.io", "v1", name, f"{name.lower()}s", "Cluster")
    for role, name in (
        ("validate", "ValidatingWebhookConfiguration"),
        ("mutate", "MutatingWebhookConfiguration"),
    )
}
NAME_LABEL = "app.kubernetes.io/name"
SECRET_SUFFIX = "-webhook-tls"
# The manifests set these. kustomize can rename what they name.
CONFIGURATION_VARIABLE = "STANDFAST_WEBHOOK_CONFIGURATION"
SERVICE_VARIABLE = "STANDFAST_CONVERT_SERVICE"

_RENEW_BEFORE = timedelta(days=120)
_BUNDLE_ALONE: Json = {"f:spec": {"f:conversion": {"f:webhook": {"f:clientConfig": {"f:caBundle": {}}}}}}
_END = b"-----END CERTIFICATE-----\n"


def secret_name(webhook_name: str) -> str:
    return webhook_name + SECRET_SUFFIX


class Served:
    """One context for all connections, whose certificate can be swapped."""

    def __init__(self) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.chain = ""

    def load(self, pair: KeyPair) -> None:
        chain, key = pair.certificate.read("CERTIFICATE"), pair.key.read("PRIVATE KEY")
        if chain != self.chain:
            # On a spare one first: half of a new pair would leave nothing to serve.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                present(context, pair, chain, key)
            self.chain = chain


class MountedCertificate:
    period = 1.0

    def __init__(self, folder: Path) -> None:
        self._pair = KeyPair(
            *(Pem(str(path), path=str(path)) for path in (folder / "tls.crt", folder / "tls.key"))
        )

    async def refresh(self, served: Served) -> None:
        served.load(self._pair)


class OwnCertificate:
    """Replicas share it through a Secret. Any of them may renew it, since each write has a precondition."""

    period = 10.0

    def __init__(self, api: Api, secret: Key, callers: Sequence[tuple[Kind, str]], service: str = "") -> None:
        """`callers` are the objects that tell the API server where the webhooks are, and whom to trust.

        If our `service` for conversions is known, a CRD that calls another is left to that installation.
        """
        self._host = f"{service}.{secret.namespace}.svc" if service else ""
        self._api = api
        self._secret = secret
        self._callers = callers
        self._trusted = b""

    async def refresh(self, served: Served) -> None:
        for _ in range(4):
            with contextlib.suppress(AlreadyExists, Conflict):  # another replica was first
                return await self._refresh(served)
        return await self._refresh(served)

    async def _refresh(self, served: Served) -> None:
        callers = [(kind, await self._read_caller(kind, name)) for kind, name in self._callers]
        callers = [(kind, caller) for kind, caller in callers if kind != CRD or self._calls_us(caller)]
        configs = [config for _, caller in callers for config in _client_configs(caller).values()]
        data = await self._current({self._host, *map(_host_of, configs)} - {""}, configs)
        bundle = base64.b64encode(data["ca.crt"]).decode()
        for kind, caller in callers:
            stale = [
                path for path, config in _client_configs(caller).items() if config.get("caBundle") != bundle
            ]
            steps = [{"op": "add", "path": f"{path}/caBundle", "value": bundle} for path in stale]
            patched = await self._patch(kind, caller, steps)
            if kind == CRD:
                await self._patch(kind, patched, self._disowning(patched))
        # A renewed one is served a round after its authority was published, when every API server has it.
        if not served.chain or self._trusted == data["tls.crt"]:
            served.load(
                KeyPair(
                    *(
                        Pem(f"{key} of {self._secret}", text=data[key].decode(errors="replace"))
                        for key in ("tls.crt", "tls.key")
                    )
                )
            )
        self._trusted = data["tls.crt"]

    def _calls_us(self, crd: Json) -> bool:
        [config] = _client_configs(crd).values()
        return "service" not in config or self._host in ("", _host_of(config))

    def _disowning(self, crd: Json) -> list[Json]:
        """A bundle with a manager would outlast an apply that removes the webhook, and so fail it."""
        entries = crd["metadata"].get("managedFields") or []
        others = [
            entry
            for entry in entries
            if (entry.get("manager"), entry.get("operation")) != (self._api.field_manager, "Update")
            or entry.get("fieldsV1") != _BUNDLE_ALONE
        ]
        step = {"op": "replace", "path": "/metadata/managedFields", "value": others}
        return [step] if 0 < len(others) < len(entries) else []

    async def _patch(self, kind: Kind, caller: Json, steps: list[Json]) -> Json:
        if not steps:
            return caller
        metadata = caller["metadata"]
        unchanged = {
            "op": "replace",
            "path": "/metadata/resourceVersion",
            "value": metadata["resourceVersion"],
        }
        key = Key("", metadata["name"])
        return parse(await self._api.patch(kind, key, [unchanged, *steps], content_type=JSON_PATCH))

    async def _read_caller(self, kind: Kind, name: str) -> Json:
        with contextlib.suppress(NotFound):
            if _client_configs(caller := parse(await self._api.get(kind, Key("", name)))):
                return caller
        raise StandfastError(
            f"No {kind.name} {name} calls this operator. Apply what `standfast manifests` prints. "
            "To rename objects with kustomize, start from what its --kustomize writes."
        )

    async def _current(self, hosts: set[str], configs: Sequence[Json]) -> dict[str, bytes]:
        from standfast.support.certificates import Authority, serves

        stored: Json = {}
        with contextlib.suppress(NotFound):
            stored = parse(await self._api.get(SECRET, self._secret))
        data = {key: base64.b64decode(value) for key, value in (stored.get("data") or {}).items()}
        is_whole = all(data.get(key) for key in ("ca.crt", "tls.crt", "tls.key"))
        if is_whole and serves(data["tls.crt"], hosts, clock.wall_time() + _RENEW_BEFORE):
            return data
        authority = Authority()
        certificate, key = authority.issue_for_server(sorted(hosts))
        # Other replicas still serve what the last authority signed.
        bundle = next((config["caBundle"] for config in configs if config.get("caBundle")), "")
        last = b"".join(base64.b64decode(bundle).partition(_END)[:2])
        data = {
            "ca.crt": authority.certificate + (last if last.endswith(_END) else b""),
            "tls.crt": certificate,
            "tls.key": key,
        }
        metadata = stored.get("metadata") or {
            **self._secret._asdict(),
            "labels": {NAME_LABEL: self._api.field_manager},
        }
        kind = stored.get("type", "kubernetes.io/tls")
        secret = to_manifest(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data}
        )
        await (self._api.replace if stored else self._api.create)(SECRET, self._secret, secret)
        return data


def _client_configs(caller: Json) -> dict[str, Json]:
    """By JSON pointer."""
    if webhook := caller.get("spec", {}).get("conversion", {}).get("webhook"):
        return {"/spec/conversion/webhook/clientConfig": webhook["clientConfig"]}
    hooks = enumerate(caller.get("webhooks") or ())
    return {f"/webhooks/{index}/clientConfig": hook["clientConfig"] for index, hook in hooks}


def _host_of(config: Json) -> str:
    if service := config.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urlsplit(config["url"]).hostname)
