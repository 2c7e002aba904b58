"""Fixtures for the whole suite."""

import json
from pathlib import Path

import pytest

from standfast.testing import ControlPlane

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted", "Panic"],
    "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
}


@pytest.fixture(scope="session")
def audit_log(tmp_path_factory):
    """Where `plane` records each write request that it has answered, one JSON object to a line."""
    return tmp_path_factory.mktemp("audit") / "audit.log"


@pytest.fixture(scope="session")
def plane(audit_log):
    """One control plane for all tests. It has no controller manager, so nothing is garbage collected."""
    policy = audit_log.with_name("policy.json")
    policy.write_text(json.dumps(AUDIT_POLICY))
    flags = [
        f"--audit-policy-file={policy}",
        f"--audit-log-path={audit_log}",
        "--audit-log-mode=blocking",
        "--audit-log-maxsize=100000",  # megabytes: never rotated under a reader
    ]
    with ControlPlane(extra_apiserver_flags=flags) as running:
        yield running


@pytest.fixture(scope="session")
def corpus():
    """Sample files that are kept outside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus is not at ../shared/corpus")
    return folder
