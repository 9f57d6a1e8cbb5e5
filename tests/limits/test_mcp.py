"""The limits of what `sandgate mcp` gives a model."""

import base64
import json
import struct
import subprocess

import pytest

from harness import program
from limits.edges import KIB, MIB


@pytest.fixture(scope="module")
def gate(start_module_controller):
    return start_module_controller()


@pytest.fixture(scope="module")
def box(gate, call):
    call("run_command", command="true")
    [box] = gate.client().list()
    return box


@pytest.fixture(scope="module")
def call(gate, images):
    """Calls a tool, and gives the blocks of its result."""
    command = [program("sandgate"), "mcp", "--config", gate.config, "--image", images.debian]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def request(method, **params):
            send(id=1, method=method, params=params)
            return next(each["result"] for each in map(json.loads, server.stdout) if "id" in each)

        who = {"name": "test", "version": "1"}
        request("initialize", protocolVersion="2024-11-05", capabilities={}, clientInfo=who)
        send(method="notifications/initialized")
        yield lambda tool, **fields: request("tools/call", name=tool, arguments=fields)["content"]


def png(width=1, height=1, size=100):
    """Only the header is real, since the server reads no further."""
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)
    return header.ljust(size, b"\0")


def images_of(blocks):
    return [base64.b64decode(block["data"]) for block in blocks if block["type"] == "image"]


@pytest.mark.parametrize(("size", "whole"), [(32 * KIB, True), (32 * KIB + 1, False)])
def test_output(call, size, whole):
    text = call("run_command", command=f"head -c {size} /dev/zero | tr '\\0' x")[0]["text"]
    assert ("x" * size in text, "truncated" in text) == (whole, not whole)


@pytest.mark.parametrize(("size", "whole"), [(32 * KIB, True), (32 * KIB + 1, False)])
def test_a_page(call, box, size, whole):
    # The lines' numbers count too.
    box.write_file("page", "a\n" + "x" * (size - len("1\ta\n2\t")))
    text = call("read_file", path="page")[0]["text"]
    assert (len(text) == size, "Read on with offset 1" in text) == (whole, not whole)


@pytest.mark.parametrize(("field", "limit"), [("size", 3 * MIB), ("width", 8000), ("height", 8000)])
def test_an_image(call, box, field, limit):
    box.put_files({"a.png": png(**{field: limit}), "b.png": png(**{field: limit + 1})}.items())
    assert images_of(call("read_file", path="a.png")) == [png(**{field: limit})]
    [refusal] = call("read_file", path="b.png")
    assert "at most 3 MiB" in refusal["text"]


@pytest.mark.parametrize(("count", "told"), [(8, False), (9, True)])
def test_the_images_of_a_cell(call, count, told):
    code = f"""
class Picture:
    def _repr_png_(self):
        return {png()}
for _ in range({count}):
    display(Picture())
"""
    blocks = call("run_python", code=code)
    assert (len(images_of(blocks)), "Only the first 8" in blocks[0]["text"]) == (8, told)
