"""Runs an exec plugin to its end, within a time limit."""

import atexit
import contextlib
import os
import selectors
import signal
import subprocess
from collections.abc import Mapping, Sequence

from standfast.client.auth import CredentialsError
from standfast.support import clock
from standfast.support.redaction import redact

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
