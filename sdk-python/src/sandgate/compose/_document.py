"""Joins files into one document, with variables expanded, long forms and absolute paths."""

import contextlib
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from sandgate.compose import _values as values
from sandgate.compose._files import from_python, read_dotenv, read_yaml
from sandgate.compose._values import Table, Value, compose_error
from sandgate.compose._variables import interpolate

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, object]

MAX_FILES = 64
MAX_TEXT_LENGTH = 16 << 20

# A later file replaces these lists, and appends to all others.
_REPLACED = ("command", "entrypoint", "test", "allow_hosts")
_DEPLOY_LIMITS: dict[str, tuple[str, Callable[[Value], float]]] = {
    "memory": ("mem_limit", values.size),
    "cpus": ("cpus", values.number),
    "pids": ("pids_limit", values.integer),
}


def name_of(source: Source) -> str:
    return "compose configuration" if isinstance(source, Mapping) else os.fspath(source)


def with_dotenv(directory: Path, env: Mapping[str, str]) -> dict[str, str]:
    dotenv = directory / ".env"
    defaults = read_dotenv(dotenv, env) if dotenv.is_file() else {}
    return {"COMPOSE_PROJECT_NAME": directory.name.lower(), **defaults, **env}


class DocumentReader:
    """A value of the wrong shape passes through unchanged, and is refused with its key later."""

    def __init__(self) -> None:
        self._files = 0
        self._text_length = 0

    def read(
        self, sources: Sequence[Source], directory: Path, variables: Mapping[str, str]
    ) -> Table:
        document: Table = {}
        for source in sources:
            part = self._read_one(source, variables)
            for service in _tables(part.get("services")):
                _lengthen(service)
            included = self._included(source, part.pop("include", None), directory, variables)
            for each in (*included, part):
                _merge(document, each)
        for service in _tables(document.get("services")):
            _resolve_paths(service, directory)
        return document

    def _read_one(self, source: Source, variables: Mapping[str, str]) -> Table:
        name = name_of(source)
        self._files += 1
        if self._files > MAX_FILES:
            raise compose_error(name, f"more than {MAX_FILES} files. Does one include itself?")
        content = from_python(source) if isinstance(source, Mapping) else read_yaml(Path(source))
        if not isinstance(content, dict):
            raise compose_error(name, "must be a mapping with the key `services`")

        def expand(value: Value, path: str) -> Value:
            if isinstance(value, dict):
                return {key: expand(item, f"{path}.{key}") for key, item in value.items()}
            if isinstance(value, list):
                return [expand(item, path) for item in value]
            if value is None:
                return None
            try:
                expanded = interpolate(value, variables)
            except ValueError as error:
                raise compose_error(name, f"{path}: {error}") from None
            self._text_length += max(len(value), len(expanded))
            if self._text_length > MAX_TEXT_LENGTH:
                raise compose_error(name, f"expands to more than {MAX_TEXT_LENGTH} characters")
            return expanded

        # Another tool's extension is not ours to expand, and anchors are already in place.
        return {
            key: value if key.startswith("x-") and key != "x-sandgate" else expand(value, key)
            for key, value in content.items()
        }

    def _included(
        self, source: Source, entries: Value, directory: Path, variables: Mapping[str, str]
    ) -> Iterator[Table]:
        for entry in _as_list(entries):
            if isinstance(entry, dict) and entry.keys() == {"path"}:
                entry = entry["path"]
            paths = [directory / path for path in _as_list(entry) if isinstance(path, str)]
            if not paths or len(paths) != len(_as_list(entry)):
                raise compose_error(name_of(source), "include: an entry may have only a `path`")
            own_directory = paths[0].parent
            included = self.read(paths, own_directory, with_dotenv(own_directory, variables))
            if "x-sandgate" in included:
                problem = "x-sandgate: not supported in an included file. Move it to the main one"
                raise compose_error(paths[0], problem)
            yield {key: value for key, value in included.items() if not key.startswith("x-")}


