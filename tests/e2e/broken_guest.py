#!/usr/bin/python3
"""Takes the guest's place in a sandbox. The variable FAULT of its spec says how it fails.

It speaks just enough HTTP/2 to pass the Hello, and misbehaves on every later call.
"""

import base64
import os
import re
import signal
import struct
import sys

DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, END_HEADERS, ACK = 1, 4, 1
PREFACE_BYTES, SECRET_BYTES = 24, 32
STARTED = b"\x0a\x00"
read = sys.stdin.buffer.read


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def frame(kind, flags, stream, payload=b""):
    write(len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload)


def headers(stream, fields, flags=0):
    literal = (
        b"\0%c%b%c%b" % (len(name), name, len(value), value) for name, value in fields.items()
    )
    frame(HEADERS, END_HEADERS | flags, stream, b"".join(literal))


def message(stream, body, claimed_length=None):
    frame(DATA, 0, stream, struct.pack(">BI", 0, claimed_length or len(body)) + body)


def finish(stream, fields=None):
    headers(stream, {b"grpc-status": b"0", **(fields or {})}, END_STREAM)


def misbehave(fault, stream):
    if fault == "garbage":
        write(b"\xff" * 70_000)
    elif fault == "undecodable":
        message(stream, b"\xff" * 100)
    elif fault == "oversized":
        message(stream, b"\0" * 100, claimed_length=2**31)
    elif fault == "no_exit":
        message(stream, STARTED)
        finish(stream)
    elif fault == "bad_details":
        finish(stream, {b"grpc-status": b"5", b"grpc-status-details-bin": b"!?"})
    elif fault == "endless":
        message(stream, STARTED)
        while True:
            message(stream, b"\x12\x66\x12\x64" + b"x" * 100)


def serve(fault):
    read(SECRET_BYTES)
    write(b"no guest here\n" if fault == "no_greeting" else b"sandgate")
    read(PREFACE_BYTES)
    frame(SETTINGS, 0, 0)
    while head := read(9):
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        read(int.from_bytes(head[:3]))
        if kind == SETTINGS and not flags & ACK:
            frame(SETTINGS, ACK, 0)
        elif kind == HEADERS:
            headers(stream, {b":status": b"200", b"content-type": b"application/grpc"})
            if stream == 1:
                message(stream, b"\x08\x01")
                finish(stream)
            else:
                misbehave(fault, stream)


if __name__ == "__main__":
    if sys.argv[1:2] == ["bridge"]:
        config = base64.b64decode(os.environ["SANDGATE_GUEST"])
        serve(re.search(rb"<fault (\w+)>", config)[1].decode())
    else:
        signal.pause()
