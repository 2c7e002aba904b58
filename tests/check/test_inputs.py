"""Which objects of the files are samples, in this version, in the old one and after an edit."""

import json

import pytest

from standfast.support.errors import UsageError
from standfast.testing.drills.inputs import read_edit, read_objects, read_old_version


def obj(kind, name, **more):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **more}


WEBHOOK = obj("ValidatingWebhookConfiguration", "shop")
INSTALLATION = [
    obj("ServiceAccount", "shop"),
    obj("Deployment", "shop", spec={"template": {"spec": {"serviceAccountName": "shop"}}}),
    obj("Service", "shop-webhooks"),
    WEBHOOK,
]
LOGIN, SAMPLE, OTHER = obj("Secret", "login"), obj("Shop", "one", size=1), obj("Shop", "one", size=2)


@pytest.fixture
def file(tmp_path):
    def file(*objects):
        (tmp_path / "objects.json").write_text(json.dumps({"kind": "List", "items": objects}))
        return tmp_path / "objects.json"

    return file


def test_a_webhook_configuration_is_a_sample_unless_it_is_the_operators_own(file):
    assert read_objects([file(WEBHOOK)]).samples == [WEBHOOK]
    own = read_objects([file(WEBHOOK, SAMPLE)], has_webhooks=True)
    assert (own.samples, own.webhooks) == ([SAMPLE], [WEBHOOK])


def test_other_files_replace_only_the_samples_that_they_name(file):
    new = read_objects([file(*INSTALLATION, LOGIN, SAMPLE)], rbac=True)
    assert read_old_version(["old"], [file(*INSTALLATION)], new).samples == [LOGIN, SAMPLE]
    assert read_old_version(["old"], [file(OTHER)], new).samples == [LOGIN, OTHER]
    assert read_edit(file(*INSTALLATION, OTHER), new).samples == [LOGIN, OTHER]
    with pytest.raises(UsageError, match="which has no Shop default/two"):
        read_old_version(["old"], [file(obj("Shop", "two"))], new)
    with pytest.raises(UsageError, match="changes no sample"):
        read_edit(file(SAMPLE), new)
