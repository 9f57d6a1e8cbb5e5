"""The values of a compose file, and a reader that lets no key go unnoticed."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from sandgate import InvalidArgumentError

# A scalar stays text until its key gives it a type, so `no`, `22:22` and `1.10` are not misread.
Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"
Table: TypeAlias = dict[str, Value]
T = TypeVar("T")

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_SIZE = re.compile(_NUMBER + r" ?(?:([kmgtp])i?)?b?", re.IGNORECASE | re.ASCII)
_DURATION_PART = re.compile(_NUMBER + r"(ns|us|µs|ms|s|m|h)", re.ASCII)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TRUE, _FALSE = ("true", "yes", "on", "y"), ("false", "no", "off", "n")


class ComposeError(InvalidArgumentError):
    """A compose file is malformed, or asks for what a sandbox cannot do."""

    problems: tuple[str, ...] = ()
    """Each names a key or a line, the cause and the remedy."""


def compose_error(source: object, *problems: str) -> ComposeError:
    separator = "\n  " if len(problems) > 1 else " "
    error = ComposeError(separator.join([f"{source}:", *problems]), "INVALID_ARGUMENT")
    error.problems = problems
    return error


class Section:
    """One mapping of the file. `finish` refuses each key that nothing has taken."""

    def __init__(self, value: Value, path: str, problems: list[str]) -> None:
        self._path = path
        self._problems = problems
        self._left = dict(value) if isinstance(value, dict) else {}
        if value is not None and not isinstance(value, dict):
            problems.append(f"{path}: must be a mapping")

    def __contains__(self, key: str) -> bool:
        return self._left.get(key) is not None

    def take(self, key: str, read: Callable[[Value], T]) -> T | None:
        """None if the key is absent or empty, or if `read` refuses it with a ValueError."""
        if (value := self._left.pop(key, None)) is None:
            return None
        try:
            return read(value)
        except ValueError as error:
            self.refuse(key, str(error))
            return None

    def take_all(self, readers: Mapping[str, Callable[[Value], T]]) -> dict[str, T]:
        taken = {key: self.take(key, read) for key, read in readers.items()}
        return {key: value for key, value in taken.items() if value is not None}

    def require(self, key: str, read: Callable[[Value], T], allowed: list[T], remedy: str) -> None:
        """For a key of which only some values hold."""
        if (value := self.take(key, read)) is not None and value not in allowed:
            self.refuse(key, remedy)

    def section(self, key: str) -> "Section":
        return Section(self._left.pop(key, None), self._path_of(key), self._problems)

    def sections(self, key: str) -> dict[str, "Section"]:
        """The entries of a mapping whose keys are names."""
        named = self.section(key)
        return {name: named.section(name) for name in named.keys_left()}

    def keys_left(self) -> list[str]:
        return list(self._left)

    def items(self, key: str) -> list["Section"]:
        """The entries of a key that `_document` has made a list."""
        entries = self._left.pop(key, None)
        entries = entries if isinstance(entries, list) else []
        return [Section(entry, self._path_of(key), self._problems) for entry in entries]

    def refuse(self, key: str, problem: str) -> None:
        self._problems.append(f"{self._path_of(key)}: {problem}")

    def finish(self, remedies: Mapping[str, str] | None = None) -> None:
        for key, value in self._left.items():
            if key == "x-sandgate":
                self.refuse(key, "holds for all services. Move it to the top level")
            elif not key.startswith("x-") and value not in (None, [], {}):
                remedy = (remedies or {}).get(key, "Check its spelling, or remove it")
                self.refuse(key, f"not supported. {remedy}")

    def _path_of(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key


def text(value: Value) -> str:
    if not isinstance(value, str):
        raise ValueError("must be text. Quote a value that holds `: `, or starts with `{` or `[`")
    return value


def texts(value: Value) -> list[str]:
    if not isinstance(value, list):
        raise ValueError("must be a list")
    return [text(item) for item in value]


def pairs(value: Value) -> dict[str, str | None]:
    if not isinstance(value, dict):
        raise ValueError("must be a mapping, or a list of `NAME=value`")
    return {name: None if item is None else text(item) for name, item in value.items()}


def argv(value: Value) -> list[str]:
    """Compose splits a string into words, and starts no shell."""
    words = shlex.split(value) if isinstance(value, str) else texts(value)
    if words and "\N{NO-BREAK SPACE}" in words[0]:
        raise ValueError("the program's name holds a no-break space. Type a plain space")
    return words


def flag(value: Value) -> bool:
    if (word := text(value).lower()) not in _TRUE + _FALSE:
        raise ValueError(f"must be true or false, not {value!r}")
    return word in _TRUE


def integer(value: Value) -> int:
    if not re.fullmatch(r"-?[0-9]{1,9}", text(value)):
        raise ValueError(f"must be a whole number, not {value!r}")
    return int(text(value))


def number(value: Value) -> float:
    if not re.fullmatch(_NUMBER, text(value), re.ASCII):
        raise ValueError(f"must be a number such as 1.5, not {value!r}")
    return float(text(value))


def size(value: Value) -> int:
    if not (match := _SIZE.fullmatch(text(value))):
        raise ValueError(f"must be a size such as 512m or 2gb, not {value!r}")
    return int(float(match[1]) * (1 << 10 * "bkmgtp".index((match[2] or "b").lower())))


def seconds(value: Value) -> float:
    if value != "0" and (not value or _DURATION_PART.sub("", text(value))):
        raise ValueError(f"must be a duration such as 10s or 1m30s, not {value!r}")
    return sum(float(count) * _SECONDS[unit] for count, unit in _DURATION_PART.findall(text(value)))
