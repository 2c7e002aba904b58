import asyncio

import pytest

from standfast import Client
from standfast.controllers.templates import ClusterTemplateConfig, TemplateConfig
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds


@pytest.fixture(scope="session")
def config_crds(plane):
    async def install():
        async with Client(plane.kubeconfig) as client:
            await install_crds(client, crds_for([TemplateConfig, ClusterTemplateConfig]))

    asyncio.run(install())