def _merge(base: Table, changes: Table) -> None:
    for key, new in changes.items():
        old = base.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            _merge(old, new)
        elif isinstance(old, list) and isinstance(new, list) and key not in _REPLACED:
            old.extend(new)
        elif new is not None or not isinstance(old, dict):
            base[key] = new


def _lengthen(service: Table) -> None:
    """Gives each key one form, so that files merge whichever forms they use."""
    if isinstance(service.get("build"), str):
        service["build"] = {"context": service["build"]}
    if isinstance(build := service.get("build"), dict):
        _list_to_mapping(build, "args", _assignment)
    _list_to_mapping(service, "environment", _assignment)
    _list_to_mapping(service, "labels", _assignment)
    _list_to_mapping(service, "extra_hosts", _host)
    _list_to_mapping(service, "depends_on", lambda name: (values.text(name), None))
    _list_to_mapping(service, "networks", lambda name: (values.text(name), None))
    _list_to_mapping(service, "volumes", _mount)
    service["env_file"] = [
        {"path": entry} if isinstance(entry, str) else entry
        for entry in _as_list(service.get("env_file"))
    ]
    _move_deploy_limits(service)


def _list_to_mapping(table: Table, key: str, entry: Callable[[Value], tuple[str, Value]]) -> None:
    if isinstance(items := table.get(key), list):
        with contextlib.suppress(ValueError):
            table[key] = dict(map(entry, items))


def _assignment(item: Value) -> tuple[str, Value]:
    name, equals, value = values.text(item).partition("=")
    return name, value if equals else None


def _host(item: Value) -> tuple[str, Value]:
    entry = values.text(item)
    name, _, address = entry.partition("=" if "=" in entry else ":")
    return name, address


def _mount(item: Value) -> tuple[str, Value]:
    """By target, which a later file's mount replaces."""
    if isinstance(item, dict):
        mount: Table = {"source": None, "read_only": None, "mode": None, **item}
        return posixpath.normpath(values.text(mount.pop("target", None))), mount
    parts = values.text(item).split(":", 2)
    source, target = parts[:2] if len(parts) > 1 else (None, parts[0])
    mode = parts[2] if len(parts) > 2 else None
    kind = "bind" if source and source.startswith((".", "/", "~")) else "volume"
    mount = {"type": kind, "source": source, "read_only": None, "mode": mode}
    return posixpath.normpath(target), mount


def _move_deploy_limits(service: Table) -> None:
    """A limit that disagrees with its plain key stays, and is refused."""
    limits: Value = service
    for key in ("deploy", "resources", "limits"):
        limits = limits.get(key) if isinstance(limits, dict) else None
    if isinstance(limits, dict):
        for key, (plain_key, read) in _DEPLOY_LIMITS.items():
            with contextlib.suppress(ValueError):
                if key in limits and (
                    service.get(plain_key) is None or read(service[plain_key]) == read(limits[key])
                ):
                    service[plain_key] = limits.pop(key)


def _resolve_paths(service: Table, directory: Path) -> None:
    def resolve(table: Value, key: str) -> None:
        if isinstance(table, dict) and isinstance(path := table.get(key), str):
            is_remote = "://" in path or path.startswith("git@")
            table[key] = (
                path if is_remote else os.path.abspath(directory / os.path.expanduser(path))
            )

    if isinstance(build := service.get("build"), dict):
        build["context"] = build.get("context") or "."
        resolve(build, "context")
    for entry in _as_list(service.get("env_file")):
        resolve(entry, "path")
    for mount in _tables(service.get("volumes")):
        # An empty source, as from an unset variable, must not become the whole directory.
        if mount.get("type") == "bind" and mount.get("source"):
            resolve(mount, "source")


def _tables(mapping: Value) -> list[Table]:
    entries = mapping.values() if isinstance(mapping, dict) else ()
    return [entry for entry in entries if isinstance(entry, dict)]


def _as_list(value: Value) -> list[Value]:
    return value if isinstance(value, list) else [] if value is None else [value]
