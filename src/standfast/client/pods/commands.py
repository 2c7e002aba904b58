"""A command for a container, what came of it, and what of it may be shown. No I/O."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus

import msgspec

from standfast.client.errors import ApiError, Invalid, Refusal, Unavailable
from standfast.support.errors import StandfastError, UsageError
from standfast.support.redaction import MASK, SHORTEST, redact

_SHOWN_CHARACTERS = 1000
_SEARCHED_BYTES = 64 * 1024  # of stdin and of stderr, so that a failure costs little
_PROGRAM = re.compile(r"[\w./+-]{1,100}")
_NO_PROGRAM = re.compile("executable file .*not found|no such file or directory|permission denied", re.I)
_NOT_STARTED = re.compile("unable to upgrade connection|dial tcp|failed to (create|start) exec")


@dataclass(frozen=True, slots=True)
class ExecResult:
    """How a command ended. Its `repr` leaves the output out, since that may be long or secret."""

    returncode: int
    stdout_bytes: bytes = field(default=b"", repr=False)
    stderr_bytes: bytes = field(default=b"", repr=False)

    @property
    def stdout(self) -> str:
        """As UTF-8, with U+FFFD for what is not."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


class CommandFailed(StandfastError):
    """A command in a Pod ended with a status other than 0. `result` has that, and all its output."""

    result: ExecResult


@dataclass(frozen=True, slots=True, repr=False)
class Command:
    words: tuple[str, ...]
    stdin: bytes
    limit: int

    @classmethod
    def of(cls, command: Sequence[str], stdin: str | bytes | None, limit: int) -> "Command":
        if isinstance(command, str | bytes):
            raise UsageError(
                'command must be a list, as in ["ls", "-l"]. No shell runs it: for one, give '
                '["sh", "-c", script].'
            )
        words = tuple(command) if isinstance(command, Iterable) else ()
        if not (words and words[0] and all(isinstance(word, str) for word in words)):
            raise UsageError('command must be a list of strings, the program first, as in ["sleep", "1"].')
        if not isinstance(stdin, str | bytes | bytearray | None):
            raise UsageError(f"stdin must be text or bytes, not {type(stdin).__name__}.")
        try:
            "".join(words).encode()
            data = stdin.encode() if isinstance(stdin, str) else bytes(stdin or b"")
        except UnicodeEncodeError:
            raise UsageError("The command or stdin holds text that is not valid Unicode.") from None
        return cls(words, data, checked_limit(limit))

    @property
    def program(self) -> str:
        """Its name for messages, unless that looks like a whole command line."""
        return self.words[0] if _PROGRAM.fullmatch(self.words[0]) else "a command"

    @property
    def query(self) -> str:
        return "".join(f"&command={quote(word, safe='')}" for word in self.words)

    def withhold(self, text: str) -> str:
        """Servers quote the request's address, and programs what they were given."""
        text = re.sub(r'\bcommand=[^&\s"]*', f"command={MASK}", text)
        given = {word for word in self.words if word != self.program}
        given |= set(self.stdin[:_SEARCHED_BYTES].decode(errors="replace").splitlines())
        given |= {word.partition("=")[2] for word in given}  # as in --password=...
        given |= {quoted for word in given for quoted in re.findall(r"""['"]([^'"]+)['"]""", word)}
        secrets = {word.strip() for word in given if len(word.strip()) >= SHORTEST}
        secrets |= {spelt for word in secrets for spelt in (_escaped(word), quote_plus(word))}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return redact(text)

    def failure(self, result: ExecResult, where: str) -> CommandFailed:
        said = self.withhold(result.stderr_bytes[-_SEARCHED_BYTES:].decode(errors="replace")).strip()
        if len(said) > _SHOWN_CHARACTERS:
            said = f"...{said[-_SHOWN_CHARACTERS:]}"
        ending = f": {said}" if said else "."
        error = CommandFailed(f"In {where}, {self.program} ended with status {result.returncode}{ending}")
        error.result = result
        return error


class Ending(Refusal):
    """The `Status` with which a node ends an exec."""

    status: str = ""

    @classmethod
    def read(cls, data: bytes) -> "Ending | None":
        """`None` unless it is whole."""
        try:
            return msgspec.json.decode(data.decode(errors="replace"), type=cls)
        except msgspec.DecodeError:
            return None

    @property
    def returncode(self) -> int | None:
        if self.status == "Success":
            return 0
        codes = (cause.message for cause in self.details.causes if cause.reason == "ExitCode")
        return next((int(code) for code in codes if re.fullmatch("-?[1-9][0-9]{0,9}", code)), None)

    @property
    def is_known(self) -> bool:
        """Whether the command is sure not to be running."""
        return self.returncode is not None or self._is_invalid or bool(_NOT_STARTED.search(self.message))

    @property
    def _is_invalid(self) -> bool:
        return self.code == 400 or _NO_PROGRAM.search(self.message) is not None

    def as_error(self, action: str, command: Command) -> ApiError:
        cls = Invalid if self._is_invalid else Unavailable
        said = command.withhold(self.message)[:_SHOWN_CHARACTERS] or "the node gave no exit status"
        return cls(f"Cannot {action}: {said}", status=self.code)


def checked_limit(limit: object) -> int:
    if type(limit) is not int or limit < 1:
        raise UsageError(f"limit must be a number of bytes above zero, not {limit!r}.")
    return limit


def _escaped(text: str) -> str:
    """As JSON and Go's %q write it."""
    return msgspec.json.encode(text).decode()[1:-1]
