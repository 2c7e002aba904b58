"""`standfast generate`: what it prints imports, is well typed, and loses nothing."""

import ast
import asyncio
import copy
import itertools
import json
import subprocess
import sys
import types

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from standfast import Client, Resource, Status
from standfast.cli.main import main
from standfast.deploy.generate.reading import Definition, Schema
from standfast.deploy.generate.source import module_for
from standfast.deploy.install import install_crds
from standfast.kinds import kind_of
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import decode, to_manifest
from standfast.support.yaml_files import read_document, read_documents
from standfast.testing import ControlPlane

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
OPEN = {"x-kubernetes-preserve-unknown-fields": True}
_modules = itertools.count()


def having(required=(), **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def version(name, schema, storage=True):
    return {"name": name, "served": True, "storage": storage, "schema": {"openAPIV3Schema": schema}}


def crd(schema=None, kind="Oddity", group="generate.example.com", **spec):
    plural = kind.lower() + "s"
    versions = [version("v1", schema or having(spec=having(size=NUMBER)))]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural, "shortNames": [plural[:3]]},
            "scope": "Namespaced",
            "versions": versions,
            **spec,
        },
    }


ODD_NAMES = [
    "from",
    "None",
    "str",
    "list",
    "field",
    "self",
    "$ref",
    "a-b",
    "a_b",
    "aB",
    "a.b",
    "9",
    "é",
    "_x",
]
ODD_SPEC = {
    **dict.fromkeys(ODD_NAMES, TEXT),
    "v1beta": TEXT,
    "open": having(known=TEXT) | OPEN,
    "openItems": {"type": "array", "items": having(known=TEXT)} | OPEN,
    "embedded": having(spec=having(size=NUMBER)) | {"x-kubernetes-embedded-resource": True},
    "escaped": having(**{'a"b': TEXT, "a\\b": TEXT}),
    "ports": {"type": "array", "items": {"x-kubernetes-int-or-string": True}},
    "null": TEXT | {"nullable": True},
    "absent": TEXT | {"nullable": True},
    "anyNull": OPEN | {"nullable": True},
    "holes": {"type": "object", "additionalProperties": having(size=NUMBER) | {"nullable": True}},
    "time": TEXT | {"format": "date-time"},
    "whole": {"type": "number"},
    "tier": TEXT | {"enum": ["gold"], "default": "gold"},
    "status": having(size=NUMBER),
}
ODD_CRD = crd(
    having(["spec"], spec=having(["tier"], **ODD_SPEC), status=having(["phase"], phase=TEXT), Metadata=TEXT)
)
ODD_CRD["spec"]["versions"][0]["subresources"] = {"status": {}}
ODD_OBJECT = {
    "apiVersion": "generate.example.com/v1",
    "kind": "Oddity",
    "metadata": {"name": "odd"},
    "Metadata": "not the object's",
    "spec": {
        **{name: name for name in ODD_NAMES},
        "v1beta": "",
        "open": {"known": "a", "unknown": [1]},
        "openItems": [{"known": "a", "unknown": 1}],
        "embedded": {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "x"}, "spec": {"size": 0}},
        "escaped": {'a"b': "quote", "a\\b": "backslash"},
        "ports": [80, "80"],
        "null": None,
        "anyNull": None,
        "holes": {"a": None, "b": {"size": 1}},
        "time": "2026-01-02T03:04:05.123456789+02:00",
        "whole": 2**53 + 1,
        "status": {},
    },
}


@pytest.fixture
def command(capsys):
    def command(*arguments):
        status = main(["generate", *map(str, arguments)])
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def generate(command, tmp_path):
    def generate(*documents, flags=()):
        path = tmp_path / "crd.yaml"
        path.write_text("\n---\n".join(json.dumps(each, ensure_ascii=False) for each in documents))
        return command(path, *flags)

    return generate


def kinds_in(source):
    module = types.ModuleType(f"generated_{next(_modules)}")
    sys.modules[module.__name__] = module
    exec(compile(source, module.__name__, "exec"), vars(module))
    classes = [each for each in vars(module).values() if isinstance(each, type) and each is not Resource]
    return [each for each in classes if issubclass(each, Resource)]


