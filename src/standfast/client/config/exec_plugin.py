"""Credentials from an exec plugin, such as `aws eks get-token`."""

import atexit
import base64
import contextlib
import math
import os
import re
import selectors
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec

from standfast.client.config.auth import Credentials, CredentialsError, Headers, bearer
from standfast.client.config.kubeconfig import Cluster, Exec
from standfast.client.config.tls import KeyPair, Pem, TlsContexts
from standfast.support import clock
from standfast.support.errors import UsageError
from standfast.support.redaction import note_secret, redact

_MOST_BYTES = 2**20
_MOST_QUOTED = 500


def run_plugin(
    command: Sequence[str], environment: Mapping[str, str], *, interactive: bool, timeout: float
) -> bytes:
    """Its standard output. Blocks, and raises `CredentialsError`."""
    # A person must see prompts as they appear. With nobody there, they go into the error instead.
    attended = interactive or os.isatty(2)
    try:
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if attended else subprocess.PIPE,
            start_new_session=not attended,
        )
    except OSError as error:
        raise CredentialsError(
            f"The exec plugin {command[0]} cannot start: {error.strerror}. "
            "Check that it is built for this machine, or that its #! line is right."
        ) from error

    def kill() -> None:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                (os.kill if attended else os.killpg)(process.pid, signal.SIGKILL)

    output, complaints = bytearray(), bytearray()
    atexit.register(kill)
    with process:
        try:
            fault = _collect(process, output, complaints, timeout)
        finally:
            kill()
            atexit.unregister(kill)
    if fault is None:
        return bytes(output)
    said = " ".join(redact(complaints.decode(errors="replace")).split())[-_MOST_QUOTED:]
    advice = f"It said: {said}" if said else "Run it by hand to see why."
    raise CredentialsError(f"The exec plugin {command[0]} {fault}. {advice}")


def _collect(
    process: subprocess.Popen[bytes], output: bytearray, complaints: bytearray, timeout: float
) -> str | None:
    """Reads until the process ends, not until its pipes do: a browser that it opened may keep them."""
    deadline = clock.now() + timeout
    with selectors.DefaultSelector() as selector:
        for pipe, buffer in ((process.stdout, output), (process.stderr, complaints)):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, buffer)
        while clock.now() < deadline:
            status = process.poll()
            ready = selector.select(0.02 if status is None else 0)
            if status is not None and not ready:
                if status < 0:
                    return f"was ended by signal {-status}"
                return f"failed with exit status {status}" if status else None
            for key, _ in ready:
                chunk = os.read(key.fd, 65536)
                key.data.extend(chunk)
                if not chunk:
                    selector.unregister(key.fileobj)
            del complaints[:-_MOST_BYTES]
            if len(output) > _MOST_BYTES:
                return f"printed more than {_MOST_BYTES >> 20} MiB"
    return f"did not finish within {timeout:g} s"


TIMEOUT = 60.0
INTERACTIVE_TIMEOUT = 300.0

_V1 = "client.authentication.k8s.io/v1"
_V1BETA1 = "client.authentication.k8s.io/v1beta1"
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"
# Credentials that arrive expired may only show that our clock is ahead, so the server gets to judge.
_LIFETIME_IF_EXPIRED = 10.0


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = "ExecCredential"
    status: _Status | None = None


