"""Puts the examples through every drill of `standfast check`, seed after seed, to find false alarms."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from standfast.support.yaml_output import dump_documents
from standfast.testing import ControlPlane
from standfast.testing.plane.binaries import tool

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
STANDFAST = [sys.executable, "-m", "standfast"]


@dataclass(frozen=True)
class Example:
    target: str  # in examples/, or a module
    files: Sequence[str] = ()
    samples: Sequence[dict[str, object]] = ()
    run_flags: Sequence[str] = ()
    check_flags: Sequence[str] = ()
    is_a_program: bool = False
    has_fixed_ports: bool = False
    tools: Callable[[], Path] | None = None  # a folder of programs that its Pods or handlers need


def _named(api_version: str, kind: str, name: str, **more: object) -> dict[str, object]:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **more}


_TEAM = _named("v1", "Namespace", "team") | {
    "metadata": {"name": "team", "labels": {"example.com/registry": "yes"}}
}
ALL = {
    "website": Example("website.py", ["website.yaml"]),
    "tenant": Example("tenant_database.py", ["tenant_database.yaml"]),
    "replicator": Example(
        "secret_replicator.py",
        ["secret_replicator.yaml"],
        [_TEAM, _named("v1", "Secret", "registry", stringData={"token": "an-example-token"})],
    ),
    "webhooks": Example(
        "webhooks.py",
        ["webhooks.yaml"],
        run_flags=["--webhook-listen=127.0.0.1:{webhook_port}", "--webhook-certs={webhook_certs}"],
    ),
    "web-application": Example(
        "web_application.py",
        samples=[_named("example.com/v1", "Greeting", "hello", spec={"text": "Hello"})],
        is_a_program=True,
    ),
    "machine-config": Example("machine-config", ["machine-config/crds", "machine-config/config.yaml"]),
    "web-chart": Example(
        "web-chart", ["web-chart/crds", "check/web_chart.yaml"], check_flags=["--node", "--quiet=6s"]
    ),
    "redis": Example(
        "redis_operator.py",
        ["redis_operator.yaml"],
        check_flags=["--node", "--quiet=4s"],
        tools=lambda: tool("redis-cli", package="redis-server").parent,
    ),
    "etcd": Example(
        "standfast.controllers.etcd",
        ["check/etcd.yaml"],
        check_flags=["--node", "--quiet=8s"],
        has_fixed_ports=True,
        tools=lambda: ControlPlane().binary("etcd").parent,
    ),
}


def _at_own_address(file: Path, seed: int, folder: Path) -> Path:
    """A copy, so that the runs of several seeds can listen at once."""
    copy = folder / file.name
    copy.write_text(file.read_text().replace("127.0.0.1", f"127.0.{1 + seed % 254}.1"))
    return copy


def check(name: str, seed: int, reports: Path, more: Sequence[str]) -> bool:
    example, folder = ALL[name], reports / f"{name}-{seed}"
    target = str(path) if (path := EXAMPLES / example.target).exists() else example.target
    (folder / "databases").mkdir(parents=True, exist_ok=True)
    installation = subprocess.check_output([*STANDFAST, "manifests", target, "--image=example"], text=True)
    (folder / "given.yaml").write_text(f"{installation}---\n{dump_documents(example.samples)}")
    files = [EXAMPLES / each for each in example.files]
    if example.has_fixed_ports:
        files = [_at_own_address(each, seed, folder) for each in files]
    flags = [f"--apply={each}" for each in (folder / "given.yaml", *files)]
    flags += ["--rbac", f"--seed={seed}", *example.check_flags]
    if example.is_a_program:
        command = [sys.executable, target, "{port}"]
    else:
        command = [*STANDFAST, "run", target, "--listen=127.0.0.1:{port}", *example.run_flags]
        flags.append("--probes=127.0.0.1:{port}")
    flags += [f"--from={shlex.join(command)}", "--jobs=1", *more]
    flags += [f"--{form}={folder}/report.{form}" for form in ("json", "html")]
    env = os.environ | {"DATABASES": str(folder / "databases")}
    if example.tools:
        env["PATH"] += f"{os.pathsep}{example.tools()}"
    began = time.monotonic()
    with (folder / "output").open("w") as output:
        run = [*STANDFAST, "check", *flags, "--", *command]
        status = subprocess.call(run, stdout=output, stderr=output, env=env)
    drills = json.loads((folder / "report.json").read_text())["drills"] if status in (0, 1) else []
    alarms = [each["drill"] for each in drills if each["verdict"] in ("failed", "warned")]
    passed = sum(each["verdict"] == "passed" for each in drills)
    said = f"{name}, seed {seed}: {passed} passed in {time.monotonic() - began:.0f} s"
    print(f"{said}. See {folder}: {' '.join(alarms)}" if alarms or status else said, flush=True)
    return not (alarms or status)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `standfast check`.")
    parser.add_argument("--example", action="append", choices=ALL, help="may repeat (default: all)")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10), help="default: 0 to 9")
    parser.add_argument("--at-once", type=int, default=4, help="checks side by side (default: 4)")
    parser.add_argument("--reports", type=Path, help="a folder for them (default: a temporary one)")
    options, more = parser.parse_known_args()
    reports = options.reports or Path(tempfile.mkdtemp(prefix="standfast-drills-"))
    runs = [(name, seed) for seed in options.seeds for name in options.example or ALL]
    with ThreadPoolExecutor(options.at_once) as pool:
        clean = list(pool.map(lambda each: check(each[0], each[1], reports, more), runs))
    print(f"{sum(clean)} of {len(clean)} runs raised no alarm.")
    return int(not all(clean))


if __name__ == "__main__":
    sys.exit(main())
