"""`standfast plan` as a process, beside an operator that runs."""

import json

import pytest
import yaml

from standfast.client.http.request import Request
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.deploy.rbac import Placement, rbac_for
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.operator.operator import declarations_of
from standfast.plan.dry_runs import DryRuns
from standfast.plan.writes import PassStopped
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.proxy import kubeconfig_for
from tests.plan import subject
from tests.plan.command import changes, plan_in, texts
from tests.plan.subject import Site, SiteSpec

TARGET = "tests.plan.subject"


@pytest.fixture
def plan(plane, namespace):
    return plan_in(plane, namespace, TARGET)


@pytest.fixture
async def sites(client):
    await install_crds(client, crds_for([Site]))

    async def make(**scripts):
        for name, script in scripts.items():
            await client.create(Site(metadata=ObjectMeta(name=name), spec=SiteSpec(script=script)))
        for name in scripts:
            await settled(client, name, kind=Site)

    return make


async def test_a_plan_stores_nothing_and_the_deployment_then_makes_exactly_its_writes(
    plan, sites, run, fleet, client, writes, audit_log, namespace
):
    async with run(subject.operator):
        await sites(a="", b="")
        status, text, _ = await plan("--exit-code", "--assume-safe", version=1)
        assert (status, "Plan for 2 objects: no changes." in text) == (0, True), text
        await writes.take()
        since = audit_log.stat().st_size
        (status, found, _), (plain_status, text, _) = await plan("-o", "json", "--exit-code"), await plan()
        assert await writes.take() == []
    requests = requests_since(audit_log, since, namespace)
    assert requests and all("dryRun=All" in each for each in requests)
    assert (status, plain_status, found["objects"]) == (1, 0, 2)
    assert "~ 2 Deployments: image\n" in text
    assert "      data.password\n        ~ (changed)\n" in text
    assert "data.user" not in text
    assert text.index("4 Pods would restart") < text.index("2 objects would be deleted") < text.index("Notes")
    assert "does not run the timer back_up" in text
    assert text.endswith(
        "Plan for 2 objects: 2 to create, 4 to update, 2 to delete, "
        "2 statuses to write. Nothing was stored.\n"
    )

    deployed = fleet.start("new", target=TARGET, env={"VERSION": "2"})

    async def is_served():
        return all(each.status.version == 2 for each in await client.list(Site))

    await eventually(is_served)
    deployed.stop()
    made = [each.split() for each in await writes.take() if "leases" not in each]
    planned = [
        [
            "delete" if action == "delete" else "patch",
            "/".join(filter(None, (f"{kind.lower()}s", part))),
            name,
        ]
        for action, kind, name, part in changes(found)
    ]
    assert sorted(each[:3] for each in made) == sorted(planned)
    assert (await plan("--exit-code"))[0] == 0


def requests_since(audit_log, position, namespace):
    with audit_log.open() as log:
        log.seek(position)
        records = [json.loads(line) for line in log if namespace in line and line.endswith("\n")]
    return [each["requestURI"] for each in records if "marker-" not in each["objectRef"].get("name", "")]


async def test_no_client_stores_anything_and_each_sees_the_planned_writes(
    plan, sites, run, client, writes, audit_log, namespace
):
    for name, labels in (("kept", {}), ("dropped", {}), ("swept", {"sweep": "yes"})):
        await client.create(ConfigMap(metadata=ObjectMeta(name=name, labels=labels), data={"a": "first"}))
    bystander = subject.deployment(Site(metadata=ObjectMeta(name="bystander"), spec=SiteSpec(replicas=3)))
    await client.create(bystander | {"metadata": {"name": "bystander"}})
    async with run(subject.operator):
        await sites(o="others", r="reads")
    await writes.take()
    since = audit_log.stat().st_size
    _, found, _ = await plan("-o", "json")
    await writes.take()
    assert all("dryRun=All" in each for each in requests_since(audit_log, since, namespace))
    assert (texts(found, "fails"), texts(found, "unknown"), texts(found, "refused")) == ({}, {}, {})
    assert {each for each in changes(found) if each[2] not in ("o", "r") and "-v" not in each[2]} == {
        *(("create", "ConfigMap", name, "") for name in ("own", "stray", "new", "inside")),
        *(("delete", "ConfigMap", name, "") for name in ("swept", "dropped")),
        ("create", "Namespace", f"{namespace}-new", ""),
        ("update", "Deployment", "bystander", "scale"),
    }
    assert texts(found, "delete")["bystander"] == "It would go from 3 to 0 Pods."
    assert "cannot judge" in texts(found, "note")["inside"]
    assert (await client.get(ConfigMap, "swept")).data == {"a": "first"}


