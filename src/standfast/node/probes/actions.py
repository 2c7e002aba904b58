"""Starting a container's processes, and carrying out its probes and hooks."""

import asyncio
import contextlib
import errno
import os
import pwd
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence

from standfast.kinds.core_v1 import Container, LifecycleHandler, Pod, Probe
from standfast.node.host import Host
from standfast.node.pods.admission import run_as
from standfast.node.pods.environment import expand
from standfast.node.pods.output import draining
from standfast.node.probes.outcome import Outcome, Result
from standfast.process import ProcessGroup, describe_exit
from standfast.support import clock
from standfast.support.errors import StandfastError, UsageError

_MOST_SHOWN = 1024
_SHORTAGES = {errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM}  # they say nothing of a container
_LONGEST_HOOK = 86400.0  # its caller cancels it sooner


class Actions:
    """For one run of one container."""

    def __init__(
        self, host: Host, pod: Pod, container: Container, variables: Mapping[str, str], output: int
    ) -> None:
        self._host = host
        self._container = container
        self._variables = variables
        self._output = output
        self._identity = run_as(pod, container, host.identity)
        self._groups: list[ProcessGroup] = []
        pod_ip, host_ip = pod.status.pod_ip or "", pod.status.host_ip or ""
        # A program that knows nothing of its Pod's own address listens on the host's.
        self._addresses = list(dict.fromkeys([pod_ip, host_ip]))
        self._environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": _home_of((self._identity or host.identity).uid),
            "HOSTNAME": pod.spec.hostname or pod.metadata.name,
            **({"STANDFAST_POD_IP": pod_ip} if pod_ip != host_ip else {}),
            **variables,
            **host.state.marker,
        }

    @property
    def sessions(self) -> list[int]:
        """Those of the program, its hooks and its execs."""
        return [group.pid for group in self._groups if not group.is_gone]

    def start_program(self) -> ProcessGroup:
        words = [*(self._container.command or ()), *(self._container.args or ())]
        return self._keep(self._start([expand(word, self._variables) for word in words], self._output))

    @contextlib.contextmanager
    def executing(
        self, command: Sequence[str], stdin: int | None, stdout: int | None, stderr: int | None
    ) -> Iterator[ProcessGroup]:
        """If the command itself outlasts the block, its whole group is killed."""
        stdout, stderr = (subprocess.DEVNULL if each is None else each for each in (stdout, stderr))
        group = self._keep(self._start(command, stdout, stdin=stdin, stderr=stderr))
        try:
            with self._host.state.recording(group.pid):
                yield group
        finally:
            if group.status is None:
                group.signal_all(signal.SIGKILL)

    async def probe(self, probe: Probe) -> Outcome:
        prober, timeout = self._host.prober, probe.timeout_seconds or 1
        if probe.http_get:
            return await prober.http_get(probe.http_get, self._container, self._addresses, timeout)
        if probe.tcp_socket:
            return await prober.tcp_socket(probe.tcp_socket, self._container, self._addresses, timeout)
        if probe.grpc:
            return await prober.grpc(probe.grpc, self._addresses, timeout)
        command = (probe.exec.command if probe.exec else None) or ()
        try:
            return await self._exec_probe(command, timeout)
        except OSError as error:
            return Outcome(Result.ERROR, f"the agent cannot start the command: {error.strerror}")

    async def hook(self, hook: LifecycleHandler) -> Outcome:
        if hook.sleep:
            await asyncio.sleep(hook.sleep.seconds or 0)
            return Outcome(Result.SUCCESS)
        if hook.http_get:
            arguments = (hook.http_get, self._container, self._addresses, _LONGEST_HOOK)
            return await self._host.prober.http_get(*arguments, is_hook=True)
        if not (hook.exec and hook.exec.command):
            return Outcome(Result.FAILURE, "a hook needs exec, httpGet or sleep")
        try:
            group = self._keep(self._start(hook.exec.command, self._output))
        except (UsageError, OSError) as error:
            return Outcome(Result.FAILURE, str(error))
        return _outcome(await group.exited(), b"")

    async def end_all(self) -> None:
        """What a hook or an exec left running lasts as long as its container."""
        while left := [group for group in self._groups if not group.is_gone]:
            self.kill_all()
            await left[0].stop(clock.now, signal.SIGKILL)

    def kill_all(self) -> None:
        for group in self._groups:
            group.signal_all(signal.SIGKILL)

    def _keep(self, group: ProcessGroup) -> ProcessGroup:
        self._groups = [*(each for each in self._groups if not each.is_gone), group]
        return group

    async def _exec_probe(self, command: Sequence[str], timeout: float) -> Outcome:
        said = bytearray()
        with draining(lambda output: said.extend(output[: _MOST_SHOWN - len(said)])) as output:
            try:
                group = self._start(
                    [expand(word, self._variables) for word in command], output, is_brief=True
                )
            except StandfastError as error:
                is_ours = isinstance(cause := error.__context__, OSError) and cause.errno in _SHORTAGES
                return Outcome(Result.ERROR if is_ours else Result.FAILURE, str(error))
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(timeout):
                        await group.exited()
                group.reap()  # a busy agent may be late to learn of an exit that was in time
                status = group.status
            finally:
                group.signal_all(signal.SIGKILL)
        return (
            Outcome(Result.FAILURE, f"the command timed out after {timeout:g}s")
            if status is None
            else _outcome(status, said)
        )

    def _start(
        self,
        command: Sequence[str],
        output: int,
        *,
        stdin: int | None = None,
        stderr: int | None = None,
        is_brief: bool = False,
    ) -> ProcessGroup:
        return self._host.supervisor.start(
            command,
            env=self._environment,
            cwd=self._container.working_dir or "/",
            output=output,
            stdin=stdin,
            stderr=stderr,
            run_as=self._identity,
            is_brief=is_brief,
        )


def _outcome(status: int, said: bytes | bytearray) -> Outcome:
    if status == 0:
        return Outcome(Result.SUCCESS)
    return Outcome(
        Result.FAILURE, f"the command {describe_exit(status)}. {said.decode(errors='replace')}".strip()
    )


def _home_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_dir
    except KeyError:
        return "/"
