"""Reads YAML and dotenv files into plain values."""

import io
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

import yaml
from dotenv.parser import parse_stream

from sandgate.compose._values import ComposeError, Table, Value, compose_error
from sandgate.compose._variables import interpolate

MAX_FILE_LENGTH = 1 << 20
# Counted with each alias expanded, since a small file can stand for a huge one.
MAX_VALUES = 100_000
MAX_DEPTH = 32

_STANDARD_TAG = "tag:yaml.org,2002:"
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


def read_yaml(path: Path) -> Value:
    try:
        # Nodes, since PyYAML's values follow YAML 1.1 and let a repeated key hide the first.
        root = yaml.compose(_read_text(path), yaml.SafeLoader)
        return None if root is None else _NodeReader().read(root, depth=0)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise compose_error(path, line + cause) from None
    except ComposeError:
        raise
    # The last two come from an escape that is no character.
    except (yaml.YAMLError, OverflowError, ValueError) as error:
        raise compose_error(path, f"not YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise compose_error(path, f"values are nested more than {MAX_DEPTH} deep") from None


def from_python(value: object) -> Value:
    """What `read_yaml` would give for this value's YAML."""
    if isinstance(value, Mapping):
        return {str(key): from_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [from_python(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def read_dotenv(path: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """A value may use `variables` and earlier lines, unless it is in single quotes."""
    found: dict[str, str] = {}
    known = ChainMap(dict(variables), found)
    length = 0
    # `dotenv_values` would skip a bad line, and expand what is in single quotes.
    for key, value, (source, line), malformed in parse_stream(io.StringIO(_read_text(path))):
        line += source[: len(source) - len(source.lstrip())].count("\n")
        if malformed:
            raise compose_error(path, f"line {line}: must be NAME=value, with its quotes closed")
        if key is not None and value is not None:
            try:
                found[key] = value if _SINGLE_QUOTED.match(source) else interpolate(value, known)
            except ValueError as error:
                raise compose_error(path, f"line {line}: {error}") from None
            if (length := length + len(found[key])) > MAX_FILE_LENGTH:
                raise compose_error(
                    path, f"its values expand to more than {MAX_FILE_LENGTH} characters"
                )
        elif key is not None and key in variables:
            found[key] = variables[key]
    return found


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = file.read(MAX_FILE_LENGTH + 1)
    except UnicodeDecodeError:
        raise compose_error(path, "not UTF-8. Save it in that encoding") from None
    except (OSError, ValueError) as error:
        raise compose_error(path, f"cannot be read: {error}") from None
    if len(content) > MAX_FILE_LENGTH:
        raise compose_error(path, f"larger than {MAX_FILE_LENGTH} characters")
    return content


class _NodeReader:
    def __init__(self) -> None:
        self._count = 0

    def read(self, node: yaml.Node, depth: int) -> Value:
        self._count += 1
        if self._count > MAX_VALUES:
            raise _fault(node, f"the file has more than {MAX_VALUES} values, with its aliases")
        if depth > MAX_DEPTH:
            raise _fault(node, f"values are nested more than {MAX_DEPTH} deep")
        if not node.tag.startswith(_STANDARD_TAG):
            raise _fault(node, f"the tag {node.tag} is not supported. Write the plain value")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, depth + 1) for item in node.value]
        return None if node.tag == _STANDARD_TAG + "null" else str(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> Table:
        merged: Table = {}
        own: Table = {}
        for key, value_node in node.value:
            value = self.read(value_node, depth)
            if key.tag == _STANDARD_TAG + "merge":
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _fault(key, "`<<` must name a mapping, or a list of mappings")
                    merged = base | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise _fault(key, "a key must be text. Quote a value that starts with `{`")
            elif key.value in own:
                raise _fault(key, f"the key {key.value!r} is repeated. Keep one")
            else:
                own[key.value] = value
        return merged | own


def _fault(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
