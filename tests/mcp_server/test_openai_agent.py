"""The manual's agent of the OpenAI Agents SDK, on that SDK's scripted model."""

import json
import shlex

import agents
from agents.strict_schema import ensure_strict_json_schema
from agents.testing import ScriptedModel, assistant_message, function_call

from harness import ROOT, eventually, program
from harness.markdown import code_blocks

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
STEPS = [
    ("write_file", {"path": "area.py", "content": "print(6 * seven)\n"}),
    ("run_command", {"command": "python area.py"}),
    ("edit_file", {"path": "area.py", "old_text": "seven", "new_text": 7}),
    ("edit_file", {"path": "area.py", "old_text": "seven", "new_text": "7"}),
    ("run_command", {"command": f"python area.py; base64 -d <<<{PIXEL} >dot.gif"}),
    ("read_file", {"path": "dot.gif"}),
    ("run_python", {"code": "size = len(open('area.py').read())"}),
    ("run_python", {"code": "size * 100"}),
]


async def test_the_manuals_agent_mends_a_program(start_controller, images, tmp_path, monkeypatch):
    controller = start_controller()
    # The SDK passes only PATH and a few other variables on to the server.
    words = shlex.join([str(program("sandgate")), "--config", str(controller.config)])
    (tmp_path / "sandgate").write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    (tmp_path / "sandgate").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    agents.set_tracing_disabled(True)

    settings, example = code_blocks(ROOT / "docs/mcp.md")
    assert json.dumps(json.loads(settings.code)["mcpServers"]["sandgate"]) in example.code
    manual = {}
    exec(example.code.replace("python:3.13-slim", images.debian), manual)
    calls = [[function_call(*step, call_id=str(n))] for n, step in enumerate(STEPS)]
    model = ScriptedModel([*calls, [assistant_message("done")]])
    assert await manual["ask"]("Mend area.py", model) == "done"

    seen = [item["output"] for item in model.last_call.input if "output" in item]
    wrote, crashed, refused, edited, ran, image, _, value = map(json.dumps, seen)
    assert "Wrote 17 bytes" in wrote and "It has no network" in wrote
    assert "NameError" in crashed and "[Exit code 1]" in crashed
    assert "new_text: invalid type" in refused
    assert "Replaced 1 occurrence" in edited
    assert '"42\\n"' in ran
    assert f"data:image/gif;base64,{PIXEL}" in image
    assert '"1300\\n"' in value
    assert len(model.last_call.tools) == 9
    for tool in model.last_call.tools:
        assert ensure_strict_json_schema(tool.params_json_schema)["additionalProperties"] is False
    eventually(lambda: controller.containers() == [])
