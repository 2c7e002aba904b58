"""The etcd controller, killed right after each of its steps."""

import asyncio
import functools
import os
import signal
from pathlib import Path

from standfast.controllers.etcd import operator  # noqa: F401
from standfast.controllers.etcd.gateway import Gateway
from standfast.reconcile.children.children import Children
from standfast.reconcile.primary import Primary

one_at_a_time = asyncio.Lock()  # so that no step of the other cluster is cut off before it is noted


def die_after(cls, method, name_step):
    original = getattr(cls, method)

    @functools.wraps(original)
    async def mortal(self, *arguments, **options):
        async with one_at_a_time:
            result = await original(self, *arguments, **options)
            if step := name_step(self, *arguments):
                with Path(os.environ["TEST_FOLDER"], "steps").open("a") as steps:
                    print(step, file=steps)
                os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(cls, method, mortal)


def cluster_at(url):
    return "secure" if url.startswith("https") else "plain"


def pinning(primary, edit, *_):
    return "clusterID" in edit.after and "clusterID" not in edit.before and f"{primary.meta.name} pin"


def publishing(children, live, kind, key, *_):
    return live is None and "{} publish {}".format(*key.name.split("-"))


die_after(Primary, "write_status", pinning)
die_after(Children, "_apply_over", publishing)
die_after(Gateway, "add_learner", lambda _, url, peer: f"{cluster_at(url)} add")
die_after(Gateway, "promote", lambda _, url, member: f"{cluster_at(url)} promote")
