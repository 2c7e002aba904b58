"""A replica as a real process meets an object that does not fit its class."""

from tests.harness.in_process import settled
from tests.harness.widgets import ready_of, widget

OPERATOR = """
from typing import Annotated
from msgspec import Meta
from standfast import Model, Operator, Resource, Status
from tests.harness.widgets import GROUP

class Spec(Model):
    text: Annotated[str, Meta(max_length=5)]

class Widget(Resource, group=GROUP, version="v1"):
    spec: Spec
    status: Status

operator = Operator("strict")

@operator.reconcile(Widget)
async def handle(widget, ctx):
    pass
"""


async def test_it_is_reported_on_that_object_and_the_others_are_served(fleet, client, tmp_path):
    (target := tmp_path / "strict.py").write_text(OPERATOR)
    for name, text in (("before", "fits"), ("unfit", "far too long")):
        await client.create(widget(name, text=text))
    fleet.start("a", target=target)
    assert "spec.text" in ready_of(await settled(client, "unfit", "InvalidObject")).message
    await client.create(widget("after", text="fits"))
    for name in ("before", "after"):
        assert ready_of(await settled(client, name)).status == "True"
