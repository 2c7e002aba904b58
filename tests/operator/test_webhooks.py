"""Webhooks, called by the real API server."""

import asyncio
import contextlib
import runpy
import signal
import ssl
import uuid

import aiohttp
import pytest
import yaml

from standfast import Client, Denied, Operator, StandfastError
from standfast.client import ApiError, Forbidden
from standfast.deploy.install import install_crds, remove_webhooks
from standfast.kinds import ObjectMeta
from standfast.kinds.admissionregistration_v1 import ValidatingWebhookConfiguration
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.operator.webhooks.certificates import OwnCertificate
from standfast.support.certificates import Authority
from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import eventually
from tests.deploy.steps import manifests, pod_kubeconfig
from tests.harness.crds import remove_crd
from tests.harness.fleet import ROOT
from tests.harness.in_process import settled

EXAMPLE = ROOT / "examples" / "webhooks.py"
Volume, VolumeV1 = map(runpy.run_path(str(EXAMPLE)).get, ("Volume", "VolumeV1"))
SAMPLE = yaml.safe_load(EXAMPLE.with_suffix(".yaml").read_text())


async def refusal(write):
    try:
        await write
    except ApiError as error:
        return str(error)
    return ""


async def admits_with_creator(client):
    with contextlib.suppress(ApiError):
        sample = SAMPLE | {"metadata": {"name": uuid.uuid4().hex}}
        return (await client.create(sample, dry_run=True))["metadata"].get("annotations")


async def test_the_example_works_under_dev(fleet):
    replica = fleet.spawn("dev", ["run", EXAMPLE, "--dev"])
    async with Client((await replica.logs("export KUBECONFIG", 90))["kubeconfig"]) as client:
        await replica.becomes_ready()
        await eventually(lambda: admits_with_creator(client), "the webhooks")
        await client.create(SAMPLE)
        volume = await settled(client, "data", kind=Volume)
        assert volume.spec.size.gibibytes == 10
        assert list(volume.metadata.annotations) == ["storage.example.com/creator"]
        assert (await client.get(VolumeV1, "data")).status == volume.status
        with pytest.raises(Forbidden, match="A volume cannot shrink"):
            await client.patch(VolumeV1, "data", {"spec": {"gibibytes": 9}})
        await client.patch(VolumeV1, "data", {"spec": {"gibibytes": 11}})
        for version, spec in (
            ("v1", {"gibibytes": 1}),
            ("v2", {"size": {"gibibytes": 2}}),
            ("v1", {"gibibytes": 3}),
        ):
            head = {"apiVersion": f"storage.example.com/{version}", "metadata": {"name": "applied"}}
            assert (await client.apply(SAMPLE | head | {"spec": spec}))["spec"] == spec
    metrics = (await replica.fetch("/metrics"))[1]
    assert 'controller_runtime_webhook_requests_total{code="200",webhook="/convert"}' in metrics


@pytest.fixture(scope="module")
def crd_goes_afterwards(plane):
    """Or its dead conversion webhook would stand in the way of later tests."""

    async def remove():
        async with Client(plane.kubeconfig) as client:
            await remove_crd(client, "volumes.storage.example.com")

    yield
    asyncio.run(remove())


@pytest.fixture
async def deployed(plane, crd_goes_afterwards, client, fleet, namespace, tmp_path):
    """The generated manifests, with a URL for each Service, since nothing routes to one here."""
    port, name = unused_port(), f"volumes.{namespace}"
    printed = manifests(EXAMPLE, "--image=x", "-n", namespace, "--fence")
    configs = [hook["clientConfig"] for each in printed.all for hook in each.get("webhooks", ())]
    for config in [*configs, printed.all[0]["spec"]["conversion"]["webhook"]["clientConfig"]]:
        config["url"] = f"https://127.0.0.1:{port}{config.pop('service')['path']}"
    await install_crds(client, printed.all[:1])
    for each in printed.all[1:]:
        if not each["metadata"]["name"].endswith(".crds.standfast.dev"):  # the CRD must go afterwards
            await client.apply(each)

    async def start(pod, *flags, is_called=True, target=EXAMPLE):
        kubeconfig = await pod_kubeconfig(plane, client, tmp_path, "volumes", pod)
        hooks = [f"--webhook-listen=127.0.0.1:{port if is_called else 0}", f"--webhook-name={name}"]
        replica = fleet.start(pod, *hooks, *flags, target=target, kubeconfig=kubeconfig)
        await replica.becomes_ready()
        return replica

    start.port, start.name = port, name
    yield start
    await remove_webhooks(client, name)
    for each in await client.list(Volume):
        await client.delete(each)


async def served_certificate(port):
    return await asyncio.to_thread(ssl.get_server_certificate, ("127.0.0.1", port), timeout=10)


