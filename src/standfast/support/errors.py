"""The root of standfast's exceptions."""


class StandfastError(Exception):
    """An expected failure. Its message names the cause, so it is shown without a traceback."""


class UsageError(StandfastError):
    """A wrong call or bad input. The message names the cause and the fix; commands exit 2."""


def describe(error: BaseException) -> str:
    """One line that says what went wrong, also for exceptions that have no message."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner) for inner in error.exceptions)
    if isinstance(error, StandfastError):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
