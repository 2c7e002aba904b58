"""A namespace whose Pods run on the local node."""

import asyncio
import contextlib
import subprocess

from standfast import Client
from standfast.kinds.core_v1 import Pod, ServiceAccount
from standfast.testing.replica import eventually


def shell(script, name="main", **more):
    return {"name": name, "image": "none", "command": ["sh", "-c", script], **more}


class NodeNamespace:
    def __init__(self, plane, programs, namespace, folder):
        self.plane = plane
        self.namespace = namespace
        self.client = Client(plane.kubeconfig, namespace=namespace, field_manager="by-hand")
        self._programs = programs
        self._folder = folder
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self):
        await self._stack.enter_async_context(self.client)
        await self.client.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}
        )
        await eventually(lambda: self.client.list(ServiceAccount), "the default ServiceAccount")
        return self

    async def __aexit__(self, *exception):
        async with self._stack:
            await self.kubectl("delete", "namespace", self.namespace, "--wait=false")
            await self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")

    def provide(self, program, name=None):
        """Puts it on the Pods' PATH for this test, as an image would."""
        link = self._programs / (name or program.name)
        link.symlink_to(program)
        self._stack.callback(link.unlink)

    async def start(self, name, *containers, until=lambda pod: pod.status.phase != "Pending", **spec):
        """Makes a Pod, and gives it once it has started. A string is a shell script."""
        containers = [shell(each) if isinstance(each, str) else each for each in containers]
        spec = {"containers": containers, "terminationGracePeriodSeconds": 1, **spec}
        await self.client.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        )
        return await self.until(name, until)

    async def until(self, name, holds):
        async def look():
            pod = await self.client.get(Pod, name)
            return holds(pod) and pod

        return await eventually(look, f"the status of {name}")

    async def kubectl(self, *words, stdin=b""):
        return await asyncio.to_thread(
            subprocess.run, self._command(words), input=stdin, capture_output=True, timeout=60
        )

    async def spawn_kubectl(self, *words):
        """With pipes for its streams. It is killed at the end of the test."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*self._command(words), **pipes)

        async def end():
            if process.returncode is None:
                process.kill()
            await process.communicate()

        self._stack.push_async_callback(end)
        return process

    def _command(self, words):
        flags = [f"--kubeconfig={self.plane.kubeconfig}", f"--cache-dir={self._folder / 'kubectl'}"]
        return [self.plane.binary("kubectl"), *flags, f"--namespace={self.namespace}", *map(str, words)]
