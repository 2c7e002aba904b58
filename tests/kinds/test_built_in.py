import importlib
import json
import subprocess
import sys
from datetime import UTC, datetime

import msgspec
import pytest
import yaml

from scripts import generate_kinds
from standfast.kinds import ObjectMeta, Resource, apps_v1, core_v1, meta_v1
from standfast.kinds.apiextensions_v1 import CustomResourceDefinition
from standfast.kinds.base import wire as _wire
from standfast.kinds.base.resource import kind_of
from standfast.kinds.base.wire import decode, to_manifest
from tests.kinds.raw_api import RawApi

MODULES = sorted(name.removesuffix(".py") for name in generate_kinds.committed() if name != "groups.py")


@pytest.fixture(scope="module")
def classes():
    """Every generated class, by `module.Name`."""
    modules = {name: importlib.import_module(f"standfast.kinds.{name}") for name in MODULES}
    return {
        f"{name}.{cls.__name__}": cls
        for name, module in modules.items()
        for cls in vars(module).values()
        if isinstance(cls, type) and cls.__module__ == module.__name__
    }


@pytest.fixture(scope="module")
def api(plane):
    return RawApi(plane)


@pytest.fixture(scope="module")
def openapi(plane, api):
    version = api.get("/version")["gitVersion"].removeprefix("v")
    if f"Kubernetes {version}." not in core_v1.__doc__:
        pytest.skip(f"the kinds were not generated from Kubernetes {version}")
    return generate_kinds.read_api(generate_kinds.reader(plane))


def lost(sent, kept, path="$"):
    """The paths of what `sent` holds and `kept` does not. Go reads an absent string as an empty one."""
    if isinstance(sent, dict) and isinstance(kept, dict):
        return [
            found
            for key, value in sent.items()
            if key != "managedFields" and (key in kept or value not in (None, ""))
            for found in lost(value, kept.get(key), f"{path}.{key}")
        ]
    if isinstance(sent, list) and isinstance(kept, list) and len(sent) == len(kept):
        return [found for pair in zip(sent, kept, strict=True) for found in lost(*pair, f"{path}[]")]
    return [] if sent == kept else [path]


def lost_in(cls, manifest):
    """A kind inside another has its class to say what it is, and the server fills that in again."""
    implied = {f"$.spec.volumeClaimTemplates[].{name}" for name in ("apiVersion", "kind")}
    missing = lost(manifest, to_manifest(decode(cls, json.dumps(manifest).encode())))
    return [path for path in missing if path not in implied]


def test_the_committed_modules_are_what_the_generator_writes(openapi):
    assert generate_kinds.differences(generate_kinds.committed(), generate_kinds.render(openapi)) == []


def test_edited_missing_and_stale_modules_all_count_as_differences():
    old, new = {"same": "a", "edited": "a", "stale": "a"}, {"same": "a", "edited": "b", "missing": "a"}
    assert generate_kinds.differences(old, new) == ["edited", "missing", "stale"]


def test_every_module_imports_and_every_class_can_be_left_empty(classes):
    assert {"core_v1.Pod", "autoscaling_v1.Scale", "meta_v1.LabelSelector"} <= classes.keys()
    for cls in classes.values():
        assert msgspec.json.decode(b"{}", type=cls) == cls()
    assert meta_v1.ObjectMeta is ObjectMeta


def test_wire_names_are_the_servers(classes, openapi):
    for name, cls in classes.items():
        implied = {"apiVersion", "kind"} if issubclass(cls, Resource) else set()
        assert {*cls.__struct_encode_fields__, *implied} == set(openapi.schemas[name].get("properties", ()))


def referent(schema):
    reference = schema.get("allOf", [schema])[0].get("$ref")
    return generate_kinds.qualified(reference) if reference else None


def filled(schema, schemas, inside=()):
    """A value with every field that the schema has, all of them zero where Go can tell zero from unset."""
    if name := referent(schema):
        special = {
            "meta_v1.Time": "2026-01-02T03:04:05Z",
            "meta_v1.MicroTime": "2026-01-02T03:04:05.000000Z",
            "meta_v1.ObjectMeta": {"name": "a", "labels": {"b": "c"}},
            "meta_v1.Condition": {"type": "Ready", "status": "True"},
            "api_resource.Quantity": "500m",
            "util_intstr.IntOrString": 0,
        }
        if name in special or name in inside:
            return special.get(name, {})
        return filled(schemas[name], schemas, (*inside, name))
    if "properties" in schema:
        return {key: filled(inner, schemas, inside) for key, inner in schema["properties"].items()}
    if "additionalProperties" in schema:
        return {"key": filled(schema["additionalProperties"], schemas, inside)}
    if "items" in schema:
        return [filled(schema["items"], schemas, inside)]
    return {"string": "dGV4dA==", "integer": 0, "number": 0.5, "boolean": False}.get(schema.get("type"), {})


def test_every_field_of_every_kind_survives_and_micro_times_keep_six_digits(classes, openapi):
    for name in openapi.kinds:
        manifest = filled(openapi.schemas[name], openapi.schemas)
        for key in ("apiVersion", "kind", "stringData"):
            manifest.pop(key, None)
        missing = lost_in(classes[name], manifest)
        # A kind inside another, such as a StatefulSet's claim template, is sent without these two.
        assert [
            path for path in missing if not path.endswith(("Templates[].apiVersion", "Templates[].kind"))
        ] == []


