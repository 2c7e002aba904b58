"""Untidy kubeconfigs lead standfast where they lead the real kubectl."""

import copy
import json
import subprocess

import pytest
import yaml

from standfast import Client, StandfastError

REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


def rename(config, section, key, name):
    config[section][0]["name"] = config["contexts"][0]["context"][key] = name


def context(config):
    return config["contexts"][0]["context"]


def nameless_context(config):
    config["contexts"][0]["name"] = config["current-context"] = ""


EDITS = {
    "a user with no name": lambda c: rename(c, "users", "user", ""),
    "a cluster with no name": lambda c: rename(c, "clusters", "cluster", ""),
    "a context with no name": nameless_context,
    "no kind or version": lambda c: (c.pop("kind"), c.pop("apiVersion")),
    "unknown keys": lambda c: (c.update(other=1), context(c).update(other=[1])),
    "nulls": lambda c: (c.update(preferences=None, extensions=None), context(c).update(namespace=None)),
    "a null in a list": lambda c: c["users"].append(None),
    "an entry with no body": lambda c: c["clusters"].append({"name": "other"}),
    "another context is broken": lambda c: c["contexts"].append(
        {"name": "x", "context": {"cluster": "absent"}}
    ),
    "no compression": lambda c: c["clusters"][0]["cluster"].update({"disable-compression": True}),
    "a key with no certificate": lambda c: c["users"][0]["user"].update({"client-key": "absent"}),
    "impersonation": lambda c: c["users"][0]["user"].update({"as": "jane"}),
    "a current context that is not defined": lambda c: c.update({"current-context": "x"}),
    "a name twice": lambda c: c["users"].append(copy.deepcopy(c["users"][0])),
}


@pytest.fixture(scope="module")
def kubectl(plane):
    """Found before each test is given a home of its own."""
    return plane.binary("kubectl")


@pytest.mark.parametrize("edit", EDITS)
async def test_both_become_the_same_user_or_both_refuse(plane, kubectl, tmp_path, edit):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    EDITS[edit](config)
    (path := tmp_path / "config").write_text(yaml.safe_dump(config))
    address = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    command = [kubectl, f"--kubeconfig={path}", "create", "--raw", address, "-f-"]
    done = subprocess.run(command, input=json.dumps(REVIEW), capture_output=True, text=True, timeout=60)
    theirs = done.stdout and json.loads(done.stdout)["status"]["userInfo"]["username"]
    try:
        async with Client(path) as client:
            ours = (await client.create(REVIEW))["status"]["userInfo"]["username"]
    except StandfastError:
        ours = ""
    assert ours == theirs, done.stderr
