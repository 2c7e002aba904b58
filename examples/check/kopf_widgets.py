"""The README's operator, written for kopf. docs/check.md has what the drills find in it."""

import kopf
from kubernetes import client


@kopf.on.create("example.com", "v1", "widgets")
@kopf.on.update("example.com", "v1", "widgets")
def keep(name, namespace, spec, patch, **_):
    child = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"text": spec["text"]},
    }
    kopf.adopt(child)
    apply = {"field_manager": "widgets", "force": True, "_content_type": "application/apply-patch+yaml"}
    client.CoreV1Api().patch_namespaced_config_map(name, namespace, child, **apply)
    patch.status["length"] = len(spec["text"])
