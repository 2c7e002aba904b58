"""The probes that go over the network, judged as the kubelet judges them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from standfast.kinds.core_v1 import Container, GRPCAction, HTTPGetAction, TCPSocketAction
from standfast.node.probes.http import HttpCheck, new_session
from standfast.node.probes.outcome import Outcome, Refused, Result, Target, describe_dial, failed_connection
from standfast.support.errors import StandfastError, require_extra


class NetworkProber:
    """One serves all Pods. Its probes never raise, and their messages never hold a header's value.

    `hosts` is used where the action names no host. A later one is tried only if the one before refused the
    connection, and `timeout` covers them all.
    """

    async def __aenter__(self) -> Self:
        self._session = new_session()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    async def http_get(
        self,
        action: HTTPGetAction,
        container: Container,
        hosts: Sequence[str],
        timeout: float,
        *,
        is_hook: bool = False,
    ) -> Outcome:
        """A hook succeeds on any answer, whatever its status, and falls back from HTTPS to HTTP."""
        check = HttpCheck(self._session, action, is_hook)
        hosts = [action.host] if action.host else hosts
        return await _probe(check.run, hosts, _port_number(action.port, container), timeout)

    async def tcp_socket(
        self, action: TCPSocketAction, container: Container, hosts: Sequence[str], timeout: float
    ) -> Outcome:
        hosts = [action.host] if action.host else hosts
        return await _probe(_check_tcp, hosts, _port_number(action.port, container), timeout)

    async def grpc(self, action: GRPCAction, hosts: Sequence[str], timeout: float) -> Outcome:
        try:
            require_extra("node", "grpclib")
        except StandfastError as error:
            return Outcome(Result.ERROR, str(error))
        from standfast.node.probes.grpc import check_health

        service = action.service or ""
        return await _probe(lambda target: check_health(target, service), hosts, action.port or 0, timeout)


def _port_number(port: int | str | None, container: Container) -> int | str:
    """A name that the container does not declare comes back as it is."""
    for declared in container.ports or ():
        if port and declared.name == port:
            return declared.container_port or 0
    return port or 0


async def _probe(
    check: Callable[[Target], Awaitable[Outcome]], hosts: Sequence[str], port: int | str, timeout: float
) -> Outcome:
    if isinstance(port, str):
        return Outcome(Result.ERROR, f'port "{port}" not found')
    if not 0 < port < 65536:
        return Outcome(Result.ERROR, f"invalid port number: {port}")
    deadline = asyncio.get_running_loop().time() + timeout
    refusals = []
    for host in hosts:
        try:
            return await check(Target(host, port, timeout, deadline))
        except Refused as refusal:
            refusals.append(str(refusal))
        except Exception as error:  # only its type is shown: its text may quote a header
            return Outcome(Result.ERROR, f"cannot probe host {host!r}: {type(error).__name__}")
    return Outcome(Result.FAILURE, refusals[0]) if refusals else Outcome(Result.ERROR, "no host to probe")


async def _check_tcp(target: Target) -> Outcome:
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout_at(target.deadline):
            transport, _ = await loop.create_connection(asyncio.Protocol, target.host, target.port)
    except OSError as error:
        return failed_connection(error, describe_dial(error, target.address))
    transport.close()
    return Outcome(Result.SUCCESS)
