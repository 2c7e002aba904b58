"""Starts and stops a control plane."""

import http.client
import json
import os
import shutil
import signal
import ssl
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from standfast.process import ChildProcess, ScratchFolder, describe_exit
from standfast.support.clock import now
from standfast.support.errors import StandfastError, UsageError, require_extra
from standfast.support.redaction import redact
from standfast.testing.plane import flags as _flags
from standfast.testing.plane.binaries import Binaries
from standfast.testing.plane.credentials import Credentials, write_kubeconfig
from standfast.testing.plane.flags import unused_port

_TAIL_LINES = 15
_TAIL_BYTES = 64 * 1024
_LONGEST_LINE = 400


class Component:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        folder: ScratchFolder,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._log = folder.path / f"{self.name}.log"
        self._log.write_bytes(b"")
        self.process = ChildProcess(
            command,
            stdout=self._log,
            stderr=self._log,
            env={**clean_environment(), **(env or {})},
            cwd=folder,
        )

    def exit_report(self) -> str | None:
        """How it ended and what it said last, or `None` while it runs."""
        status = self.process.poll()
        return None if status is None else self.report(describe_exit(status))

    def report(self, what_happened: str) -> str:
        lines = self._log_tail()
        if not lines:
            return f"{self.name} {what_happened}, and logged nothing."
        return "\n  ".join([f"{self.name} {what_happened}. The end of its log:", *lines])

    def _log_tail(self) -> list[str]:
        try:
            with self._log.open("rb") as log:
                log.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
                text = redact(log.read().decode(errors="replace"))
        except OSError:
            return []
        return [line[:_LONGEST_LINE] for line in text.splitlines() if line.strip()][-_TAIL_LINES:]


