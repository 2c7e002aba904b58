"""The model answers as the real API server does. Both are asked through the real client."""

import asyncio
import contextlib
import random
import uuid

import pytest

from simulation.patches import NotModelled
from simulation.scheduler import Process
from simulation.server import CONFIG_MAP
from simulation.workload import CRATE, Crate
from simulation.world import in_world
from standfast import Client
from standfast.client.address import Collection, Key
from standfast.client.api import JSON_PATCH, Api
from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.client.errors import ApiError, Expired, refusal_of
from standfast.client.events import EVENT, EventRecorder, Notice
from standfast.client.selectors import Selector
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse
from standfast.leadership.lease.record import LEASE

SPEC = {"edit": 1, "parts": 1, "layout": 0, "ticks": False, "listens": False}


def on_model(scenario):
    def story(world):
        process = Process(world.scheduler, "client", world.random)
        api = world.network.environment(process, pytest.fail).connect(field_manager="ours")
        task = process.main.create_task(scenario(api, "default"))
        world.scheduler.run(3600, task.done)
        return task.result()

    return in_world(1, story)


@pytest.fixture(scope="module")
def on_server(plane):
    async def run(scenario):
        namespace = f"test-{uuid.uuid4().hex[:12]}"
        async with Client(plane.kubeconfig) as client:
            await install_crds(client, crds_for([Crate]))
            await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        api = Environment(load_config(plane.kubeconfig)).connect(field_manager="ours")
        try:
            return await asyncio.wait_for(scenario(api, namespace), 150)
        finally:
            await api.transport.close()

    return lambda scenario: asyncio.run(run(scenario))


def on_both(scenario):
    @pytest.mark.parametrize("server", ["model", pytest.param("real", marks=pytest.mark.server)])
    def test(server, request):
        (on_model if server == "model" else request.getfixturevalue("on_server"))(scenario)

    return test


def manifest(kind, name, metadata=None, **content):
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": {"name": name} | (metadata or {}),
    } | content


async def listed(api, collection, **options):
    [page] = [page async for page in api.pages(collection, **options)]
    return page.metadata.resource_version, [parse(each) for each in page.items]


async def events(api, collection, version, seconds=60):
    with contextlib.closing(await api.watch(collection, version, seconds)) as stream:
        async for line in stream.lines():
            event = api.event_in(line, "watch")
            yield event.type, parse(event.object)


async def first_event(*watch):
    async with contextlib.aclosing(events(*watch)) as each:
        return await anext(each)


async def make_lease(api, namespace, name):
    return parse(await api.create(LEASE, Key(namespace, name), manifest(LEASE, name, spec={})))


@on_both
async def test_discovery_knows_each_kind_and_its_status(api, namespace):
    for kind in (CONFIG_MAP, EVENT, LEASE, CRATE):
        await api.discovery.confirm(kind)
        assert (await api.discovery.find(kind.api_version, kind.name)).has_status == (kind is CRATE)


@on_both
async def test_a_list_is_sorted_and_names_no_built_in_kind(api, namespace):
    made = [await make_lease(api, namespace, name) for name in "ba"]
    await api.create(CRATE, Key(namespace, "a"), manifest(CRATE, "a", spec=SPEC))
    version, leases = await listed(api, Collection(LEASE, namespace))
    assert leases == [{"metadata": each["metadata"], "spec": {}} for each in reversed(made)]
    assert int(version) > int(made[1]["metadata"]["resourceVersion"])  # the Crate's write counts too
    assert (await listed(api, Collection(LEASE, namespace, fields="metadata.name=b")))[1] == leases[1:]
    [whole], [bare] = [
        (await listed(api, Collection(CRATE, namespace), metadata_only=only))[1] for only in (False, True)
    ]
    assert (whole["kind"], bare["metadata"], "spec" in bare) == ("Crate", whole["metadata"], False)


@on_both
async def test_a_watch_of_one_name_begins_just_after_its_version(api, namespace):
    first, _, third = [await make_lease(api, namespace, name) for name in "abc"]
    await api.delete(LEASE, Key(namespace, "a"))
    version = first["metadata"]["resourceVersion"]
    assert await first_event(api, Collection(LEASE, namespace, fields="metadata.name=c"), version) == (
        "ADDED",
        third,
    )
    assert (await first_event(api, Collection(LEASE, namespace, fields="metadata.name=a"), version))[
        0
    ] == "DELETED"


