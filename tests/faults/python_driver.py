"""The driver of Python's two clients: `python_driver.py sync|async CONFIG RETRY_SECONDS`.

Each method serves the request of its name in driver.py.
"""

import asyncio
import signal
import sys
from pathlib import Path

from sandgate import AsyncClient, Client, Exit, Gap, SandboxError, SandboxSpec, Stdout


class GapError(Exception):
    pass


def save(result, out_file):
    if result.gaps:
        raise GapError(result.gaps)
    Path(out_file).write_bytes(result.stdout)
    return result.exit_code


def data_of(event):
    if isinstance(event, Gap):
        raise GapError(event)
    return event.data if isinstance(event, Stdout) else b""


class SharedRequests:
    """On the async client, each of these gives an awaitable."""

    def destroy(self):
        return self.sandbox.destroy()

    def signal(self, number):
        return self.process.signal(int(number))

    def edit(self, path, old, new):
        return self.sandbox.edit_file(path, old, new)

    def remove(self, path):
        return self.sandbox.remove(path)

    def upload(self, local, remote):
        return self.sandbox.upload(local, remote)

    def upload_dir(self, local, remote):
        return self.sandbox.upload_dir(local, remote)

    def download(self, remote, local):
        return self.sandbox.download(remote, local)

    def download_dir(self, remote, local):
        return self.sandbox.download_dir(remote, local)


class SyncDriver(SharedRequests):
    def __init__(self, client):
        self.client = client

    def create(self, image):
        self.sandbox = self.client.create(SandboxSpec(image=image))
        return self.sandbox.id

    def open(self, sandbox_id):
        self.sandbox = self.client.get(sandbox_id)

    def attach(self, process_id):
        self.process = self.sandbox.attach(process_id)

    def run(self, command, out_file):
        return save(self.sandbox.exec(command), out_file)

    def stream(self, command, out_file, in_file):
        with open(out_file, "wb") as out, open(in_file, "rb") as stdin:
            for event in self.sandbox.stream(command, stdin=stdin):
                out.write(data_of(event))
                out.flush()
        assert isinstance(event, Exit)
        return event.exit_code


class AsyncDriver(SharedRequests):
    def __init__(self, client):
        self.client = client

    async def create(self, image):
        self.sandbox = await self.client.create(SandboxSpec(image=image))
        return self.sandbox.id

    async def open(self, sandbox_id):
        self.sandbox = await self.client.get(sandbox_id)

    async def attach(self, process_id):
        self.process = await self.sandbox.attach(process_id)

    async def run(self, command, out_file):
        return save(await self.sandbox.exec(command), out_file)

    async def stream(self, command, out_file, in_file):
        with open(out_file, "wb") as out, open(in_file, "rb") as stdin:
            async for event in self.sandbox.stream(command, stdin=stdin):
                # The file may be a full pipe, which must not stop the event loop.
                await asyncio.to_thread(out.write, data_of(event))
                await asyncio.to_thread(out.flush)
        assert isinstance(event, Exit)
        return event.exit_code


def call(driver, line):
    verb, *args = line.removesuffix("\n").split("\t")
    return getattr(driver, verb)(*args)


def answer(outcome, value=""):
    print(outcome, value, sep="\t", flush=True)


def serve_sync(config, retry_timeout):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Client(config, retry_timeout=retry_timeout) as client:
        driver = SyncDriver(client)
        for line in sys.stdin:
            try:
                answer("ok", call(driver, line))
            except (SandboxError, GapError) as error:
                answer("error", repr(error))
            except KeyboardInterrupt:
                answer("cancelled")


async def serve_async(config, retry_timeout):
    async with AsyncClient(config, retry_timeout=retry_timeout) as client:
        driver = AsyncDriver(client)
        while line := await asyncio.to_thread(sys.stdin.readline):
            task = asyncio.ensure_future(call(driver, line))
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, task.cancel)
            try:
                answer("ok", await task)
            except (SandboxError, GapError) as error:
                answer("error", repr(error))
            except asyncio.CancelledError:
                answer("cancelled")


if __name__ == "__main__":
    kind, config, retry_seconds = sys.argv[1:]
    if kind == "sync":
        serve_sync(config, float(retry_seconds))
    else:
        asyncio.run(serve_async(config, float(retry_seconds)))