async def test_a_standby_serves_under_its_rbac_and_the_fence_and_keeps_its_certificate(
    deployed, client, tmp_path
):
    quick = tmp_path / "quick.py"
    quick.write_text(
        f"{EXAMPLE.read_text()}\nfrom {OwnCertificate.__module__} import *\nOwnCertificate.period = 0.5"
    )
    leader = await deployed("leader", is_called=False)
    await leader.logs("Leading")
    leader.send_signal(signal.SIGSTOP)  # so that all renewing is the standby's
    standby = await deployed("standby", target=quick)
    await eventually(lambda: admits_with_creator(client), "the webhooks")
    first = await served_certificate(deployed.port)

    await client.delete(Secret, f"{deployed.name}-webhook-tls")

    async def is_renewed():
        assert await admits_with_creator(client)
        return await served_certificate(deployed.port) != first

    await eventually(is_renewed, "a new certificate")
    wipe = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    await client.patch(ValidatingWebhookConfiguration, deployed.name, wipe)

    async def has_bundle():
        return (
            (await client.get(ValidatingWebhookConfiguration, deployed.name))
            .webhooks[0]
            .client_config.ca_bundle
        )

    assert (await eventually(has_bundle, "the bundle")).count(b"BEGIN CERTIFICATE") == 2
    assert "forbidden" not in standby.output + leader.output


async def test_webhooks_are_served_through_the_drain(deployed, client, tmp_path):
    slow = tmp_path / "slow.py"
    hang = "ctx.log.info('Hanging.')\n    await __import__('asyncio').sleep(600)"
    slow.write_text(EXAMPLE.read_text().replace('ctx.log.info("It has', f'{hang}\n    ctx.log.info("It has'))
    replica = await deployed("leader", target=slow)
    await eventually(lambda: admits_with_creator(client), "the webhooks")
    await client.create(SAMPLE)
    await replica.logs("Hanging")
    replica.send_signal(signal.SIGTERM)
    await replica.logs("running pass")
    assert "cannot shrink" in await refusal(client.patch(VolumeV1, "data", {"spec": {"gibibytes": 1}}))


async def test_mounted_files_are_reloaded_and_half_a_pair_changes_nothing(deployed, tmp_path):
    pairs = [Authority().issue_for_loopback_server() for _ in range(2)]

    def mount(certificate, key):
        (tmp_path / "tls.crt").write_bytes(certificate)
        (tmp_path / "tls.key").write_bytes(key)

    async def serves(pair):
        return await served_certificate(deployed.port) == pair[0].decode()

    mount(*pairs[0])
    replica = await deployed("one", f"--webhook-certs={tmp_path}")
    mount(pairs[1][0], pairs[0][1])
    await replica.logs("no usable pair")
    assert await serves(pairs[0])
    mount(*pairs[1])
    await eventually(lambda: serves(pairs[1]), "the new certificate")

    url = f"https://127.0.0.1:{deployed.port}/validate/volumes.storage.example.com/v2"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as session:
        for body, status in ((b"{}", 400), (b"[" * 100_000, 400), (b" " * (9 << 20), 413)):
            async with session.post(url, data=body) as answer:
                assert answer.status == status


async def test_what_handlers_can_do(cluster):
    operator, client = Operator("guard"), cluster.client

    @operator.mutate(ConfigMap)
    async def default(obj):
        obj.metadata.labels["example.com/seen"] = "yes"
        (obj.data or {}).pop("drop", None)

    @operator.validate(ConfigMap, operations=["CREATE", "UPDATE", "DELETE"])
    async def check(obj, admission):
        if obj.metadata.name == "writes":
            await admission.client.create(Secret(metadata=ObjectMeta(name="side-effect")))
        if obj.metadata.name == "bug":
            raise KeyError("oops")
        if obj.metadata.name == "old" or (admission.operation == "DELETE" and obj.metadata.name == "kept"):
            raise Denied(f"no {admission.operation}")

    def create(name, **metadata):
        return client.create(
            ConfigMap(metadata=ObjectMeta(name=name, **metadata), data={"a": "1", "drop": "1"})
        )

    await create("old", finalizers=["example.com/hold"])
    async with cluster.run(operator):
        await eventually(
            lambda: refusal(client.patch(ConfigMap, "old", {"data": {"a": "2"}}, dry_run=True)),
            "the webhooks",
        )
        kept = await create("kept")
        assert (kept.data, kept.metadata.labels) == ({"a": "1"}, {"example.com/seen": "yes"})
        assert "no DELETE" in await refusal(client.delete(kept))
        assert "KeyError: 'oops'" in await refusal(create("bug"))
        assert "may only read" in await refusal(create("writes"))
        await client.patch(ConfigMap, "old", {"metadata": {"finalizers": None}})
        await create("bug", labels={"app.kubernetes.io/name": "guard"})  # the operator's own


def test_versions_that_cannot_be_converted_both_ways_are_refused(tmp_path):
    from standfast.cli.target import load_target

    (tmp_path / "one_way.py").write_text(
        EXAMPLE.read_text().replace("@operator.convert(Volume, VolumeV1)", "")
    )
    with pytest.raises(StandfastError, match=r"Nothing converts Volume to storage\.example\.com/v1"):
        load_target(str(tmp_path / "one_way.py"))
