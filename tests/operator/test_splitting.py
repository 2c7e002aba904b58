"""Two Deployments split the objects between them."""

import signal

from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.deploy.steps import manifests
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, WidgetSpec

OPERATOR = """
import os
import pytest
from standfast import Operator, StandfastError
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.widgets import Widget

operator = Operator("split")

@operator.reconcile(Widget, owns=[ConfigMap], prune=True)
async def handle(widget, ctx):
    await ctx.apply(ConfigMap(data={"by": os.environ["TEST_REPLICA"], "text": widget.spec.text}))
    with pytest.raises(StandfastError, match="only a part of ConfigMap"):
        ctx.get(ConfigMap, "one")
    views = ctx._tenure.cluster.primaries | ctx._tenure.cluster.related
    cached = [",".join(sorted(key.name for key, _ in view.items())) for view in views.values()]
    ctx.log.info("%s sees %s and %s.", widget.spec.text, *cached)

@operator.finalize(Widget)
async def finalize(widget, ctx):
    ctx.log.info("Cleaning up.")
"""


async def test_each_serves_and_caches_its_part_and_an_object_can_move(fleet, client, tmp_path):
    async def edit(name, shard, text):
        await client.apply(
            Widget(metadata=ObjectMeta(name=name, labels={"shard": shard}), spec=WidgetSpec(text=text))
        )
        await settled(client, name)

    async def is_gone():
        return not await client.list(Widget, fields="metadata.name=two")

    (target := tmp_path / "split.py").write_text(OPERATOR)
    a, b = (
        fleet.start(
            name, f"--selector=shard={name}", "--split-children", f"--lock-name={name}", target=target
        )
        for name in "ab"
    )
    for name, shard in (("one", "a"), ("two", "a"), ("three", "b")):
        await edit(name, shard, "first")
    await edit("three", "b", "before")
    await b.logs("before sees three and three.")
    child = await client.get(ConfigMap, "two")

    await edit("two", "b", "moved")
    await b.logs("moved sees three,two and three,two.")
    moved = await client.get(ConfigMap, "two")
    assert (moved.metadata.uid, moved.data) == (child.metadata.uid, {"by": "b", "text": "moved"})
    await eventually(lambda: saw_only_its_own(a, edit), "a's watches to let go")

    await client.delete(Widget, "two")
    await eventually(is_gone, "its finalizer")
    a.send_signal(signal.SIGTERM)
    assert (await a.ends(), a.logged("Cleaning up"), a.logged("moved")) == (0, [], [])


async def saw_only_its_own(replica, edit):
    await edit("one", "a", f"after-{len(replica.logged('after'))}")
    return (
        replica.logged("sees one and one.") and "sees one and one." in replica.logged("after")[-1]["message"]
    )


def test_the_manifests_of_two_parts_share_only_their_crds():
    a, b = (
        manifests(
            "examples/website.py", "--image=x", f"--selector=shard={name}", f"--lock-name=websites-{name}"
        )
        for name in "ab"
    )
    names = [{(each["kind"], each["metadata"]["name"]) for each in part.all} for part in (a, b)]
    assert names[0] & names[1] == {("CustomResourceDefinition", "websites.example.com")}
    arguments = a.of("Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert arguments[-2:] == ["--selector=shard=a", "--lock-name=websites-a"]
    assert ["websites-a"] in [rule.get("resourceNames") for rule in a.of("Role")[0]["rules"]]


SHARING = """
from standfast import Operator
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.widgets import Widget

operator = Operator("sharing")

@operator.reconcile(Widget, owns=[ConfigMap])
async def handle(widget, ctx):
    await ctx.apply(ConfigMap(metadata=ObjectMeta(name="shared"), data={"a": "b"}), owned=False)
    await ctx.create_once(ConfigMap(data={"a": "b"}))
"""


async def test_what_lacks_the_owners_labels_is_not_written_again(fleet, proxy, client, tmp_path):
    (target := tmp_path / "sharing.py").write_text(SHARING)
    await client.create(ConfigMap(metadata=ObjectMeta(name="one", labels={"shard": "b"})))
    flags = ["--selector=shard=a", "--split-children", f"--kubeconfig={proxy.kubeconfig}"]
    fleet.start("a", *flags, target=target)
    for text in ("first", "second"):
        metadata = ObjectMeta(name="one", labels={"shard": "a"})
        await client.apply(Widget(metadata=metadata, spec=WidgetSpec(text=text)))
        await settled(client, "one")
    writes = [each.name for each in proxy.exchanges if each.is_write and each.resource == "configmaps"]
    assert (writes, (await client.get(ConfigMap, "shared")).metadata.labels or {}) == (["shared"], {})
