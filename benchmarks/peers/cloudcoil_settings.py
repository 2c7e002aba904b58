"""How cloudcoil is set up for every work.

It runs on uvloop, through `Application.run`, since `Application.main` always takes asyncio's own loop.
Logging is left unconfigured, so that nothing is logged per object. Election is on, with default timings.
"""

import asyncio
import signal
import sys

import uvloop
from cloudcoil.application import Application

CONTROLLER = {
    "events": False,  # an Event is one more write
    "status_updates": False,  # its own status write causes no further pass
    "sync_timeout": 300,  # by default it gives up on a list after 30 s
}


def application(name):
    return Application(name, namespace=sys.argv[1], leader_election=True)


def run(app):
    async def until_sigterm():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        print("STARTED", flush=True)
        await app.run(stop=stop)

    uvloop.run(until_sigterm())
