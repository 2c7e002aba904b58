"""Looking at users' functions, whose annotations may name what only a type checker imports."""

import inspect
import sys
from collections.abc import Callable


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """From Python 3.14 on, `inspect.signature` evaluates annotations unless it is told to be lenient."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
