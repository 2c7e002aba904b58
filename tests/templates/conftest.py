import asyncio

import pytest

from standfast import Client
from standfast.controllers.templates import ClusterTemplateConfig, TemplateConfig
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from tests.harness.in_process import settled
from tests.harness.widgets import ready_of
from tests.templates.folders import rendered, thing, write_folder


@pytest.fixture(scope="session")
def config_crds(plane):
    async def install():
        async with Client(plane.kubeconfig) as client:
            await install_crds(client, crds_for([TemplateConfig, ClusterTemplateConfig]))

    asyncio.run(install())


@pytest.fixture
def says(client):
    async def says(given, reason="Reconciled"):
        await client.apply(given)
        kind = TemplateConfig if given["kind"] == "TemplateConfig" else ClusterTemplateConfig
        return ready_of(await settled(client, given["metadata"]["name"], reason, kind)).message

    return says


@pytest.fixture
def spec(tmp_path):
    """What a Thing's spec renders to, or else the problems."""

    def spec(text, files=None, /, **values):
        result = rendered(write_folder(tmp_path, {"base/a.yaml": thing(text)} | (files or {})), values)
        return result.manifests[0]["spec"] if result.manifests else f"{result.reason}: {result.message}"

    return spec
