"""A handler's annotations may name what only a type checker imports."""

import sys

import pytest

from standfast import Operator
from standfast.operator.declarations import check_function
from standfast.operator.operator import declarations_of
from standfast.support.errors import UsageError
from tests.harness.widgets import Widget


def handler(head="async def handler(widget: ABSENT, ctx: ABSENT) -> ABSENT"):
    # Before Python 3.14, such a name has to be quoted.
    absent = "Context" if sys.version_info >= (3, 14) else '"Context"'
    names = {"Widget": Widget}
    exec(f"{head.replace('ABSENT', absent)}: ...", names)
    return names["handler"]


def test_every_kind_of_function_may_have_them():
    operator = Operator("widgets")
    watches = [handler(f"def handler(widget: {kind}) -> ABSENT") for kind in ("Widget", "'Widget'")]
    operator.reconcile(Widget, watches=watches)(handler())
    operator.validate(Widget)(handler())
    operator.task(handler("async def handler(ctx: ABSENT)"))
    assert [each.kind for each in declarations_of(operator).kinds[Widget.__kind__].watches] == [Widget] * 2


def test_its_parameters_are_checked_without_evaluating_them():
    check_function(handler(), "reconcile", ["widget", "ctx"])
    with pytest.raises(UsageError, match="wrong parameters"):
        check_function(handler(), "task", ["ctx"])
