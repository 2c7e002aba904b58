"""An operator as kopf's users write them, with the official client. shops.py is its port."""

import kopf
from kubernetes import client

SHOPS = ("example.com", "v1", "shops")


@kopf.on.startup()
def configure(settings, **_):
    settings.background.cancellation_polling = 0.2
    settings.queueing.exit_timeout = 0.2


def pod_template(name, part, container):
    return client.V1PodTemplateSpec(
        metadata=client.V1ObjectMeta(labels={"shop": name, "part": part}),
        spec=client.V1PodSpec(containers=[container]),
    )


def web(name, spec):
    container = client.V1Container(
        name="web",
        image=spec["image"],
        ports=[client.V1ContainerPort(container_port=8080)],
        env=[client.V1EnvVar(name=key, value=text) for key, text in sorted(spec.get("env", {}).items())],
        resources=client.V1ResourceRequirements(requests={"cpu": "0.5", "memory": "1024Mi"}),
        readiness_probe=client.V1Probe(http_get=client.V1HTTPGetAction(path="/", port=8080)),
    )
    return client.V1Deployment(
        metadata=client.V1ObjectMeta(name=name),
        spec=client.V1DeploymentSpec(
            replicas=spec.get("replicas", 1),
            selector=client.V1LabelSelector(match_labels={"shop": name, "part": "web"}),
            template=pod_template(name, "web", container),
        ),
    )


def database(name):
    mount = client.V1VolumeMount(name="data", mount_path="/data")
    container = client.V1Container(name="db", image="db:1", volume_mounts=[mount])
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return client.V1StatefulSet(
        metadata=client.V1ObjectMeta(name=name),
        spec=client.V1StatefulSetSpec(
            service_name=name,
            selector=client.V1LabelSelector(match_labels={"shop": name, "part": "db"}),
            template=pod_template(name, "db", container),
            volume_claim_templates=[{"metadata": {"name": "data"}, "spec": claim}],
        ),
    )


@kopf.on.create(*SHOPS)
def create(name, namespace, spec, **_):
    service = {
        "metadata": {"name": name},
        "spec": {"selector": {"shop": name, "part": "web"}, "ports": [{"port": 80, "targetPort": 8080}]},
    }
    workloads = [web(name, spec), database(name)]
    kopf.adopt([*workloads, service])
    kopf.label([each.spec.template for each in workloads])
    client.AppsV1Api().create_namespaced_deployment(namespace, workloads[0])
    client.AppsV1Api().create_namespaced_stateful_set(namespace, workloads[1])
    client.CoreV1Api().create_namespaced_service(namespace, service)
    client.CoreV1Api().create_namespaced_config_map(namespace, {"metadata": {"name": f"{name}-listing"}})
    return {"listing": f"{name}-listing"}


@kopf.on.update(*SHOPS)
def update(name, namespace, spec, old, **_):
    client.AppsV1Api().patch_namespaced_deployment(name, namespace, web(name, spec))
    return {"from": old.get("spec", {}).get("image", ""), "to": spec["image"]}


@kopf.timer(*SHOPS, interval=3600)
def count(name, namespace, **_):
    pods = client.CoreV1Api().list_namespaced_pod(namespace, label_selector=f"shop={name}")
    return {"pods": len(pods.items)}


@kopf.on.delete(*SHOPS)
def close(name, namespace, **_):
    client.AppsV1Api().patch_namespaced_deployment(name, namespace, {"spec": {"replicas": 0}})


@kopf.on.delete(*SHOPS)
def unlist(namespace, labels, status, **_):
    if "orders" in labels:
        raise kopf.TemporaryError("Orders are open.", delay=3600)
    try:
        client.CoreV1Api().delete_namespaced_config_map(status["create"]["listing"], namespace)
    except client.ApiException as error:
        if error.status != 404:  # kopf repeats the delete handlers while a timer has yet to end
            raise
