"""TLS contexts that accept the servers that kubectl accepts."""

import base64
import contextlib
import os
import re
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from standfast.support.errors import UsageError
from standfast.support.text_files import read_text

if TYPE_CHECKING:
    from standfast.kinds.core_v1 import Secret

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]{1,40})-----[A-Za-z0-9+/=\s]*-----END \1-----", re.ASCII)


@dataclass(frozen=True)
class Pem:
    """PEM text, either given or in a file that may be replaced."""

    name: str
    path: str = ""
    text: str = field(default="", repr=False)

    @classmethod
    def from_fields(cls, name: str, path: str, data: str) -> "Pem | None":
        """From a kubeconfig field and its `-data` twin."""
        if path and data:
            raise UsageError(f"Both {name} and {name}-data are set. Remove one.")
        if not data:
            return cls(f"{name} {path}", path=path) if path else None
        try:
            decoded = base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise UsageError(f"{name}-data is not base64. Give the output of `base64 < FILE`.") from None
        return cls(f"{name}-data", text=decoded.decode(errors="replace"))

    def read(self, label: str) -> str:
        """The blocks of one type. A file may hold others too, and comments."""
        text = read_text(self.path) if self.path else self.text
        blocks = [block[0] + "\n" for block in _BLOCK.finditer(text) if block[1].endswith(label)]
        if label == "PRIVATE KEY" and re.search("BEGIN ENCRYPTED|Proc-Type: 4,ENCRYPTED", text):
            raise UsageError(f"{self.name} is protected by a passphrase. Decrypt it with `openssl pkey`.")
        if not blocks:
            raise UsageError(f"{self.name} holds no {label.lower()} in PEM form (-----BEGIN {label}-----).")
        return "".join(blocks)


@dataclass(frozen=True)
class KeyPair:
    certificate: Pem
    key: Pem


class TlsContexts:
    """Builds the context for one cluster, and builds it again only when a certificate has changed."""

    def __init__(self, authority: Pem | None, *, insecure: bool) -> None:
        if authority and insecure:
            raise UsageError("Both a certificate authority and insecure-skip-tls-verify are set. Remove one.")
        self.authority = authority
        self._insecure = insecure
        self._latest: tuple[tuple[str, str, str], ssl.SSLContext] | None = None

    def current(self, pair: KeyPair | None) -> ssl.SSLContext:
        """Reads the files again. Raises `UsageError` if they are unusable."""
        roots = self.authority.read("CERTIFICATE") if self.authority else ""
        chain, key = (
            (pair.certificate.read("CERTIFICATE"), pair.key.read("PRIVATE KEY")) if pair else ("", "")
        )
        if self._latest is None or self._latest[0] != (roots, chain, key):
            context = self._trusting(roots)
            if pair:
                present(context, pair, chain, key)
            self._latest = (roots, chain, key), context
        return self._latest[1]

    def _trusting(self, roots: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # As in Go: any given certificate is a root, and names count only as subjectAltName. Many
        # clusters' certificates fail VERIFY_X509_STRICT, which Python's default context has since 3.13.
        context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False
        if self._insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.authority is None:
            context.load_default_certs()
        else:
            try:
                context.load_verify_locations(cadata=roots)
            except ssl.SSLError:
                raise UsageError(f"{self.authority.name} holds a damaged certificate. Replace it.") from None
        return context


def tls_context(secret: "Secret") -> ssl.SSLContext:
    """For reaching a service with a Secret's `ca.crt`, `tls.crt` and `tls.key`. No key touches the disk.

    Without `ca.crt` it trusts the system's authorities, and without the other two it shows no certificate.
    """
    data, name = secret.data or {}, secret.metadata.name

    def pem(key: str) -> Pem:
        return Pem(f"{key} of the Secret {name}", text=data.get(key, b"").decode(errors="replace"))

    authority = pem("ca.crt") if data.get("ca.crt") else None
    pair = KeyPair(pem("tls.crt"), pem("tls.key")) if data.get("tls.crt") or data.get("tls.key") else None
    if not (authority or pair):
        raise UsageError(f"The Secret {name} has none of ca.crt, tls.crt and tls.key. Add them.")
    return TlsContexts(authority, insecure=False).current(pair)


def present(context: ssl.SSLContext, pair: KeyPair, chain: str, key: str) -> None:
    try:
        with _piped(chain) as chain_path, _piped(key) as key_path:
            context.load_cert_chain(chain_path, key_path, password="")
    except FileNotFoundError:
        raise UsageError(
            "A client certificate is loaded through /dev/fd, which is missing. Mount /proc."
        ) from None
    except OSError:  # not always an SSLError: a failed seek on the pipe can hide the cause
        raise UsageError(
            f"{pair.certificate.name} and {pair.key.name} are no usable pair: "
            "they do not belong together, or one is damaged or too weak."
        ) from None


@contextlib.contextmanager
def _piped(text: str) -> Iterator[str]:
    """A path that yields the text once. `ssl` loads keys only by path, and a key must not touch the disk."""
    reader, writer = os.pipe()

    def feed() -> None:
        with contextlib.suppress(BrokenPipeError), os.fdopen(writer, "wb") as pipe:
            pipe.write(text.encode())

    # A long chain does not fit into the pipe before it is read.
    threading.Thread(target=feed, name="credentials-pipe", daemon=True).start()
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
