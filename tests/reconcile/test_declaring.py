"""A wrong declaration is refused where it is made, with the fix."""

import re

import pytest

from standfast import Model, Operator, Ref, Resource, Status, Waiting
from standfast.kinds.core_v1 import ConfigMap
from standfast.support.errors import UsageError
from tests.harness.widgets import GROUP, Widget


async def handler(obj, ctx):
    pass


async def one_parameter(obj):
    pass


async def set_up():
    yield


class DemandingStatus(Status):
    size: int


class Demanding(Resource, group=GROUP, version="v1"):
    status: DemandingStatus


class Misspelt(Resource, group=GROUP, version="v1"):
    spec: "NoSuchSpec"  # noqa: F821


class SecondWidget(Resource, group=GROUP, version="v1", kind="Widget"):
    pass


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"owns": ConfigMap}, "owns=[ConfigMap]"),
        ({"owns": [ConfigMap()]}, "ConfigMap object is not a kind"),
        ({"owns": [[ConfigMap]]}, "list object is not a kind"),
        ({"owns": [Misspelt]}, "NoSuchSpec"),
        ({"reads": ["ConfigMap"]}, "is not a kind"),
        ({"watches": Ref(ConfigMap, str)}, "watches= takes a list"),
        ({"watches": [ConfigMap]}, "Give Ref("),
        ({"watches": [lambda config: []]}, "annotated"),
        ({"watches": [Ref(str, ConfigMap)]}, "is not a kind"),
        ({"watches": [Ref(Misspelt, str)]}, "NoSuchSpec"),
        ({"watches": [Ref(ConfigMap, "name")]}, "plain function"),
        ({"watches": [(ConfigMap, one_parameter)]}, "plain function"),
        ({"labels": "a b"}, "not a label selector"),
        ({"labels": {"a": 1}}, "not a valid label"),
        ({"resync": 0}, "resync must be"),
        ({"timeout": "5m"}, "timeout must be"),
        ({"workers": 0}, "workers must be"),
        ({"prune": True}, "owns="),
    ],
)
def test_a_wrong_option(operator, options, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        operator.reconcile(Widget, **options)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda op: Operator("My Widgets"), "lower-case"),
        (lambda op: op.reconcile(handler), "@operator.reconcile(Widget)"),
        (lambda op: op.finalize(handler), "@operator.finalize(Widget)"),
        (lambda op: op.reconcile(Model), "is not a kind"),
        (lambda op: op.reconcile(Demanding), "DemandingStatus.size needs a default"),
        (lambda op: op.reconcile(Misspelt), "NoSuchSpec"),
        (lambda op: op.validate(Widget)(lambda obj: None), "async def"),
        (lambda op: op.reconcile(Widget)(one_parameter), "one_parameter(obj, ctx)"),
        (lambda op: op.reconcile(Widget)(op.reconcile(Widget)(handler)), "already has a reconcile"),
        (lambda op: op.finalize(SecondWidget)(op.reconcile(Widget)(handler)), "one class"),
        (lambda op: op.task(handler), "handler(ctx)"),
        (lambda op: op.task(set_up), "async def"),
        (lambda op: op.lifespan(one_parameter), "yields once"),
        (lambda op: op.lifespan(op.lifespan(set_up)), "already has a lifespan"),
        (lambda op: Waiting("Later", after="5s"), "number of seconds"),
    ],
)
def test_a_wrong_declaration(operator, declare, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        declare(operator)
