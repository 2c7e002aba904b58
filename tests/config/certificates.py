"""Certificates as careless clusters issue them: with no key identifiers and no key usage."""

import base64
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Issued:
    def __init__(self, name, issuer=None, *, hosts=(), signs=False):
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer = issuer or self
        draft = x509.CertificateBuilder(
            issuer.subject,
            self.subject,
            self.private.public_key(),
            x509.random_serial_number(),
            datetime.now(UTC) - timedelta(days=1),
            datetime.now(UTC) + timedelta(days=1),
        )
        if signs or issuer is self:
            draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=False)
        if hosts:
            names = [x509.IPAddress(ip_address(h)) if h[-1].isdigit() else x509.DNSName(h) for h in hosts]
            draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
        self.certificate = draft.sign(issuer.private, hashes.SHA256()).public_bytes(
            serialization.Encoding.PEM
        )
        self.key = self.export_key(serialization.NoEncryption())

    def export_key(self, encryption):
        pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        return self.private.private_bytes(pem, form, encryption)

    def server_context(self, folder, clients=None):
        (folder / "server.pem").write_bytes(self.certificate + self.key)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.pem")
        if clients:
            context.verify_mode = ssl.CERT_OPTIONAL
            context.load_verify_locations(cadata=clients.certificate.decode())
        return context


def data(pem):
    return base64.b64encode(pem).decode()


def common_name(peer):
    return peer["subject"][0][0][1] if peer else None


def shake_hands(client_context, server_context, host="cluster.test"):
    """Connects the two in memory, and returns the name in the client's certificate."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up, server_hostname=host)
    server = server_context.wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        try:
            side.do_handshake()
        except ssl.SSLWantReadError:
            continue
    return common_name(server.getpeercert())
