"""How kopf is set up for every work. `kopf run` loads this file beside the operator.

On the command line: `--quiet`, so that nothing is logged per object. kopf picks up uvloop, which is
installed. No Kubernetes client library is installed, as kopf would import it to log in.
"""

import kopf


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_):
    settings.posting.enabled = False  # an Event is one more write
    settings.scanning.disabled = True  # no watch on CRDs and namespaces
    settings.peering.mandatory = True  # one replica works at a time, as with the others; default timings
    print("STARTED", flush=True)
