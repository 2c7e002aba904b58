"""`grpc.health.v1.Health/Check`. Each of its two messages has one field, so protobuf is not needed."""

import asyncio
import contextlib
import io

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError

from standfast.node.probes.outcome import Outcome, Result, Target, describe_dial, failed_connection
from standfast.support.redaction import as_message
from standfast.support.waiting import running

_SERVING = 1
_STATUS_NAMES = {0: "UNKNOWN", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}
_MOST_MESSAGE_BYTES = 1024
_MOST_RESPONSE_BYTES = 10 * 1024
_SERVICE_TAG, _STATUS_TAG = b"\x0a", 0x08
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5


async def check_health(target: Target, service: str) -> Outcome:
    # grpclib reports a lost connection by cancelling the current task, so it gets a task of its own.
    async with running(_check(target, service)) as check:
        await asyncio.wait([check])
    return check.result()


async def _check(target: Target, service: str) -> Outcome:
    with contextlib.closing(Channel(target.host, target.port, codec=_HealthCodec())) as channel:
        try:
            async with asyncio.timeout_at(target.deadline):
                await channel.__connect__()
        except TimeoutError:
            within = f"within {target.timeout:g}s: context deadline exceeded"
            return Outcome(Result.FAILURE, f'timeout: failed to connect service "{target.address}" {within}')
        except OSError as error:
            cause = describe_dial(error, target.address)
            message = f'error: failed to connect service at "{target.address}": {cause}'
            return failed_connection(error, message)
        try:
            async with asyncio.timeout_at(target.deadline):
                status = await UnaryUnaryMethod(channel, "/grpc.health.v1.Health/Check", str, int)(service)
        except Exception as error:  # whatever else the server does is a failure
            return Outcome(Result.FAILURE, as_message(_describe(error, target), _MOST_MESSAGE_BYTES))
    if status == _SERVING:
        return Outcome(Result.SUCCESS)
    return Outcome(
        Result.FAILURE, f'service unhealthy (responded with "{_STATUS_NAMES.get(status, status)}")'
    )


def _describe(error: Exception, target: Target) -> str:
    code = error.status if isinstance(error, GRPCError) else None
    if isinstance(error, TimeoutError) or code is Status.DEADLINE_EXCEEDED:
        return f"timeout: health rpc did not complete within {target.timeout:g}s"
    if not isinstance(error, GRPCError):
        return f"error: health rpc probe failed: {str(error) or 'no valid answer'}"
    detail = error.message or ""
    if code is Status.UNIMPLEMENTED:
        protocol = "the grpc health protocol (grpc.health.v1.Health)"
        return f"error: this server does not implement {protocol}: {detail}"
    name = error.status.name.title().replace("_", "")
    return f"error: health rpc probe failed: rpc error: code = {name} desc = {detail}"


class _HealthCodec(CodecBase):
    """A request is the service's name, and a response is the status's number."""

    __content_subtype__ = "proto"

    def encode(self, message: str, message_type: object) -> bytes:
        name = message.encode()
        return _SERVICE_TAG + _as_varint(len(name)) + name if name else b""

    def decode(self, data: bytes, message_type: object) -> int:
        if len(data) > _MOST_RESPONSE_BYTES:
            raise ValueError("the response is too long")
        status, stream = 0, io.BytesIO(data)
        while stream.tell() < len(data):
            tag = _read_varint(stream)
            value = _read_value(stream, wire_type=tag & 7)
            if tag == _STATUS_TAG:
                status = value
        return status


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _as_varint(number >> 7)


def _read_varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise ValueError("the response is not valid protobuf")


def _read_value(stream: io.BytesIO, wire_type: int) -> int:
    """Anything but a varint is skipped, and gives 0."""
    if wire_type == _VARINT:
        return _read_varint(stream)
    size = _read_varint(stream) if wire_type == _SIZED else {_FIXED64: 8, _FIXED32: 4}.get(wire_type)
    if size is None or len(stream.read(size)) < size:
        raise ValueError("the response is not valid protobuf")
    return 0
