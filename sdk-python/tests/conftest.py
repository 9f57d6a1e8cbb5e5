"""A scripted controller on real gRPC and TLS, for what the real one never does."""

import asyncio
import contextlib
import datetime
import inspect
import ipaddress
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf import descriptor_pool, message_factory
from google.rpc.error_details_pb2 import ErrorInfo, RetryInfo
from google.rpc.status_pb2 import Status

from sandgate import AsyncProcess, AsyncSandbox, Client
from sandgate.v1 import processes_pb2, sandboxes_pb2

PEM = serialization.Encoding.PEM
DAY = datetime.timedelta(days=1)


class Authority:
    def __init__(self, name):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.pem = self._sign(self.name, self.key, x509.BasicConstraints(True, None), DAY)

    def issue(self, address="127.0.0.1", valid_for=DAY):
        """Gives the key and the certificate."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
        pem = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return pem, self._sign(x509.Name.from_rfc4514_string("CN=leaf"), key, names, valid_for)

    def _sign(self, subject, key, extension, valid_for):
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            self.name, subject, key.public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now - 9 * DAY).not_valid_after(now + valid_for)
        return (
            builder.add_extension(extension, False)
            .sign(self.key, hashes.SHA256())
            .public_bytes(PEM)
        )


def serialize(response):
    return response if isinstance(response, bytes) else response.SerializeToString()


class Scripted(grpc.GenericRpcHandler):
    """`on(name, *handlers)` answers an RPC's calls in turn; the last handler answers the rest.

    A handler takes the request (for a stream, the list of them) and the context, and gives the
    responses. A list stands for a handler that gives it.
    """

    def __init__(self, directory):
        self.authority = Authority("trusted")
        self.config = directory / "client.toml"
        self.calls = []
        self.headers = {}
        self._handlers = {}
        self._opened = contextlib.ExitStack()
        found = sandboxes_pb2.Sandbox(
            id="box", name="named", working_dir="/workspace", boot_id="b1"
        )
        self.on("GetSandbox", [sandboxes_pb2.GetSandboxResponse(sandbox=found)])
        self.on("Signal", [processes_pb2.SignalResponse()])
        self.write_identity(self.authority.issue())
        (directory / "ca.pem").write_bytes(self.authority.pem)
        self.listen(self.authority.issue())

    def listen(self, identity):
        server = grpc.server(ThreadPoolExecutor(128), [self])
        tls = grpc.ssl_server_credentials([identity], self.authority.pem, True)
        port = server.add_secure_port("127.0.0.1:0", tls)
        server.start()
        self.stop = lambda: server.stop(None).wait()
        self._opened.callback(self.stop)
        self.config.write_text(
            f'endpoint = "127.0.0.1:{port}"\nca = "ca.pem"\ncert = "cert.pem"\nkey = "key.pem"\n'
        )

    def write_identity(self, identity):
        for name, pem in zip(("key.pem", "cert.pem"), identity, strict=True):
            self.config.with_name(name).write_bytes(pem)

    def client(self, **options):
        return self._opened.enter_context(Client(self.config, **options))

    def on(self, name, *handlers):
        self._handlers[name] = list(handlers)

    def requests(self, name):
        return [request for called, request in self.calls if called == name]

    @staticmethod
    def failing(reason, after=(), retry_ms=None, **metadata):
        """A handler that sends `after`, and then fails as the controller does."""
        status = Status()
        status.details.add().Pack(ErrorInfo(reason=reason, domain="sandgate", metadata=metadata))
        if retry_ms is not None:
            status.details.add().Pack(RetryInfo(retry_delay={"nanos": retry_ms * 10**6}))

        def handle(_, context):
            yield from after
            context.set_trailing_metadata(
                [("grpc-status-details-bin", status.SerializeToString()), ("x-request-id", "r-1")]
            )
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"cause of {reason}")

        return handle

    @classmethod
    def unreachable(cls, after=()):
        """A handler that fails in a way that may pass."""
        return cls.failing("GUEST_UNREACHABLE", after, retry_ms=1)

    @staticmethod
    def silent_after(*responses, reached=None):
        """A handler that sends `responses`, and then nothing until the call ends."""

        def handle(_, context):
            ended = threading.Event()
            context.add_callback(ended.set)
            yield from responses
            if reached:
                reached.set()
            ended.wait()

        return handle

    def service(self, details):
        full_name = details.method[1:].replace("/", ".")
        method = descriptor_pool.Default().FindMethodByName(full_name)

        def handle(requests, context):
            request = list(requests) if method.client_streaming else next(requests)
            self.calls.append((method.name, request))
            self.headers = dict(context.invocation_metadata())
            turns = self._handlers[method.name]
            turn = turns.pop(0) if len(turns) > 1 else turns[0]
            yield from turn(request, context) if callable(turn) else turn

        parse = message_factory.GetMessageClass(method.input_type).FromString
        return grpc.stream_stream_rpc_method_handler(handle, parse, serialize)

    def close(self):
        self._opened.close()


@pytest.fixture
def server(tmp_path_factory):
    with contextlib.closing(Scripted(tmp_path_factory.mktemp("scripted"))) as scripted:
        yield scripted


class Awaited:
    """Lets a plain test use an async object, by running each of its calls to the end."""

    def __init__(self, runner, target):
        self._runner, self._target = runner, target

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not inspect.iscoroutinefunction(member):
            return member

        def call(*args, **options):
            result = self._runner.run(member(*args, **options))
            return Awaited(self._runner, result) if isinstance(result, AsyncProcess) else result

        return call


@pytest.fixture
def blocking_box(server):
    return server.client().get("box")


@pytest.fixture(params=["blocking", "async"])
def box(request, blocking_box):
    """A sandbox of each kind in turn."""
    if request.param == "blocking":
        yield blocking_box
        return
    with asyncio.Runner() as runner:
        yield Awaited(runner, AsyncSandbox.from_handle(blocking_box))


@pytest.fixture
def stranger():
    return Authority("stranger")


@pytest.fixture
def cases():
    """A seeded generator for each case of a property test."""
    seed, count = os.environ.get("PROPTEST_RNG_SEED", "1"), os.environ.get("PROPTEST_CASES", "100")
    return (random.Random(f"{seed}/{case}") for case in range(int(count)))
