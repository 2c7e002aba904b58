"""Two settings that cut kopf's peak memory to a fraction. `kopf-untuned` runs without this file.

Smaller chunks save a little more, but cost CPU. `watching.initial_streaming` is off because it needs a newer
etcd than the one that `ControlPlane` installs.
"""

import kopf


@kopf.on.startup()
async def tune(settings: kopf.OperatorSettings, **_):
    settings.watching.chunk_size = 500  # the whole list is never in memory at once
    settings.queueing.idle_timeout = 0.1  # an idle worker holds its object, by default for 5 s
