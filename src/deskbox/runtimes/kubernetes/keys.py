"""Mutual TLS keys for each pod. The guest and the server each trust the other's certificate, and no authority."""

import dataclasses
import datetime
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ...guest.shared import locations

# A key lasts as long as its pod, and no clock may expire it sooner.
_VALID = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)


@dataclasses.dataclass(frozen=True)
class Keys:
    """The server's side of a pod's keys. The field names are stored with the box."""

    own: str = dataclasses.field(repr=False)
    """The server's private key and certificate."""
    guests_certificate: str

    def context(self, private_folder: Path) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version, context.check_hostname = ssl.TLSVersion.TLSv1_3, False
        context.load_verify_locations(cadata=self.guests_certificate)
        with tempfile.NamedTemporaryFile("w", dir=private_folder) as file:  # ssl loads keys only from files
            file.write(self.own)
            file.flush()
            context.load_cert_chain(file.name)
        return context


def generate_keys() -> tuple[Keys, dict[str, str]]:
    """Returns the server's side of new keys, and the files of the guest's side."""
    (server_key, server_certificate), (guest_key, guest_certificate) = _identity("server"), _identity("guest")
    files = {locations.GUEST_KEY_FILE: guest_key + guest_certificate, locations.SERVER_CERT_FILE: server_certificate}
    return Keys(server_key + server_certificate, guest_certificate), files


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
