"""subjects/read_pods.py for kopf. See kopf_settings.py too.

An async event handler is kopf's cheapest: no thread, no annotation, no finalizer and no write.
Unlike the other two runtimes, kopf keeps no cache of the Pods, and none is added here.
"""

import os

import kopf

COUNT = int(os.environ["COUNT"])
seen = {}


@kopf.on.event("v1", "pods")
async def read(name, spec, **_):
    is_new = name not in seen
    seen[name] = sum(len(each.get("image", "")) for each in spec["containers"])
    if is_new and len(seen) == COUNT:
        print("ALL SEEN", flush=True)
