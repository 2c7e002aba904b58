"""One copy of the operator under test, with its own Pod, port and proxy."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import aiohttp

from standfast.process import ChildProcess
from standfast.support.redaction import redact
from standfast.testing.drills.inputs import Inputs
from standfast.testing.plane.flags import unused_port
from standfast.testing.proxy import FaultProxy

_TAIL_CHARACTERS = 2500
_OTHER_WAYS_IN = ("KUBERNETES_", "HELM_KUBE", "K8S_AUTH_", "STANDFAST_POD_IP")


class Replica:
    def __init__(
        self,
        name: str,
        inputs: Inputs,
        proxy: FaultProxy,
        folder: Path,
        command: Sequence[str],
        certificates: str,
    ) -> None:
        self.name = name
        self.proxy = proxy
        self.is_wanted = True  # then it is started again if it exits, as by a kubelet
        self._inputs = inputs
        self._log = folder / "log"
        self._home = _home_with(proxy.kubeconfig, folder / "home")
        self._values = {"port": str(unused_port()), "kubeconfig": str(proxy.kubeconfig), "replica": name}
        self.webhook_port = unused_port()
        self._values |= {"webhook_port": str(self.webhook_port), "webhook_certs": certificates}
        self._command = command
        self.start()

    def start(self) -> None:
        kept = own_environment()
        own = {
            "KUBECONFIG": self._values["kubeconfig"],
            "HOME": str(self._home),
            "POD_NAME": self.name,
            "POD_NAMESPACE": self._inputs.namespace,
            "PORT": self._values["port"],
        }
        direct = {
            name: ",".join(filter(None, ("127.0.0.1", kept.get(name)))) for name in ("NO_PROXY", "no_proxy")
        }
        command = [self._filled(word) for word in self._command]
        self.process = ChildProcess(command, stdout=self._log, stderr=self._log, env=kept | own | direct)

    def kill(self) -> None:
        self.is_wanted = False
        self.proxy.cut_off()
        self.process.kill()

    @property
    def log_tail(self) -> str:
        """A secret that was cut in two could no longer be found."""
        return redact(self._log.read_text(errors="replace"))[-_TAIL_CHARACTERS:].strip()

    async def probe(self, path: str) -> int:
        """The status, or 0 where nothing answers."""
        url = f"http://{self._filled(self._inputs.probes)}{path}"
        try:
            async with aiohttp.request(
                "GET", url, timeout=aiohttp.ClientTimeout(5), allow_redirects=False
            ) as response:
                return response.status
        except (aiohttp.ClientError, TimeoutError):
            return 0

    def _filled(self, text: str) -> str:
        for name, value in self._values.items():
            text = text.replace(f"{{{name}}}", value)
        return text


def own_environment() -> dict[str, str]:
    """Nothing that could lead a command to the user's own cluster."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_OTHER_WAYS_IN)}


def _home_with(kubeconfig: Path, home: Path) -> Path:
    """The user's home but for `.kube`, as many programs read that and ignore KUBECONFIG."""
    (home / ".kube").mkdir(parents=True)
    (home / ".kube" / "config").symlink_to(kubeconfig)
    with contextlib.suppress(OSError, RuntimeError):  # there may be none
        for entry in Path.home().iterdir():
            if entry.name != ".kube":
                (home / entry.name).symlink_to(entry)
    return home
