"""Two MCP hosts for `sandgate mcp`: the official client, and a plain one that sees the pipes."""

import contextlib
import itertools
import json
import os
import re
import subprocess

import mcp

from harness.paths import program


class Tools:
    """Calls tools through the official client."""

    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        return await self.client.call_tool(tool, arguments)

    async def ok(self, tool, **arguments):
        """The text of a result that is no error, without the notices."""
        result = await self.call(tool, **arguments)
        assert not result.is_error, result
        return result.content[0].text

    async def error(self, tool, **arguments):
        result = await self.call(tool, **arguments)
        assert result.is_error, result
        return result.content[0].text

    async def run(self, command, **arguments):
        return await self.ok("run_command", command=command, **arguments)

    async def start(self, command, **arguments):
        """Starts a background command, and gives its id and its first result."""
        first = await self.run(command, background=True, **arguments)
        return re.search(r"follow_command is (\w+)\]$", first)[1], first


def notices(result):
    return "\n".join(block.text for block in result.content[1:] if block.type == "text")


@contextlib.asynccontextmanager
async def connect(config, image, *flags, mode="auto"):
    server = mcp.StdioServerParameters(
        command=str(program("sandgate")),
        args=["mcp", "--image", image, *flags],
        env={"SANDGATE_CONFIG": str(config)},
    )
    async with mcp.Client(server, mode=mode) as client:
        yield Tools(client)


class PlainHost:
    """Fails if a line of the server's stdout is not a JSON-RPC message."""

    def __init__(self, *flags, env=None):
        inherited = {key: value for key, value in os.environ.items() if key != "SANDGATE_CONFIG"}
        self.process = subprocess.Popen(
            [program("sandgate"), "mcp", *map(str, flags)],
            env={**inherited, **{key: str(value) for key, value in (env or {}).items()}},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        self._ids = itertools.count(1)

    def __enter__(self):
        who = {"name": "test", "version": "1"}
        self.request("initialize", protocolVersion="2024-11-05", capabilities={}, clientInfo=who)
        self.write(method="notifications/initialized")
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.stdin.close()
            for line in self.process.stdout:
                assert json.loads(line)["jsonrpc"] == "2.0"

    def write(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        number = next(self._ids)
        self.write(id=number, method=method, params=params)
        return number

    def request(self, method, **params):
        return self.result(self.send(method, **params))

    def result(self, number):
        while (message := json.loads(self.process.stdout.readline())).get("id") != number:
            assert message["jsonrpc"] == "2.0"
        return message["result"]

    def begin(self, command):
        """Sends a command, and gives the request's id without waiting."""
        return self.send("tools/call", name="run_command", arguments={"command": command})

    def run(self, command):
        return self.outcome(self.begin(command))

    def outcome(self, number):
        """Gives whether a call's result is an error, and all its text."""
        result = self.result(number)
        return result["isError"], "\n".join(block["text"] for block in result["content"])
