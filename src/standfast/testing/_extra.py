"""Checks for the libraries of the `cluster` extra, without importing them."""

from importlib.util import find_spec

from standfast.support.errors import StandfastError


def require_extra(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise StandfastError(
            f"The local control plane needs standfast's `cluster` extra (missing: {', '.join(missing)}). "
            "In a clone of standfast, run: pip install '.[cluster]'"
        )
