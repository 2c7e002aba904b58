"""An operator that uses only what the last release had."""

from standfast import Model, Operator, Resource, Status
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Service, ServicePort, ServiceSpec


class ShelfSpec(Model):
    books: list[str]


class ShelfStatus(Status):
    books: int = 0


class Shelf(Resource, group="releases.standfast.example", version="v1", plural="shelves"):
    spec: ShelfSpec
    status: ShelfStatus


operator = Operator("shelves")


@operator.reconcile(Shelf, owns=[ConfigMap, Service], prune=True)
async def fill(shelf, ctx):
    for book in shelf.spec.books:
        await ctx.apply(ConfigMap(metadata=ObjectMeta(name=book), data={"title": book}), adopt=True)
    await ctx.apply(Service(spec=ServiceSpec(cluster_ip="None", ports=[ServicePort(port=80)])))
    if shelf.status.books != len(shelf.spec.books):
        ctx.event("Counted", f"It holds {len(shelf.spec.books)}.")
    shelf.status.books = len(shelf.spec.books)


@operator.finalize(Shelf)
async def clear(shelf, ctx):
    await ctx.apply(ConfigMap(metadata=ObjectMeta(name="cleared")), owned=False)
