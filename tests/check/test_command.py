"""`standfast check` on the website example, its reports, and bad input."""

import json
import shlex
import sys
from xml.etree import ElementTree

import pytest

from standfast.cli.main import main
from standfast.testing import Drills, Outcome
from standfast.testing.drills import reports
from standfast.testing.drills.end_state import Expectation
from standfast.testing.drills.inputs import TimelineEntry
from tests.check.small import TIMING
from tests.deploy.steps import manifests
from tests.harness.fleet import ROOT

SAMPLE = ROOT / "examples" / "website.yaml"
RUN = [sys.executable, "-m", "standfast", "run", ROOT / "examples" / "website.py", *TIMING]


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "crd.yaml").write_text(manifests("examples/website.py", "--crds-only").text)
    return ["--apply", tmp_path / "crd.yaml", "--apply", SAMPLE]


@pytest.mark.timeout(400)
async def test_the_website_example_passes_without_the_users_cluster(fleet, proxy, tmp_path):
    (tmp_path / "all.yaml").write_text(manifests("examples/website.py", "--image=site:1").text)
    inputs = ["--apply", tmp_path / "all.yaml", "--apply", SAMPLE, "--rbac"]
    # These two wait for a resync and a watch's deadline. The small operator, with shorter ones, passes them.
    drills = [name for name in Drills.names if name not in ("dropped-event", "silent-watch")]
    files = {form: tmp_path / f"report.{form}" for form in ("junit", "json", "html")}
    flags = ["--quiet=500ms", "--probes=127.0.0.1:{port}", "--only", ",".join(drills)]
    flags += [f"--{form}={path}" for form, path in files.items()]
    check = fleet.spawn(
        "check", ["check", *inputs, *flags, "--", *RUN, "--listen=127.0.0.1:{port}"], proxy.kubeconfig
    )
    assert await check.ends(timeout=390) == 0
    verdicts = {each["drill"]: each["verdict"] for each in json.loads(files["json"].read_text())["drills"]}
    assert verdicts == dict.fromkeys(drills, "passed") | dict.fromkeys(
        ("stale-lock", "stale", "upgrade"), "not applicable"
    )
    assert ElementTree.parse(files["junit"]).getroot().get("skipped") == "3"
    assert "takes the lock" in files["html"].read_text()
    assert ("ms after the release" in check.output, proxy.requests) == (True, [])


async def test_a_failure_exits_1_with_its_timeline_and_the_command_that_repeats_it(fleet, inputs):
    flags = ["--quiet=500ms", "--timeout=8s", "--probes=127.0.0.1:{port}", "--seed=7", "--only=probes"]
    check = fleet.spawn("check", ["check", *inputs, *flags, "--", *RUN])  # which listens elsewhere
    assert await check.ends(timeout=120) == 1
    assert "replica-1  takes the lock: create leases default/websites → 201" in check.output
    repeat = shlex.split(check.output.partition("Repeat it: ")[2])
    assert {*flags[:4]} <= {*repeat}
    assert repeat[repeat.index("--only") :] == ["--only", "probes", "--", *map(str, RUN)]


IDLER = """
from standfast import Operator
from standfast.kinds.core_v1 import ConfigMap, Secret
operator = Operator("idler")

@operator.reconcile(ConfigMap, labels={"sample": "yes"})
async def handle(obj, ctx):
    await ctx.client.patch(ConfigMap, obj.metadata.name, {"metadata": {"annotations": {"seen": "yes"}}})
    await ctx.client.get(Secret, "login")
"""


async def test_warnings_expected_failures_and_missing_rights(fleet, tmp_path):
    (tmp_path / "idler.py").write_text(
        IDLER.replace('"idler"', '"idler", permissions={ConfigMap: ["patch"]}')
    )
    (tmp_path / "all.yaml").write_text(manifests(tmp_path / "idler.py", "--image=idler:1").text)
    sample = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "one", "labels": {"sample": "yes"}},
    }
    (tmp_path / "sample.json").write_text(json.dumps(sample))
    skipped = ",".join(set(Drills.names) - {"works", "rbac", "recreate"})
    flags = ["--apply", tmp_path / "all.yaml", "--apply", tmp_path / "sample.json", "--rbac", "--quiet=500ms"]
    flags += [
        "--skip",
        skipped,
        "--expect-failure=rbac,recreate",
        "--jobs=1",
        f"--junit={tmp_path}/junit.xml",
    ]
    check = fleet.spawn("check", ["check", *flags, "--", *RUN[:4], tmp_path / "idler.py", *TIMING])
    assert await check.ends(timeout=120) == 0
    assert "works ... warned (0 s). Even without faults, it makes nothing but annotations" in check.output
    assert "lacks rights. Refused: get secrets in namespace default." in check.output
    assert "Take recreate out of --expect-failure." in check.output
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "0"


