"""Members taken from Pods."""

from datetime import UTC, datetime, timedelta

import pytest

from standfast import Stalled
from standfast.controllers.etcd import operator
from standfast.controllers.etcd.desired import desired_members, patience
from standfast.controllers.etcd.kind import EtcdMembershipSpec, PodSelector, Tls
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Container, ContainerPort, Pod, PodSpec, PodStatus
from tests.etcd.steps import manifest, voters

LABELS = {"app": "etcd"}


@pytest.fixture
def create_pod(site, client):
    async def create(name, member=None):
        entry = site.etcd.entry(member or name)
        ports = [
            ContainerPort(name=role, container_port=int(entry[f"{role}URL"].rpartition(":")[2]))
            for role in ("peer", "client")
        ]
        spec = PodSpec(containers=[Container(name="etcd", image="etcd", ports=ports)])
        await client.create(Pod(metadata=ObjectMeta(name=name, labels=LABELS), spec=spec))
        await client.patch(Pod, name, {"status": {"podIP": "127.0.0.1"}}, subresource="status")

    return create


@pytest.fixture
def select(client):
    selector = {"matchLabels": LABELS, "peerPort": "peer", "clientPort": "client"}
    return lambda **options: client.apply(manifest({"podSelector": selector | options}))


async def test_members_follow_pods_and_outlast_a_short_absence(site, run, client, create_pod, select):
    async with run(operator), site.starting_members():
        await select()
        await site.becomes("NoPods")
        for name in "abc":
            await create_pod(name)
        await site.shows(lambda status: status.voters == 3)
        await site.becomes()

        await client.delete(Pod, "c")
        absent = (await site.becomes("PodAbsent")).status.members[2]
        assert absent.absent_since
        await create_pod("c")
        back = (await site.becomes()).status.members[2]
        assert (back.id, back.absent_since) == (absent.id, None)

        await client.patch(Pod, "c", {"metadata": {"labels": None}})
        await site.shows(lambda status: status.voters == 2, "the unlabelled Pod's member to go")
        await client.delete(Pod, "b")
        await site.becomes("PodAbsent")
        await select(removeAfterSeconds=1)
        await site.becomes()
    assert await site.etcd.roles("a") == voters("a")


async def test_a_member_is_tied_to_its_pod_whatever_etcd_calls_it(site, run, client, create_pod, select):
    await create_pod("etcd-0", member="a")
    await create_pod("never-starts")
    await create_pod("a", member="unrelated")
    await client.patch(Pod, "a", {"metadata": {"labels": None}})
    async with run(operator):
        await select()
        await site.becomes("LearnerNotStarted")
        await client.delete(Pod, "etcd-0")
        await site.shows(lambda status: status.members[0].absent_since, "the Pod to be missed", timeout=10)
        assert await client.get(ConfigMap, "main-etcd-0")

        await create_pod("etcd-0", member="a")
        await client.patch(Pod, "never-starts", {"metadata": {"labels": None}})
        await site.becomes(timeout=10)
    assert await site.etcd.roles("a") == voters("a")


def pod(ip="10.0.0.1", phase="Running", **spec):
    metadata = ObjectMeta(name="etcd-0", namespace="db", labels=LABELS)
    return Pod(metadata=metadata, spec=PodSpec(**spec), status=PodStatus(pod_ip=ip, phase=phase))


@pytest.mark.parametrize(
    ("given", "options", "peer_url"),
    [
        (pod(), {}, "https://10.0.0.1:2380"),
        (pod("fd00::1"), {"peer_port": 7}, "https://[fd00::1]:7"),
        (
            pod(None, hostname="etcd-0", subdomain="etcd"),
            {"address": "DNS"},
            "https://etcd-0.etcd.db.svc:2380",
        ),
    ],
)
def test_a_pods_address(given, options, peer_url):
    spec = EtcdMembershipSpec(
        pod_selector=PodSelector(match_labels=LABELS, **options), tls=Tls(secret_name="s")
    )
    assert [each.peer_url for each in desired_members(spec, [given, pod(phase="Failed")])] == [peer_url]


def test_a_pod_that_is_being_deleted_may_not_join():
    leaving = pod()
    leaving.metadata.deletion_timestamp = datetime(2026, 1, 1, tzinfo=UTC)
    spec = EtcdMembershipSpec(pod_selector=PodSelector(match_labels=LABELS))
    assert [desired_members(spec, [each])[0].may_join for each in (pod(), leaving)] == [True, False]


@pytest.mark.parametrize("options", [{"address": "DNS"}, {"peer_port": "peer"}])
def test_a_pod_that_lacks_what_the_selector_needs_stops_everything(options):
    with pytest.raises(Stalled, match="The Pod etcd-0 has no"):
        desired_members(EtcdMembershipSpec(pod_selector=PodSelector(match_labels=LABELS, **options)), [pod()])


@pytest.mark.parametrize(
    ("found", "away", "is_kept"),
    [(None, 299, True), (None, 300, False), (pod(phase="Failed"), 1, True), (pod(ip=None), 900, True)],
)
def test_how_long_a_member_waits_for_its_pod(found, away, is_kept):
    now = datetime(2026, 1, 1, tzinfo=UTC)
    since, selector = now - timedelta(seconds=away), PodSelector(match_labels=LABELS)
    assert patience("etcd-0", since, selector, lambda _: found, now)[0] == is_kept
