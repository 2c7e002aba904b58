"""API failures, sorted by what the caller should do next."""

import re
from collections.abc import Callable

import msgspec

from standfast.support.errors import StandfastError
from standfast.support.redaction import redact

# The message of the policy that admits an operator's writes from its leader alone.
FENCE_MESSAGE = "standfast fence: this Pod does not hold the Lease"

_OWNER_CHECKS = (
    "This cluster checks who may set owner references, and `standfast manifests` prints the rights."
)

_STORAGE_TROUBLE = re.compile(
    "etcd|rpc error|timed? ?out|deadline|cancel|connection|could not be completed", re.IGNORECASE
)
_NOT_PASSED_ON = re.compile("calling webhook|error dialing backend")

# The server reports these as internal errors, though no retry can help and nothing was stored.
_MISFIT = re.compile(
    "failed to create typed patch object|failed to convert new object .* unable to convert unstructured"
)
_DROPPED_VERSION = re.compile("request to convert CR to an invalid group/version")
_TOO_LARGE = re.compile("etcdserver: request is too large|ResourceExhausted .* larger than max")
_OUT_OF_SPACE = re.compile("etcdserver: mvcc: database space exceeded")
_TWO_BUDGETS = "more than one PodDisruptionBudget"

_MISSING_RIGHT = re.compile(r' cannot (\w+) resource "([^"/]+)(/[^"]+)?" in API group "([^"]*)"')


class ApiError(StandfastError):
    """A request failed. `status` is the HTTP status, or 0 where no answer came."""

    _refusal: "Refusal | None" = None

    def __init__(self, message: str, *, status: int = 0) -> None:
        super().__init__(redact(message))
        self.status = status


class NotFound(ApiError):
    """The server says that this object does not exist. No other failure is ever reported as this."""


class AlreadyExists(ApiError):
    """The name is taken: read that object."""


class Conflict(ApiError):
    """Someone wrote first: read again, then decide again."""


class Invalid(ApiError):
    """The server refuses this request as it stands: sending it again cannot help."""


class Forbidden(ApiError):
    """Credentials or permissions are lacking: someone has to grant them."""


class KindNotServed(ApiError):
    """The server does not know this kind: someone has to install its CRD."""


class Expired(ApiError):
    """That part of history is gone: list again."""


class Unavailable(ApiError):
    """The server is unreachable, silent or overloaded: try later. A write may have landed all the same."""

    retry_after: float = 0.0


class EvictionBlocked(ApiError):
    """A disruption budget does not allow this eviction now: try again when more Pods are ready."""


class ProtocolRefused(Unavailable):
    """The far side of a WebSocket does not speak the protocol that was offered."""


class Dropped(Exception):
    """A connection to a Pod ended badly. Whoever used it says what that means."""


class Cause(msgspec.Struct):
    """One of the faults that validation found."""

    reason: str = ""
    message: str = ""
    field: str = ""


class _Details(msgspec.Struct, rename="camel"):
    name: str = ""
    causes: tuple[Cause, ...] = ()
    retry_after_seconds: int = 0


