"""Credentials from files that someone else rotates."""

import logging
from collections.abc import Callable
from typing import TypeVar

from standfast.client.config.auth import Credentials, Headers, bearer
from standfast.client.config.tls import KeyPair, TlsContexts
from standfast.support.errors import UsageError
from standfast.support.text_files import read_text

T = TypeVar("T")

_REREAD_AFTER = 60.0

log = logging.getLogger(__name__)


class CredentialFiles:
    """Rereads a token file and certificates. While they are unusable, as in mid-rotation, the last stay."""

    name = "the token and certificate files"
    timeout = 10.0
    pause = 0.0

    def __init__(
        self,
        contexts: TlsContexts,
        pair: KeyPair | None = None,
        *,
        token_file: str = "",
        authorization: Headers = (),
        impersonation: Headers = (),
    ) -> None:
        """`authorization` serves until `token_file` can be read. Raises `UsageError` for unusable files."""
        self._contexts = contexts
        self._pair = pair
        self._token_file = token_file
        self._impersonation = impersonation
        self._tls = contexts.current(pair)
        self._authorization = authorization or (self._read_token() if token_file else ())

    def fetch(self) -> tuple[Credentials, float]:
        if self._token_file:
            self._authorization = _reread(self._read_token, self._authorization)
        self._tls = _reread(lambda: self._contexts.current(self._pair), self._tls)
        return Credentials(self._authorization + self._impersonation, self._tls), _REREAD_AFTER

    def _read_token(self) -> Headers:
        return bearer(read_text(self._token_file), f"The token file {self._token_file}")


def _reread(read: Callable[[], T], previous: T) -> T:
    try:
        return read()
    except UsageError as error:
        log.warning("Keeping the previous credentials. %s", error)
        return previous
