"""A handler's annotations may name what only a type checker imports."""

import sys

import pytest

from standfast.operator.checks import check_async
from standfast.support.errors import UsageError


def handler():
    # Before Python 3.14, such a name has to be quoted.
    absent = "Context" if sys.version_info >= (3, 14) else '"Context"'
    names = {}
    exec(f"async def handler(widget: {absent}, ctx: {absent}) -> {absent}: ...", names)
    return names["handler"]


def test_its_parameters_are_checked_without_evaluating_them():
    check_async(handler(), "reconcile", ["widget", "ctx"])
    with pytest.raises(UsageError, match="wrong parameters"):
        check_async(handler(), "task", ["ctx"])
