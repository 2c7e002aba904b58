"""A Tenant kind that keeps a password, a database outside the cluster, and the application that uses them.

A folder of SQLite files, named by DATABASES, stands in for a database server.

DATABASES=$(mktemp -d) standfast run examples/tenant_database.py --dev
kubectl apply -f examples/tenant_database.yaml
kubectl wait --for=condition=Ready tenant/acme
"""

import hashlib
import json
import os
import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from standfast import Context, Model, Operator, Ref, Resource, StandfastError, Status, Waiting, metadata_only
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import Deployment, DeploymentSpec
from standfast.kinds.core_v1 import (
    ConfigMap,
    ConfigMapEnvSource,
    Container,
    EnvFromSource,
    PodSpec,
    PodTemplateSpec,
    Secret,
    SecretEnvSource,
)
from standfast.kinds.meta_v1 import LabelSelector


class TenantSpec(Model):
    image: str
    settings: str
    """The ConfigMap that holds the application's environment."""
    replicas: Annotated[int, Meta(ge=0)] = 1


class TenantStatus(Status):
    database: str = ""


class Tenant(Resource, group="example.com", version="v1"):
    """An application with a database of its own."""

    spec: TenantSpec
    status: TenantStatus


class Server:
    """Both calls block, and both are safe to repeat."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def ensure(self, name: str, password: bytes) -> None:
        with closing(sqlite3.connect(self._folder / name)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS logins (name TEXT PRIMARY KEY, digest TEXT)")
            database.execute("REPLACE INTO logins VALUES ('app', ?)", [hashlib.sha256(password).hexdigest()])

    def drop(self, name: str) -> None:
        for file in (name, f"{name}-journal"):
            (self._folder / file).unlink(missing_ok=True)


operator = Operator[Server]("tenants")


@operator.lifespan
async def connect() -> AsyncIterator[Server]:
    if not (folder := os.environ.get("DATABASES")):
        raise StandfastError("Set DATABASES to the folder that is to hold the databases.")
    yield Server(Path(folder))


@operator.reconcile(
    Tenant,
    owns=[metadata_only(Secret), Deployment],
    watches=[Ref(ConfigMap, lambda tenant: tenant.spec.settings)],
)
async def provide(tenant: Tenant, ctx: Context[Server]) -> None:
    database = database_of(tenant)
    login = await ctx.create_once(
        Secret(string_data={"DATABASE": database, "PASSWORD": secrets.token_urlsafe()})
    )
    await ctx.blocking(ctx.state.ensure, database, (login.data or {})["PASSWORD"])
    tenant.status.database = database

    settings = ctx.get(ConfigMap, tenant.spec.settings)
    if settings is None:
        raise Waiting("NoSettings", f"Create the ConfigMap {tenant.spec.settings}.")
    ctx.require_ready(await ctx.apply(deployment_for(tenant, settings, login)))


@operator.finalize(Tenant)
async def remove(tenant: Tenant, ctx: Context[Server]) -> None:
    await ctx.blocking(ctx.state.drop, database_of(tenant))


def database_of(tenant: Tenant) -> str:
    """Not read from the status, which a pass that is cut short never writes."""
    return f"tenant-{tenant.metadata.uid}"


def deployment_for(tenant: Tenant, settings: ConfigMap, login: Secret) -> Deployment:
    labels = {"example.com/tenant": tenant.metadata.name}
    app = Container(
        name="app",
        image=tenant.spec.image,
        env_from=[
            EnvFromSource(config_map_ref=ConfigMapEnvSource(name=settings.metadata.name)),
            EnvFromSource(secret_ref=SecretEnvSource(name=login.metadata.name)),
        ],
    )
    # Pods read their environment once. New settings or a new login change the template, which rolls them.
    inputs = json.dumps([settings.data, login.metadata.uid], sort_keys=True)
    annotations = {"example.com/inputs": hashlib.sha256(inputs.encode()).hexdigest()[:16]}
    return Deployment(
        spec=DeploymentSpec(
            replicas=tenant.spec.replicas,
            selector=LabelSelector(match_labels=labels),
            template=PodTemplateSpec(
                metadata=ObjectMeta(labels=labels, annotations=annotations), spec=PodSpec(containers=[app])
            ),
        )
    )
