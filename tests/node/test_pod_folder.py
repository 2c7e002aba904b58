import errno
import json
import os

import pytest

from standfast.node.folder import watcher as pod_folder
from standfast.node.folder.watcher import PodFolder
from standfast.node.pods.admission import Identity
from standfast.support.errors import UsageError

AGENT = Identity(1000, 1000, ())
WEB = ("default", "web")


def manifest(name="web", more="", command="serve"):
    head = f"apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\n"
    return f"{head}spec:\n  containers:\n  - name: app\n    command: [{command}]\n{more}"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "web.yaml").write_text(manifest())
    folder = PodFolder(tmp_path, AGENT)
    assert folder.scan()
    return folder


def settle(folder):
    """A change shows in the second scan, and only then."""
    assert not folder.scan()
    return folder.scan()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("# nothing\n", "line 1: the file is empty"),
        ("a: [", "not valid YAML"),
        ("just text", "line 1: Expected `object`"),
        (manifest().replace("Pod", "Deployment"), "line 2: kind is 'Deployment'"),
        (manifest().replace("v1", "v2"), "line 1: apiVersion must be v1"),
        (manifest("../Web"), "line 4: metadata.name must be"),
        (manifest().partition("spec")[0], "needs at least one container"),
        (manifest(command=""), "Pod default/web is refused. Container 'app' has no command"),
        (manifest(command='"a\\0"'), "line 8: spec.containers[0].command[0] holds a NUL"),
        (
            manifest(more="    arg: [x]"),
            "line 9: spec.containers[0].arg is not a known field. Did you mean args?",
        ),
        (manifest(more="    args: x"), "line 9: Expected `array"),
        (manifest(more="  - name: app"), "line 9: spec.containers[1].name repeats 'app'"),
        (manifest(more="  restartPolicy: always"), "must be one of Always"),
        (manifest(more="  priorityClassName: high"), "Set spec.priority"),
        (manifest(more="    livenessProbe: {}"), "needs exactly one of exec, httpGet"),
        (manifest(more="    livenessProbe: {tcpSocket: {port: http}}"), "name of one of the ports"),
        (manifest(more="    livenessProbe: {grpc: {port: 70000}}"), "from 1 to 65535"),
        (manifest(more="    startupProbe: {grpc: {port: 1}, successThreshold: 2}"), "must be 1"),
        (
            manifest(more="    lifecycle: {preStop: {sleep: {seconds: 1}, exec: {command: [a]}}}"),
            "exactly one",
        ),
        (manifest(more="    lifecycle: {stopSignal: TERM}"), "such as SIGINT"),
        (manifest(more="    env: [{name: A=B}]"), "other than ="),
        (manifest(more="    resources: {limits: {memory: 1GB}}"), "must be a quantity"),
        (manifest(more="    securityContext: {runAsUser: -1}"), "runAsUser must be a number"),
        (manifest(more="---\n" + manifest()), "line 10: Pod default/web is already defined"),
        pytest.param(manifest(more="#" * 2**20), "limit of 1 MiB", id="large"),
    ],
)
def test_a_bad_edit_is_explained_and_leaves_every_pod_as_it_is(folder, tmp_path, text, problem):
    running = folder.pods[WEB]
    (tmp_path / "web.yaml").write_text(text)
    (tmp_path / "z.yml").write_text(manifest("other"))
    assert settle(folder)
    assert problem in folder.problems["web.yaml"] and "web.yaml" in folder.problems["web.yaml"]
    assert folder.pods[WEB] == running and ("default", "other") in folder.pods
    assert [is_good for is_good, _ in folder.verdicts()] == [False, True]
    (tmp_path / "web.yaml").write_text(manifest())
    assert settle(folder) and not folder.problems


def test_only_a_change_of_meaning_is_a_change(folder, tmp_path):
    uid = folder.pods[WEB].metadata.uid
    reordered = "# ours\nkind: Pod\n" + manifest().replace("kind: Pod\n", "")
    (tmp_path / "web.yaml").write_text(reordered, encoding="utf-16", newline="\r\n")
    assert not settle(folder)
    (tmp_path / "web.yaml").rename(tmp_path / "a.yaml")
    assert not settle(folder)
    (tmp_path / "a.yaml").write_text(manifest(command="other"))
    assert settle(folder) and folder.pods[WEB].metadata.uid != uid


def test_a_file_is_removed_when_two_scans_in_a_row_miss_it(folder, tmp_path):
    for _ in range(2):
        (tmp_path / "web.yaml").rename(tmp_path / "web.yaml~")
        assert not folder.scan()
        (tmp_path / "web.yaml~").rename(tmp_path / "web.yaml")
        assert not folder.scan()
    (tmp_path / "web.yaml").unlink()
    assert settle(folder) and not folder.pods


