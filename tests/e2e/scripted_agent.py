"""A real Deep Agent, whose model makes the tool calls that a test gives it."""

import asyncio

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class EchoingModel(BaseChatModel):
    """Makes the tool call that the user's message carries. So one agent can serve many threads."""

    @property
    def _llm_type(self):
        return "echoing"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        call = messages[-1].additional_kwargs.get("call")
        calls = [{**call, "id": f"c{len(messages)}"}] if call else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("ok", tool_calls=calls))])


class ScriptedAgent:
    """Each call is one run of the agent with one tool call, and gives what the model reads."""

    def __init__(self, backend, *, asynchronous=False, **options):
        self.graph = create_deep_agent(model=EchoingModel(), backend=backend, **options)
        self._asynchronous = asynchronous

    def message(self, tool, *, thread=None, **args):
        task = {
            "messages": [{"role": "user", "content": "go", "call": {"name": tool, "args": args}}]
        }
        config = {} if thread is None else {"configurable": {"thread_id": thread}}
        if self._asynchronous:
            state = asyncio.run(self.graph.ainvoke(task, config))
        else:
            state = self.graph.invoke(task, config)
        return [message for message in state["messages"] if isinstance(message, ToolMessage)][-1]

    def __call__(self, tool, **args):
        return self.message(tool, **args).text

    def run(self, command, *, exit_code=0, thread=None):
        message = self.message("execute", command=command, thread=thread)
        assert message.artifact["exit_code"] == exit_code, message.text
        return message.text
