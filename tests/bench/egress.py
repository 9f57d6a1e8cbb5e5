"""The sections that time a sandbox's connections."""

import sys
import tempfile
from pathlib import Path

from bench.measure import MIB, race
from bench.speed import OURS, STREAM_BYTES
from harness import ROOT
from sandgate import SandboxSpec

TUNNEL = "opaque tunnel"


def secrets(stage):
    """HTTPS with a secret, beside a tunnel to the same server."""
    # The site is that of the end-to-end tests, whose modules import each other by bare names.
    sys.path.append(str(ROOT / "tests/e2e"))
    from private_site import BEARER, Site, new_value

    root = Path(stage.stack.enter_context(tempfile.TemporaryDirectory()))
    site = stage.stack.enter_context(Site(root))
    spec = SandboxSpec(
        image=stage.image,
        secrets={"TOKEN": site.secret()},
        allow_hosts=[site.host_of("other")],
        env={"READABLE": new_value()},
    )
    sandbox = site.controller(stage.start_controller).client().create(spec)
    sandbox.write_file("ca.pem", site.ca.cert)
    # Both read a bundle of the same size, which is much of a small request's time.
    sandbox.exec('cat "$SSL_CERT_FILE" >>ca.pem')

    def fetch(name, header, path):
        curl = f"curl -sSf --cacert ca.pem {header} {site.url_of(name)}{path}"
        return lambda: sandbox.exec(f"{curl} -o /dev/null -w '%{{size_download}} '").text

    def both(path):
        readable = BEARER.replace("TOKEN", "READABLE")
        return {
            OURS: (fetch("api", BEARER, path), 10),
            TUNNEL: (fetch("other", readable, path), 10),
        }

    download = both(f"/blocks/{STREAM_BYTES // MIB}")
    yield race("256 MiB down with a secret", f"{STREAM_BYTES} ", download, {TUNNEL: 0.5})
    yield race("100 requests with a secret, kept alive", "6 " * 100, both("/hello/[1-100]"))
