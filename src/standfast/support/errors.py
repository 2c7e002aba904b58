"""The root of standfast's exceptions, and the errors that every layer raises."""

from importlib.util import find_spec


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


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise StandfastError(
            f"This needs standfast's `{extra}` extra (missing: {', '.join(missing)}). "
            f"In a clone of standfast, run: pip install '.[{extra}]'"
        )
