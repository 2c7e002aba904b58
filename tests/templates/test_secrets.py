"""Generated secrets on a real API server."""

import asyncio
import base64
import json

import pytest
import yaml

from standfast.cli.main import main
from standfast.controllers.templates import TemplateConfig, operator_for
from standfast.controllers.templates.offline import render_files
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.kinds.events_v1 import Event
from standfast.testing.replica import eventually
from tests.deploy.steps import kubectl
from tests.harness.proxy import forever
from tests.templates.folders import annotated, config, config_map, outputs, secret, write_folder
from tests.templates.steps import names, passes_once

pytestmark = pytest.mark.usefixtures("config_crds")

SEED = "seed.shop.one"
FILES = {
    "base/a.yaml": config_map(
        "a",
        "url: db://{{ generated_secret('db') }}@{{ values.host }}\n  sum: {{ checksum('Secret', 'login') }}",
    ),
    "base/b.yaml": secret("login", "password: {{ generated_secret('db') }}"),
}
GIVEN = config({"host": "h"})


@pytest.fixture
def folder(tmp_path):
    def folder(files=FILES, owns=("v1/ConfigMap", "v1/Secret"), **settings):
        return write_folder(tmp_path / settings.get("version", "2"), files, owns=owns, **settings)

    return folder


async def password(client):
    """On which the outputs must agree."""
    found = (await client.get(Secret, "login")).data["password"].decode()
    assert (await outputs(client))["a"]["url"] == f"db://{found}@h"
    return found


async def test_it_is_made_once_and_outlasts_upgrades_its_outputs_and_its_config(
    folder, run, client, says, writes
):
    async with run(operator_for(folder(version="1"))):
        await says(config(version="1"), "MissingValue")
        assert await names(client, Secret) == []
        await says(config({"host": "h"}, version="1"))
    first, made = await password(client), await outputs(client)
    await client.delete(Secret, "login")
    newer = operator_for(folder(FILES | {"base/c.yaml": secret("more", "a: {{ generated_secret('more') }}")}))
    async with run(newer):
        await says(GIVEN)
    assert (await password(client), await outputs(client)) == (first, made)
    await writes.take()
    async with run(newer) as replica:
        await passes_once(replica)
        assert await writes.take() == []
    assert (await client.get(Secret, SEED)).metadata.owner_references == []
    for kind, name in [(TemplateConfig, "one"), (Secret, "login"), (Secret, "more"), (ConfigMap, "a")]:
        await client.delete(kind, name)
    async with run(newer):
        await says(GIVEN)
    assert await password(client) == first


@pytest.mark.parametrize("last", ["/secrets", "/configmaps/a", "/secrets/login"])
async def test_the_next_leader_goes_on_from_any_write(folder, run, fleet, client, says, proxy, last):
    landed = asyncio.Event()

    async def never_answer(request, forward):
        answer = await forward()
        if request.method != "GET" and request.path.endswith(last) and "dryRun" not in request.query:
            landed.set()
            await forever()
        return answer

    proxy.on_request = never_answer
    first = fleet.start("first", target=folder(), kubeconfig=proxy.kubeconfig)
    await client.apply(GIVEN)
    await asyncio.wait_for(landed.wait(), 60)
    first.kill()
    seed, made = await client.get(Secret, SEED), await outputs(client)
    async with run(operator_for(folder())):
        await says(GIVEN)
    assert await password(client) != ""
    assert (await client.get(Secret, SEED)).data == seed.data
    assert made.items() <= (await outputs(client)).items()


async def test_a_seed_that_someone_makes_meanwhile_is_the_one_that_counts(
    folder, run, client, says, proxy, plane, tmp_path, namespace
):
    async def get_in_first(request, forward):
        if request.method == "POST" and request.path.endswith("/secrets"):
            await client.create(Secret(metadata=ObjectMeta(name=SEED), string_data={"seed": "theirs" * 8}))
        return await forward()

    proxy.on_request = get_in_first
    async with run(operator_for(folder()), proxy.kubeconfig):
        await says(GIVEN)
    (tmp_path / "config.json").write_text(json.dumps(GIVEN))
    (tmp_path / "seed.yaml").write_text(
        kubectl(plane, tmp_path, "get", "secret", SEED, "-n", namespace, "-oyaml")
    )
    a, login = await render_files(folder(), [tmp_path / "config.json", tmp_path / "seed.yaml"], namespace)
    assert (login["stringData"]["password"], a["data"]) == (
        await password(client),
        (await outputs(client))["a"],
    )
    assert len([each for each in proxy.requests if each.method == "POST" and "secrets" in each.path]) == 1


