"""Commands and downloads with the results that Harbor expects, in a sandbox or its service."""

import codecs
import contextlib
import logging
from pathlib import Path
from typing import Literal, Unpack

from harbor.environments.base import ExecResult, OutputCallback

from sandgate import AsyncSandbox, CommandOptions, Exit, Gap, Stderr, Stdout, TransferError

# As `docker cp` does, transfers act as root. An image need not have a name for it.
ROOT = 0
# Harbor holds a command's output in memory, and an agent can write without end.
MAX_OUTPUT_BYTES = 256 << 20


async def run(
    sandbox: AsyncSandbox,
    command: str,
    on_output: OutputCallback | None,
    logger: logging.Logger,
    **options: Unpack[CommandOptions],
) -> ExecResult:
    stdout, stderr = _Output("stdout", on_output), _Output("stderr", on_output)
    options["max_output_bytes"] = MAX_OUTPUT_BYTES
    async with contextlib.aclosing(sandbox.stream(command, **options)) as events:
        async for event in events:
            match event:
                case Stdout():
                    await stdout.add(event.data)
                case Stderr():
                    await stderr.add(event.data)
                case Gap():
                    await stderr.add(f"\n[{event.length} bytes of output left out]\n".encode())
                case Exit():
                    ended = event
    result = ExecResult(
        stdout=await stdout.finish(), stderr=await stderr.finish(), return_code=ended.exit_code
    )
    # The task may not have asked for that limit, so it may explain a different reward.
    if hit := ended.limits_hit:
        logger.warning("A command in %s hit a limit: %s", sandbox.id, ", ".join(hit))
    if ended.timed_out:
        # What Harbor's Docker environment raises. Harbor takes TimeoutError for a phase's timeout.
        raise RuntimeError(f"Command timed out after {options['timeout']} seconds")
    return result


async def download_dir(
    sandbox: AsyncSandbox, source: str, target: Path | str, logger: logging.Logger
) -> None:
    try:
        await sandbox.download_dir(source, target, user=ROOT)
    except TransferError as error:
        # Harbor's own transfers skip these too: a socket among the logs must not cost the reward.
        if any(failure.code != "NOT_A_FILE" for failure in error.failures):
            raise
        logger.warning("Left out pipes, sockets or devices: %s", error)


class _Output:
    """Gathers one stream as text, and passes each piece on as it arrives."""

    def __init__(self, name: Literal["stdout", "stderr"], callback: OutputCallback | None) -> None:
        self._name = name
        self._callback = callback
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pieces: list[str] = []

    async def add(self, data: bytes, *, final: bool = False) -> None:
        if text := self._decoder.decode(data, final):
            self._pieces.append(text)
            if self._callback:
                await self._callback(text, self._name)

    async def finish(self) -> str | None:
        await self.add(b"", final=True)
        return "".join(self._pieces) or None
