"""What brings a pass, and what a handler sees."""

import pytest

from standfast import Ref
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.kinds.meta_v1 import LabelSelector, LabelSelectorRequirement
from standfast.support.errors import UsageError
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, ready_of, widget
from tests.reconcile.steps import barrier, config_map, edit, once, reference_to, until


def counting(operator, **options):
    """Each Widget's `length` counts its passes."""

    @operator.reconcile(Widget, **options)
    async def handle(obj, ctx):
        obj.status.length += 1


async def had_passes(client, **counts):
    for name, count in counts.items():
        await once(client, Widget, name, lambda obj, count=count: obj.status.length == count)


async def test_a_ref_brings_a_pass_to_those_that_refer_to_the_object(client, run, operator, namespace):
    counting(operator, watches=[Ref(ConfigMap, lambda obj: obj.spec.refs)])
    await client.create(widget("a", refs=["shared"]))
    await client.create(widget("b", refs=["", f"{namespace}/shared", "last"]))
    await client.create(widget("c"))
    async with run(operator):
        await had_passes(client, a=1, b=1, c=1)
        await client.create(config_map("shared"))
        await had_passes(client, a=2, b=2)
        await edit(client, "a", refs=[])
        await client.delete(ConfigMap, "shared")
        await had_passes(client, b=3)
        await client.create(config_map("last"))
        await had_passes(client, b=4, a=3, c=1)


def named_in(config: ConfigMap):
    return [config.data["widget"]]


@pytest.mark.parametrize("watch", [named_in, (ConfigMap, lambda config: config.data["widget"])])
async def test_a_watch_function_is_asked_about_the_old_and_the_new_state(
    client, run, operator, watch, caplog
):
    counting(operator, watches=[watch])
    for name in "ab":
        await client.create(widget(name))
    async with run(operator):
        await had_passes(client, a=1, b=1)
        await client.create(config_map("breaks-it", other="x"))
        await client.create(config_map("link", widget="a"))
        await had_passes(client, a=2, b=1)
        await client.patch(ConfigMap, "link", {"data": {"widget": "b"}})
        await had_passes(client, a=3, b=2)
        await client.delete(ConfigMap, "link")
        await had_passes(client, b=3, a=3)
    assert "watch function failed" in caplog.text


async def test_a_child_that_changes_hands_brings_a_pass_to_both(client, run, operator):
    counting(operator, owns=[ConfigMap])
    first, second = [await client.create(widget(name)) for name in "ab"]
    await client.create(config_map("child", first))
    async with run(operator):
        await had_passes(client, a=1, b=1)
        await client.patch(ConfigMap, "child", {"metadata": {"ownerReferences": [reference_to(second)]}})
        await had_passes(client, a=2, b=2)


async def test_reads_is_cached_and_brings_no_pass(client, run, operator):
    contexts = []

    @operator.reconcile(Widget, reads=[ConfigMap])
    async def handle(obj, ctx):
        contexts.append(ctx)
        obj.status.length += 1

    owner = await client.create(widget())
    await client.create(ConfigMap(metadata=ObjectMeta(name="b", labels={"app": "web"})))
    async with run(operator):
        ctx = (await until(lambda: contexts))[0]
        assert ctx.get(ConfigMap, "a") is None
        await client.create(config_map("a", owner, text="stored"))
        (await until(lambda: ctx.get(ConfigMap, "a"))).data["text"] = "only in this copy"
        assert ctx.get(ConfigMap, "a").data == {"text": "stored"}
        assert [each.metadata.name for each in ctx.list(ConfigMap)] == ["a", "b"]
        assert [each.metadata.name for each in ctx.list(ConfigMap, labels="app=web")] == ["b"]
        assert (ctx.term, ctx.state) == (None, None)
        await barrier(client)
    await had_passes(client, one=1)


@pytest.mark.parametrize(
    ("read", "fix"),
    [
        (lambda ctx: ctx.get(Secret, "a"), "reads=[Secret]"),
        (lambda ctx: ctx.list(Secret), "reads=[Secret]"),
        (lambda ctx: ctx.get(Widget, "a", namespace="other"), "--namespace other"),
    ],
)
async def test_reading_what_is_not_cached_names_the_fix(client, run, operator, proxy, read, fix):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        read(ctx)

    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        assert fix in ready_of(await settled(client, reason="Error")).message
    assert not [each for each in proxy.requests if "secrets" in each.path]


