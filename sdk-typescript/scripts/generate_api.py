"""Generates src/api.ts from the proto files: `python scripts/generate_api.py [--check]`.

It needs `buf` and the package `protobuf`, both of which the tests' .venv has.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

PACKAGE = Path(__file__).resolve().parents[1]
OUTPUT = PACKAGE / "src/api.ts"
PREFIX = ".sandgate.v1."
# Each type's name in codec.ts, which is also its TypeScript type unless TYPESCRIPT gives another.
SCALARS = {Field.TYPE_STRING: "string", Field.TYPE_BOOL: "boolean", Field.TYPE_BYTES: "bytes"}
WELL_KNOWN = {".google.protobuf.Duration": "duration", ".google.protobuf.Timestamp": "timestamp"}
TYPESCRIPT = {"bytes": "Uint8Array", "duration": "number", "timestamp": "Date"}

HEADER = """\
// Generated from proto/sandgate/v1 by scripts/generate_api.py. Do not edit.

/** A field's name in JSON, its type, and its label. A `plain` field has its default if unset. */
export type Field = [name: string, type: string, label: "plain" | "optional" | "repeated" | "map"];
"""


def read_files() -> list[FileDescriptorProto]:
    buf = shutil.which("buf", path=Path(sys.executable).parent) or "buf"
    command = [buf, "build", "--as-file-descriptor-set", "--output", "-"]
    built = FileDescriptorSet.FromString(subprocess.check_output(command, cwd=PACKAGE / "../proto"))
    return sorted((f for f in built.file if f".{f.package}." == PREFIX), key=lambda f: f.name)


def type_of(field: Field) -> str:
    if not field.type_name:
        return SCALARS.get(field.type, "number")
    name = WELL_KNOWN.get(field.type_name) or field.type_name.removeprefix(PREFIX)
    if "." in name:
        sys.exit(f"{field.name}: {sys.argv[0]} does not support the type {field.type_name}")
    return name


def describe(message: DescriptorProto, field: Field) -> tuple[str, str]:
    """Gives a field's type and label."""
    for entry in message.nested_type:
        if entry.options.map_entry and field.type_name == f"{PREFIX}{message.name}.{entry.name}":
            return type_of(entry.field[1]), "map"
    if field.label == Field.LABEL_REPEATED:
        return type_of(field), "repeated"
    # An enum's first value, UNSPECIFIED, is `undefined` here.
    is_optional = field.type_name or field.HasField("oneof_index")
    return type_of(field), "optional" if is_optional else "plain"


def enum_names(enum: EnumDescriptorProto) -> dict[str, str]:
    """Each value's name in JSON, and as the manual writes it."""
    prefix = re.sub(r"(?<!^)(?=[A-Z])", "_", enum.name).upper() + "_"
    names = {value.name: value.name.removeprefix(prefix) for value in enum.value if value.number}
    if enum.name == "ErrorReason":
        return names
    separator = "." if enum.name == "Capability" else "_"
    return {key: name.lower().replace("_", separator) for key, name in names.items()}


class Generator:
    def __init__(self) -> None:
        self.comments: dict[tuple[int, ...], str] = {}
        self.types: list[str] = []
        self.method_types: list[str] = []
        self.methods: dict[str, object] = {}
        self.messages: dict[str, object] = {}
        self.enums: dict[str, object] = {}

    def add_file(self, file: FileDescriptorProto) -> None:
        self.comments = {
            tuple(at.path): at.leading_comments for at in file.source_code_info.location
        }
        for index, enum in enumerate(file.enum_type):
            names = self.enums[enum.name] = enum_names(enum)
            union = "".join(f'\n  | "{name}"' for name in names.values())
            self.types += self.doc("", file.ENUM_TYPE_FIELD_NUMBER, index)
            self.types.append(f"export type {enum.name} ={union};\n")
        for index, message in enumerate(file.message_type):
            self.add_message(message, file.MESSAGE_TYPE_FIELD_NUMBER, index)
        for index, service in enumerate(file.service):
            for position, method in enumerate(service.method):
                name = f"{service.name}/{method.name}"
                request = method.input_type.removeprefix(PREFIX)
                response = method.output_type.removeprefix(PREFIX)
                streams = method.client_streaming or method.server_streaming
                self.methods[name] = {"request": request, "response": response, "streams": streams}
                path = (file.SERVICE_FIELD_NUMBER, index, service.METHOD_FIELD_NUMBER, position)
                self.method_types += self.doc("  ", *path)
                members = f"request: {request}; response: {response}"
                members += "; streams: true" if streams else ""
                self.method_types.append(f'  "{name}": {{ {members} }};')

    def add_message(self, message: DescriptorProto, *path: int) -> None:
        fields = {}
        self.types += [*self.doc("", *path), f"export interface {message.name} {{"]
        for index, field in enumerate(message.field):
            kind, label = describe(message, field)
            name = field.json_name + ("Ms" if kind == "duration" else "")
            fields[name] = [field.json_name, kind, label]
            item = TYPESCRIPT.get(kind, kind)
            declared = {"repeated": f"{item}[]", "map": f"Record<string, {item}>"}.get(label, item)
            self.types += self.doc("  ", *path, message.FIELD_FIELD_NUMBER, index)
            self.types.append(f"  {name}{'?' if label == 'optional' else ''}: {declared};")
        self.types.append("}\n")
        self.messages[message.name] = fields

    def doc(self, indent: str, *path: int) -> list[str]:
        lines = self.comments.get(path, "").replace("*/", "*\\/").splitlines()
        if len(lines) > 1:
            return [f"{indent}/**", *(f"{indent} *{line}" for line in lines), f"{indent} */"]
        return [f"{indent}/**{line} */" for line in lines]

    def lines(self) -> Iterator[str]:
        yield from (HEADER, *self.types, "export interface Methods {", *self.method_types, "}")
        method = "{ request: string; response: string; streams: boolean }"
        for declaration, table in (
            (f"methods: Record<keyof Methods, {method}>", self.methods),
            ("messages: Record<string, Record<string, Field>>", self.messages),
            ("enums: Record<string, Record<string, string>>", self.enums),
        ):
            yield f"\nexport const {declaration} = {{"
            yield from (f'  "{name}": {json.dumps(row)},' for name, row in table.items())
            yield "};"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the file is out of date")
    check = parser.parse_args().check

    generator = Generator()
    for file in read_files():
        generator.add_file(file)
    text = "".join(f"{line}\n" for line in generator.lines())
    if not check:
        OUTPUT.write_text(text)
    elif OUTPUT.read_text() != text:
        sys.exit(f"{OUTPUT.name} is out of date. Run `.venv/bin/python {sys.argv[0]}`.")


if __name__ == "__main__":
    main()
