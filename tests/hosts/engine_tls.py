"""Certificates for an engine on TCP, under the names that DOCKER_CERT_PATH expects."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID as Usage


def write_certificates(directory):
    directory.mkdir(mode=0o700)
    ca_key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)

    def certify(name, key, *extensions):
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=engine CA"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(hours=1),
            not_valid_after=now + datetime.timedelta(days=1),
        )
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        for extension in (signer, own, *extensions):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    signs = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    authority = certify("engine CA", ca_key, x509.BasicConstraints(True, None), signs)
    (directory / "ca.pem").write_bytes(authority)

    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    for prefix, usage in (("server-", Usage.SERVER_AUTH), ("", Usage.CLIENT_AUTH)):
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = certify(f"{prefix}peer", key, loopback, x509.ExtendedKeyUsage([usage]))
        (directory / f"{prefix}cert.pem").write_bytes(certificate)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (directory / f"{prefix}key.pem").write_bytes(pem)
