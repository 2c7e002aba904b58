"""Hands out credentials to every connection of the process, as headers and certificates, and renews them."""

import asyncio
import base64
import logging
import math
import re
import ssl
import threading
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Protocol
from urllib.parse import quote

from standfast.client.config.kubeconfig import User
from standfast.support import clock
from standfast.support.backoff import backoff
from standfast.support.errors import StandfastError, UsageError, describe
from standfast.support.redaction import note_secret, redact

Headers = tuple[tuple[str, str], ...]

_LONGEST_PAUSE = 30.0
_LONGEST_HEAD_START = 60.0

log = logging.getLogger(__name__)


class CredentialsError(StandfastError):
    """No credentials could be had just now. It may heal, so try again later."""


@dataclass(frozen=True)
class Credentials:
    """What a request needs. `tls` stays the same object until a certificate changes."""

    headers: Headers
    tls: ssl.SSLContext | None

    def __repr__(self) -> str:
        return f"Credentials(headers={[name for name, _ in self.headers]}, tls={self.tls is not None})"


class Source(Protocol):
    """Where renewed credentials come from."""

    name: str
    timeout: float
    """Seconds after which a fetch counts as stuck."""
    pause: float
    """Seconds of rest after a fetch that did not help. It doubles with each further one."""

    def fetch(self) -> tuple[Credentials, float]:
        """Credentials, and for how many seconds they hold. Blocks; is never run twice at once."""


@dataclass(frozen=True)
class _Held:
    credentials: Credentials
    fetched_at: float
    renew_at: float
    expires_at: float

    @classmethod
    def starting_now(cls, credentials: Credentials, lifetime: float) -> "_Held":
        now = clock.now()
        head_start = min(lifetime / 5, _LONGEST_HEAD_START)
        return cls(credentials, now, now + max(lifetime - head_start, 1), now + max(lifetime, 1))


class Authenticator:
    """Safe to share between threads and event loops.

    Renewal starts shortly before expiry, in a thread of its own, while the old credentials are still
    handed out: a slow plugin must not delay the renewal of a lock.
    """

    def __init__(self, source: Source | Credentials) -> None:
        self._source = None if isinstance(source, Credentials) else source
        self._held = _Held.starting_now(source, math.inf) if isinstance(source, Credentials) else None
        self._lock = threading.Lock()
        self._renewal: Future[Credentials | str] | None = None
        self._failures = 0
        self._failure = ""
        self._resting_until = 0.0
        self._refusals = 0

    async def current(self) -> Credentials:
        """The credentials for the next request. Raises `CredentialsError`."""
        with self._lock:
            held, now = self._held, clock.now()
            if held and now < held.renew_at:
                return held.credentials
            assert self._source, "fixed credentials are never due"
            if self._renewal is None and now >= self._resting_until:
                self._renewal = self._start_renewal(self._source)
            if held and now < held.expires_at:
                return held.credentials
            if self._renewal is None:
                raise CredentialsError(self._failure)
            renewal = asyncio.wrap_future(self._renewal)
        try:
            async with asyncio.timeout(self._source.timeout):
                outcome = await renewal
        except TimeoutError:
            outcome = f"No credentials came from {self._source.name} within {self._source.timeout:g} s."
        if isinstance(outcome, str):
            raise CredentialsError(outcome)
        return outcome

    def rejected(self, used: Credentials) -> bool:
        """Forgets credentials that the server answered with 401. True if asking again may give others."""
        if self._source is None:
            return False
        with self._lock:
            held = self._held
            # A late answer to older credentials says nothing about the present ones.
            if held and held.credentials is used:
                now = clock.now()
                if now > held.fetched_at + 2 * _LONGEST_PAUSE:
                    self._refusals = 0
                # While the server refuses everything, do not run a plugin for each request.
                due = held.fetched_at + self._pause(self._source, self._refusals)
                if due < held.expires_at:
                    self._held = replace(held, renew_at=due, expires_at=due)
                    self._refusals += 1
        return True

    def _start_renewal(self, source: Source) -> Future[Credentials | str]:
        renewal: Future[Credentials | str] = Future()
        renewal.set_running_or_notify_cancel()  # so that no caller's cancellation reaches the others
        threading.Thread(target=self._renew, args=(source, renewal), name="credentials", daemon=True).start()
        return renewal

    def _renew(self, source: Source, renewal: Future[Credentials | str]) -> None:
        try:
            credentials, lifetime = source.fetch()
        except Exception as error:
            failure = redact(describe(error))
            with self._lock:
                self._failures += 1
                self._failure, self._renewal = failure, None
                self._resting_until = clock.now() + self._pause(source, self._failures)
                unnoticed = self._held is not None and clock.now() < self._held.expires_at
            if unnoticed:
                log.warning("Could not renew the credentials, which still hold for now. %s", failure)
            renewal.set_result(failure)
        else:
            with self._lock:
                self._held = _Held.starting_now(credentials, lifetime)
                self._failures, self._renewal = 0, None
            renewal.set_result(credentials)

    @staticmethod
    def _pause(source: Source, setbacks: int) -> float:
        return backoff(setbacks, first=source.pause, limit=_LONGEST_PAUSE) if setbacks else 0.0


def bearer(token: str, origin: str) -> Headers:
    token = token.strip()
    note_secret(token)
    if not token:
        raise UsageError(f"{origin} is empty.")
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError(f"{origin} holds a space, a line break or a character outside ASCII. No token does.")
    return (("Authorization", f"Bearer {token}"),)


def basic(username: str, password: str) -> Headers:
    encoded = base64.b64encode(f"{username}:{password}".encode()).decode()
    note_secret(password)
    note_secret(encoded)
    return (("Authorization", f"Basic {encoded}"),)


def impersonation(user: User) -> Headers:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values or ()]
    if user.as_user:
        headers.insert(0, ("Impersonate-User", user.as_user))
    elif headers:
        raise UsageError("as-uid, as-groups and as-user-extra need a user to impersonate. Set `as`.")
    for name, value in headers:
        if re.search(r"[\x00-\x1f\x7f]", value):
            raise UsageError(f"The value for {name} holds a line break or a control character. Remove it.")
    return tuple(headers)
