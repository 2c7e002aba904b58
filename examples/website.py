"""A Website kind that keeps a ConfigMap, a Deployment and a Service.

standfast run examples/website.py --dev
kubectl apply -f examples/website.yaml
"""

import hashlib
from typing import Annotated

from msgspec import Meta

from standfast import Context, Model, Operator, Resource, Status, Waiting
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import Deployment, DeploymentSpec
from standfast.kinds.core_v1 import (
    ConfigMap,
    ConfigMapVolumeSource,
    Container,
    ContainerPort,
    PodSpec,
    PodTemplateSpec,
    Service,
    ServicePort,
    ServiceSpec,
    Volume,
    VolumeMount,
)
from standfast.kinds.meta_v1 import LabelSelector


class WebsiteSpec(Model):
    html: str
    """The front page."""
    replicas: Annotated[int, Meta(ge=0)] = 1
    image: str = "nginx:1.27"


class WebsiteStatus(Status):
    url: str = ""
    available_replicas: int = 0


class Website(Resource, group="example.com", version="v1", short_names=["site"]):
    """A static page, served by nginx."""

    spec: WebsiteSpec
    status: WebsiteStatus


operator = Operator("websites", plannable=True)


@operator.reconcile(Website, owns=[ConfigMap, Deployment, Service])
async def website(site: Website, ctx: Context) -> None:
    labels = {"example.com/website": site.metadata.name}
    await ctx.apply(ConfigMap(data={"index.html": site.spec.html}))
    deployment = await ctx.apply(deployment_for(site, labels))
    await ctx.apply(Service(spec=ServiceSpec(selector=labels, ports=[ServicePort(port=80)])))

    site.status.url = f"http://{site.metadata.name}.{site.metadata.namespace}.svc"
    site.status.available_replicas = available = deployment.status.available_replicas or 0
    if available < site.spec.replicas:
        raise Waiting("PodsStarting", f"{available} of {site.spec.replicas} Pods are available.")


def deployment_for(site: Website, labels: dict[str, str]) -> Deployment:
    nginx = Container(
        name="nginx",
        image=site.spec.image,
        ports=[ContainerPort(container_port=80)],
        volume_mounts=[VolumeMount(name="html", mount_path="/usr/share/nginx/html")],
    )
    html = Volume(name="html", config_map=ConfigMapVolumeSource(name=site.metadata.name))
    # A new page changes the Pod template, so that it is rolled out.
    page = {"example.com/page": hashlib.sha256(site.spec.html.encode()).hexdigest()[:16]}
    return Deployment(
        spec=DeploymentSpec(
            replicas=site.spec.replicas,
            selector=LabelSelector(match_labels=labels),
            template=PodTemplateSpec(
                metadata=ObjectMeta(labels=labels, annotations=page),
                spec=PodSpec(containers=[nginx], volumes=[html]),
            ),
        )
    )
