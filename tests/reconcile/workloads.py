"""The smallest workloads that the server accepts."""


def manifest(api_version, kind, name="one", **parts):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **parts}


def workload(kind, selector=None, labels=None, **spec):
    labels = labels or selector or {"app": kind.lower()}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    return manifest(
        "apps/v1", kind, spec={"selector": {"matchLabels": selector or labels}, "template": template, **spec}
    )


def job(image="a", name="one", **spec):
    pod = {"restartPolicy": "Never", "containers": [{"name": "app", "image": image}]}
    return manifest("batch/v1", "Job", name, spec={"template": {"spec": pod}, **spec})


def claim(mode="ReadWriteOnce", name="one"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("v1", "PersistentVolumeClaim", name, spec=spec)
