"""Seeded bad input for the JSON route. Each kind says which answers are right."""

import importlib
import json
import pkgutil
import struct
from typing import NamedTuple

from google.protobuf.descriptor import FieldDescriptor

import sandgate.v1
from soak.json_client import JSON

STREAM = {"Content-Type": "application/connect+json"}
INVALID, TOO_LARGE = {"INVALID_ARGUMENT"}, {"LIMIT_EXCEEDED"}

METHODS = [
    method
    for module in pkgutil.iter_modules(sandgate.v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(
        f"sandgate.v1.{module.name}"
    ).DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
BY_NAME = {method.name: method for method in METHODS}
UNARY = [each for each in METHODS if not (each.client_streaming or each.server_streaming)]
STREAMING = [each for each in METHODS if each not in UNARY]
# Whatever their fields hold, these stay within one sandbox, and end at once.
CONFINED = [each for each in UNARY if each.containing_service.name in ("Files", "Processes")]

# None of these is the name of an image or a host, or a path above the working directory.
TEXTS = ("", " ", "A B", "A/../B", "A//", "\0", "A\nB", "É😀", "{A,[*", "%S\\", "-A", "A" * 5000)
NUMBERS = (0, 1, -1, 0o777, 65_536, 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**64 - 1)
DURATIONS = ("0s", "-1s", "0.000000001s", "1s", "315576000000s")
TIMES = ("0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "9999-12-31T23:59:59Z")


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    reasons: set | None
    """None allows a success, or any error that is not the controller's own fault."""
    verb: str = "POST"
    needs_http2: bool = False


def _value(chance, field, depth):
    if field.message_type:
        well_known = {"Duration": DURATIONS, "Timestamp": TIMES}.get(field.message_type.name)
        return (
            chance.choice(well_known) if well_known else _fields(chance, field.message_type, depth)
        )
    if field.enum_type:
        return chance.choice([*field.enum_type.values_by_name, 99])
    choices = {
        FieldDescriptor.TYPE_STRING: TEXTS,
        FieldDescriptor.TYPE_BYTES: ("", "AA==", "/w", "QUJD" * 1000),
        FieldDescriptor.TYPE_BOOL: (True, False),
    }
    return chance.choice(choices.get(field.type, NUMBERS))


def _fields(chance, message, depth=3):
    """Some of a message's fields, with odd values of about the right types."""
    chosen = {}
    for field in message.fields:
        if not depth or chance.random() > 3 / (len(message.fields) + 1):
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            value = {chance.choice(TEXTS): _value(chance, entry, depth - 1)}
        elif field.is_repeated:
            value = [_value(chance, field, depth - 1) for _ in range(chance.randrange(3))]
        else:
            value = _value(chance, field, depth - 1)
        chosen[field.name] = value
    return chosen


def _path(method):
    return f"/{method.containing_service.full_name}/{method.name}"


def _envelope(message, flags=0, length=None):
    return struct.pack(">BI", flags, len(message) if length is None else length) + message


def _post(method, message, reasons):
    if method in UNARY:
        return Request(_path(method), JSON, message, reasons)
    return _post_stream(method, _envelope(message), reasons)


def _post_stream(method, body, reasons):
    return Request(_path(method), STREAM, body, reasons, needs_http2=method.client_streaming)


class BadRequests:
    def __init__(self, chance, sandbox_id):
        self._chance = chance
        self._sandbox_id = sandbox_id

    def plan(self, count):
        """Every kind at least once, and the large ones seldom."""
        weights = {
            self.odd_values: 300,
            self.cut_short: 120,
            self.stray_bytes: 120,
            self.unknown_field: 80,
            self.wrong_type: 120,
            self.bad_number: 60,
            self.bad_envelope: 80,
            self.bad_head: 80,
            self.deeply_nested: 20,
            self.too_many_values: 5,
            self.many_values: 3,
            self.long_value: 2,
            self.too_large: 2,
        }
        rest = self._chance.choices(list(weights), list(weights.values()), k=count - len(weights))
        return self._chance.sample([*weights, *rest], count)

    def _any_request(self, **more):
        method = self._chance.choice(METHODS)
        return method, json.dumps(_fields(self._chance, method.input_type) | more).encode()

    def odd_values(self):
        method = self._chance.choice(CONFINED)
        fields = _fields(self._chance, method.input_type) | {"sandbox_id": self._sandbox_id}
        return _post(method, json.dumps(fields).encode(), None)

    def cut_short(self):
        method, text = self._any_request()
        return _post(method, text[: self._chance.randrange(len(text))], INVALID)

    def stray_bytes(self):
        """JSON allows none of these anywhere, in a string or outside one."""
        method, text = self._any_request()
        at = self._chance.randrange(len(text) + 1)
        stray = self._chance.choice((b"\0", b"\x1b", b"\xff", b"\xc0\x80", b"\xed\xa0\x80"))
        return _post(method, text[:at] + stray + text[at:], INVALID)

    def unknown_field(self):
        return _post(*self._any_request(**{self._chance.choice(TEXTS): 1}), INVALID)

    def wrong_type(self):
        method = self._chance.choice([each for each in METHODS if each.input_type.fields])
        field = self._chance.choice(method.input_type.fields)
        value = self._chance.choice(([[[]]], {"A B": [[]]}, [{"A B": None}]))
        return _post(method, json.dumps({field.name: value}).encode(), INVALID)

    def bad_number(self):
        number = self._chance.choice(
            ("-1", "1.5", "1e999", "NaN", "0x1", "01", '"1 "', str(2**65), "9" * 100_000)
        )
        return _post(BY_NAME["ReadFile"], b'{"offset": %s}' % number.encode(), INVALID)

    def bad_envelope(self):
        body, reasons = self._chance.choice(
            (
                (b"{}", INVALID),
                (_envelope(b"{}", flags=self._chance.randrange(1, 256)), INVALID),
                (_envelope(b"{}", length=self._chance.randrange(3, 1 << 20)), INVALID),
                (_envelope(b"{}", length=self._chance.randrange(1 << 26, 1 << 32)), TOO_LARGE),
            )
        )
        return _post_stream(self._chance.choice(STREAMING), body, reasons)

    def bad_head(self):
        good = _post(BY_NAME["WhoAmI"], b"{}", {"UNSUPPORTED"})
        token = self._chance.randbytes(self._chance.randrange(1, 3000)).hex()
        timeout = self._chance.choice(("0", "-1", "1.5", "soon", "9" * 11))
        name, value, reason = self._chance.choice(
            (
                ("Content-Type", "text/plain", "UNSUPPORTED"),
                ("Content-Type", STREAM["Content-Type"], "UNSUPPORTED"),
                ("Content-Encoding", "gzip", "UNSUPPORTED"),
                ("Connect-Protocol-Version", "2", "INVALID_ARGUMENT"),
                ("Connect-Timeout-Ms", timeout, "INVALID_ARGUMENT"),
                ("Authorization", f"Bearer {token}", "INVALID_TOKEN"),
                ("Origin", "null", "POLICY_DENIED"),
            )
        )
        bad = (
            good._replace(headers={**JSON, name: value}, reasons={reason}),
            good._replace(verb=self._chance.choice(("GET", "PUT", "DELETE", "OPTIONS"))),
            good._replace(path=good.path[: self._chance.randrange(1, len(good.path))]),
        )
        return self._chance.choices(bad, (7, 1, 1))[0]

    def deeply_nested(self):
        opening = self._chance.choice((b"[", b'{"spec":', b'{"services":{"A":'))
        text = b'{"spec":' + opening * self._chance.choice((129, 5000, 50_000))
        return _post(BY_NAME["CreateSandbox"], text, INVALID)

    def too_many_values(self):
        return _post(BY_NAME["Run"], b'{"argv":[%s""]}' % (b'"",' * 200_000), TOO_LARGE)

    def many_values(self):
        """Within the limit, so all of them are parsed before the stray one is found."""
        entries = b"".join(b'"%d":"",' % number for number in range(130_000))
        return _post(BY_NAME["Run"], b'{"env":{%s"A":1}}' % entries, INVALID)

    def long_value(self):
        return _post(BY_NAME["WriteFile"], b'{"data":"%s!"}' % (b"A" * (16 << 20)), INVALID)

    def too_large(self):
        return _post(BY_NAME["WriteFile"], b" " * (33 << 20), TOO_LARGE)
