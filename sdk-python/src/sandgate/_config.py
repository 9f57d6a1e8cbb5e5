"""Finds and reads client.toml."""

import ipaddress
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from sandgate._errors import SandboxError, error_for
from sandgate._limits import MAX_CONFIG_BYTES

_REQUIRED = ("endpoint", "ca", "cert", "key")
_KEYS = (*_REQUIRED, "server_name", "version")
_ENDPOINT = re.compile(r"(?:https://)?(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})/?", re.ASCII)


@dataclass(frozen=True)
class Credentials:
    ca: bytes
    cert: bytes
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class Config:
    path: Path
    host: str
    port: int
    ca: Path
    cert: Path
    key: Path
    server_name: str | None

    @property
    def endpoint(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def read_credentials(self) -> Credentials:
        return Credentials(
            self._read_pem("ca", self.ca, b"CERTIFICATE"),
            self._read_pem("cert", self.cert, b"CERTIFICATE"),
            self._read_pem("key", self.key, b"PRIVATE KEY"),
        )

    def _read_pem(self, key: str, path: Path, label: bytes) -> bytes:
        try:
            pem = _read(path).removeprefix(b"\xef\xbb\xbf")
        except (OSError, ValueError) as error:
            raise _config_error(self.path, f"cannot read `{key}`: {error}") from error
        if label + b"-----" not in pem:
            raise _config_error(
                self.path, f"`{key}` must name a PEM {label.decode()}; {path} is not one"
            )
        return pem


def load_config(given: str | os.PathLike[str] | None) -> Config:
    path = Path(given or os.environ.get("SANDGATE_CONFIG") or default_path())
    path = path.expanduser().absolute()
    try:
        table = tomllib.loads(_read(path).decode("utf-8-sig"))
    except FileNotFoundError:
        raise _config_error(
            path,
            "no such file. Start `sandgate-controller serve`, which writes it, point "
            "SANDGATE_CONFIG at a client.toml, or use `Client.local()`",
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise _config_error(path, f"not a readable TOML file: {error}") from error

    version = table.pop("version", 1)
    if type(version) is not int:
        raise _config_error(
            path, f"`version` must be a whole number with no quotes, not {version!r}"
        )
    if version != 1:
        raise _config_error(path, f"version {version!r} is unknown; upgrade the sandgate package")
    for key, value in table.items():
        if key not in _KEYS:
            raise _config_error(path, f"unknown key {key!r}; the keys are {', '.join(_KEYS)}")
        if not isinstance(value, str) or not value:
            raise _config_error(path, f"`{key}` must be a string that is not empty")
    for key in _REQUIRED:
        if key not in table:
            raise _config_error(
                path, f"`{key}` is missing; `sandgate-controller issue` writes all keys"
            )

    endpoint = _ENDPOINT.fullmatch(table["endpoint"].strip())
    if not endpoint or not 0 < int(endpoint[3]) < 65536:
        raise _config_error(
            path, f"`endpoint` must be HOST:PORT (always TLS), not {table['endpoint']!r}"
        )
    ca, cert, key_file = (
        path.parent / os.path.expanduser(table[key]) for key in ("ca", "cert", "key")
    )
    host = endpoint[1] or endpoint[2]
    return Config(path, host, int(endpoint[3]), ca, cert, key_file, table.get("server_name"))


def default_path() -> Path:
    state_home = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state_home.is_absolute():
        state_home = Path("~/.local/state")
    return state_home / "sandgate/client.toml"


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_CONFIG_BYTES + 1)
    if len(content) > MAX_CONFIG_BYTES:
        raise ValueError(f"{path} is larger than {MAX_CONFIG_BYTES} bytes")
    return content


def _config_error(path: Path, problem: str) -> SandboxError:
    return error_for("INVALID_CONFIG", f"{path}: {problem}", {"path": str(path)})
