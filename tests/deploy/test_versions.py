"""A second version of a kind, with no function that converts it."""

import pytest
import yaml

from tests.deploy.steps import manifests, standfast
from tests.harness.crds import temporary_crds

SOURCE = '''
from standfast import Model, Operator, Resource

class Spec(Model):
    size: int

class OtherSpec(Model):
    length: int

class OldLamp(Resource, group="versions.example.com", version="v1beta1", kind="Lamp"):
    """Use v1."""
    spec: {spec}

class Lamp(Resource, group="versions.example.com", version="v1"):
    spec: Spec

operator = Operator("lamps")

@operator.reconcile(Lamp, reads=[{reads}])
async def handle(lamp, ctx): ...
'''


@pytest.mark.parametrize("reads", ["OldLamp", ""])
async def test_with_the_same_schema_it_is_served(client, tmp_path, reads):
    (tmp_path / "lamps.py").write_text(SOURCE.format(spec="Spec", reads=reads))
    [crd] = manifests(tmp_path / "lamps.py", "--crds-only").all
    assert [(each["name"], each["storage"]) for each in crd["spec"]["versions"]] == [
        ("v1", True),
        ("v1beta1", False),
    ]
    head = {"apiVersion": "versions.example.com/v1beta1", "kind": "Lamp", "metadata": {"name": "one"}}
    async with temporary_crds(client, [crd]):
        await client.create(head | {"spec": {"size": 3}})
        assert (await client.apply(head | {"apiVersion": "versions.example.com/v1"}))["spec"] == {"size": 3}


def test_it_makes_no_crd_of_someone_elses_kind(tmp_path):
    source = SOURCE.format(spec="Spec", reads="").replace('version="v1")', 'version="v1", external=True)')
    source += "class Own(Resource, group='versions.example.com', version='v1'): ...\n"
    (tmp_path / "lamps.py").write_text(source + "operator.reconcile(Own)(handle)\n")
    crds = manifests(tmp_path / "lamps.py", "--crds-only").all
    assert [crd["spec"]["names"]["kind"] for crd in crds] == ["Own"]


def test_with_another_schema_a_warning_names_the_fix(tmp_path):
    (tmp_path / "lamps.py").write_text(SOURCE.format(spec="OtherSpec", reads=""))
    done = standfast("manifests", tmp_path / "lamps.py", "--crds-only")
    assert [each["name"] for each in yaml.safe_load(done.stdout)["spec"]["versions"]] == ["v1"]
    assert "does not serve v1beta1, as nothing converts OldLamp. Add an @operator.convert" in done.stderr