def test_a_folder_that_is_gone_changes_nothing(folder, tmp_path):
    tmp_path.rename(f"{tmp_path}-away")
    assert not settle(folder) and WEB in folder.pods
    with pytest.raises(UsageError, match="Give a folder"):
        PodFolder(tmp_path, AGENT)


def test_a_name_in_use_passes_on_only_once_it_is_free(folder, tmp_path):
    (tmp_path / "a.yaml").write_text(manifest(command="rival"))
    (tmp_path / "web.yaml").write_text(manifest(command="edited"))
    assert settle(folder) and folder.pods[WEB].spec.containers[0].command == ["edited"]
    assert "already defined in web.yaml, line 1" in folder.problems["a.yaml"]
    (tmp_path / "web.yaml").unlink()
    assert settle(folder) and folder.pods[WEB].spec.containers[0].command == ["rival"]
    assert not folder.problems


def test_two_files_can_trade_names(folder, tmp_path):
    (tmp_path / "a.yaml").write_text(manifest("other"))
    assert settle(folder)
    (tmp_path / "a.yaml").write_text(manifest())
    (tmp_path / "web.yaml").write_text(manifest("other"))
    assert not settle(folder) and not folder.problems


def test_lists_sources_and_a_single_file(tmp_path):
    container = {"name": "app", "command": ["a"], "resources": {"limits": {"cpu": 1}}}
    spec = {"containers": [container], "priorityClassName": "system-node-critical"}
    metadata = {"name": "web", "managedFields": [], "deletionTimestamp": "2020-01-01T00:00:00Z"}
    pods = {"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": metadata, "spec": spec}]}
    secret = {"kind": "Secret", "metadata": {"name": "s", "namespace": "n"}, "data": {"k": "dg=="}}
    (tmp_path / "all.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [pods, {"apiVersion": "v1", **secret}]})
    )
    (tmp_path / "beside.yaml").write_text("broken")
    folder = PodFolder(tmp_path / "all.json", AGENT)
    line = "all.json, line 1: Pod default/web is accepted. Not enforced: resources.limits."
    assert folder.verdicts() == [(True, line)]
    assert folder.sources == {("Secret", "n", "s"): {"k": b"v"}}
    assert folder.pods[WEB].spec.priority == 2_000_001_000
    assert folder.pods[WEB].metadata.deletion_timestamp is None


def test_leftovers_are_skipped_and_odd_files_are_named(folder, tmp_path):
    for name in (".web.yaml", "#web.yaml", "web.yaml~", "web.yaml.swp", "notes.txt"):
        (tmp_path / name).write_text("broken")
    os.mkfifo(tmp_path / "pi\npe.yaml")
    (tmp_path / "link.yaml").symlink_to("nowhere")
    assert settle(folder)
    assert folder.problems == {
        "link.yaml": "Cannot read link.yaml: No such file or directory.",
        "pi\npe.yaml": "Cannot read pi\\npe.yaml: it is not a regular file.",
    }


def test_only_changed_files_are_opened_and_a_failed_read_is_retried(folder, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    (tmp_path / "new.yaml").write_text(manifest("new"))
    with monkeypatch.context() as patch:
        patch.setattr(type(tmp_path), "open", fail)
        assert settle(folder) and list(folder.problems) == ["new.yaml"]
    assert folder.scan() and len(folder.pods) == 2


def test_files_past_the_limit_displace_none(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(pod_folder, "MOST_FILES", 1)
    (tmp_path / "a.yaml").write_text(manifest("a"))
    assert settle(folder) and list(folder.pods) == [WEB]
    assert "passes the limit" in folder.problems["a.yaml"]


def test_the_verdict_on_each_manifest_of_the_corpus(corpus):
    expected = {
        "init-shared-volume.yaml": ["'war' has volumeMounts", "'tomcat' has volumeMounts", "hostPort 8001"],
        "init-wait-for-service.yaml": ["is accepted"],
        "kuard-full.yaml": ["no command", "volumeMounts"],
        "lifecycle-hooks.yaml": ["no command"],
        "liveness-exec.yaml": ["no command"],
        "liveness-http-headers.yaml": ["no command"],
        "readiness-exec.yaml": ["no command"],
        "two-containers-prestop.yaml": [
            "'nginx' has no command",
            "volumeMounts",
            "'monolith' has no command",
        ],
    }
    verdicts = PodFolder(corpus / "pods", AGENT).verdicts()
    for (is_good, line), (name, reasons) in zip(verdicts, expected.items(), strict=True):
        assert line.startswith(name) and all(reason in line for reason in reasons)
        assert (is_good, line.count("Container '")) == (
            (True, 0) if "accepted" in line else (False, len(reasons))
        )
