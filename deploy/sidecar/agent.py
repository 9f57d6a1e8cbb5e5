"""A Deep Agent that works in a sandbox of the controller in its own pod."""

import os
from typing import Any, Self

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage

from sandgate import Client, SandboxSpec
from sandgate.deepagents import SandgateBackend

TASK = "Write /workspace/primes.py, which prints the sum of the primes below 100, and run it."
PROGRAM = "print(sum(n for n in range(2, 100) if all(n % d for d in range(2, n))))\n"


class ScriptedModel(GenericFakeChatModel):
    """Stands in for a model, so that the example needs no key."""

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


def scripted_model() -> ScriptedModel:
    print("MODEL is not set, so a script plays the model. The sandbox and the tools are real.")
    steps = {
        "write_file": {"file_path": "/workspace/primes.py", "content": PROGRAM},
        "execute": {"command": "python primes.py"},
    }
    calls = [
        AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": tool}])
        for tool, arguments in steps.items()
    ]
    return ScriptedModel(messages=iter([*calls, AIMessage("The program is written and ran.")]))


def main() -> None:
    with Client() as client:
        # This pod owns the sandbox, so Kubernetes removes the two together.
        sandbox = client.create(SandboxSpec(image=os.environ["SANDBOX_IMAGE"]))
        model = os.environ.get("MODEL") or scripted_model()
        agent = create_deep_agent(model=model, backend=SandgateBackend(sandbox))
        for state in agent.stream({"messages": [HumanMessage(TASK)]}, stream_mode="values"):
            print(state["messages"][-1].pretty_repr(), flush=True)


if __name__ == "__main__":
    main()
