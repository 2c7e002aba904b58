"""Looking at users' functions, whose annotations may name what only a type checker imports."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """From Python 3.14 on, `inspect.signature` evaluates annotations unless it is told to be lenient."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def annotation_of(function: Callable[..., object], name: str) -> typing.Any:
    """Of one parameter, or of "return". The others are not evaluated. `Any` where there is none."""
    try:
        signature = signature_of(function)
    except ValueError:  # as for some that are written in C
        return typing.Any
    given = signature.return_annotation if name == "return" else signature.parameters[name].annotation
    if given is signature.empty or isinstance(function, type):
        return typing.Any
    while isinstance(function, functools.partial):
        function = function.func
    alone = types.SimpleNamespace(__annotations__={name: given})
    return typing.get_type_hints(alone, getattr(inspect.unwrap(function), "__globals__", {}))[name]
