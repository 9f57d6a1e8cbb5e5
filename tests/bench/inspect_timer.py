"""Run in the frameworks' venv: prints the seconds that one eval takes on a sandbox provider."""

import sys
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

MODEL = "mockllm/model"
provider, compose_file = sys.argv[1:3]
samples, calls = map(int, sys.argv[3:])


def answers(messages):
    return [message.text for message in messages if message.role == "tool"]


def next_output(messages, *_):
    if (done := len(answers(messages))) < calls:
        output = ModelOutput.for_tool_call(MODEL, "bash", {"command": f"echo {done}"})
    else:
        output = ModelOutput.from_content(MODEL, "done")
    # Without it the mock counts tokens, with a tokenizer that it downloads.
    output.usage = ModelUsage()
    return output


def timed_eval(count):
    task = Task(
        [Sample("go") for _ in range(count)],
        solver=[use_tools(bash()), generate()],
        sandbox=(provider, compose_file),
    )
    model = get_model(MODEL, custom_outputs=next_output)
    began = time.perf_counter()
    (log,) = eval(task, model=model, display="none")
    took = time.perf_counter() - began
    expected = [[f"{number}\n" for number in range(calls)]] * count
    if log.error or [answers(sample.messages) for sample in log.samples] != expected:
        sys.exit(f"wrong result: {log.error}")
    return took


# Inspect imports much of itself at first use.
timed_eval(1)
print(timed_eval(samples))
