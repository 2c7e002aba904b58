"""subjects/read_pods.py for cloudcoil. See cloudcoil_settings.py too.

One worker, the default, as the handler never waits. It returns nothing, so nothing is compared or written.
"""

import os

from cloudcoil.models.kubernetes.core.v1 import Pod
from cloudcoil_settings import CONTROLLER, application, run

COUNT = int(os.environ["COUNT"])
app = application("read-pods")
pods = app.controller(Pod, **CONTROLLER)
seen = {}


@pods.reconcile()
async def read(pod):
    is_new = pod.name not in seen
    seen[pod.name] = sum(len(each.image or "") for each in pod.spec.containers)
    if is_new and len(seen) == COUNT:
        print("ALL SEEN", flush=True)


run(app)
