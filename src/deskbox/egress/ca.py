"""The certificate authority that boxes with secrets trust. Its key is only ever in the server and the egress worker."""

import base64
import datetime
import functools
import hashlib
import secrets
import ssl
import tempfile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_PEM, _PKCS8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
_OTHER_USES = (
    *("content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("encipher_only", "decipher_only"),
)


def create() -> tuple[str, str]:
    """Creates a certificate authority, and returns its certificate and key as PEM."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"Deskbox secrets {secrets.token_hex(4)}")
    uses = x509.KeyUsage(digital_signature=True, key_cert_sign=True, crl_sign=True, **dict.fromkeys(_OTHER_USES, False))
    certificate = (
        _builder(name, name, key, days=20 * 365)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(uses, critical=True)
        .sign(key, hashes.SHA256())
    )
    key_text = key.private_bytes(_PEM, _PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(_PEM).decode(), key_text.decode()


def key_digest(certificate: str) -> str:
    """Returns the SPKI hash by which Chromium is told to trust a certificate's key."""
    key = x509.load_pem_x509_certificate(certificate.encode()).public_key()
    encoded = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(hashlib.sha256(encoded).digest()).decode()


def server_context(host: str, authority: str) -> ssl.SSLContext:
    """Returns a TLS context with a certificate for `host`. `authority` is the CA's certificate and key as PEM."""
    return _context(host, authority.encode(), datetime.date.today())


@functools.lru_cache(256)
def _context(host: str, authority: bytes, _day: datetime.date) -> ssl.SSLContext:
    issuer, signer = x509.load_pem_x509_certificate(authority), serialization.load_pem_private_key(authority, None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex(16).encode()
    certificate = (
        _builder(_name(host[-64:]), issuer.subject, key, days=30)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    # ssl takes a key only from a file, and a box may have the temporary folder mounted.
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate.public_bytes(_PEM) + issuer.public_bytes(_PEM))
        file.write(key.private_bytes(_PEM, _PKCS8, serialization.BestAvailableEncryption(password)))
        file.flush()
        context.load_cert_chain(file.name, password=password)
    return context


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _builder(name: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=2))
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