def test_the_micro_time_table_covers_every_micro_time(classes, openapi):
    def micro_times(schema, inside):
        name = referent(schema)
        if name == "meta_v1.MicroTime":
            yield ()
        elif name and name not in inside:
            yield from micro_times(openapi.schemas[name], (*inside, name))
        nested = {key: schema[key] for key in ("items", "additionalProperties") if key in schema}
        for key, inner in (schema.get("properties", {}) | nested).items():
            yield from ((key, *rest) for rest in micro_times(inner, inside))

    served = {
        (kind_of(classes[name]).api_version, kind_of(classes[name]).name, *path)
        for name in openapi.kinds
        for path in micro_times(openapi.schemas[name], ())
    }
    listed = {(*kind, *filter(None, path)) for kind, paths in _wire._MICRO_TIMES.items() for path in paths}
    assert served == listed


def test_every_object_on_the_server_survives_its_class(classes, api):
    seen = set()
    kinds = {kind_of(cls): cls for cls in classes.values() if issubclass(cls, Resource)}
    for api_version in {kind.api_version for kind in kinds} & served_versions(api):
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        listable = {found["name"] for found in api.get(root)["resources"] if "list" in found["verbs"]}
        for kind, cls in kinds.items():
            # Listing ComponentStatuses makes the server probe fixed ports of this host.
            if kind.api_version == api_version and kind.plural in listable - {"componentstatuses"}:
                for manifest in api.get(f"{root}/{kind.plural}").get("items") or ():
                    assert lost_in(cls, manifest) == [], manifest["metadata"]["name"]
                    seen.add(kind.name)
    assert {"APIService", "ClusterRole", "FlowSchema", "Lease", "Namespace", "Service"} <= seen


def served_versions(api):
    groups = api.get("/apis")["groups"]
    return {"v1"} | {version["groupVersion"] for group in groups for version in group["versions"]}


@pytest.mark.parametrize(
    ("folder", "cls", "path"),
    [
        ("pods", core_v1.Pod, "/api/v1/namespaces/default/pods"),
        ("crds", CustomResourceDefinition, generate_kinds.CRDS),
    ],
)
def test_the_corpus_survives_its_class_as_written_and_as_stored(corpus, api, folder, cls, path):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    manifests = [
        manifest
        for file in (corpus / folder).glob("*.yaml")
        for manifest in yaml.load_all(file.read_text(), loader)
        if manifest and manifest["kind"] == cls.__name__
    ]
    assert len(manifests) >= 8
    for manifest in manifests:
        assert lost_in(cls, manifest) == []
        sent = to_manifest(decode(cls, json.dumps(manifest).encode()))
        if cls is CustomResourceDefinition:  # another test may have installed it
            sent["spec"]["group"] = f"tried.{sent['spec']['group']}"
            sent["metadata"]["name"] = "{names[plural]}.{group}".format(**sent["spec"])
        if "isCIDR(" not in json.dumps(sent) or int(api.get("/version")["minor"]) >= 31:  # new in 1.31
            assert lost_in(cls, api.try_out(path, sent)) == []


def test_a_service_decodes_whatever_its_conditions_say(api):
    path = "/api/v1/namespaces/default/services"
    spec = {"type": "ExternalName", "externalName": "kinds.invalid"}
    api.send("POST", path, {"metadata": {"name": "odd-conditions"}, "spec": spec})
    try:
        status = {"status": {"conditions": [{"type": "Odd", "status": "Maybe"}]}}
        assert lost_in(core_v1.Service, api.send("PATCH", f"{path}/odd-conditions/status", status)) == []
    finally:
        api.send("DELETE", f"{path}/odd-conditions")


def test_a_secret_with_a_null_value_decodes(api):
    secret = {"metadata": {"name": "null-value"}, "data": {"key": None}}
    stored = api.try_out("/api/v1/namespaces/default/secrets", secret)
    assert decode(core_v1.Secret, json.dumps(stored).encode()).data == {"key": b""}


def test_zero_is_sent_and_none_is_not():
    pod = core_v1.PodSpec(host_ipc=False, hostname="", tolerations=[], node_selector={})
    pod.containers.append(core_v1.Container(name="web"))
    spec = apps_v1.DeploymentSpec(replicas=0, template=core_v1.PodTemplateSpec(spec=pod))
    sent = {"hostIPC": False, "hostname": "", "tolerations": [], "nodeSelector": {}}
    assert to_manifest(apps_v1.Deployment(spec=spec))["spec"] == {
        "replicas": 0,
        "template": {"spec": {"containers": [{"name": "web"}], **sent}},
    }


def test_fields_have_python_names_and_types():
    status = b'{"podIPs":[{"ip":"::1"}],"startTime":"2026-01-02T00:00:00Z"}'
    pod = decode(core_v1.Pod, b'{"status":' + status + b"}")
    assert pod.status.pod_ips == [core_v1.PodIP(ip="::1")]
    assert pod.status.start_time == datetime(2026, 1, 2, tzinfo=UTC)
    assert (pod.metadata.name, pod.spec.containers) == ("", [])


def test_a_secrets_repr_holds_no_data():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": '{"stringData":{"c":"hunter4"}}'}
    metadata = ObjectMeta(name="login", annotations=applied)
    secret = core_v1.Secret(metadata=metadata, data={"a": b"hunter2"}, string_data={"b": "hunter3"})
    for shown in (repr(secret), str(secret), str(list(secret.__rich_repr__()))):
        assert "login" in shown
        assert "hunter" not in shown
    assert secret.metadata.annotations == applied


@pytest.mark.parametrize(
    ("imported", "loaded"), [("standfast", set()), ("standfast.kinds.core_v1", {"core_v1", "meta_v1"})]
)
def test_modules_load_only_when_imported(imported, loaded):
    program = f"import sys, {imported}; print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.removeprefix("standfast.kinds.") for name in names} & set(MODULES) == loaded
