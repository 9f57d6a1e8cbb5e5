"""Calls any RPC by its name, with none of the SDK's checks or retries."""

import importlib
import json
import pkgutil
import queue
import signal

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

import sandgate.v1
from harness import eventually
from sandgate._status import translate
from sandgate.v1 import capability_pb2

CALL_SECONDS = 120

RPCS = {
    method.name: method
    for module in pkgutil.iter_modules(sandgate.v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(
        f"sandgate.v1.{module.name}"
    ).DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def capability_name(number):
    name = capability_pb2.Capability.Name(number)
    return name.removeprefix("CAPABILITY_").lower().replace("_", ".")


def capability_numbers(names):
    return [
        capability_pb2.Capability.Value(f"CAPABILITY_{name.upper().replace('.', '_')}")
        for name in names
    ]


def needs(rpc):
    return capability_name(RPCS[rpc].GetOptions().Extensions[capability_pb2.capability])


def request(rpc, **fields):
    return GetMessageClass(RPCS[rpc].input_type)(**fields)


def error_of(action):
    """The SDK's error for a call, or a stream, that must fail."""
    with pytest.raises(grpc.RpcError) as raised:
        action()
    return translate(raised.value, "the controller")


class Requests:
    """A request stream that stays open until it is told to end."""

    def __init__(self, *first):
        self._queue = queue.SimpleQueue()
        for message in first:
            self.send(message)

    def send(self, message):
        self._queue.put(message)

    def end(self):
        self._queue.put(None)

    def __iter__(self):
        return iter(self._queue.get, None)


class Caller:
    def __init__(self, channel, token=None, headers=()):
        self.channel = channel
        self._headers = [*headers, *([("authorization", f"Bearer {token}")] if token else [])]

    def holding(self, token):
        return Caller(self.channel, token)

    def open(self, rpc, requests):
        """Starts a call and gives its responses, as a stream whatever the RPC's kind."""
        method = RPCS[rpc]
        call = self.channel.stream_stream(
            f"/{method.containing_service.full_name}/{rpc}",
            lambda message: message if isinstance(message, bytes) else message.SerializeToString(),
            GetMessageClass(method.output_type).FromString,
        )
        return call(iter(requests), metadata=self._headers, timeout=CALL_SECONDS)

    def stream(self, rpc, **fields):
        return self.open(rpc, [request(rpc, **fields)])

    def call(self, rpc, **fields):
        """The last response."""
        return list(self.stream(rpc, **fields))[-1]

    def refusal(self, rpc, **fields):
        return error_of(lambda: self.call(rpc, **fields))

    def create(self, image, **spec):
        return self.call("CreateSandbox", spec={"image": image, **spec}).sandbox

    def delegate(self, sandbox_id, capabilities, seconds=600):
        fields = {"capabilities": capability_numbers(capabilities), "ttl": {"seconds": seconds}}
        return self.call("Delegate", sandbox_id=sandbox_id, **fields).token

    def run(self, sandbox_id, command):
        events = self.stream("Exec", sandbox_id=sandbox_id, command=command)
        return b"".join(event.stdout.data for event in events).decode()

    def sleep(self, sandbox_id):
        """An Exec stream that has started, and stays open."""
        events = self.stream("Exec", sandbox_id=sandbox_id, command="sleep 600")
        assert next(events).HasField("started")
        return events


def caller_of(controller, identity=None):
    return Caller(controller.channel(identity and controller.issue(identity)))


def audit_lines(controller, **wanted):
    text = controller.log_text()
    whole = text[: text.rfind("\n") + 1].splitlines()
    request_id = wanted.get("request_id") or ""
    lines = [json.loads(line) for line in whole if line.startswith("{") and request_id in line]
    wanted = {"target": "audit", **wanted}.items()
    return [line for line in lines if all(line.get(key) == value for key, value in wanted)]


def reload(controller, policy):
    """Replaces the policy, and waits until the controller has taken or refused it."""

    def reloads():
        log = controller.log_text()
        return log.count("policy reloaded") + log.count("policy not reloaded")

    before = reloads()
    controller.write_policy(f"# reload {before}\n{policy}")
    controller.send_signal(signal.SIGHUP)
    eventually(lambda: reloads() >= before + controller.replicas)
