"""Sends bad requests in JSON to a controller that has a cap on its memory and its CPU time."""

import collections
import contextlib
import json
import random
import re
import resource
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.measure import cpu_seconds
from sandgate import SandboxSpec
from soak.bad_requests import BadRequests
from soak.json_client import Address, JsonClient, read_error

SENDERS = 4
ANSWER_SECONDS = 60
# What the kernel lets the controller add to the writable memory that it has when idle.
MEMORY_CAP_MIB = 1024
# The kernel ends the controller after this much CPU time. Both leave room for a debug build.
CPU_CAP_SECONDS = 60
CPU_CAP_SECONDS_EACH = 0.02
# Only curl speaks HTTP/2 here, and a process for each request is slow.
HTTP2_SHARE = 0.05
OWN_FAULTS = {"INTERNAL", "UNKNOWN", "GUEST_PROTOCOL", "GUEST_UNREACHABLE", "SANDBOX_NOT_RUNNING"}


def status_mib(pid, key):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"^{key}:\s+(\d+)", status, re.MULTILINE)[1]) // 1024


def send_with_curl(address, request):
    command = ["curl", "--disable", "--silent", "--show-error", "--http2", "--noproxy", "*"]
    command += ["--max-time", str(ANSWER_SECONDS), "--write-out", "%{http_code}"]
    command += ["--cacert", address.ca, "--cert", address.cert, "--key", address.key]
    command += ["--request", request.verb, "--data-binary", "@-", "--path-as-is"]
    for name, value in request.headers.items():
        command += ["--header", f"{name}: {value}"]
    url = f"https://{address.endpoint}{request.path}"
    output = subprocess.check_output([*command, url], input=request.body)
    return int(output[-3:]), output[:-3]


def error_in(status, body):
    """None for a success. A stream that fails has only its last message, and the status 200."""
    if body.startswith(b"\2"):
        assert (status, len(body) - 5) == (200, *struct.unpack(">I", body[1:5]))
        return read_error(json.loads(body[5:])["error"])
    answer = json.loads(body)
    return None if status == 200 else read_error(answer)


def check_answer(request, send):
    """Gives the reason of the answer."""
    deadline = time.monotonic() + ANSWER_SECONDS
    while (error := error_in(*send())) and error.code == "OVERLOADED":
        assert time.monotonic() < deadline, error
        time.sleep(float(error.metadata["retry_seconds"]))
    reason = error.code if error else "success"
    assert reason in request.reasons if request.reasons else reason not in OWN_FAULTS, (
        f"{reason}: {str(error)[:500]}"
    )
    return reason


def send_all(config, sandbox_id, seed, count):
    chance, outcomes = random.Random(seed), collections.Counter()
    address = Address.of(config)
    with contextlib.closing(JsonClient(config, ANSWER_SECONDS)) as client:
        for kind in BadRequests(chance, sandbox_id).plan(count):
            request = kind()
            over_http2 = chance.random() < HTTP2_SHARE or request.needs_http2

            def send(request=request, over_http2=over_http2):
                if over_http2:
                    return send_with_curl(address, request)
                return client.send(request.verb, request.path, request.headers, request.body)

            try:
                outcomes[kind.__name__, check_answer(request, send)] += 1
            except Exception as error:
                shown = request._replace(body=request.body[:1000])
                error.add_note(f"{kind.__name__}, with HTTP/2: {over_http2}, {shown}")
                raise
    return outcomes


def run(seed, count, controller, image):
    client, pid = controller.client(), controller.pid
    spec = SandboxSpec(image=image, read_only_root=True, max_lifetime_seconds=24 * 3600)
    target = client.create(spec)
    memory_cap = (status_mib(pid, "VmData") + MEMORY_CAP_MIB) << 20
    cpu_cap = int(cpu_seconds(pid) + CPU_CAP_SECONDS + count * CPU_CAP_SECONDS_EACH)
    for limit, cap in {resource.RLIMIT_DATA: memory_cap, resource.RLIMIT_CPU: cpu_cap}.items():
        resource.prlimit(pid, limit, (cap, cap))

    def send_share(number):
        return send_all(controller.config, target.id, f"{seed} {number}", count // SENDERS)

    began = time.monotonic()
    try:
        with ThreadPoolExecutor(SENDERS) as pool:
            outcomes = sum(pool.map(send_share, range(SENDERS)), collections.Counter())
    finally:
        code = controller.process.poll()
        assert code is None, f"the controller ended with {code}:\n{controller.log_text()[-2000:]}"
    took = time.monotonic() - began

    assert [each.id for each in client.list()] == [target.id]
    assert target.exec("echo old", cwd="/").text == "old\n"
    with client.managed(spec) as sandbox:
        assert sandbox.exec("echo new").text == "new\n"
    peak_mib, used_seconds = status_mib(pid, "VmHWM"), cpu_seconds(pid)
    assert controller.stop() == 0
    assert "panicked at" not in controller.log_text()
    print(
        f"json: {outcomes.total():,} bad requests in {took:.0f} s, each with the right answer; "
        f"the controller took {peak_mib} MiB at most, and {used_seconds:.0f} s of CPU"
    )
    for (kind, reason), times in sorted(outcomes.items()):
        print(f"  {times:9,} {kind}: {reason}")
