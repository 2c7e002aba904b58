"""A template folder as an operator, on a real API server."""

import asyncio
import json
import signal

import pytest
import yaml
from prometheus_client import REGISTRY

from standfast import Operator
from standfast.controllers.templates import TemplateConfig, operator_for
from standfast.controllers.templates.offline import render_files
from standfast.kinds import ObjectMeta, kind_named
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.kinds.events_v1 import Event
from standfast.testing.replica import eventually
from tests.harness.crds import temporary_crds
from tests.harness.fleet import ROOT, SHORT_TIMING
from tests.templates.folders import config, config_map, outputs, write_folder
from tests.templates.test_values import AWKWARD

pytestmark = pytest.mark.usefixtures("config_crds")

PAIR = {
    "base/a.yaml": config_map("a", "text: {{ values.text }}"),
    "base/b.yaml": "{% if values.key | optional %}\n"
    + config_map("b", "{{ values.key }}: x")
    + "{% endif %}",
}


@pytest.fixture
def folder(tmp_path):
    def folder(files=PAIR, owns=("v1/ConfigMap",), **settings):
        return write_folder(tmp_path / settings.get("version", "2"), files, owns=owns, **settings)

    return folder


async def stamp(client):
    return (await client.get(ConfigMap, "a")).metadata.annotations["standfast.dev/version"]


async def test_skew_in_either_direction_writes_nothing_and_a_rollback_works(
    folder, run, client, says, writes
):
    old, new = (
        operator_for(folder(version="1")),
        operator_for(folder({"base/a.yaml": config_map("a", "new: {{ values.new }}")})),
    )
    old_config, new_config = config({"text": "t", "key": "k"}, version="1"), config({"new": "n"})
    async with run(old):
        await says(old_config)
    for operator, stale, fitting, expected in [
        (new, old_config, new_config, {"a": {"new": "n"}}),
        (old, new_config, old_config, {"a": {"text": "t"}, "b": {"k": "x"}}),
    ]:
        await writes.take()
        async with run(operator):
            message = await says(stale, "VersionSkew")
            assert "'1'" in message
            assert "'2'" in message
            assert await writes.take() == ["patch templateconfigs/status one 200"]
            await says(fitting)
        assert (await outputs(client), await stamp(client)) == (expected, fitting["spec"]["version"])


async def test_a_plan_takes_a_folder(folder, run, fleet, client, says, namespace):
    async with run(operator_for(folder())):
        await says(config({"text": "t", "key": "k"}))
    edited = folder(
        PAIR
        | {"base/a.yaml": config_map("a", "text: new {{ values.text }}"), "base/b.yaml": "{# no longer #}\n"}
    )
    plan = fleet.spawn("plan", ["plan", edited, "-n", namespace])
    assert await plan.ends() == 0
    assert "      data.text\n        - t\n        + new t\n" in plan.output
    assert "1 object would be deleted" in plan.output
    assert await outputs(client) == {"a": {"text": "t"}, "b": {"k": "x"}}


async def test_a_paused_config_keeps_its_outputs(folder, run, client, says):
    async with run(operator_for(folder())):
        await says(config({"text": "t", "key": "k"}))
        paused = config({"text": "new"})
        paused["metadata"]["annotations"] = {"standfast.dev/paused": "by hand"}
        assert await says(paused, "Paused") == "by hand"
        assert await outputs(client) == {"a": {"text": "t"}, "b": {"k": "x"}}
        await says(config({"text": "new"}))
    assert await outputs(client) == {"a": {"text": "new"}}


async def test_a_python_operator_has_the_same_gate(run, client, says):
    operator = Operator("shop")

    @operator.reconcile(TemplateConfig, owns=[ConfigMap], version="3")
    async def handle(obj, ctx):
        await ctx.apply(ConfigMap(metadata=ObjectMeta(name="a")))

    async with run(operator):
        await says(config(), "VersionSkew")
        assert await outputs(client) == {}
        await says(config(version="3"))
    assert await stamp(client) == "3"