async def test_dangers_and_early_stops_are_named(plan, sites, run, client, namespace):
    scripts = ["step", "exec", "logs", "wait", "hang", "raise", "invalid", "recreate", "immutable"]
    for each in rbac_for(declarations_of(subject.operator), Placement(namespace, is_namespaced=True)):
        await client.apply(each)
    async with run(subject.operator):
        await sites(**{each: each for each in scripts})
    status, found, errors = await plan("-o", "json", "--timeout=3s", f"--service-account={namespace}/sites")
    unknown, refused = texts(found, "unknown"), texts(found, "refused")
    assert (status, errors.splitlines()[0]) == (0, "A handler prints.")
    assert unknown.pop("step") == "It would run the step migrate."
    assert all("Pod" in unknown.pop(each) for each in ("exec", "logs"))
    assert ("ChildNotReady" in unknown.pop("wait"), "longer than 3s" in unknown.pop("hang"), unknown) == (
        True,
        True,
        {},
    )
    assert texts(found, "fails") == {"raise": "Error: RuntimeError: planning=True [redacted]"}
    assert ("NOT VALID" in refused.pop("invalid"), "immutable" in refused.pop("immutable"), refused) == (
        True,
        True,
        {},
    )
    assert list(texts(found, "recreate")) == ["recreate"]
    assert "It may not get pods/exec." in texts(found, "rights")["sites"]
    after_the_step = [each for each in changes(found) if "step" in each[2]]
    assert sorted(each[:2] for each in after_the_step) == [
        ("create", "ConfigMap"),
        ("update", "Deployment"),
        ("update", "Secret"),
    ]
    _, text, _ = await plan("--timeout=1s", "--all", version=3)
    assert "9 objects would not fit the new class" in text


async def test_users_text_stays_text(plan, sites, client):
    await client.create(Site(metadata=ObjectMeta(name="new"), spec=SiteSpec()))
    _, text, _ = await plan("--all")
    assert "+ [red]a\\x1b[2J\n        + b\n" in text
    assert "data.password\n        + (hidden)\n" in text


async def test_bad_input_gets_one_line_with_the_fix(plan, sites, plane, client, namespace, tmp_path):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "nobody"
    (nobody := tmp_path / "nobody").write_text(json.dumps(config))
    cases = {
        "plannable=True": (2, plan(version=1)),
        "NAMESPACE/NAME": (2, plan("--service-account=sites")),
        "Grant that verb": (1, plan(kubeconfig=nobody)),
        "unreachable": (1, plan(kubeconfig=kubeconfig_for(tmp_path / "down", "http://127.0.0.1:1"))),
    }
    for words, (expected, run) in cases.items():
        status, out, errors = await run
        assert (status, out, errors.count("\n"), words in errors) == (expected, "", 1, True), errors


async def test_a_request_that_gets_past_the_stand_in_is_still_not_sent(client, namespace, monkeypatch):
    monkeypatch.setattr(Request, "stand_in", DryRuns())
    path, body = f"/api/v1/namespaces/{namespace}", b'{"metadata": {"name": "direct"}}'
    for request in (
        Request("POST", f"{path}/configmaps", "create", 5, body=body),
        Request("DELETE", path, "delete", 5, {"dryRun": "All"}, body=b"{}"),  # the body overrules the query
    ):
        with pytest.raises(PassStopped):
            await client._api.transport.send(request)
