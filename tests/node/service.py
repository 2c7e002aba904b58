"""A Pod's program. It notes what happens to it, and its probes fail while a file of their name exists."""

import http.server
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

name, folder = sys.argv[1], Path(sys.argv[2])
options = dict(argument.split("=", 1) for argument in sys.argv[3:])
stopping = threading.Event()


def note(what, **more):
    with (folder / "journal").open("a") as file:
        file.write(
            json.dumps({"who": name, "what": what, "at": time.monotonic(), "pid": os.getpid(), **more}) + "\n"
        )


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        note(self.path)
        while (folder / f"{name}.{self.path[1:]}.hangs").exists():
            time.sleep(0.02)
        fails = (folder / f"{name}.{self.path[1:]}").exists() or (stopping.is_set() and self.path == "/live")
        self.send_response(500 if fails else 200)
        self.end_headers()


if "port" in options:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(options["port"])), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
note("started", env=dict(os.environ), cwd=str(Path.cwd()), options=options, descriptors=os.listdir("/dev/fd"))  # noqa: PTH208
if "exit" in options:
    sys.exit(int(options["exit"]))
while not stopping.wait(0.02):
    pass
note("SIGTERM")
while (folder / f"{name}.drains").exists():
    time.sleep(0.02)
note("drained")
