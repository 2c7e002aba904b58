"""Each mistake is refused by the schema or shown in a condition, and changes nothing in etcd."""

import pytest

from standfast.client import Invalid
from standfast.controllers.etcd import EtcdMembership, operator
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.support.certificates import Authority
from tests.etcd.steps import manifest, voters

A = {"name": "a", "peerURL": "http://127.0.0.1:1", "clientURL": "http://127.0.0.1:2"}
B = {"name": "b", "peerURL": "http://127.0.0.1:3", "clientURL": "http://127.0.0.1:4"}
MALFORMED = [
    "127.0.0.1:2380",
    "http://host",
    "http://host:1/",
    "ftp://host:1",
    "http://a,b=c:1",
    "http://h:1\n",
    "",
]


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({}, "give either members or podSelector"),
        ({"members": []}, "at least 1 items"),
        ({"members": [A], "podSelector": {"matchLabels": {"a": "b"}}}, "give either members or podSelector"),
        ({"podSelector": {"matchLabels": {}}}, "at least 1 properties"),
        ({"members": [A, B | {"name": "a"}]}, "Duplicate value"),
        ({"members": [A, B | {"peerURL": A["peerURL"]}]}, "of its own"),
        ({"members": [A, B | {"clientURL": A["clientURL"]}]}, "of its own"),
        ({"members": [A | {"name": "a=b,c"}]}, "should match"),
        *(({"members": [A | {"peerURL": url}]}, "a host and a port") for url in MALFORMED),
    ],
)
async def test_the_schema_refuses(client, spec, said):
    with pytest.raises(Invalid, match=said):
        await client.create(manifest(spec))


async def test_mistakes_that_only_the_controller_can_see(site, sites, run):
    a, b, other = site.etcd.entry("a"), site.etcd.entry("b"), sites("other").etcd
    await other.bootstrap("x")
    mistakes = [
        ([b], "Unreachable", "refuses connections"),
        ([a | {"clientURL": a["peerURL"], "peerURL": b["peerURL"]}], "Unreachable", "not etcd's client port"),
        ([a | {"clientURL": a["clientURL"].replace("http", "https")}], "Unreachable", "http:// or https://"),
        ([a, b | {"peerURL": "http://127.0.0.1:99999"}], "InvalidSpec", "the peerURL of b, is malformed"),
        ([a, b | {"peerURL": a["clientURL"]}], "InvalidSpec", "both the clientURL of a and the peerURL of b"),
        ([a, other.entry("x")], "WrongCluster", other.entry("x")["clientURL"]),
        ([a | {"peerURL": b["peerURL"]}], "PeerURLMismatch", a["peerURL"]),
        ([other.entry("x"), b], "WrongCluster", "so nothing is changed"),  # by now, a's cluster is pinned
    ]
    async with run(operator):
        for members, reason, said in mistakes:
            await site.ask_for(members)
            assert said in await site.says(reason)
    assert (await site.etcd.roles("a"), await other.roles("x")) == (voters("a"), voters("x"))


async def test_a_missing_or_wrong_secret_is_reported_and_a_renewed_one_is_used(sites, run, client):
    site = sites(tls=True)
    await site.etcd.bootstrap("a")
    async with run(operator):
        await site.ask_for("ab")
        assert "Create the Secret main" in await site.says("SecretMissing")
        await client.apply(Secret(metadata=ObjectMeta(name="main"), data={"ca.crt": b"junk"}))
        await site.ask_for("ac")
        assert "ca.crt of the Secret main holds no certificate" in await site.says("SecretInvalid")
        await site.store_certificate(signer=Authority())
        await site.ask_for("ab")
        assert "client certificate" in await site.says("Unreachable")
        assert await site.etcd.roles("a") == voters("a")
        await site.store_certificate()
        await site.becomes("LearnerNotStarted")


async def test_configmaps_are_repaired_and_the_users_own_are_left_alone(site, run, client, writes):
    await client.create(ConfigMap(metadata=ObjectMeta(name="main-a"), data={"ETCD_NAME": "a"}))
    a, b = site.etcd.entry("a"), site.etcd.entry("b")
    await client.create(ConfigMap(metadata=ObjectMeta(name="main-b")))
    async with run(operator):
        await site.ask_for("ab")
        assert "Delete it, or start b yourself" in await site.says("ConfigMapInTheWay")
        await client.delete(ConfigMap, "main-b")
        await site.becomes("LearnerNotStarted")
        assert (await client.get(ConfigMap, "main-a")).data == {"ETCD_NAME": "a"}
        assert (await client.get(ConfigMap, "main-b")).data == {
            "ETCD_NAME": "b",
            "ETCD_INITIAL_CLUSTER": f"a={a['peerURL']},b={b['peerURL']}",
            "ETCD_INITIAL_CLUSTER_STATE": "existing",
            "ETCD_INITIAL_ADVERTISE_PEER_URLS": b["peerURL"],
            "ETCD_ADVERTISE_CLIENT_URLS": b["clientURL"],
        }

        # As after `kubectl delete --cascade=orphan`.
        await client.delete(EtcdMembership, "main")
        await client.patch(ConfigMap, "main-b", {"metadata": {"ownerReferences": None}, "data": None})
        await site.ask_for("ab")
        await site.becomes("LearnerNotStarted")
        assert (await client.get(ConfigMap, "main-b")).data["ETCD_NAME"] == "b"

        await site.scale_to("a")
        assert [each.metadata.name for each in await client.list(ConfigMap)] == ["main-a"]
