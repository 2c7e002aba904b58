"""The generated manifests, the fault drills and the demo, with --share."""

import sys

import pytest

from standfast.cli.main import main
from standfast.support.yaml_files import parse_documents
from standfast.testing import Drills
from tests.harness.fleet import ROOT

WEBSITE = str(ROOT / "examples/website.py")


def generate(capsys, *flags):
    status = main(["manifests", WEBSITE, "--image=example.com/x:1", *map(str, flags)])
    sys.modules.pop("website", None)
    return status, *capsys.readouterr()


@pytest.mark.server
async def test_replicas_that_share_pass_a_drill_with_the_generated_rights(capsys, tmp_path):
    _, text, _ = generate(capsys, "--share")
    (deployment,) = (
        each
        for each in (one.data() for one in parse_documents(text, source=""))
        if each["kind"] == "Deployment"
    )
    assert "--share" in deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    (tmp_path / "all.yaml").write_text(text)
    command = [sys.executable, "-m", "standfast", "run", WEBSITE, "--share"]
    files = [tmp_path / "all.yaml", ROOT / "examples/website.yaml"]
    async with Drills(command, apply=files, rbac=True, quiet=0.7) as drills:
        assert "takes the Lease default/websites, makes 4 write" in drills.baseline
        outcome = await drills.run("sigterm")
    assert (outcome.verdict, outcome.detail) == ("passed", "Its last buckets moved after its last write.")


def test_what_cannot_share_is_refused_by_manifests(capsys, tmp_path):
    (values := tmp_path / "values.yaml").write_text("fence: {enabled: true}")
    for flags, advice in (
        (["--fence"], "only the lock's holder write"),
        (["--election=for-life"], "needs the Lease election"),
        (["--values", values], "fence.enabled must be false with share"),
    ):
        status, _, said = generate(capsys, "--share", *flags)
        assert (status, advice in said) == (2, True), said