async def test_a_problem_or_a_refusal_leaves_the_last_good_outputs(folder, run, client, says):
    async with run(operator_for(folder())):
        await says(config({"text": "good", "key": "k"}))
        assert "base/a.yaml, line 5: values.text is empty" in await says(config({"text": ""}), "MissingValue")
        assert "a valid config key" in await says(config({"text": "new", "key": "not a key"}), "Refused")
        await client.create(ConfigMap(metadata=ObjectMeta(name="mine")))
    async with run(operator_for(folder(PAIR | {"base/z.yaml": config_map("mine", "a: b")}))):
        await says(config({"text": "new"}), "NotOwned")
    assert await outputs(client) == {"a": {"text": "good"}, "b": {"k": "x"}, "mine": None}


async def test_awkward_values_are_stored_as_they_are_and_as_render_prints_them(
    folder, run, client, says, tmp_path
):
    template = config_map(
        "a", "{% for text in values.texts %}\n  k{{ loop.index0 }}: {{ text }}\n  {% endfor %}"
    )
    root, given = folder({"base/a.yaml": template}), config({"texts": AWKWARD})
    async with run(operator_for(root)):
        await says(given)
    (tmp_path / "config.json").write_text(json.dumps(given))
    (printed,) = await render_files(root, [tmp_path / "config.json"], "default")
    assert (
        (await outputs(client))["a"]
        == printed["data"]
        == {f"k{index}": text for index, text in enumerate(AWKWARD)}
    )


async def test_a_namespaced_config_stays_in_its_namespace_and_in_owns(folder, run, client, says):
    template = """
apiVersion: v1
kind: {{ values.kind }}
metadata: {name: escaped, namespace: {{ values.to | optional }}}"""
    async with run(operator_for(folder({"base/a.yaml": template}, ["v1/ConfigMap", "v1/Namespace"]))):
        await says(config({"kind": "ConfigMap", "to": "default"}), "OutsideNamespace")
        await says(config({"kind": "Namespace"}), "OutsideNamespace")
        await says(config({"kind": "Secret"}), "KindNotOwned")
        elsewhere = [{"kind": "Secret", "name": "s", "namespace": "kube-system"}]
        await says(config({"kind": "ConfigMap"}, valuesFrom=elsewhere), "OutsideNamespace")
    assert await client.list(ConfigMap, all_namespaces=True, fields="metadata.name=escaped") == []


async def test_unchanged_input_costs_nothing_yet_drift_is_repaired(folder, run, client, says, writes):
    async def is_whole():
        return await outputs(client) == {"a": {"text": "t"}, "b": {"k": "x"}}

    await client.create(config(name="theirs", operator="other"))
    async with run(operator_for(folder())):
        await says(config({"text": "t", "key": "k"}))
        renders = REGISTRY.get_sample_value("standfast_template_renders_total")
        await client.patch(ConfigMap, "a", {"data": {"text": "by hand"}})
        await client.delete(ConfigMap, "b")
        await eventually(is_whole, "the repair", timeout=10)
        assert REGISTRY.get_sample_value("standfast_template_renders_total") == renders
    await writes.take()
    async with run(operator_for(folder())) as replica:
        passes = ("controller_runtime_reconcile_total", {"controller": "templateconfig", "result": "success"})
        await eventually(lambda: replica.registry.get_sample_value(*passes) >= 2, "both first passes")
        assert await writes.take() == []
        await says(config({"text": "t"}))
    assert await outputs(client) == {"a": {"text": "t"}}
    assert (await client.get(TemplateConfig, "theirs")).status.conditions == []


async def test_the_next_leader_completes_a_crash_part_way(folder, fleet, client, says, proxy):
    async def crash_before_b(request, forward):
        if (
            request.path.endswith("/configmaps/b")
            and request.method == "PATCH"
            and "dryRun" not in request.query
        ):
            doomed.send_signal(signal.SIGKILL)
            await asyncio.Future()
        return await forward()

    proxy.on_request = crash_before_b
    doomed = fleet.start("doomed", target=folder(), timing=SHORT_TIMING, kubeconfig=proxy.kubeconfig)
    await client.create(given := config({"text": "t", "key": "k"}))
    await doomed.ends()
    assert await outputs(client) == {"a": {"text": "t"}}
    fleet.start("next", target=folder(), timing=SHORT_TIMING)
    await says(given)
    assert await outputs(client) == {"a": {"text": "t"}, "b": {"k": "x"}}