async def test_webhooks_are_called(fleet, tmp_path):
    example = ROOT / "examples" / "webhooks.py"
    (tmp_path / "all.yaml").write_text(manifests(example, "--image=volumes:1").text)
    flags = [
        "--apply",
        tmp_path / "all.yaml",
        "--apply",
        example.with_suffix(".yaml"),
        "--rbac",
        "--quiet=500ms",
    ]
    flags += [
        "--only=recreate",
        f"--json={tmp_path}/report.json",
        "--assert=kubectl get volumes -o yaml | grep /creator",
    ]
    serving = ["--webhook-listen=127.0.0.1:{webhook_port}", "--webhook-certs={webhook_certs}"]
    check = fleet.spawn("check", ["check", *flags, "--", *RUN[:4], example, *TIMING, *serving])
    assert await check.ends(timeout=120) == 0


async def test_a_command_that_fails_at_once_is_quoted_and_still_gives_a_report(fleet, inputs, tmp_path):
    check = fleet.spawn(
        "check",
        [
            "check",
            *inputs,
            "--jobs=1",
            f"--json={tmp_path}/report.json",
            "--",
            "sh",
            "-c",
            "echo no such flag; exit 3",
        ],
    )
    assert await check.ends(timeout=60) == 1
    assert "exited with status 3:\nno such flag" in check.output
    (only,) = json.loads((tmp_path / "report.json").read_text())["drills"]
    assert (only["drill"], only["verdict"], only["log"]) == ("works", "failed", "replica-1:\nno such flag")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--apply", SAMPLE], "command after --"),
        (["--apply", SAMPLE, "--", "no-such-program"], "no such program"),
        (["--apply", "absent.yaml", "--", "true"], "Cannot read absent.yaml"),
        (["--apply", ROOT / "examples/machine-config/crds", "--", "true"], "Add a sample object"),
        (["--apply", SAMPLE, "--only", "sigterms", "--", "true"], "no drill called 'sigterms'"),
        (["--apply", SAMPLE, "--skip", "edits", "--", "true"], "no drill called 'edits'"),
        (["--apply", SAMPLE, "--only=edit", "--skip=edit", "--", "true"], "leaves no drill"),
        (["--apply", SAMPLE, "--rbac", "--", "true"], "they have 0"),
        (
            ["--apply", SAMPLE, "--edit", ROOT / "examples/etcd.yaml", "--", "true"],
            "must hold edited samples",
        ),
        (["--apply", SAMPLE, "--from", "'old", "--", "true"], "Check its quotes"),
        (["--apply", SAMPLE, "--from-apply", SAMPLE, "--", "true"], "old version's command"),
        (["--apply", SAMPLE, "--jobs=0", "--", "true"], "jobs must be 1 or more"),
        (["--apply", SAMPLE, "--probes", "example.com:80", "--", "true"], "127.0.0.1:{port}"),
        (["--apply", SAMPLE, "--html", "/absent/report.html", "--", "true"], "Cannot write"),
        (["--apply", SAMPLE, "--html", "report", "--json", "./report", "--", "true"], "the same file"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(capsys, arguments, said):
    assert main(["check", *map(str, arguments)]) == 2
    assert said in capsys.readouterr().err


def test_an_operators_text_stays_text_in_every_report():
    text = "<script>\x1b[2J&"
    outcomes = [
        Outcome(
            "idle",
            "no writes",
            "failed",
            text,
            1.0,
            [TimelineEntry(0.0, "replica-1", text, True)],
            [text],
            text,
        )
    ]
    assert b"<script>" not in reports.as_html(outcomes, lambda _: text)
    assert "\x1b" not in reports.as_text(outcomes, str)
    assert "<script>" in ElementTree.fromstring(reports.as_junit(outcomes, lambda _: text))[0][0].get(
        "message"
    )


def test_only_what_varies_without_faults_is_ignored():
    def state(password, suffix, user="admin", at="2026-01-01T00:00:00Z"):
        secret = {
            "kind": "Secret",
            "metadata": {"name": "s", "uid": suffix},
            "data": {"password": password, "user": user},
        }
        pod = {
            "kind": "Pod",
            "metadata": {"name": f"p-{suffix}", "generateName": "p-"},
            "status": {"said": f"p-{suffix} at {at}"},
        }
        return [secret, pod]

    expected = Expectation.learned_from(state("a", "x1"), state("b", "y2"))
    assert expected.differences(state("c", "z3", at="2027-02-02T01:01:01.5Z")) == []
    assert expected.differences(state("c", "z3", user="root")) == ["Secret s: data.user differs"]
    assert expected.differences([*state("c", "z3"), state("c", "z4")[1]]) == ["Pod p-*: there are 2, not 1"]


async def test_the_proxy_wants_its_own_token(proxy):
    from standfast import Client
    from standfast.client import Forbidden
    from standfast.kinds.core_v1 import Namespace

    proxy.kubeconfig.write_text(
        proxy.kubeconfig.read_text().replace("token: ", "token: x").replace("x'", "'x")
    )
    async with Client(proxy.kubeconfig) as client:
        with pytest.raises(Forbidden, match="token in the proxy's kubeconfig"):
            await client.list(Namespace)