class ExecPlugin:
    pause = 1.0

    def __init__(self, spec: Exec, cluster: Cluster, contexts: TlsContexts, impersonation: Headers) -> None:
        """Runs nothing yet. Raises `UsageError` for a plugin that could never run."""
        _check(spec)
        self.name = f"the exec plugin {spec.command}"
        self._spec = spec
        self._cluster = cluster
        self._contexts = contexts
        self._impersonation = impersonation
        self._interactive = spec.interactive_mode != "Never" and os.isatty(0)
        self._run_timeout = INTERACTIVE_TIMEOUT if self._interactive else TIMEOUT
        self.timeout = self._run_timeout + 10
        for variable in spec.env:
            if re.search(r"(?i)(secret|token|password|passphrase|key)$", variable.name):
                note_secret(variable.value)
        self._executable()
        contexts.current(None)

    def fetch(self) -> tuple[Credentials, float]:
        environment = os.environ | {variable.name: variable.value for variable in self._spec.env}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(self._request()).decode()
        command = [self._executable(), *self._spec.args]
        output = run_plugin(command, environment, interactive=self._interactive, timeout=self._run_timeout)
        status = self._parse(output)
        authorization = bearer(status.token, f"The token from {self.name}") if status.token else ()
        pair = None
        if status.client_certificate_data and status.client_key_data:
            pair = KeyPair(
                Pem(f"clientCertificateData from {self.name}", text=status.client_certificate_data),
                Pem(f"clientKeyData from {self.name}", text=status.client_key_data),
            )
        credentials = Credentials(authorization + self._impersonation, self._contexts.current(pair))
        return credentials, _lifetime(status.expiration_timestamp)

    def _executable(self) -> str:
        # Like kubectl, search our own PATH, not one that the plugin's `env` sets.
        if found := shutil.which(self._spec.command):
            return found
        fault = "is no executable file" if os.sep in self._spec.command else "is not on PATH"
        hint = self._spec.install_hint.strip() or "Install it, or correct `command` in the kubeconfig."
        raise UsageError(f"The exec plugin {self._spec.command} {fault}. {hint}")

    def _request(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"interactive": self._interactive}
        if self._spec.provide_cluster_info:
            cluster, authority = self._cluster, self._contexts.authority
            roots = authority.read("CERTIFICATE") if authority else ""
            details = {
                "server": cluster.server,
                "tls-server-name": cluster.tls_server_name,
                "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
                "certificate-authority-data": base64.b64encode(roots.encode()).decode(),
                "proxy-url": cluster.proxy_url,
                "disable-compression": cluster.disable_compression,
            }
            extensions = {extension.name: extension.extension for extension in cluster.extensions}
            spec["cluster"] = {key: value for key, value in details.items() if value}
            spec["cluster"]["config"] = extensions.get(_CLUSTER_EXTENSION)
        return {"apiVersion": self._spec.api_version, "kind": "ExecCredential", "spec": spec}

    def _parse(self, output: bytes) -> _Status:
        def unusable(fault: str) -> CredentialsError:
            return CredentialsError(
                f"The exec plugin {self._spec.command} {fault}. Run it by hand to see its output."
            )

        if not output.strip():
            raise unusable("printed nothing")
        try:
            answer = msgspec.json.decode(output, type=_Answer)
        except (ValueError, RecursionError) as error:
            # msgspec says where and what it expected, but never quotes the input.
            cause = error if isinstance(error, msgspec.DecodeError) else "not JSON"
            raise unusable(f"printed no ExecCredential ({cause})") from None
        status = answer.status or _Status()
        note_secret(status.token or "")
        if answer.kind != "ExecCredential":
            raise unusable("printed another kind than ExecCredential")
        if answer.api_version != self._spec.api_version:
            raise CredentialsError(
                f"The exec plugin {self._spec.command} answered with apiVersion {answer.api_version!r}, but "
                f"the kubeconfig asks for {self._spec.api_version!r}. Update the plugin or the kubeconfig."
            )
        if bool(status.client_certificate_data) != bool(status.client_key_data):
            raise unusable("gave only one of clientCertificateData and clientKeyData")
        if not status.token and not status.client_certificate_data:
            raise unusable("gave neither a token nor a certificate")
        return status


def _check(spec: Exec) -> None:
    if not spec.command:
        raise UsageError("The user's `exec` has no command. Set one.")
    if spec.api_version not in (_V1, _V1BETA1):
        raise UsageError(f"The exec plugin's apiVersion is {spec.api_version!r}. Use {_V1} or {_V1BETA1}.")
    if spec.api_version == _V1 and not spec.interactive_mode:
        raise UsageError("The exec plugin needs an interactiveMode. Set Never, IfAvailable or Always.")
    if spec.interactive_mode == "Always" and not os.isatty(0):
        raise UsageError(
            "The exec plugin has interactiveMode Always, but standard input is no terminal. "
            "Run this in a terminal, or use credentials that need nobody to log in."
        )
    if not all(variable.name and "=" not in variable.name for variable in spec.env):
        raise UsageError("Each entry in the exec plugin's `env` needs a name, without `=`, and a value.")


def _lifetime(expiry: datetime | None) -> float:
    if expiry is None:
        return math.inf
    left = (expiry - clock.wall_time()).total_seconds()
    return left if left > 0 else _LIFETIME_IF_EXPIRED
