"""Finds out why TLS failed. gRPC's own message names neither the cause nor a remedy.

The controller explains a refused client certificate itself; this covers the client's own checks.
"""

import socket
import ssl

from sandgate._config import Config
from sandgate._errors import SandboxError, error_for

_PROBE_SECONDS = 2.0
_REISSUE = "Get a new one with `sandgate-controller issue` on the controller's machine"
# OpenSSL's X509_V_ERR_* numbers.
_OUTSIDE_VALIDITY = (9, 10)
_WRONG_NAME = (62, 64)


def diagnose(config: Config) -> SandboxError | None:
    """Repeats the TLS handshake, and gives its error if it fails."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    try:
        context.load_verify_locations(config.ca)
        context.load_cert_chain(config.cert, config.key, password="")
    except OSError as error:
        problem = f"`ca`, `cert` and `key` do not load as a set: {error}. {_REISSUE}"
        return error_for("INVALID_CONFIG", f"{config.path}: {problem}")

    name = config.server_name or config.host
    try:
        with socket.create_connection((config.host, config.port), _PROBE_SECONDS) as plain:
            context.wrap_socket(plain, server_hostname=name).close()
    except ssl.SSLCertVerificationError as error:
        return error_for("UNAUTHENTICATED", _explain_rejection(config, name, error))
    except OSError:
        pass  # The fault is not in TLS, and gRPC's message names it.
    return None


def _explain_rejection(config: Config, name: str, error: ssl.SSLCertVerificationError) -> str:
    subject = f"the certificate of the controller at {config.endpoint}"
    if error.verify_code in _OUTSIDE_VALIDITY:
        return f"{subject} has expired or is not valid yet. Renew it, and check both clocks"
    if error.verify_code in _WRONG_NAME:
        return (
            f"{subject} is not for the name {name!r}. Start it with `--san {name}`, "
            f"or set `server_name` in {config.path}"
        )
    return (
        f"{subject} is from another CA than {config.ca} ({error.verify_message}). "
        "Use the client.toml that this controller issued"
    )