async def test_labels_and_the_selector_choose_primaries_but_not_children(client, run, operator):
    @operator.reconcile(Widget, owns=[ConfigMap], labels={"managed": "yes"})
    async def handle(obj, ctx):
        obj.status.length = len(ctx.list(ConfigMap))

    await client.create(config_map("unlabelled"))
    await client.create(widget("no-label", {"shard": "a"}))
    await client.create(widget("other-shard", {"managed": "yes", "shard": "b"}))
    await client.create(widget())
    async with run(operator, selector="shard=a"):
        await client.patch(Widget, "one", {"metadata": {"labels": {"managed": "yes", "shard": "a"}}})
        assert (await settled(client)).status.length == 1
    assert [each.metadata.name for each in await client.list(Widget) if ready_of(each)] == ["one"]


async def test_a_lagging_watch_causes_no_duplicate_children(client, run, operator, proxy, lag, writes):
    passes = []

    @operator.reconcile(Widget, owns=[ConfigMap], resync=0.05)
    async def handle(obj, ctx):
        children, wanted = ctx.children(ConfigMap), len(obj.spec.text)
        for child in children[wanted:]:
            await ctx.client.delete(child)
        for _ in range(wanted - len(children)):
            metadata = ObjectMeta(generate_name="part-", owner_references=[reference_to(obj)])
            await ctx.client.create(ConfigMap(metadata=metadata))
        passes.append(wanted)

    async with run(operator, proxy.kubeconfig):
        lag.hold("configmaps")
        await client.create(widget(text="xxx"))
        await until(lambda: passes.count(3) >= 3)
        await edit(client, text="xx")
        await until(lambda: passes.count(2) >= 3)
        lag.release()
        await until(lambda: passes.count(2) >= 6)
    verbs = [each.split()[0] for each in await writes.take() if "configmaps" in each]
    assert verbs == ["create", "create", "create", "delete"]


async def test_a_reference_from_another_namespace_makes_no_child(client, run, operator, namespace):
    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        obj.status.length = len(ctx.children(ConfigMap))

    stray = config_map(namespace, await client.create(widget()))
    stray.metadata.namespace = "default"
    await client.create(stray)
    async with run(operator, namespaces=[namespace, "default"]):
        assert (await settled(client)).status.length == 0
    await client.delete(stray)


def expression(key, operator, *values):
    return LabelSelectorRequirement(key=key, operator=operator, values=list(values) or None)


SELECTORS = [
    (LabelSelector(), "abc"),
    (LabelSelector(match_labels={"tier": "web"}), "a"),
    (LabelSelector(match_expressions=[expression("tier", "In", "web", "db")]), "ab"),
    (LabelSelector(match_expressions=[expression("tier", "NotIn", "web")]), "bc"),
    (LabelSelector(match_labels={"tier": "db"}, match_expressions=[expression("tier", "Exists")]), "b"),
    ({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}, "c"),
]


@pytest.mark.parametrize(("selector", "names"), SELECTORS, ids=[names for _, names in SELECTORS])
async def test_a_label_selector_serves_wherever_labels_do(client, run, operator, selector, names):
    def listed(found):
        return "".join(each.metadata.name for each in found)

    @operator.reconcile(Widget, watches=[Ref(ConfigMap, labels=lambda obj: selector)])
    async def handle(obj, ctx):
        obj.status.served_by = listed(ctx.list(ConfigMap, labels=selector))

    await client.create(widget())
    async with run(operator):
        await settled(client)
        for name, labels in (("a", {"tier": "web"}), ("b", {"tier": "db"}), ("c", {})):
            await client.create(ConfigMap(metadata=ObjectMeta(name=name, labels=labels)))
        await once(client, Widget, "one", lambda obj: obj.status.served_by == names)
        assert listed(await client.list(ConfigMap, labels=selector)) == names
        await client.delete(ConfigMap, names[0])
        await once(client, Widget, "one", lambda obj: obj.status.served_by == names[1:])


@pytest.mark.parametrize(
    "wrong", [expression("a", "In"), expression("a", "Exists", "b"), expression("a", "Gt", "1")]
)
async def test_a_wrong_expression_is_refused_with_the_fix(client, wrong):
    with pytest.raises(UsageError, match="In and NotIn need values"):
        await client.list(ConfigMap, labels=LabelSelector(match_expressions=[wrong]))
