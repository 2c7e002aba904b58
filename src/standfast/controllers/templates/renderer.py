"""Has the worker render, and remembers what it gave."""

import asyncio
import contextlib
import hashlib
import signal
import sys
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from prometheus_client import Counter

from standfast import Stalled, StandfastError
from standfast.controllers.templates.folder import Folder
from standfast.controllers.templates.inputs import Inputs
from standfast.controllers.templates.job import CPU_SECONDS, MOST_OUTPUT_BYTES, Job, Problem, Rendering
from standfast.support import clock
from standfast.support.redaction import note_secret

_WORKER = [sys.executable, "-P", "-m", "standfast.controllers.templates.worker"]
_PATIENCE = 60.0  # a busy machine may give the worker little of a core
_FORGET_AFTER = 600.0  # a config that exists is looked at each minute

SeedFinder = Callable[[str, list[dict[str, Any]]], Awaitable[bytes]]
"""Is given a namespace, and the outputs with stand-ins. An empty seed keeps those."""

_RENDERS = Counter("standfast_template_renders", "Times that templates were rendered.")


class _Remembered(NamedTuple):
    digest: bytes
    answer: bytes
    used_at: float


class Renderer:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._worker: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._memory: OrderedDict[tuple[str, str, int], _Remembered] = OrderedDict()

    async def manifests_for(self, inputs: Inputs, find_seed: SeedFinder) -> list[dict[str, Any]]:
        """Raises `Stalled` with every problem, and with no secret in it.

        A seed is asked for only once a render with stand-ins has found no problem.
        """
        job = inputs.job
        while True:
            rendering = await self._render(job)
            for secret in rendering.secrets:
                note_secret(secret)
            if rendering.problems:
                raise Stalled(rendering.reason, inputs.scrub(rendering.message))
            if not rendering.lacking_seeds:
                return rendering.manifests
            for namespace in sorted(rendering.lacking_seeds):
                job.seeds[namespace] = await find_seed(namespace, rendering.manifests)
            job.has_secrets |= any(job.seeds.values())

    async def _render(self, job: Job) -> Rendering:
        """The same job as last time, for that config, costs no render."""
        request = msgspec.json.encode(job, order="sorted")
        key, digest = (job.namespace, job.name, len(job.seeds)), hashlib.blake2b(request).digest()
        known = self._memory.pop(key, None)
        answer = known.answer if known and known.digest == digest else await self._ask(request)
        self._memory[key] = _Remembered(digest, answer, now := clock.now())
        while next(iter(self._memory.values())).used_at < now - _FORGET_AFTER:
            self._memory.popitem(last=False)
        return msgspec.json.decode(answer, type=Rendering)

    async def aclose(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await asyncio.wait_for(worker.communicate(), _PATIENCE)

    async def _ask(self, request: bytes) -> bytes:
        async with self._turn:
            _RENDERS.inc()
            try:
                async with asyncio.timeout(_PATIENCE):
                    return await self._exchange(request)
            except BaseException:
                await self.aclose()  # or its answer would be taken for the next job's
                raise

    async def _exchange(self, request: bytes) -> bytes:
        if self._worker is None or self._worker.returncode is not None:
            pipe = asyncio.subprocess.PIPE
            # In a session of its own, so that Ctrl-C lets a running pass finish.
            self._worker = await asyncio.create_subprocess_exec(
                *_WORKER, stdin=pipe, stdout=pipe, limit=4 * MOST_OUTPUT_BYTES, start_new_session=True
            )
            request = msgspec.json.encode(self._folder) + b"\n" + request
        worker = self._worker
        assert worker.stdin and worker.stdout
        worker.stdin.write(request + b"\n")
        if (answer := await worker.stdout.readline()).endswith(b"\n"):
            return answer
        if (status := await worker.wait()) != -signal.SIGXCPU:
            raise StandfastError(f"The process that renders ended with status {status}. It may lack memory.")
        problem = Problem("LimitExceeded", f"Rendering passed the limit of {CPU_SECONDS} s.")
        return msgspec.json.encode(Rendering(problems=[problem]))