@on_both
async def test_a_lease_is_applied_whole_and_found_by_its_label(api, namespace):
    async def apply(annotations):
        lease = manifest(LEASE, "b", {"labels": {"of": "x"}, "annotations": annotations}, spec={})
        return parse(await api.apply(LEASE, Key(namespace, "b"), lease))["metadata"]

    version = (await make_lease(api, namespace, "a"))["metadata"]["resourceVersion"]
    await make_lease(api, namespace, "other")
    first, second = await apply({"one": "1", "two": "2"}), await apply({"two": "3"})
    assert (second["uid"], second["annotations"]) == (first["uid"], {"two": "3"})
    labelled = Collection(LEASE, namespace, Selector.parse("of=x"))
    assert [each["metadata"] for each in (await listed(api, labelled))[1]] == [second]
    change, lease = await first_event(api, labelled, version)
    assert (change, lease["metadata"]) == ("ADDED", first)


@on_both
async def test_a_watch_from_a_lost_version_is_accepted_and_then_expires(api, namespace):
    with contextlib.closing(await api.watch(Collection(CRATE, namespace), "1", 60)) as stream:
        [line] = [line async for line in stream.lines()]
    with pytest.raises(Expired):
        api.event_in(line, "watch")


@on_both
async def test_a_watch_from_ahead_skips_all_up_to_there_as_after_a_restore(api, namespace):
    ahead = int((await make_lease(api, namespace, "first"))["metadata"]["resourceVersion"]) + 8
    waiting = asyncio.create_task(first_event(api, Collection(LEASE, namespace), str(ahead)))
    made = [await make_lease(api, namespace, f"lease-{number}") for number in range(10)]
    assert await waiting == (
        "ADDED",
        next(each for each in made if int(each["metadata"]["resourceVersion"]) > ahead),
    )


@on_both
async def test_a_bookmark_tells_of_changes_that_the_watch_does_not_select(api, namespace):
    version, _ = await listed(api, quiet := Collection(LEASE, namespace, fields="metadata.name=quiet"))
    other = await make_lease(api, namespace, "other")
    change, bookmark = await first_event(api, quiet, version, 120)  # one comes each minute
    assert change == "BOOKMARK"
    assert int(bookmark["metadata"]["resourceVersion"]) >= int(other["metadata"]["resourceVersion"])


@on_both
async def test_an_event_is_stored_and_its_repeat_counted(api, namespace):
    recorder = EventRecorder(api, "standfast.dev/ours", "one")
    for _ in range(2):
        await recorder.post(CRATE, Key(namespace, "a"), "1", Notice("Broken", "It is.", warning=True))
    [event] = (await listed(api, Collection(EVENT, namespace)))[1]
    assert (event["reason"], event["series"]["count"]) == ("Broken", 2)