def read_as(cls, manifest):
    return decode(cls, json.dumps(manifest).encode())


def assert_survives(cls, manifest):
    """But for what `Resource` itself does: it drops null metadata, and always has a status."""
    expected = copy.deepcopy(manifest)
    expected["metadata"] = {name: value for name, value in expected["metadata"].items() if value is not None}
    if "status" in cls.__struct_fields__:
        expected.setdefault("status", {})
    written = to_manifest(read_as(cls, manifest))
    assert json.dumps(written, sort_keys=True) == json.dumps(expected, sort_keys=True)


def assert_well_typed(folder):
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--cache-dir=/dev/null", "."],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.fixture
async def own_cluster(corpus):
    """Other tests need the corpus's CRDs to be absent, or their own version of one."""
    with ControlPlane() as plane:
        async with Client(plane.kubeconfig) as client:
            yield client


@pytest.mark.server
async def test_the_corpus_goes_through_its_classes_to_the_server(corpus, command, own_cluster, tmp_path):
    files = sorted((corpus / "crds").glob("*.yaml"))
    assert len(files) == 10
    await install_crds(own_cluster, [read_document(path).data() for path in files])
    for path in files:
        source = command(path)[1]
        (tmp_path / f"{path.stem.replace('-', '_')}.py").write_text(source)
        [cls] = kinds_in(source)
        objects = [each.data() for each in read_documents(corpus / "objects" / path.name)]
        manifests = [each for each in objects if each["kind"] == kind_of(cls).name]
        assert manifests
        for manifest in manifests:
            assert_survives(cls, manifest)
            stored = await own_cluster.create(read_as(cls, manifest), dry_run=True)
            with_defaults = await own_cluster.create(manifest, dry_run=True)
            assert to_manifest(stored)["spec"] == with_defaults["spec"]
    assert_well_typed(tmp_path)


@pytest.mark.slow  # it runs mypy
def test_odd_fields_are_well_typed_and_need_no_check_for_none(generate, tmp_path):
    kinds = [ODD_CRD, crd(kind="Model"), crd(OPEN | {"type": "object"}, kind="Free")]
    usage = "\nphase: str | None = Oddity().status.phase\nsize: int | None = GenerateModel().spec.size\n"
    (tmp_path / "odd.py").write_text(generate(*kinds)[1] + usage + "Free().spec['anything']\n")
    assert_well_typed(tmp_path)


def test_nothing_is_lost_and_nothing_is_invented(generate):
    [cls] = kinds_in(generate(ODD_CRD)[1])
    assert_survives(cls, ODD_OBJECT)
    obj = read_as(cls, ODD_OBJECT)
    assert (obj.spec.a_b, obj.spec.from_, obj.spec.str_, obj.spec.tier) == ("aB", "from", "str", None)
    assert not isinstance(obj.status, Status)
    assert_survives(cls, ODD_OBJECT | {"spec": {"tier": "added later"}})


async def test_a_crd_on_the_cluster_gives_the_same_classes(generate, command, client, plane):
    await install_crds(client, [ODD_CRD])
    flags = ["--kubeconfig", plane.kubeconfig]
    live = await asyncio.to_thread(command, ODD_CRD["metadata"]["name"], *flags)
    assert live == generate(ODD_CRD)

    [cls] = kinds_in(live[1])
    stored = await client.create(read_as(cls, ODD_OBJECT))
    assert to_manifest(stored)["spec"] == ODD_OBJECT["spec"] | {"tier": "gold"}

    status, _, error = await asyncio.to_thread(command, "nothings.example.com", *flags)
    assert (status, "kubectl get crds" in error) == (2, True)


def test_an_object_may_lack_the_spec_that_its_crd_does_not_require(generate):
    [cls] = kinds_in(generate(crd(having(spec=having(["size"], size=NUMBER))))[1])
    assert read_as(cls, {}).spec.size is None


def test_a_crd_that_prunes_nothing_keeps_everything(generate):
    [cls] = kinds_in(generate(crd(preserveUnknownFields=True))[1])
    assert_survives(cls, {key: value for key, value in ODD_OBJECT.items() if key != "Metadata"})


