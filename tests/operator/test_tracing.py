"""Spans, seen from real replicas: a process can set its tracer provider only once."""

import base64
import json

from tests.harness.in_process import settled
from tests.harness.widgets import widget

PASSWORD = "correct-horse-battery"

OPERATOR = """
import contextlib, sys
from standfast import Operator, StandfastError, Waiting
from standfast.kinds.core_v1 import Secret
from tests.harness.widgets import Widget

operator = Operator("widgets")

@operator.reconcile(Widget)
async def reconcile(obj, ctx):
    obj.status.served_by = str(not sys.modules.keys().isdisjoint({"opentelemetry", "aiohttp", "zstandard"}))
    if obj.spec.script == "wait":
        raise Waiting("NotYet", "soon")
    if obj.spec.script == "leak":
        password = (await ctx.client.get(Secret, "login")).data["password"].decode()
        with contextlib.suppress(StandfastError):
            await ctx.client.get(Secret, password)
        raise ValueError(f"cannot log in with {password}") from KeyError(password)
"""

PROVIDER = """
import os
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

out = open(os.environ["TEST_FOLDER"] + "/spans", "w")
exporter = ConsoleSpanExporter(out=out, formatter=lambda span: span.to_json(indent=None) + "\\n")
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
"""


def start(fleet, source):
    (fleet.folder / "traced.py").write_text(source)
    return fleet.start("a", target=fleet.folder / "traced.py")


def spans_of(fleet):
    return [json.loads(line) for line in (fleet.folder / "spans").read_text().splitlines()]


async def test_a_program_that_needs_no_tracing_webhook_or_compression_imports_none(fleet, client):
    start(fleet, OPERATOR)
    await client.create(widget("first"))
    await settled(client, "first")
    await client.create(widget())
    assert (await settled(client)).status.served_by == "False"


async def test_an_import_alone_leaves_tracing_off(fleet, client):
    start(fleet, OPERATOR + "from opentelemetry import trace\ntrace.get_tracer = None\n")
    await client.create(widget())
    assert (await settled(client)).status.served_by == "True"


async def test_each_pass_is_a_trace_with_its_requests_as_children(fleet, client, namespace):
    a = start(fleet, OPERATOR + PROVIDER)
    await client.create(widget("one"))
    await client.create(widget("two", script="wait"))
    await settled(client, "one")
    await settled(client, "two", reason="NotYet")
    assert a.stop() == 0

    spans = spans_of(fleet)
    passes = {span["context"]["span_id"]: span for span in spans if span["parent_id"] is None}
    assert {span["name"] for span in passes.values()} == {"reconcile Widget"}
    assert {span["status"]["status_code"] for span in spans} == {"UNSET"}
    for name, reason in {"one": "Reconciled", "two": "NotYet"}.items():
        [write] = [
            span for span in spans if span["attributes"].get("url.path", "").endswith(f"{name}/status")
        ]
        assert (write["name"], write["attributes"]["http.response.status_code"]) == ("PATCH", 200)
        cause = passes[write["parent_id"]]["attributes"].pop("standfast.cause")
        assert cause in ("start of term", f"Widget {namespace}/{name} created")
        assert passes[write["parent_id"]]["attributes"] == {
            "standfast.kind": "Widget",
            "k8s.namespace.name": namespace,
            "standfast.name": name,
            "standfast.reason": reason,
        }


async def test_failures_are_recorded_without_secrets(fleet, client, plane):
    data = {"password": base64.b64encode(PASSWORD.encode()).decode()}
    await client.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": data})
    a = start(fleet, OPERATOR + PROVIDER)
    await client.create(widget(script="leak"))
    await settled(client, reason="Error")
    assert a.stop() == 0

    spans = spans_of(fleet)
    request, failed_pass, *_ = (span for span in spans if span["status"]["status_code"] == "ERROR")
    assert request["attributes"]["error.type"] == "NotFound"
    assert failed_pass["status"]["description"] == "ValueError: cannot log in with [redacted]"
    assert "traced.py" in failed_pass["events"][0]["attributes"]["exception.stacktrace"]
    for secret in (PASSWORD, data["password"], plane.token):
        assert secret not in json.dumps(spans)
