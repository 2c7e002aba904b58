"""A sound operator, and everyday bugs for it. The file named by DEFECT_FILE says which it has."""

import asyncio
import os
import secrets
from pathlib import Path

from standfast import Operator
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.batch_v1 import Job
from standfast.kinds.core_v1 import ConfigMap, Pod, Secret
from tests.harness.widgets import Widget

IS_OLD = os.environ.get("IS_OLD") == "yes"
KEEPS_DATA = os.environ.get("KEEPS_DATA") == "yes"
HAS_STEPS = os.environ.get("HAS_STEPS") == "yes"
DEFECT = Path(os.environ["DEFECT_FILE"]).read_text()
operator = Operator("small")
served = set()


def named(widget, part):
    return ObjectMeta(name=f"{widget.metadata.name}-{part}")


def login(widget, part, password):
    return Secret(metadata=named(widget, part), string_data={"url": f"db://app:{password}@db"})


async def run_once(widget, ctx):
    """It reports their ends itself, since no node runs them."""
    spec = {"restartPolicy": "Never", "containers": [{"name": "migrate", "image": "app:1"}]}
    done = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    times = dict.fromkeys(("startTime", "completionTime"), "2026-01-01T00:00:00Z")
    for kind, given, status in [
        (Pod, spec, {"phase": "Succeeded"}),
        (Job, {"template": {"spec": spec}}, {"conditions": done, **times}),
    ]:
        await ctx.apply({"apiVersion": kind.__kind__.api_version, "kind": kind.__name__, "spec": given})
        await ctx.client.patch(kind, widget.metadata.name, {"status": status}, subresource="status")


async def keep_data(widget, ctx):
    await ctx.apply(ConfigMap(metadata=named(widget, "kept")), keep=True)
    if not widget.status.length:  # so these never come back
        for part, mark in [
            ("claim", {"annotations": {"helm.sh/resource-policy": "keep"}}),
            ("seed", {"labels": {"standfast.dev/seed-of": "small"}}),
        ]:
            await ctx.apply(ConfigMap(metadata=ObjectMeta(name=part, **mark)), owned=False)
        await run_once(widget, ctx)


@operator.reconcile(Widget, owns=[ConfigMap, Deployment, Secret], prune=DEFECT != "no pruning")
async def handle(widget, ctx):
    if HAS_STEPS:
        for step in range(7):
            if DEFECT == "slow" and not ctx.get(ConfigMap, named(widget, step).name):
                await asyncio.sleep(0.8)
            await ctx.apply(ConfigMap(metadata=named(widget, step)))
        return
    if KEEPS_DATA:
        await keep_data(widget, ctx)
        await ctx.apply(ConfigMap(metadata=named(widget, "plain")))
        widget.status.length = 1
        return
    if DEFECT == "remembers names" and widget.metadata.name in served and not widget.status.length:
        return
    is_resumed = widget.metadata.name not in served and widget.status.length
    if DEFECT == "misses one edit while down" and is_resumed and widget.spec.refs == ["a"]:
        raise KeyError("b")  # which shows as a false Ready, much like a refusal
    served.add(widget.metadata.name)
    password = secrets.token_hex(8)
    server = Secret(metadata=named(widget, "server"), string_data={"password": password})
    if DEFECT == "new password until done" and not widget.status.length:
        await ctx.apply(server)
    elif DEFECT == "two passwords":
        await ctx.create_once(server)
    else:
        password = (await ctx.create_once(server)).data["password"].decode()
    await ctx.create_once(login(widget, "client", password))
    for name in [*(widget.spec.refs or ()), *(["legacy"] if IS_OLD else [])]:
        await ctx.apply(ConfigMap(metadata=named(widget, name)))
    await ctx.apply(ConfigMap(metadata=named(widget, "unowned")), owned=False)
    labels = {"app": widget.metadata.name}
    pod = {"containers": [{"name": "app", "image": "app:1" if IS_OLD else "app:2"}]}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    await ctx.apply({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec})
    widget.status.length = 1


@operator.finalize(Widget)
async def clean_up(widget, ctx):
    if DEFECT == "clean-up raises":
        raise KeyError("a typo in the clean-up")
    if DEFECT != "no clean-up":
        await ctx.client.delete(ConfigMap, named(widget, "unowned").name)
