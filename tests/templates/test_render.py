"""`standfast render`, and folders as people save them."""

import json

import pytest
import yaml

from standfast.cli.main import main
from standfast.controllers.templates.folder import read_folder
from standfast.support.errors import UsageError
from tests.templates.folders import config, config_map, rendered, thing, write_folder

TEMPLATE = config_map("a", "text: |\n    {{ values.text }}\n    end")


@pytest.fixture
def render(tmp_path, capfd):
    def render(files, *documents):
        (tmp_path / "config.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
        status = main(
            ["render", str(write_folder(tmp_path / "folder", files)), str(tmp_path / "config.yaml")]
        )
        return status, *capfd.readouterr()

    return render


def test_it_prints_the_manifests(render):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"text": "no"}}
    given = config(valuesFrom=[{"kind": "Secret", "name": "s"}])
    status, printed, errors = render({"base/a.yaml": TEMPLATE}, config(operator="other"), given, secret)
    metadata = {"name": "a", "namespace": "default", "annotations": {"standfast.dev/version": "2"}}
    assert yaml.safe_load(printed) == {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"text": "no\nend\n"},
    }
    assert (status, errors) == (0, "")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (
            config({"txet": "a"}),
            "MissingValue:\nbase/a.yaml, line 6: values.text is missing. The nearest key is values.txet.",
        ),
        (
            config({"text": "a"}, version="1"),
            "VersionSkew:\nspec.version is '1', but the operator is version '2'.",
        ),
        (config(version=4.20), "line 1: Expected `str`, got `float` - at `spec.version`. Put it in quotes."),
        (config(value={}), "spec has no field 'value'"),
        (config(operator="other"), "with `operator: shop`. There is one for other."),
        (config(valuesFrom=[{"kind": "Secret", "name": "s"}]), "The Secret s does not exist."),
        (config({"text": "a"}, kind="ClusterTemplateConfig"), "needs metadata.namespace"),
    ],
)
def test_it_exits_2_with_the_cause_and_prints_nothing(render, given, said):
    status, printed, errors = render({"base/a.yaml": TEMPLATE}, given)
    assert (status, printed) == (2, "")
    assert said in errors


def secret_source(text):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"v": text}}
    return config(valuesFrom=[{"kind": "Secret", "name": "s", "key": "v"}]), secret


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name: hushed-one", "values.[redacted] is missing"),
        ("name: *hushed-two", "v of the Secret s, line 1: this is not valid YAML."),
    ],
)
def test_a_value_in_a_secret_of_yaml_reaches_no_message(render, text, said):
    _, _, errors = render({"base/a.yaml": thing("{{ values[values.name] }}")}, *secret_source(text))
    assert said in errors
    assert "hushed" not in errors


def test_an_operator_can_refuse_to_read_secrets(render):
    settings = "{name: shop, version: '2', owns: [v1/ConfigMap], valuesFrom: [ConfigMap]}"
    files = {"base/a.yaml": TEMPLATE, "operator.yaml": settings}
    status, printed, errors = render(files, *secret_source("text: a"))
    assert (status, printed) == (2, "")
    assert "This operator reads no Secret" in errors


@pytest.mark.parametrize(
    ("template", "said"),
    [
        pytest.param(
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "line 3: rendering passed the limit of 5 s",
            marks=pytest.mark.slow,
        ),
        ("{{ 'a' * 10**10 }}", "line 3: rendering passed the limit of 1024 MiB"),
        (
            "{% for a in range(99999) %}{{ 'a' * 1000 }}{% endfor %}",
            "line 3: the output passes the limit of 8 MiB",
        ),
        pytest.param(
            "{{ [0] * 10**5 in [[0] * (10**5 - 1) + [1]] * 10**7 }}",
            "Rendering passed the limit of 5 s",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_limits(render, template, said):
    status, printed, errors = render({"base/a.yaml": thing(template)}, config())
    assert (status, printed) == (2, "")
    assert said in errors


@pytest.mark.parametrize(
    "files",
    [
        {"base/a.yaml": TEMPLATE.replace("\n", "\r\n")},
        {"base/a.yaml": "\ufeff" + TEMPLATE},
        {"base/a.yaml": TEMPLATE.encode("utf-16")},
        {"base/a.yml": "# {{ values.gone }}\n---\n---\n" + TEMPLATE + "---\n# the end\n"},
        {"base/a.yaml": TEMPLATE.replace("{name: a}", "{<<: &base {name: a}}")},
        {"base/a.yaml": TEMPLATE}
        | dict.fromkeys(
            (
                "base/a.yaml~",
                "base/.a.yaml.swp",
                "base/#a.yaml#",
                "base/._a.yaml",
                "base/a.yaml.orig",
                "base/README.md",
                "platforms/.DS_Store",
            ),
            b"\xff{{",
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, files):
    clean = rendered(write_folder(tmp_path / "clean", {"base/a.yaml": TEMPLATE}), {"text": "x"})
    assert clean.manifests
    assert rendered(write_folder(tmp_path / "saved", files), {"text": "x"}) == clean


def test_a_platform_replaces_adds_and_removes(tmp_path):
    files = {f"base/{name}.yaml": config_map(name, "from: base") for name in "abc"}
    files |= {f"platforms/aws/{name}.yml": config_map(name, "from: aws") for name in "ad"} | {
        "platforms/aws/b.yaml": ""
    }

    def origins(platform):
        manifests = rendered(write_folder(tmp_path, files), {}, platform).manifests
        return {each["metadata"]["name"]: each["data"]["from"] for each in manifests}

    assert origins("AWS") == {"a": "aws", "c": "base", "d": "aws"}
    assert origins("") == origins("metal") == dict.fromkeys("abc", "base")
    assert "'aws ' would miss platforms/aws" in rendered(tmp_path, {}, "aws ").message


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"base/b.yaml.j2": ""}, "b.yaml.j2 is no .yaml or .yml file"),
        ({"base/more/b.yaml": ""}, "more is no .yaml or .yml file"),
        ({"base/b.yaml": ""}, "b.yaml is empty. Restore it"),
        ({"base/a.yml": ""}, "have the same name"),
        ({"platforms/aws/typo.yaml": ""}, "no such file for it to remove"),
        ({"platforms/aws.yaml": ""}, "one folder for each platform"),
        ({"operator.yaml": "name: shop\nversion: 1\nown: [v1/Secret]"}, "unknown field `own`"),
        ({"operator.yaml": "name: shop\nversion: 1\nowns: [ConfigMap]"}, "Write apiVersion/Kind"),
        ({"operator.yaml": "name: shop\nversion: 1\nowns: [v1/Deployment]"}, "Add its API group"),
    ],
)
def test_a_folder_that_could_be_misread_is_refused(tmp_path, files, said):
    with pytest.raises(UsageError, match=said):
        read_folder(write_folder(tmp_path, {"base/a.yaml": TEMPLATE} | files))


def test_an_unquoted_version_stays_as_written(tmp_path):
    files = {"base/a.yaml": TEMPLATE, "operator.yaml": "name: shop\nversion: 4.10\nowns: [v1/ConfigMap]"}
    assert read_folder(write_folder(tmp_path, files)).settings.version == "4.10"