AWKWARD = st.text(st.sampled_from("\"'\\\n\r\0{} aAN_1é\u2028\u202e#"), max_size=12)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.dictionaries(AWKWARD, AWKWARD, min_size=1, max_size=4))
@example({"a": '"""\nraise SystemExit\n"""', "{}": "C:\\New\\" + ' \\"""' * 60, "b": 'ends in "?"'})
def test_text_stays_text(descriptions):
    leaves = {name: Schema("string", text, enum=[text], default=text) for name, text in descriptions.items()}
    inner = {name: Schema("object", text, leaves) for name, text in descriptions.items()}
    root = Schema("object", next(iter(descriptions.values())), {"spec": Schema("object", "", inner)})
    source = module_for([Definition(Kind("example.com", "v1", "Text", "texts"), root)])
    assert {type(node) for node in ast.parse(source).body[1:]} == {ast.ImportFrom, ast.ClassDef}
    assert source.replace("\n", "").isprintable()
    [cls] = kinds_in(source)
    spec = dict.fromkeys(descriptions, descriptions)
    assert to_manifest(read_as(cls, {"spec": spec}))["spec"] == spec


def test_a_description_becomes_a_short_docstring(generate):
    described = having() | {"description": 'Reads """C:\\new""",\ne.g. Windows paths. The rest is left out.'}
    [cls] = kinds_in(generate(crd(described))[1])
    assert cls.__doc__ == 'Reads """C:\\new""", e.g. Windows paths.'


def test_the_storage_version_is_the_default(generate):
    versions = [version("v1", having(old=TEXT), storage=False), version("v2", having(new=TEXT))]
    both = crd(versions=versions, scope="Cluster")
    [new], [old] = kinds_in(generate(both)[1]), kinds_in(generate(both, flags=["--version=v1"])[1])
    assert (kind_of(old).version, old.__struct_fields__) == ("v1", ("metadata", "old"))
    kind = kind_of(new)
    assert (kind.version, kind.plural, kind.scope, kind.short_names) == ("v2", "odditys", "Cluster", ("odd",))
    assert kind.is_external
    assert "Choose with --version: 'v1', 'v2'" in generate(both, flags=["--version=v3"])[2]


def test_several_crds_give_one_module_however_they_are_packed(generate):
    crds = [crd(), crd(group="other.example.com"), crd(kind="OdditySpec"), crd(kind="None")]
    _, source, _ = generate({"apiVersion": "v1", "kind": "Namespace"}, *crds, crds[0])
    assert source == generate({"apiVersion": "v1", "kind": "List", "items": crds[::-1]})[1]
    assert {cls.__name__: kind_of(cls).name for cls in kinds_in(source)} == {
        "GenerateNone": "None",
        "Oddity": "Oddity",
        "OdditySpec": "OdditySpec",
        "OtherOddity": "Oddity",
    }


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([], "holds no CustomResourceDefinition"),
        ([ODD_OBJECT], "not one of its objects"),
        (["text"], "line 1"),
        ([crd() | {"apiVersion": "apiextensions.k8s.io/v1beta1"}], "v1beta1 CRD"),
        ([crd(), ODD_CRD], "line 3: odditys.generate.example.com is defined twice"),
        ([crd(kind='A"):\n  import os #')], "must be a letter"),
        ([crd(group='a"\n')], "must be a domain"),
        ([crd(versions=[{"name": "v1", "storage": True}])], "Add schema.openAPIV3Schema"),
        ([crd(having(spec={"type": "text"}))], "Invalid enum value 'text'"),
        ([crd(having(**{"a\nb": TEXT}))], "top-level field 'a\\nb'"),
    ],
)
def test_bad_input_gets_one_line(generate, documents, message):
    status, source, error = generate(*documents)
    assert (status, source, error.count("\n")) == (2, "", 1)
    assert message in error


def test_a_missing_file_is_not_looked_for_on_a_cluster(command, tmp_path):
    status, _, error = command("widgets.example.com.yaml", "--kubeconfig", tmp_path / "none")
    assert (status, "Cannot read widgets.example.com.yaml" in error) == (2, True)
