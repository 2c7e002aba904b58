import ssl
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption

from standfast.client.config.loading import load_config
from standfast.support.errors import UsageError
from tests.config.certificates import Issued, data, shake_hands

ROOT = Issued("root")
JANE, JOE = Issued("jane", ROOT), Issued("joe", ROOT)
TRUST = {"certificate-authority-data": data(ROOT.certificate)}


def inline(certificate, key):
    return {"client-certificate-data": data(certificate), "client-key-data": data(key)}


async def tls_of(path):
    return (await load_config(path).authenticator.current()).tls


@pytest.fixture
def server(tmp_path):
    return Issued("server", ROOT, hosts=["cluster.test"]).server_context(tmp_path, clients=ROOT)


async def test_a_chain_that_only_strict_checking_refuses_is_accepted(kubeconfig, server):
    tls = await tls_of(kubeconfig(TRUST, inline(JANE.certificate, JANE.key)))
    assert shake_hands(tls, server) == "jane"
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(tls, server)


async def test_an_intermediate_may_be_the_authority(kubeconfig, tmp_path):
    middle = Issued("middle", ROOT, signs=True)
    tls = await tls_of(kubeconfig({"certificate-authority-data": data(middle.certificate)}))
    shake_hands(tls, Issued("server", middle, hosts=["cluster.test"]).server_context(tmp_path))


@pytest.mark.parametrize(
    "stranger",
    [
        Issued("another authority", Issued("other"), hosts=["cluster.test"]),
        Issued("another name", ROOT, hosts=["other.test"]),
        Issued("cluster.test", ROOT),
    ],
)
async def test_a_stranger_is_refused_unless_checking_is_off(kubeconfig, tmp_path, stranger):
    server = stranger.server_context(tmp_path)
    for cluster in (TRUST, {}):
        with pytest.raises(ssl.SSLCertVerificationError):
            shake_hands(await tls_of(kubeconfig(cluster)), server)
    shake_hands(await tls_of(kubeconfig({"insecure-skip-tls-verify": True})), server)


async def test_the_systems_roots_count_only_where_no_authority_is_given(
    kubeconfig, server, tmp_path, monkeypatch
):
    (tmp_path / "system.pem").write_bytes(ROOT.certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    shake_hands(await tls_of(kubeconfig()), server)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(await tls_of(kubeconfig({"certificate-authority-data": data(JOE.certificate)})), server)


async def test_one_untidy_file_may_hold_everything(kubeconfig, server, tmp_path):
    long_chain = JANE.certificate + ROOT.certificate * 200
    (tmp_path / "all.pem").write_bytes(("# café\n".encode() + JANE.key + long_chain).replace(b"\n", b"\r\n"))
    user = {"client-certificate": "all.pem", "client-key": "all.pem"}
    assert shake_hands(await tls_of(kubeconfig({"certificate-authority": "all.pem"}, user)), server) == "jane"


async def test_a_rotated_certificate_is_used_once_its_key_has_arrived(
    kubeconfig, server, tmp_path, skip_ahead
):
    (tmp_path / "crt").write_bytes(JANE.certificate)
    (tmp_path / "key").write_bytes(JANE.key)
    config = load_config(kubeconfig(TRUST, {"client-certificate": "crt", "client-key": "key"}))

    async def a_minute_later():
        skip_ahead(61)
        return (await config.authenticator.current()).tls

    first = await a_minute_later()
    assert await a_minute_later() is first
    (tmp_path / "crt").write_bytes(JOE.certificate)
    assert await a_minute_later() is first
    assert shake_hands(first, server) == "jane"
    (tmp_path / "key").write_bytes(JOE.key)
    assert shake_hands(await a_minute_later(), server) == "joe"


async def test_a_rotated_authority_is_trusted(pod, server, skip_ahead):
    (pod / "ca.crt").write_bytes(Issued("retired").certificate)
    authenticator = load_config().authenticator
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands((await authenticator.current()).tls, server)
    (pod / "ca.crt").write_bytes(ROOT.certificate)
    skip_ahead(61)
    shake_hands((await authenticator.current()).tls, server)


def test_a_key_is_loaded_where_no_file_can_be_written(kubeconfig):
    code = (
        "import resource, sys; from standfast.client.config.loading import load_config; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); load_config(sys.argv[1])"
    )
    path = kubeconfig(TRUST, inline(JANE.certificate, JANE.key))
    subprocess.run([sys.executable, "-B", "-c", code, path], check=True, timeout=60)


DAMAGED = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize(
    ("cluster", "user", "message"),
    [
        (TRUST | {"certificate-authority": "ca"}, {}, "Both certificate-authority and"),
        (TRUST | {"insecure-skip-tls-verify": True}, {}, "Both a certificate authority and insecure"),
        ({"certificate-authority": "absent"}, {}, "Cannot read .*absent"),
        ({"certificate-authority-data": "DATA+OMITTED"}, {}, "holds no certificate"),
        ({"certificate-authority-data": ROOT.certificate.decode()}, {}, "is not base64"),
        ({"certificate-authority-data": data(DAMAGED)}, {}, "damaged certificate"),
        ({}, {"client-certificate-data": data(JANE.certificate)}, "has no key"),
        ({}, inline(JANE.certificate, JOE.key), "no usable pair"),
        ({}, inline(DAMAGED, JANE.key), "no usable pair"),
        ({}, inline(JANE.certificate, JANE.certificate), "client-key-data holds no private key"),
        ({}, inline(JANE.certificate, JANE.export_key(BestAvailableEncryption(b"x"))), "passphrase"),
    ],
)
def test_unusable_certificates(kubeconfig, cluster, user, message):
    with pytest.raises(UsageError, match=message):
        load_config(kubeconfig(cluster, user))
