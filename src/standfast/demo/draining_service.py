"""A service for the demo's Pods. On SIGTERM it fails its liveness probe, drains, and exits 0."""

import http.server
import json
import signal
import sys
import threading
import time
import urllib.request
from pathlib import Path


def main(name: str, port: str, drain_seconds: str, agent_url: str, journal: str) -> None:
    draining = threading.Event()

    def note(what: str) -> None:
        with Path(journal).open("a") as file:
            print(json.dumps([name, what]), file=file)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            note(self.path)
            self.send_response(500 if draining.is_set() and self.path == "/livez" else 200)
            self.end_headers()

    server = http.server.HTTPServer(("127.0.0.1", int(port)), Handler)
    signal.signal(signal.SIGTERM, lambda *_: draining.set())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    draining.wait()
    with urllib.request.urlopen(f"{agent_url}/pods", timeout=5) as answer:
        (pod,) = [each for each in json.load(answer)["items"] if each["metadata"]["name"] == name]
    (ready,) = [each["status"] for each in pod["status"]["conditions"] if each["type"] == "Ready"]
    note(f"SIGTERM with Ready={ready}")
    time.sleep(float(drain_seconds))
    note("drained")


if __name__ == "__main__":
    main(*sys.argv[1:])
