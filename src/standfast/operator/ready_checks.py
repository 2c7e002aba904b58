"""`@operator.ready_check`: asked in the background, so that a slow one cannot hold up a probe."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from standfast.reconcile.threads.bridge import in_untracked_thread
from standfast.reconcile.user_code import Overdue, TimeLimit, call_in_own_task, is_being_cancelled
from standfast.support.errors import StandfastError, describe
from standfast.support.redaction import as_message
from standfast.support.signatures import signature_of

log = logging.getLogger("standfast")

_PERIOD = 1.0
_TIMEOUT = 5.0


class ReadyChecks:
    def __init__(self, checks: Sequence[Callable[..., object]]) -> None:
        self._checks = checks
        self._problems = [f"The check {_name_of(each)} has yet to answer." for each in checks]

    @property
    def problems(self) -> list[str]:
        return list(filter(None, self._problems))

    async def run(self, state: object) -> None:
        async with asyncio.TaskGroup() as tasks:
            for index in range(len(self._checks)):
                tasks.create_task(self._keep_asking(index, state))
            await asyncio.Future()

    async def _keep_asking(self, index: int, state: object) -> None:
        check, limit, has_failed = self._checks[index], TimeLimit(_TIMEOUT), False
        arguments = [state] if signature_of(check).parameters else []
        thread: Future[object] | None = None

        async def ask() -> None:
            nonlocal thread
            if inspect.iscoroutinefunction(check):
                answer: object = check(*arguments)
            else:
                if thread is None or thread.done():  # one that hangs gets no company
                    thread = in_untracked_thread(lambda: check(*arguments))
                answer = await asyncio.wrap_future(thread)
            if (await answer if inspect.isawaitable(answer) else answer) is False:  # as a lambda's may be
                raise StandfastError("It returned False.")

        while True:
            problem = ""
            try:
                await call_in_own_task(ask, limit=limit)
            except BaseException as error:
                if is_being_cancelled():
                    raise
                cause = f"no answer within {_TIMEOUT:g}s." if isinstance(error, Overdue) else describe(error)
                problem = as_message(f"The check {_name_of(check)} fails: {cause}", 1024)
            if bool(problem) != has_failed:
                level = logging.WARNING if problem else logging.INFO
                log.log(level, "%s", problem or f"The check {_name_of(check)} passes again.")
            self._problems[index], has_failed = problem, bool(problem)
            await asyncio.sleep(_PERIOD)


def _name_of(check: object) -> str:
    return getattr(check, "__name__", "ready_check")
