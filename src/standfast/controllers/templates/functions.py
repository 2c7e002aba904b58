"""The functions that templates may call: `generated_secret`, `checksum` and `fail`.

What the first two compute is a stored format. Another result would change passwords and restart Pods.
"""

import hashlib
import hmac
import string
import sys
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import msgspec

from standfast.controllers.templates.job import Job
from standfast.controllers.templates.strict import Missing, NotData, Place, as_text, template_place

_ALPHABET = string.ascii_letters + string.digits
_LENGTHS = range(8, 257)
_STAND_IN = "NotGenerated"


class Failed(Exception):
    """A template has called `fail`."""


class _Wanted(NamedTuple):
    kind: str
    name: str
    namespace: str  # empty for any


class Calls:
    """Those of one job, which is rendered again until its checksums are those of its outputs."""

    def __init__(self, job: Job, owned: Collection[str]) -> None:
        self._job = job
        self._owns_secrets = "v1/Secret" in owned
        self._asked: dict[_Wanted, Place | None] = {}
        self._checksums: dict[_Wanted, str | None] = {}
        self.secrets: set[str] = set()
        self.lacking_seeds: set[str] = set()

    def generated_secret(self, name: Any, length: Any = 32, *, namespace: Any = "") -> str:
        if not self._owns_secrets:
            raise NotData(
                "generated_secret keeps its seed in a Secret. Add v1/Secret to `owns` of operator.yaml"
            )
        if type(length) is not int or length not in _LENGTHS:
            raise NotData(f"generated_secret takes a length from {_LENGTHS[0]} to {_LENGTHS[-1]}")
        name, own = as_text(name), self._job.namespace
        if not (namespace := as_text(namespace) or own):
            raise NotData("generated_secret needs namespace= for its seed, as this config has none")
        if own and namespace != own:
            raise NotData(f"generated_secret cannot keep its seed outside the namespace {own}")
        if not (seed := self._seed(namespace)):
            return (_STAND_IN * length)[:length]
        key = hmac.digest(seed, f"secret {length} {name}".encode(), "sha256")
        number, base = int.from_bytes(hashlib.shake_256(key).digest(length + 16)), len(_ALPHABET)
        self.secrets.add(secret := "".join(_ALPHABET[number // base**at % base] for at in range(length)))
        return secret

    def checksum(self, kind: Any, name: Any = "", *, namespace: Any = "") -> str | Missing:
        wanted = _Wanted(as_text(kind), as_text(name) or self._job.name, as_text(namespace))
        self._asked.setdefault(wanted, template_place(sys._getframe()))
        if wanted not in self._checksums:  # each has its own stand-in, as it may be part of a name
            return hashlib.sha256(repr(wanted).encode()).hexdigest()
        called = "of that name" if self._job.has_secrets else f"called {wanted.name}"
        return self._checksums[wanted] or Missing(
            hint=f"checksum finds no {wanted.kind} {called} among the outputs"
        )

    def fail(self, message: Any) -> None:
        raise Failed(as_text(message))

    def settle(self, manifests: Sequence[dict[str, Any]]) -> list[Place | None]:
        """Ends a round. Gives the calls whose checksum was not that of these outputs."""
        named: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for each in manifests if self._asked else ():
            named.setdefault((each["kind"], each["metadata"]["name"]), []).append(each)
        asked, given = self._asked, self._checksums
        self._asked, self._checksums = {}, {}
        for wanted in asked:
            alike = named.get((wanted.kind, wanted.name), ())
            found = [each for each in alike if wanted.namespace in ("", each["metadata"].get("namespace"))]
            content = b"".join(map(self._content, found))
            self._checksums[wanted] = hashlib.sha256(content).hexdigest() if found else None
        return [place for wanted, place in asked.items() if given.get(wanted, "") != self._checksums[wanted]]

    def _content(self, manifest: dict[str, Any]) -> bytes:
        """A Secret's is keyed, or whoever can read the checksum could try out passwords against it."""
        body = {key: value for key, value in manifest.items() if key != "metadata"}
        content = msgspec.json.encode(body, order="sorted")
        if (manifest["apiVersion"], manifest["kind"]) != ("v1", "Secret"):
            return content
        return hmac.digest(self._seed(manifest["metadata"]["namespace"]), b"checksum " + content, "sha256")

    def _seed(self, namespace: str) -> bytes:
        if namespace not in self._job.seeds:
            self.lacking_seeds.add(namespace)
        return self._job.seeds.get(namespace, b"")


calls: ContextVar[Calls] = ContextVar("calls")

FUNCTIONS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (Calls.generated_secret, Calls.checksum, Calls.fail)
}