class Refusal(msgspec.Struct):
    """The `Status` that explains a failure. `kind` is empty where a proxy or the like answered."""

    kind: str = ""
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)

    @classmethod
    def parse(cls, body: bytes, status: int = 0) -> "Refusal":
        try:
            refusal = msgspec.json.decode(body, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError):
            refusal = cls(message=" ".join(body[:200].decode(errors="replace").split()))
        refusal.code = status or refusal.code
        return refusal

    @property
    def is_final(self) -> bool:
        """Whether the refused write can no longer land. After a timeout inside the server, it can."""
        if self.code < 500:
            return self.code >= 300
        if self.is_too_large or _OUT_OF_SPACE.search(self.message):
            return True
        before_storage = _NOT_PASSED_ON.search(self.message) or not _STORAGE_TROUBLE.search(self.message)
        return self.kind == "Status" and self.code in (500, 503) and bool(before_storage)

    @property
    def is_too_large(self) -> bool:
        return self.code == 500 and _TOO_LARGE.search(self.message) is not None

    @property
    def is_for_dropped_version(self) -> bool:
        """An entry of the object's `managedFields` names a version that its CRD no longer has."""
        return self.code == 500 and _DROPPED_VERSION.search(self.message) is not None

    @property
    def is_failed_test(self) -> bool:
        """Of a JSON patch. The server says no more than this."""
        return self.code == 422 and self.message.startswith("the server rejected our request")

    @property
    def is_by_fence(self) -> bool:
        """The server reads the Lease from a cache, so it may refuse a new leader for a moment."""
        return self.code == 422 and self.message.endswith(FENCE_MESSAGE)

    def error(
        self, action: str, *, about_secret: bool = False, withhold: Callable[[str], str] = str
    ) -> ApiError:
        said = self._without_values() if about_secret else withhold(self.message)
        cls, advice = self._classify()
        error = cls(f"Cannot {action}: {said or f'HTTP {self.code}'}{advice}", status=self.code)
        error._refusal = self
        if isinstance(error, Unavailable):
            error.retry_after = self.details.retry_after_seconds
        return error

    def _classify(self) -> tuple[type[ApiError], str]:
        match self.code:
            case 401:
                return Forbidden, ". The server refuses the credentials: log in again, or renew the token."
            case 403 if "cannot set an ownerRef on a resource you can't delete" in self.message:
                return Forbidden, f". Grant `delete` on that kind. {_OWNER_CHECKS}"
            case 403 if "cannot set blockOwnerDeletion if" in self.message:
                return Forbidden, f". Grant `update` on the `finalizers` of the owner's kind. {_OWNER_CHECKS}"
            case 403 if " cannot " in self.message:
                advice = ". Grant that verb in a Role or ClusterRole bound to this user."
                return Forbidden, advice + _how_to_declare(self.message)
            case 403:
                return Forbidden, ""
            case 404 if self.kind == "Status" and self.details.name:
                return NotFound, ""
            case 404:
                return KindNotServed, ". Install its CRD, or check the class's group, version and plural."
            case 409:
                return (AlreadyExists if self.reason == "AlreadyExists" else Conflict), ""
            case 422 if self.is_by_fence:
                return (
                    Unavailable,
                    ". If it does, check POD_NAME, and the notes on the fence in docs/deploying.md.",
                )
            case 410:
                return Expired, ""
            case 429 if budgets := [c.message for c in self.details.causes if c.reason == "DisruptionBudget"]:
                return EvictionBlocked, f" {budgets[0].rstrip('.')}."
            case 500 if _TWO_BUDGETS in self.message:
                return Invalid, " Change their selectors so that only one matches it."
            case 504 if "Too large resource version" in self.message:
                return Expired, ""
            case 500 if self.is_too_large:
                return Invalid, ". By default, etcd stores no object that is larger than 1.5 MiB."
            case 500 if _MISFIT.search(self.message) or self.is_for_dropped_version:
                return Invalid, ""
            case code if code in (408, 429) or code >= 500:
                return Unavailable, ""
            case code if code < 400:
                return Unavailable, ". That is no answer of an API server: check the server's address."
        return Invalid, ""

    def _without_values(self) -> str:
        """The server may quote a whole Secret, with data that this process has never seen."""
        return re.sub(
            r"(Invalid value|\bgot\b|[{&]).*", r"\1 [withheld]", self.message, count=1, flags=re.DOTALL
        )


def _how_to_declare(message: str) -> str:
    """For the rights that `standfast manifests` never derives by itself."""
    if not (found := _MISSING_RIGHT.search(message)):
        return ""
    verb, plural, subresource, group = found.groups("")
    if subresource in ("", "/status", "/finalizers") and verb != "deletecollection":
        return ""
    # A WebSocket starts as a GET, and from Kubernetes 1.35 on it also needs `create`.
    verbs = '"get", "create"' if subresource in ("/exec", "/portforward") else f'"{verb}"'
    resource = f"{plural}.{group}" if group else plural
    return f' In an operator, declare permissions={{"{resource}{subresource}": [{verbs}]}}.'


def refusal_of(error: BaseException) -> Refusal:
    """What the server said, to decide by. It may hold secrets, so only the error's own text is shown."""
    return (error._refusal if isinstance(error, ApiError) else None) or Refusal()
