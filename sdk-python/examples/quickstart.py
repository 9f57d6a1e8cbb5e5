"""A Deep Agent writes a program in a sandbox, tests it, mends it, and hands it back."""

import argparse
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any, Self

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from sandgate import Client, SandboxError, SandboxSpec
from sandgate.deepagents import SandgateBackend

TASK = (
    "Write /workspace/median.py with a function median(numbers), and unittest tests for it in "
    "/workspace/test_median.py. Run the tests, and mend what fails."
)
RUN_TESTS = "python3 -B -m unittest test_median"

PROGRAM = """\
def median(numbers):
    ordered = sorted(numbers)
    middle = len(ordered) // 2
    return ordered[middle]
"""
TESTS = """\
import unittest
from median import median

class MedianTest(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([9, 1, 5]), 5)

    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
"""


class ScriptedModel(GenericFakeChatModel):
    """Plays fixed turns, so that the demo needs no API key. Its tool calls really run."""

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


def scripted_model() -> ScriptedModel:
    mend = {
        "file_path": "/workspace/median.py",
        "old_string": "return ordered[middle]",
        "new_string": "return (ordered[middle] + ordered[~middle]) / 2",
    }
    steps = [
        ("The program.", "write_file", {"file_path": "/workspace/median.py", "content": PROGRAM}),
        ("Its tests.", "write_file", {"file_path": "/workspace/test_median.py", "content": TESTS}),
        ("Do they pass?", "execute", {"command": RUN_TESTS}),
        ("An even count has two middles.", "edit_file", mend),
        ("Once more.", "execute", {"command": RUN_TESTS}),
    ]
    turns = [
        AIMessage(thought, tool_calls=[{"name": tool, "args": args, "id": f"call{number}"}])
        for number, (thought, tool, args) in enumerate(steps)
    ]
    return ScriptedModel(messages=iter([*turns, AIMessage("Done.")]), disable_streaming=True)


def say(text: str, indent: str = "") -> None:
    # What a sandbox or a model wrote must not be able to drive the terminal.
    plain = "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text.rstrip())
    print(textwrap.indent(plain, indent), flush=True)


def show(message: BaseMessage) -> None:
    if isinstance(message, ToolMessage):
        say(message.text, "    | ")
    elif isinstance(message, AIMessage):
        if message.text:
            say(f"\nagent: {message.text}")
        for call in message.tool_calls:
            subject = call["args"].get("command") or call["args"].get("file_path", "")
            say(f"  > {call['name']} {subject}")


def work(backend: SandgateBackend, model: str | None) -> None:
    agent = create_deep_agent(
        model=model or scripted_model(), backend=backend, system_prompt=backend.describe()
    )
    for update in agent.stream({"messages": [HumanMessage(TASK)]}, stream_mode="updates"):
        for node in ("model", "tools"):
            for message in (update.get(node) or {}).get("messages", []):
                show(message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", default="python:3.13-slim", help="an image with python3")
    parser.add_argument("--model", help="a real model, as PROVIDER:NAME; default: a scripted one")
    parser.add_argument("--out", type=Path, help="where the program goes; default: a new folder")
    options = parser.parse_args()

    say(f"Model: {options.model or 'scripted, with real tool calls. --model names a real one.'}")
    # The spec for a coding agent: under `dev`, apt, sudo and other users work. The limits stay, and
    # there is no network until `allow_hosts` names the package indexes that the agent may use.
    spec = SandboxSpec(image=options.image, profile="dev")
    with Client() as client, client.managed(spec) as sandbox:
        backend = SandgateBackend(sandbox)
        say(textwrap.fill(f"Sandbox {sandbox.id}: {backend.describe()}", 100))
        say(textwrap.fill(f"Task: {TASK}", 100))
        work(backend, options.model)

        # The agent's word is not taken for it.
        if sandbox.exec(RUN_TESTS).exit_code != 0:
            sys.exit("error: the agent left its tests failing")
        program = (options.out or Path(tempfile.mkdtemp(prefix="sandgate-"))) / "median.py"
        sandbox.download("median.py", program)

    say(f"\nThe tests pass, and the sandbox is destroyed. The program is in {program}:\n")
    say(program.read_text(errors="replace"), "    ")


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        sys.exit(f"error: {error}")
