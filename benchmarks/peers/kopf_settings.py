"""How kopf is set up for every work. `kopf run` loads this file beside the operator.

On the command line: `--quiet`, so that nothing is logged per object. kopf picks up uvloop, which is
installed. No Kubernetes client library is installed, as kopf would import it to log in.

The last two settings cut kopf's peak memory to a fraction of what its defaults take. Smaller chunks save a
little more, but cost CPU. `watching.initial_streaming` is off because it needs a newer etcd than the one
that `ControlPlane` installs.
"""

import kopf


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_):
    settings.posting.enabled = False  # an Event is one more write
    settings.scanning.disabled = True  # no watch on CRDs and namespaces
    settings.peering.mandatory = True  # one replica works at a time, as with the others; default timings
    settings.watching.chunk_size = 500  # the whole list is never in memory at once
    settings.queueing.idle_timeout = 0.1  # an idle worker holds its object, by default for 5 s
    print("STARTED", flush=True)
