"""Today's code on the last release's RBAC and CRDs, and beside its replicas."""

import itertools
import re
import signal
from types import SimpleNamespace

import pytest
import yaml

from standfast.controllers.templates import TemplateConfig
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Service
from standfast.kinds.events_v1 import Event
from standfast.testing.replica import eventually
from tests.deploy.steps import kubectl, pod_kubeconfig
from tests.harness.in_process import settled
from tests.reconcile.steps import find, gone, once, owners_of
from tests.releases.shelves import Shelf
from tests.templates.folders import config, config_map, write_folder

BOOKS = (
    "{% for book in values.books %}\n---\n" + config_map("{{ book }}", "title: {{ book }}") + "{% endfor %}"
)


@pytest.fixture(params=["python", "templates"])
def subject(request, tmp_path):
    """Both make a ConfigMap for each book."""
    if request.param == "python":
        head = {"apiVersion": "releases.standfast.example/v1", "kind": "Shelf", "metadata": {"name": "one"}}
        return SimpleNamespace(
            target="tests.releases.shelves",
            kind=Shelf,
            holding=lambda *books: head | {"spec": {"books": books}},
        )
    folder = write_folder(
        tmp_path / "folder", {"base/a.yaml": BOOKS}, owns=["v1/ConfigMap"], scope="Namespaced"
    )
    return SimpleNamespace(
        target=folder, kind=TemplateConfig, holding=lambda *books: config({"books": books})
    )


@pytest.fixture
async def start(release, subject, plane, client, fleet, namespace, tmp_path):
    """Installs what the release printed. Starts replicas as its Deployment would."""
    text = release.manifests(subject.target, "--image=x", "-n", namespace)
    printed = {each["kind"]: each for each in yaml.safe_load_all(text)}
    await install_crds(client, [printed["CustomResourceDefinition"]])
    kubectl(plane, tmp_path, "apply", "--server-side", "--force-conflicts", "-f-", text=text)
    pod = printed["Deployment"]["spec"]["template"]["spec"]
    arguments = [each.replace("$(POD_NAMESPACE)", namespace) for each in pod["containers"][0]["args"]]
    numbers = itertools.count()

    async def start(age):
        name = f"{age}-{next(numbers)}"
        return fleet.spawn(
            name,
            ["run", *arguments, "--listen=127.0.0.1:0", *fleet.lock_flags],
            await pod_kubeconfig(plane, client, tmp_path, pod["serviceAccountName"], name),
            env={"POD_NAME": name, "POD_NAMESPACE": namespace},
            **({"program": release.program} if age == "old" else {}),
        )

    return start


@pytest.fixture
def hold(client, subject):
    async def hold(*books):
        await client.apply(subject.holding(*books))
        return await settled(client, kind=subject.kind, timeout=60)

    return hold


async def makes_a_pass(replica):
    async def look():
        metrics = (await replica.fetch("/metrics"))[1]
        return re.search(r'controller_runtime_reconcile_total\{.*result="success".*\} [1-9]', metrics)

    await eventually(look, "a pass", 60, pause=0.1)


async def test_old_and_new_replicas_hand_over_with_no_write(start, hold, subject, client, writes):
    async def everything():
        return [await client.list(kind) for kind in (subject.kind, ConfigMap, Service)]

    leader = await start("old")
    for age, books in (("new", "ab"), ("old", "bc"), ("new", "cd")):
        await hold(*books)
        standby = await start(age)
        await standby.logs("Standing by", 60)
        before = await everything()
        assert [each.metadata.name for each in before[1]] == list(books)
        await writes.take()
        leader.send_signal(signal.SIGTERM)
        assert await leader.ends() == 0
        await makes_a_pass(leader := standby)
        assert (await writes.take(), await everything()) == ([], before)
    if subject.kind is Shelf:  # the finalizer is the one that the release stored
        await client.delete(Shelf, "one")
        await gone(client, Shelf)
        assert await find(client, ConfigMap, "cleared")


async def test_todays_code_does_all_that_the_release_did_with_its_rights(start, hold, subject, client):
    replica = await start("new")
    owner = await hold("a", "b")
    assert (owner.status.books if subject.kind is Shelf else owner.status.outputs) == 2

    await client.patch(ConfigMap, "a", {"data": {"title": "edited"}})
    await once(client, ConfigMap, "a", lambda child: child.data == {"title": "a"})
    await client.delete(ConfigMap, "b")
    await once(client, ConfigMap, "b", lambda child: child.data == {"title": "b"})
    await hold("a")
    await gone(client, ConfigMap, "b")

    if subject.kind is Shelf:
        await client.create(ConfigMap(metadata=ObjectMeta(name="stray")))
        await hold("a", "stray")
        assert owners_of(await client.get(ConfigMap, "stray")) == ["one"]
        await eventually(lambda: client.list(Event, fields="reason=Counted"), "an Event")
        await client.delete(Shelf, "one")
        await gone(client, Shelf)
        assert await find(client, ConfigMap, "cleared")
    else:
        await client.create(ConfigMap(metadata=ObjectMeta(name="values"), data={"books": "[c]"}))
        await client.apply(
            config({"other": 1}, valuesFrom=[{"kind": "ConfigMap", "name": "values", "key": "books"}])
        )
        await settled(client, reason="InvalidSource", kind=TemplateConfig)
        await client.patch(ConfigMap, "values", {"data": {"books": "books: [c]"}})
        await once(client, ConfigMap, "c", lambda child: owners_of(child) == ["one"])
    replica.send_signal(signal.SIGTERM)
    assert await replica.ends() == 0
