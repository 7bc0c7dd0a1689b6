"""Two keys for each pod: the guest's and the server's. Each side trusts the other's certificate and no authority."""

import dataclasses
import datetime
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ...guest.core import tls_server

# A key ends with its pod, and no clock must end it sooner.
_VALID = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)


@dataclasses.dataclass(frozen=True)
class Keys:
    """The server's half."""

    own: str = dataclasses.field(repr=False)
    """Its key and certificate."""
    guests_certificate: str

    def context(self, private_folder: Path) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version, context.check_hostname = ssl.TLSVersion.TLSv1_3, False
        context.load_verify_locations(cadata=self.guests_certificate)
        with tempfile.NamedTemporaryFile("w", dir=private_folder) as file:  # ssl takes a key from nowhere else
            file.write(self.own)
            file.flush()
            context.load_cert_chain(file.name)
        return context


def new_keys() -> tuple[Keys, dict[str, str]]:
    """The server's half, and the files of the guest's."""
    (our_key, our_certificate), (its_key, its_certificate) = _identity("server"), _identity("guest")
    files = {tls_server.OWN_KEY: its_key + its_certificate, tls_server.SERVERS_CERTIFICATE: our_certificate}
    return Keys(our_key + our_certificate, its_certificate), files


def _identity(role: str) -> tuple[str, str]:
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"deskbox {role}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *_VALID)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), certificate.public_bytes(pem).decode()