@pytest.mark.parametrize("is_restored", [False, True])
async def test_a_lost_seed_changes_no_password_until_someone_decides(folder, run, client, says, is_restored):
    if is_restored:
        await client.create(Secret(metadata=ObjectMeta(name=SEED), string_data={"seed": "backup" * 8}))
    async with run(operator_for(folder())):
        await says(GIVEN)
        first = await password(client)
        conditions = (await client.get(TemplateConfig, "one")).status.conditions
        assert [each.type for each in conditions] == ["Ready", "SeedsUsed"]
        await client.delete(Secret, SEED)
        assert f"kubectl create secret generic {SEED}" in await says(
            config({"host": "h", "again": 0}), "SeedLost"
        )
        assert await password(client) == first
        await client.create(Secret(metadata=ObjectMeta(name=SEED), string_data={"seed": "short"}))
        await says(config({"host": "h", "again": 1}), "InvalidSource")
        await client.patch(Secret, SEED, {"stringData": {"seed": "new" * 20}})
        await says(config({"host": "h", "again": 1}))
    assert await password(client) != first


async def test_it_reaches_no_message(folder, fleet, client, says, plane, namespace, capsys):
    leaks = """{% set it = generated_secret('db') %}{% set leak = values.leak | default("none") %}
{% if leak == "key" %}  {{ it | reverse }} !: x
{% elif it.startswith("NotGenerated") %}
{% elif leak == "lookup" %}  x: {{ values[it] }}
{% elif leak == "fail" %}  x: {{ fail(it | reverse) }}
{% elif leak == "yaml" %}  x: {{ "{aX: 1, aX: 2}" | replace("X", it | reverse) | fromyaml }}
{% endif %}immutable: {{ leak in ("fixed", "recreate") }}"""
    label = "generated_secret('db') | reverse ~ '!' if values.leak | default('a') == 'recreate' else 'a'"
    leaky = config_map(f"c, labels: {{a: {{{{ {label} }}}} }}", "a: {{ values.leak | default('a') }}")
    files = FILES | {"base/c.yaml": annotated(leaky, recreate=True) + leaks}
    replica = fleet.start("one", "--log-level=debug", target=folder(files))
    await says(GIVEN)
    reasons = {"key": "Refused", "lookup": "MissingValue", "fail": "InvalidValues", "yaml": "InvalidTemplate"}
    reasons |= {"fixed": "Reconciled", "recreate": "Immutable"}
    told = [await says(config({"host": "h", "leak": leak}), reason) for leak, reason in reasons.items()]
    await says(GIVEN)

    flags = ["-n", namespace, "--lock-namespace", namespace, f"--kubeconfig={plane.kubeconfig}"]
    assert await asyncio.to_thread(main, ["why", "templateconfig/one", *flags]) == 0
    edited = {"base/a.yaml": config_map("a", "other: x{{ generated_secret('db') }}x")}
    plan = fleet.spawn(
        "plan", ["plan", folder(FILES | edited), "-n", namespace, "--all", "--log-level=debug"]
    )
    assert await plan.ends() == 0
    assert "x[redacted]x" in plan.output

    events = [each.note for each in await client.list(Event)]
    status = str((await client.get(TemplateConfig, "one")).status)
    everything = "".join([*told, *events, status, replica.output, plan.output, capsys.readouterr().out])
    found, seed = await password(client), (await client.get(Secret, SEED)).data["seed"].decode()
    for text in (found, found[::-1], seed):
        assert text not in everything
        assert base64.b64encode(text.encode()).decode() not in everything


async def test_render_and_plan_make_no_seed(folder, fleet, client, tmp_path, namespace, caplog):
    (tmp_path / "config.json").write_text(json.dumps(GIVEN))
    _, login = await render_files(folder(), [tmp_path / "config.json"], "default")
    assert login["stringData"]["password"].startswith("NotGenerated")
    assert "stand-ins, so do not apply this" in caplog.text

    await client.apply(GIVEN)
    plan = fleet.spawn("plan", ["plan", folder(), "-n", namespace, "-o", "json"])
    assert await plan.ends() == 0
    created = [each["name"] for each in yaml.safe_load(plan.output)["changes"] if each["action"] == "create"]
    assert (sorted(created), await names(client, Secret)) == (["a", "login", SEED], [])


async def test_a_cluster_config_with_a_long_name_keeps_its_seed_in_a_namespace_that_it_makes(
    folder, run, client, says, namespace
):
    new = f"{namespace}-new"
    files = {
        "base/a.yaml": secret(
            f"a, namespace: {new}", f"a: {{{{ generated_secret('a', namespace='{new}') }}}}"
        ),
        "base/z.yaml": f"{{apiVersion: v1, kind: Namespace, metadata: {{name: {new}}}}}",
    }
    given = config(name=namespace.ljust(253, "a"), kind="ClusterTemplateConfig", operator=namespace)
    async with run(operator_for(folder(files, ["v1/Secret", "v1/Namespace"], name=namespace)), namespaces=()):
        await says(given)
    await client.delete(given)
    seeds = await eventually(
        lambda: names(client, Secret, namespace=new, labels="standfast.dev/seed-of"), "it"
    )
    assert [each.startswith(f"cluster-seed.{namespace}.") for each in seeds] == [True]
