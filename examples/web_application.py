"""An operator inside a web application: each Greeting gets a ConfigMap, and GET / shows those served here.

Install the CRD with `standfast manifests examples/web_application.py --crds-only | kubectl apply -f -`, and
start any number of copies with `python examples/web_application.py PORT`. All serve HTTP, and one leads.
"""

import logging
import sys
from collections.abc import AsyncIterator

from aiohttp import web

from standfast import Context, Model, Operator, Resource, RunningOperator, Status
from standfast.kinds.core_v1 import ConfigMap


class GreetingSpec(Model):
    text: str


class Greeting(Resource, group="example.com", version="v1"):
    spec: GreetingSpec
    status: Status


operator = Operator("greetings")
served: dict[str, str] = {}
REPLICA = web.AppKey("replica", RunningOperator)


@operator.reconcile(Greeting, owns=[ConfigMap])
async def greet(greeting: Greeting, ctx: Context) -> None:
    await ctx.apply(ConfigMap(data={"text": greeting.spec.text}))
    served[f"{greeting.metadata.namespace}/{greeting.metadata.name}"] = greeting.spec.text


async def run_operator(app: web.Application) -> AsyncIterator[None]:
    """The web server handles SIGTERM. On its way out it leaves this block, which releases the Lease."""
    async with operator.running(listen=None) as app[REPLICA]:
        yield


async def index(request: web.Request) -> web.Response:
    return web.json_response({"leading": request.app[REPLICA].is_leading, "served": served})


async def readyz(request: web.Request) -> web.Response:
    problems = request.app[REPLICA].problems()
    return web.Response(text="\n".join(problems or ["ok"]), status=503 if problems else 200)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    application = web.Application()
    application.cleanup_ctx.append(run_operator)
    application.add_routes([web.get("/", index), web.get("/readyz", readyz)])
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
