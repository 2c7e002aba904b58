"""Defaults from values.yaml and the schema, and folders that do not ask for them."""

import json

import pytest

from standfast.controllers.templates.folder import read_folder
from standfast.support.errors import UsageError
from tests.deploy.steps import standfast
from tests.harness.release import release  # noqa: F401
from tests.templates.folders import config, config_map, rendered, thing, write_folder

SCHEMA = {
    "required": ["size"],
    "properties": {
        "size": {"type": "integer", "default": 1},
        "tier": {"default": "schema"},
        "image": {"properties": {"tag": {"default": "latest"}}},
        "tls": {"required": ["secret"], "properties": {"port": {"default": 443}}},
        "ports": {"items": {"$ref": "#/$defs/port"}},
        "named": {"additionalProperties": {"allOf": [{"$ref": "#/$defs/port"}]}},
        "tree": {"$ref": "#/$defs/tree"},
    },
    "$defs": {
        "port": {"properties": {"protocol": {"default": "TCP"}}},
        "tree": {"properties": {"left": {"$ref": "#/$defs/tree"}}},
    },
}
FILES = {
    "base/a.yaml": thing("{{ values }}"),
    "values.schema.json": json.dumps(SCHEMA),
    "values.yaml": "tier: file\nimage: {name: shop}\nprobe: {http: {path: /}}\nhosts: [a, b]",
}
DEFAULTS = {
    "size": 1,
    "tier": "file",
    "image": {"name": "shop", "tag": "latest"},
    "probe": {"http": {"path": "/"}},
    "hosts": ["a", "b"],
}


@pytest.mark.parametrize(
    ("given", "changed"),
    [
        ({}, {}),
        ({"size": 0, "tier": "own", "hosts": ["c"]}, {"size": 0, "tier": "own", "hosts": ["c"]}),
        ({"image": {"tag": "2"}}, {"image": {"name": "shop", "tag": "2"}}),
        ({"probe": {"http": None, "exec": "a"}}, {"probe": {"exec": "a"}}),
        ({"image": {"tag": None}}, {"image": {"name": "shop"}}),
        ({"tls": {"secret": "s"}}, {"tls": {"secret": "s", "port": 443}}),
        ({"ports": [{"n": 1}]}, {"ports": [{"n": 1, "protocol": "TCP"}]}),
        ({"named": {"a": {}}}, {"named": {"a": {"protocol": "TCP"}}}),
    ],
)
def test_the_config_wins_over_the_file_and_that_over_the_schema(tmp_path, given, changed):
    [made] = rendered(write_folder(tmp_path, FILES, defaults=True), given).manifests
    assert made["spec"] == DEFAULTS | changed


def test_either_source_works_alone_and_the_schema_checks_the_sum(tmp_path):
    def result(name, more):
        files = {"base/a.yaml": thing("{{ values.image }}")} | more
        return rendered(write_folder(tmp_path / name, files, defaults=True), {})

    schema = {"values.schema.json": FILES["values.schema.json"]}
    assert result("a", schema | {"values.yaml": "# none"}).manifests[0]["spec"] == {"tag": "latest"}
    assert result("b", {"values.yml": "image: a"}).manifests[0]["spec"] == "a"
    assert "values.size breaks the schema" in result("c", schema | {"values.yaml": "size: big"}).message
    assert "values.image is empty" in result("d", {"values.yaml": "image: ''"}).message
    with pytest.raises(UsageError, match=r"values\.yaml, line 1: this is no map"):
        result("e", {"values.yaml": "- a"})


@pytest.mark.parametrize(("settings", "warnings"), [({}, 1), ({"defaults": False}, 0)])
def test_unasked_there_are_no_defaults_but_a_warning(tmp_path, caplog, settings, warnings):
    root = write_folder(tmp_path, FILES, **settings)
    read_folder(root)
    assert caplog.text.count("values.yaml is ignored. In operator.yaml, set `defaults: true`") == warnings
    assert rendered(root, {"size": 2}).manifests[0]["spec"] == {"size": 2}


@pytest.mark.slow
def test_folders_render_as_in_the_first_release(release, tmp_path):  # noqa: F811
    template = """{% macro pair(a) %}{{ a }}: [{{ true }}, {{ caller() if caller }}]{% endmacro %}
{% set checksum %}{% filter upper %}{{ values.text }}{% endfilter %}{% endset %}
""" + config_map("a", "a: {% call pair(checksum) %}{{ values.size | default(2) }}{% endcall %}")
    leftovers = {"values.yaml": "{{ broken", "values.yml": "size: 3", "helpers/a.yaml": b"\xff{% broken"}
    schema = {"values.schema.json": '{"properties": {"size": {"default": 1}}}'}
    files = {"base/a.yaml": template, "config.yaml": json.dumps(config({"text": "t"}))}
    for root, warnings in [
        (release.folder / "examples/machine-config", 0),
        (write_folder(tmp_path, files | leftovers | schema), 2),
    ]:
        arguments = ["render", root, root / "config.yaml"]
        today = standfast(*arguments)
        assert today.stdout == release.output("-m", "standfast", *arguments) != ""
        assert today.stderr.count("is ignored") == warnings
