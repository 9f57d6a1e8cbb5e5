"""What a caller asks of a command."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias, TypedDict

from sandgate._errors import invalid
from sandgate._limits import DISCONNECT_GRACE_SECONDS
from sandgate._wire import User, duration, new_id, user_name
from sandgate.v1 import code_pb2
from sandgate.v1 import processes_pb2 as pb


@dataclass(frozen=True)
class Cell:
    """Python code for `stream` and `spawn`, which take it in place of a command. See `run_code`."""

    code: str
    context: str = "default"
    interpreter: str | None = None


Command: TypeAlias = str | Sequence[str] | Cell
Stdin: TypeAlias = bytes | str | Iterable[bytes] | Iterable[str]


class CommandOptions(TypedDict, total=False):
    cwd: str | None
    """Default: the sandbox's working directory."""
    env: Mapping[str, str] | None
    """Added to the image's and the spec's variables."""
    timeout: float | timedelta | None
    """In seconds. Then all that the command started gets TERM, and KILL 2 s later."""
    stdin: Stdin | None
    """Bytes, text, an open file or an iterable of chunks. The input ends after it."""
    merge_output: bool
    """Send stderr as stdout, in the order written."""
    max_output_bytes: int | None
    """Keep the head and the tail, with a `Gap` between them."""
    user: User
    """`user`, `uid`, `user:group` or `uid:gid`. Any but the sandbox's needs the profile `dev`."""
    prefer_bash: bool | None
    """Run a string under bash, if the image has it. Default: only under the profile `dev`."""


@dataclass(frozen=True)
class Capture:
    """Output that is over its cap stays in this file of the sandbox, and a preview is sent."""

    path: str
    max_bytes: int | None = None
    """Output past this is dropped from the file. Default: 10 MiB."""


def exec_request(sandbox_id: str, command: Command, options: CommandOptions) -> pb.ExecRequest:
    """The request for a command, without its input."""
    if unknown := options.keys() - CommandOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    timeout, cap, env = options.get("timeout"), options.get("max_output_bytes"), options.get("env")
    if cap is not None and cap < 0:
        raise invalid("max_output_bytes", f"must be 0 or more, not {cap}")
    request = pb.ExecRequest(
        sandbox_id=sandbox_id,
        process_id=new_id(),
        cwd=options.get("cwd"),
        env=dict(env) if env else None,
        timeout=None if timeout is None else duration("timeout", timeout),
        merge_output=options.get("merge_output", False),
        max_output_bytes=cap,
        user=user_name(options.get("user")),
    )
    if (prefer_bash := options.get("prefer_bash")) is not None:
        request.prefer_bash = prefer_bash
    request.disconnect_grace.seconds = DISCONNECT_GRACE_SECONDS
    if isinstance(command, str):
        # The API takes an empty command for a missing one. To a shell, a space means the same.
        request.command = command or " "
    elif isinstance(command, Cell):
        request.cell.CopyFrom(code_pb2.Cell(**vars(command)))
    else:
        request.argv.extend(map(os.fspath, command))
    return request


def cancel_request(request: pb.ExecRequest | pb.AttachRequest) -> pb.SignalRequest:
    return pb.SignalRequest(
        sandbox_id=request.sandbox_id, process_id=request.process_id, cancel=True
    )
