"""CRDs that must not outlast their test, because another file uses the same name."""

import contextlib

from standfast.deploy.install import install_crds
from standfast.kinds.apiextensions_v1 import CustomResourceDefinition
from standfast.testing.replica import eventually


async def remove_crd(client, name):
    """With all its objects."""

    async def is_gone():
        return not await client.list(CustomResourceDefinition, fields=f"metadata.name={name}")

    await client.delete(CustomResourceDefinition, name)
    await eventually(is_gone, f"{name} to go")


@contextlib.asynccontextmanager
async def temporary_crds(client, crds):
    await install_crds(client, crds)
    try:
        yield
    finally:
        for crd in crds:
            await remove_crd(client, crd["metadata"]["name"])
