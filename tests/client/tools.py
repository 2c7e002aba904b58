"""Small things that the tests of the client and the cache share."""

import uuid

from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.proxy import forever, kubeconfig_for


def config_map(name="one", labels=None, **data):
    return ConfigMap(metadata=ObjectMeta(name=name, labels=labels or {}), data=data or None)


def names(objects):
    return sorted(each.metadata.name for each in objects)


def is_watch(request):
    return "watch" in request.query


def is_list(request):
    return request.method == "GET" and not is_watch(request) and request.path.endswith("s")


def script(proxy, *steps, when=lambda request: True):
    """Each step takes the place of `on_request` for one request. Later ones are forwarded."""
    remaining = list(steps)

    async def on_request(request, forward):
        if remaining and when(request):
            step = remaining.pop(0)
            return await step(request, forward) if callable(step) else step
        return await forward()

    proxy.on_request = on_request


async def hang_up_before(request, forward):
    request.transport.abort()
    await forever()


async def hang_up_after(request, forward):
    await forward()
    await hang_up_before(request, forward)


async def say_nothing(request, forward):
    await forever()


class Blackout:
    """After `begin`, the connections that were open go silent for good. New ones work."""

    def __init__(self, proxy):
        self._seen, self._dead = set(), set()
        proxy.on_request, proxy.on_event = self._on_request, self._on_event

    def begin(self):
        self._dead |= self._seen

    async def _on_request(self, request, forward):
        self._seen.add(request.transport)
        await self._unless_dead(request)
        response = await forward()
        await self._unless_dead(request)
        return response

    async def _on_event(self, request, event):
        await self._unless_dead(request)
        return event

    async def _unless_dead(self, request):
        if request.transport in self._dead:
            await forever()


def impersonating(plane, folder, user):
    return kubeconfig_for(
        folder / "user.kubeconfig", plane.server, {"token": plane.token, "as": user}, plane.ca_file
    )


async def grant(client, user, *verbs):
    """Lets the user do that to ConfigMaps in the client's namespace."""
    group, name = "rbac.authorization.k8s.io", "-".join(verbs)
    common = {"apiVersion": f"{group}/v1", "metadata": {"name": name}}
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}
    await client.create({**common, "kind": "Role", "rules": [rule]})
    binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "User", "name": user}]}
    await client.create({**common, "kind": "RoleBinding", **binding})


def new_group():
    return f"g{uuid.uuid4().hex[:8]}.standfast.dev"
