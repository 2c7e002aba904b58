"""The kinds that the runtime's tests reconcile."""

from standfast import Model, Resource, Status
from standfast.kinds import ObjectMeta

GROUP = "test.standfast.dev"


class WidgetSpec(Model):
    text: str = ""
    script: str = ""
    refs: list[str] | None = None


class WidgetStatus(Status):
    length: int = 0
    served_by: str | None = None


class Widget(Resource, group=GROUP, version="v1"):
    spec: WidgetSpec
    status: WidgetStatus


class ClusterWidget(Resource, group=GROUP, version="v1", scope="Cluster"):
    spec: WidgetSpec
    status: WidgetStatus


def widget(name="one", labels=None, **spec):
    return Widget(metadata=ObjectMeta(name=name, labels=labels or {}), spec=WidgetSpec(**spec))


def ready_of(obj):
    return next((each for each in obj.status.conditions if each.type == "Ready"), None)
