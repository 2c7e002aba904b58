"""Template folders and configs, written on the spot."""

import json

from standfast.controllers.templates.engine import Engine
from standfast.controllers.templates.folder import read_folder
from standfast.controllers.templates.job import Job
from standfast.kinds.core_v1 import ConfigMap

OWNS = ["v1/ConfigMap", "v1/Secret", "apps/v1/Deployment", "example.com/v1/Thing"]


def write_folder(root, files, **settings):
    settings = {"name": "shop", "version": "2", "owns": OWNS} | settings
    for name, content in ({"operator.yaml": json.dumps(settings)} | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def config(values=None, name="one", kind="TemplateConfig", **spec):
    spec = {"operator": "shop", "version": "2", "values": values or {}} | spec
    return {"apiVersion": "standfast.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def config_map(name, data):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  {data}\n"


def thing(spec):
    """Its spec starts on line 3."""
    return f"apiVersion: example.com/v1\nkind: Thing\nspec: {spec}\n"


def rendered(root, values, platform="", seed=None):
    seeds = {"here": seed} if seed else {}
    return Engine(read_folder(root)).render(Job("one", "here", platform, values, bool(seed), seeds))


def annotated(template, **options):
    """With `standfast.dev/` annotations."""
    annotations = ", ".join(f"standfast.dev/{name}: {value}" for name, value in options.items())
    return template.replace("metadata: {", f"metadata: {{annotations: {{{annotations} }}, ", 1)


def secret(name, data):
    return f"apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData:\n  {data}\n"


async def outputs(client):
    return {each.metadata.name: each.data for each in await client.list(ConfigMap)}