def clean_environment() -> dict[str, str]:
    """Ours, less what is meant for another cluster or etcd, or would send traffic through a proxy."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ETCD_", "KUBERNETES_", "KUBECONFIG")) and not name.lower().endswith("_proxy")
    }
    if os.uname().machine in ("aarch64", "arm64"):
        environment["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # etcd 3.4 refuses to start there without it
    return environment


_START_TIMEOUT = 120.0
_PROBE_TIMEOUT = 2.0
_PROBE_PAUSE = 0.05
_PORT_ATTEMPTS = 5


class ControlPlane:
    """A real etcd and kube-apiserver on loopback, with RBAC on and throwaway data.

        with ControlPlane() as plane:
            subprocess.run([plane.binary("kubectl"), "--kubeconfig", plane.kubeconfig, "get", "namespaces"])

    Garbage collection, namespace deletion and the built-in workloads need `controller_manager`; binding Pods
    to Nodes needs `scheduler`. `node` adds both and a node whose Pods are processes of this machine. The
    programs are installed on first use. Neither they nor their data outlive this process, even when it is
    killed.
    """

    def __init__(
        self,
        *,
        controller_manager: bool = False,
        scheduler: bool = False,
        node: bool = False,
        images: Mapping[str, str | os.PathLike[str]] | None = None,
        version: str | None = None,
        extra_apiserver_flags: Sequence[str] = (),
    ) -> None:
        if images and not node:
            raise UsageError("Only a node runs images. Add --node, or node=True.")
        self._images = {image: Path(folder).absolute() for image, folder in (images or {}).items()}
        self._with_controller_manager = controller_manager or node
        self._with_scheduler = scheduler or node
        self._with_node = node
        self._extra_apiserver_flags = _flags.checked_extras(extra_apiserver_flags)
        self._binaries = Binaries(version)
        self._components: list[Component] = []
        self._teardown = ExitStack()
        self._issued: Credentials | None = None
        self._port = 0

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig, whose namespace is `default`."""
        return self._require_running().kubeconfig

    @property
    def server(self) -> str:
        """The API server's URL."""
        self._require_running()
        return f"https://{_flags.LOOPBACK}:{self._port}"

    @property
    def token(self) -> str:
        """The administrator's bearer token."""
        return self._require_running().token

    @property
    def ca_file(self) -> Path:
        """The certificate by which to verify the API server."""
        return self._require_running().ca_file

    def binary(self, name: str) -> Path:
        """Where a program such as `kubectl` or `etcd` is. The control plane need not be running."""
        return self._binaries.find(name)

    def start(self) -> Self:
        """Returns once every component is ready and the `default` namespace exists."""
        if self._issued is not None:
            raise UsageError("This control plane is already running. Stop it first, or make another.")
        require_extra("cluster", "cryptography")
        self._binaries.require(self._programs())
        try:
            self._start_components()
        except BaseException:
            self.stop()
            raise
        return self

    def check(self) -> None:
        """Raises `StandfastError`, with the end of its log, if a component has died."""
        self._require_running()
        for component in self._components:
            if exit_report := component.exit_report():
                raise StandfastError(exit_report)

    def restart_apiserver(self) -> None:
        """Kills it, and returns once a new one is ready at the same address. The data stays."""
        self.check()
        self._kill("kube-apiserver")
        self._launch_apiserver()

    def _snapshot_etcd(self) -> Path:
        """A backup for `_restore_etcd`. It goes with the rest of the data."""
        self.check()
        etcd = next(each for each in self._components if each.name == "etcd").process
        snapshot = Path(tempfile.mkdtemp(prefix="snapshot-", dir=self._folder.path))
        # A copy of a halted etcd is as good as one after a crash, and needs none of its changing tools.
        os.kill(etcd.pid, signal.SIGSTOP)
        try:
            shutil.copytree(self._folder.path / _flags.ETCD_DATA, snapshot, dirs_exist_ok=True)
        finally:
            os.kill(etcd.pid, signal.SIGCONT)
        return snapshot

    def _restore_etcd(self, snapshot: Path, *, restart_others: bool = True) -> None:
        """Goes back to a snapshot, with no revision bump. The address and the credentials stay.

        Kubernetes asks that its components be restarted. Without that, their caches keep the lost history.
        """
        self.check()
        if restart_others:
            self._kill("kube-scheduler", "kube-controller-manager", "kube-apiserver")
        self._kill("etcd")
        shutil.rmtree(self._folder.path / _flags.ETCD_DATA)
        shutil.copytree(snapshot, self._folder.path / _flags.ETCD_DATA)
        self._start_etcd()
        if restart_others:
            self._launch_apiserver()
            self._start_controllers()
        else:
            self._await(self._components[-1], self._probe("/api/v1/namespaces/default"))

    def stop(self) -> None:
        """Ends every component and removes the data. Does nothing if none is running."""
        self._issued = None
        self._components = []
        self._teardown.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _require_running(self) -> Credentials:
        if self._issued is None:
            raise UsageError(
                "The control plane is not running. Use `with ControlPlane() as plane:`, or call start()."
            )
        return self._issued

    def _programs(self) -> list[str]:
        manager = ["kube-controller-manager"] if self._with_controller_manager else []
        return ["etcd", "kube-apiserver", *manager, *(["kube-scheduler"] if self._with_scheduler else [])]

    def _start_components(self) -> None:
        self._folder = self._teardown.enter_context(ScratchFolder("standfast-cluster-"))
        self._issued = Credentials(self._folder.path)
        self._start_etcd()
        self._start_apiserver()
        write_kubeconfig(self.kubeconfig, self.server, self.ca_file.read_bytes(), self.token)
        self._start_controllers()
        if self._with_node:
            self._start_node()

    def _start_etcd(self) -> None:
        socket = self._folder.path / _flags.ETCD_SOCKET
        socket.unlink(missing_ok=True)  # a killed etcd leaves it behind
        self._await(self._launch("etcd", _flags.etcd()), socket.exists)

    def _start_controllers(self) -> None:
        credentials = self._require_running()
        first_writes: dict[Component, str] = {}
        if self._with_controller_manager:
            manager = self._launch("kube-controller-manager", _flags.controller_manager(credentials))
            first_writes[manager] = "/api/v1/namespaces/default/serviceaccounts/default"
        if self._with_scheduler:
            scheduler = self._launch("kube-scheduler", _flags.scheduler(credentials))
            first_writes[scheduler] = (
                "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler"
            )
        for component, path in first_writes.items():
            self._await(component, self._probe(path))

    def _start_node(self) -> None:
        state = self._teardown.enter_context(ScratchFolder("standfast-node-"))
        state.path.chmod(0o711)  # a Pod that runs as another user must reach its token
        # A Pod's `standfast` or `python` is then the one that runs here.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        command = [sys.executable, "-m", "standfast", *_flags.node(self._require_running(), state.path)]
        command += [f"--image={image}={folder}" for image, folder in self._images.items()]
        node = Component("node", command, self._folder, {"PATH": path})
        self._teardown.callback(node.process.stop, _flags.NODE_GRACE + 5)
        self._components.append(node)
        self._await(
            node, self._probe(f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{_flags.NODE}")
        )

    def _start_apiserver(self) -> None:
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            self._port = unused_port()
            try:
                self._launch_apiserver()
                return
            except StandfastError:
                # Another program can take the port between our finding it free and the server's bind.
                report = self._components[-1].exit_report() or ""
                if not attempts_left or "address already in use" not in report:
                    raise
                self._components.pop()

    def _launch_apiserver(self) -> None:
        flags = _flags.apiserver(
            self._require_running(), self._port, controller_manager=self._with_controller_manager
        )
        if self._with_node:
            (self._folder.path / _flags.EGRESS_FILE).write_text(json.dumps(_flags.EGRESS))
            flags += _flags.apiserver_to_node(self._require_running(), self._usage_of("kube-apiserver"))
        apiserver = self._launch("kube-apiserver", [*flags, *self._extra_apiserver_flags])
        self._await(apiserver, self._probe("/readyz"))
        self._await(apiserver, self._probe("/api/v1/namespaces/default"))

    def _usage_of(self, name: str) -> str:
        usage = self._folder.path / f"{name}.help"
        if not usage.exists():
            with ChildProcess([self.binary(name), "--help"], stdout=usage, stderr=usage) as process:
                process.wait(_START_TIMEOUT)
        return usage.read_text(errors="replace")

    def _launch(self, name: str, flags: Sequence[str]) -> Component:
        component = Component(name, [self.binary(name), *flags], self._folder)
        # There is nothing to save, and on SIGTERM the API server would wait for its clients' watches.
        self._teardown.callback(component.process.kill)
        self._components.append(component)
        return component

    def _kill(self, *names: str) -> None:
        for component in [each for each in self._components if each.name in names]:
            self._components.remove(component)
            component.process.kill()

    def _await(self, component: Component, is_ready: Callable[[], bool]) -> None:
        deadline = now() + _START_TIMEOUT
        while not is_ready():
            self.check()
            if now() > deadline:
                raise StandfastError(component.report(f"was not ready after {_START_TIMEOUT:g} s"))
            time.sleep(_PROBE_PAUSE)

    def _probe(self, path: str) -> Callable[[], bool]:
        """Whether the API server answers 200 there. A stranger on the port fails TLS, and sees no token."""
        tls = ssl.create_default_context(cafile=self.ca_file)

        def succeeds() -> bool:
            connection = http.client.HTTPSConnection(
                _flags.LOOPBACK, self._port, timeout=_PROBE_TIMEOUT, context=tls
            )
            try:
                with closing(connection):
                    connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                    return connection.getresponse().status == http.client.OK
            except (OSError, http.client.HTTPException):
                return False

        return succeeds
