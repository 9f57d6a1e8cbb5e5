"""An operator's own CA, and calls made with whatever it signs."""

import datetime
import ipaddress
import os
import tomllib
from dataclasses import dataclass

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandgate.v1 import access_pb2, access_pb2_grpc

DAY = datetime.timedelta(days=1)
LOOPBACK = [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]


@dataclass
class Signed:
    certificate: x509.Certificate
    private_key: object
    chain: bytes = b""

    @property
    def cert(self):
        return self.certificate.public_bytes(serialization.Encoding.PEM) + self.chain

    @property
    def key(self):
        return self.private_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )

    def sign(self, name, **options):
        signed = sign(name, issuer=self, **options)
        if self.certificate.issuer != self.certificate.subject:
            signed.chain = self.cert
        return signed


def sign(name, *, issuer=None, ca=False, names=(), purpose=None, days=(-1, 1), key=None):
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}" if name else "O=nameless")
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        *((now + DAY * offset).replace(tzinfo=None) for offset in days),
    ).add_extension(x509.BasicConstraints(ca, None), critical=True)
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    if purpose:
        builder = builder.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
    return Signed(builder.sign(issuer.private_key if issuer else key, hashes.SHA256()), key)


def files_of(config):
    """The paths that a client.toml names."""
    keys = tomllib.loads(config.read_text())
    return {name: config.parent / keys[name] for name in ("ca", "cert", "key")}


def channel(endpoint, ca, signed=None, server_name=None):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if server_name:
        options.append(("grpc.ssl_target_name_override", server_name))
    pair = (signed.key, signed.cert) if signed else ()
    return grpc.secure_channel(endpoint, grpc.ssl_channel_credentials(ca, *pair), options)


def who_am_i(over):
    """The caller's identity, or else the call's error."""
    try:
        stub = access_pb2_grpc.AccessStub(over)
        return stub.WhoAmI(access_pb2.WhoAmIRequest(), timeout=60).identity
    except grpc.RpcError as error:
        return error


class Operator:
    """Mounts a CA and a server certificate as Kubernetes does: behind one link that is swapped."""

    def __init__(self, directory):
        self.directory = directory
        self.ca = sign("Operator CA", ca=True)
        self.server = self.ca.sign("server", names=LOOPBACK)
        self.mount()
        self.config = "[tls]\n" + "".join(
            f'{name} = "{directory}/current/{name}"\n' for name in ("ca", "cert", "key")
        )

    def mount(self, **changes):
        version = self.directory / os.urandom(8).hex()
        version.mkdir()
        files = {"ca": self.ca.cert, "cert": self.server.cert, "key": self.server.key, **changes}
        for name, content in files.items():
            (version / name).write_bytes(content)
        (self.directory / "next").symlink_to(version)
        (self.directory / "next").replace(self.directory / "current")

    def ask(self, controller, signed):
        with channel(controller.endpoint, self.ca.cert, signed) as over:
            return who_am_i(over)


def assert_refused(error, words):
    assert error.code() == grpc.StatusCode.UNAUTHENTICATED
    assert words in error.details()
