"""Running `standfast plan` as a process, and reading its JSON."""

import asyncio
import json
import os
import sys

from tests.harness.fleet import ROOT


def plan_in(plane, namespace, target):
    async def plan(*flags, version=2, kubeconfig=plane.kubeconfig, **env):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "standfast", "plan", target, "-n", namespace, *flags),
            env=os.environ | {"VERSION": str(version), "KUBECONFIG": str(kubeconfig)} | env,
            cwd=ROOT,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            out, err = (each.decode() for each in await asyncio.wait_for(process.communicate(), 60))
        finally:
            if process.returncode is None:
                process.kill()
        assert "hunter2" not in out + err
        assert "Traceback" not in err, err
        return process.returncode, json.loads(out) if "json" in flags and out else out, err

    return plan


def texts(found, topic):
    return {
        each["object"].rpartition("/")[2]: each["text"]
        for each in found["findings"]
        if each["topic"] == topic
    }


def changes(found):
    return {(each["action"], each["kind"], each["name"], each["subresource"]) for each in found["changes"]}