async def test_sources_bring_a_render_and_secrets_reach_no_message(folder, fleet, client, says):
    template = (
        config_map("a", "text: {{ values.db.password }}{{ values.suffix }}")
        + """
{% if values.leak | optional == "key" %}  {{ values.db.password | reverse }} !: x
{% elif values.leak | optional == "lookup" %}  x: {{ values.db[values.db.pin] }}
{% elif values.leak | optional == "error" %}  x: {{ ["a"].index(values.db.password | reverse) }}
{% endif %}"""
    )
    sources = [
        {"kind": "Secret", "name": "login", "path": "db"},
        {"kind": "ConfigMap", "name": "more", "key": "values.yaml"},
        {"kind": "ConfigMap", "name": "absent", "optional": True},
    ]

    async def stores(text):
        return (await outputs(client)).get("a") == {"text": text}

    async def set_password(password):
        await client.apply(
            Secret(metadata=ObjectMeta(name="login"), string_data={"password": password, "pin": "zq7"})
        )

    replica = fleet.start("one", "--log-level=debug", target=folder({"base/a.yaml": template}))
    assert "The Secret login does not exist" in await says(config(valuesFrom=sources), "MissingValue")
    await client.apply(ConfigMap(metadata=ObjectMeta(name="more"), data={"values.yaml": "suffix: '!'"}))
    for password in ("first-hunter", "hunter-two"):
        await set_password(password)
        await eventually(lambda text=password + "!": stores(text), "a new render", timeout=10)
    told = [
        await says(config({"leak": leak}, valuesFrom=sources), reason)
        for leak, reason in [("key", "Refused"), ("lookup", "MissingValue"), ("error", "InvalidTemplate")]
    ]
    everything = "".join([*told, replica.output, *(each.note for each in await client.list(Event))])
    assert "Cannot apply ConfigMap" in told[0]
    assert not any(secret in everything for secret in ("hunter", "retnuh", "zq7"))


async def test_a_cluster_config_can_make_the_namespace_of_its_outputs(folder, run, client, says, namespace):
    files = {
        "base/a.yaml": config_map("a, namespace: {{ config.name }}", "text: t"),
        "base/z.yaml": "{apiVersion: v1, kind: Namespace}",
    }
    async with run(
        operator_for(folder(files, ["v1/ConfigMap", "v1/Namespace"], name=namespace)), namespaces=()
    ):
        await says(config(name=f"{namespace}-new", kind="ClusterTemplateConfig", operator=namespace))
    assert (await client.get(ConfigMap, "a", namespace=f"{namespace}-new")).data == {"text": "t"}


@pytest.fixture
async def real_crd(corpus, client):
    crd = yaml.safe_load((corpus / "crds" / "openshift-machineconfig.yaml").read_text())
    async with temporary_crds(client, [crd]):
        yield


async def test_the_real_crd_accepts_the_example(real_crd, run, client, says):
    example = ROOT / "examples" / "machine-config"
    printed = await render_files(example, [example / "config.yaml"], "default")
    for manifest in printed:
        assert (await client.create(manifest, dry_run=True))["spec"] == manifest["spec"]
    kind = kind_named("machineconfiguration.openshift.io/v1/MachineConfig")
    given = yaml.safe_load((example / "config.yaml").read_text())
    await client.delete(given)  # another test's copy would be Ready already
    async with run(operator_for(example)):
        await says(given)
    stored = await client.list(kind, all_namespaces=True)
    assert [each.metadata.name for each in stored] == [each["metadata"]["name"] for each in printed]
    assert printed[2]["spec"]["config"]["storage"]["files"][0]["mode"] == 384
