"""Checks for the libraries of an extra, without importing them."""

from importlib.util import find_spec

from standfast.support.errors import StandfastError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise StandfastError(
            f"This needs standfast's `{extra}` extra (missing: {', '.join(missing)}). "
            f"In a clone of standfast, run: pip install '.[{extra}]'"
        )