class Scribe:
    """Makes seeded writes, many of them on outdated knowledge, and keeps all that the server says."""

    def __init__(self, api: Api, namespace, seed):
        self.api, self.namespace, self.random = api, namespace, random.Random(seed)
        self.said, self.numbers, self.seen = [], {}, {kind: [] for kind in (LEASE, CONFIG_MAP, CRATE)}

    async def transcript(self, count):
        versions = {kind: (await listed(self.api, Collection(kind, self.namespace)))[0] for kind in self.seen}
        for _ in range(count):
            kind = self.random.choice(list(self.seen))
            what, write = self.random.choice(list(self.writes(kind).items()))
            try:
                obj = parse(await write())
            except ApiError as error:
                blames_uid = any(each.field == "metadata.uid" for each in refusal_of(error).details.causes)
                self.said.append((kind.name, what, type(error).__name__, error.status, blames_uid))
            else:
                self.said.append((kind.name, what, self.plain(obj)))
                self.seen[kind] += [obj["metadata"]] if obj["kind"] != "Status" else []
        for kind, version in versions.items():
            await self.api.create(
                kind, Key(self.namespace, "end"), manifest(kind, "end", **self.content(kind))
            )
            async with contextlib.aclosing(
                events(self.api, Collection(kind, self.namespace), version)
            ) as changes:
                async for change, obj in changes:
                    if obj["metadata"].get("name") == "end":
                        break
                    self.said += [(kind.name, change, self.plain(obj))] if change != "BOOKMARK" else []
        return self.said

    def content(self, kind):
        choice = self.random.choice
        if kind is CONFIG_MAP:
            return {"data": {choice("xy"): choice("12"), "z": "1"}}
        return {
            "spec": {"holderIdentity": choice("ab")} if kind is LEASE else SPEC | {"edit": choice((1, 2))}
        }

    def writes(self, kind):
        api, key, choice, content = (
            self.api,
            Key(self.namespace, "one"),
            self.random.choice,
            self.content(kind),
        )
        seen = self.seen[kind] or [{"uid": "none", "resourceVersion": "1"}]
        known = choice([seen[-1], seen[-1], choice(seen[-4:])])
        version = {"resourceVersion": known["resourceVersion"]}
        both = version | {"uid": known["uid"]}
        writes = {
            "get": lambda: api.get(kind, key),
            "delete": lambda: api.delete(kind, key, {"preconditions": choice([both, {"uid": known["uid"]}])}),
        }
        if kind is CONFIG_MAP:
            owner = {"apiVersion": "v1", "kind": "Some", "name": "one", "uid": "1", "controller": True}

            def apply(checked):
                return api.apply(
                    kind, key, manifest(kind, "one", checked | {"ownerReferences": [owner]}, **content)
                )

            return writes | {
                "apply if absent": lambda: apply({"resourceVersion": "1"}),
                "apply over": lambda: apply(both),
                "apply over a UID": lambda: apply({"uid": known["uid"]}),
                "edit": lambda: api.patch(kind, key, content),
            }
        writes["create"] = lambda: api.create(kind, key, manifest(kind, "one", **content))
        if kind is LEASE:
            return writes | {
                "update": lambda: api.replace(
                    kind, key, manifest(kind, "one", both | {"annotations": {}}, **content)
                )
            }
        status = {"metadata": version, "status": {"edit": choice((1, 2, None))}} | content
        finalizers = {"finalizers": choice(([], [], ["a.dev/x"], ["a.dev/x"], ["a.dev/x", "a.dev/y"]))}
        return writes | {
            "edit": lambda: api.patch(kind, key, content | {"status": {"edit": 7}}),
            "finalizers": lambda: api.patch(kind, key, {"metadata": version | finalizers}),
            "status": lambda: api.patch(kind, key, status, subresource="status"),
            "dry run": lambda: api.patch(kind, key, status, subresource="status", dry_run=True),
        }

    def plain(self, obj):
        """With UIDs and versions numbered as they appear, and without what the model leaves out."""

        def number(text):
            return self.numbers.setdefault(text, len(self.numbers))

        if obj["kind"] == "Status":
            return obj["details"]["name"], number(obj["details"]["uid"])
        metadata = dict(obj["metadata"], namespace="")
        metadata |= {field: number(metadata[field]) for field in ("uid", "resourceVersion")}
        metadata |= {field: "a time" for field in metadata if field.endswith("Timestamp")}
        metadata["managedFields"] = [
            (each["manager"], each["apiVersion"], each["fieldsV1"])
            for each in metadata.get("managedFields", ())
            if each["operation"] == "Apply"
        ]
        return obj | {"metadata": metadata}


def test_seeded_writes_get_the_same_answers_and_make_the_same_events(on_server):
    def scenario(api, namespace):
        return Scribe(api, namespace, seed=1).transcript(700)

    real = on_server(scenario)
    for number, pair in enumerate(zip(on_model(scenario), real, strict=True)):
        assert pair[0] == pair[1], "\n".join(map(str, [*real[max(number - 3, 0) : number], *pair]))
    assert {each[2] for each in real if len(each) == 5} == {
        "AlreadyExists",
        "Conflict",
        "Invalid",
        "NotFound",
    }
    assert any(
        len(each) == 3 and each[1] == "DELETED" and "finalizers" in each[2]["metadata"] for each in real
    )


KEY = Key("default", "a")


@pytest.mark.parametrize(
    "ask",
    [
        lambda api: api.get(Kind("", "v1", "Secret", "secrets"), KEY),
        lambda api: api.get(CRATE, KEY, "scale"),
        lambda api: listed(api, Collection(CRATE, labels=Selector.parse("a!=b"))),
        lambda api: api.patch(CRATE, KEY, [], content_type=JSON_PATCH),
        lambda api: api.apply(CRATE, KEY, manifest(CRATE, "a")),
        lambda api: api.apply(
            CONFIG_MAP, KEY, manifest(CONFIG_MAP, "a", {"labels": {"a": "b"}}, data={"a": "b"})
        ),
        lambda api: api.delete(CRATE, KEY, {"propagationPolicy": "Orphan"}),
    ],
)
def test_the_model_refuses_what_it_does_not_know(ask):
    with pytest.raises(NotModelled):
        on_model(lambda api, namespace: ask(api))
