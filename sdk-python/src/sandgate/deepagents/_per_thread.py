"""The backend for a whole LangGraph server."""

import dataclasses
import hashlib
import re

from langgraph.config import get_config

from sandgate import AsyncClient, AsyncSandbox, Client, Sandbox, SandboxSpec
from sandgate.deepagents import _async_lookup, _blocking_lookup
from sandgate.deepagents._base import DEFAULT_COMMAND_TIMEOUT, DEFAULT_MAX_OUTPUT_SIZE, BaseBackend

_LABEL = "per-thread-backend"
_DEFAULT_PREFIX = "thread"
# With a hyphen between them, the prefix and the digest fill the 63 bytes of a name.
_PREFIX = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,29}")
_DIGEST_CHARACTERS = 32


class PerThreadBackend(BaseBackend):
    """Gives each LangGraph `thread_id` a sandbox of its own, made from `spec` on first use.

    It remembers nothing: each call finds the sandbox by name, and starts it if it has stopped.
    An existing sandbox keeps the spec that it was made from. `spec.name` is the prefix of the
    names, and `resume_on_use` is always set. The other arguments are `SandgateBackend`'s.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        spec: SandboxSpec,
        *,
        command_timeout: float = DEFAULT_COMMAND_TIMEOUT,
        max_output_size: int = DEFAULT_MAX_OUTPUT_SIZE,
        prefer_bash: bool = True,
    ) -> None:
        self._prefix = spec.name or _DEFAULT_PREFIX
        if not _PREFIX.fullmatch(self._prefix):
            raise ValueError(
                f"the spec's name {spec.name!r} is the prefix of each sandbox's name. Use at most "
                "30 letters, digits, `_`, `.` and `-`, and start with a letter or digit"
            )
        self._client = Client.from_client(client)
        self._async_client = AsyncClient.from_client(client)
        labels = {**spec.labels, **self.labels}
        self._spec = dataclasses.replace(spec, resume_on_use=True, labels=labels)
        super().__init__(
            lambda: self.get_sandbox(_current_thread_id()),
            lambda: self.aget_sandbox(_current_thread_id()),
            working_dir=None,
            command_timeout=command_timeout,
            max_output_size=max_output_size,
            prefer_bash=prefer_bash,
        )

    @property
    def id(self) -> str:
        """The prefix of the sandboxes' names, in a run and outside one."""
        return self._prefix

    @property
    def labels(self) -> dict[str, str]:
        """With these, `client.list` gives the sandboxes of all threads."""
        return {_LABEL: self._prefix}

    def sandbox_name(self, thread_id: object) -> str:
        """The name of a thread's sandbox. As in LangGraph, ids that print alike are one thread."""
        if thread_id is None or not str(thread_id):
            raise ValueError(f"thread_id cannot be {thread_id!r}")
        # Stored sandboxes are found by this name, so its form must never change.
        digest = hashlib.sha256(str(thread_id).encode(errors="surrogatepass")).hexdigest()
        return f"{self._prefix}-{digest[:_DIGEST_CHARACTERS]}"

    def get_sandbox(self, thread_id: object) -> Sandbox:
        """A thread's sandbox, ready for a command or a file call. It needs no run."""
        return _blocking_lookup.usable_sandbox(self._client, self._spec_for(thread_id))

    async def aget_sandbox(self, thread_id: object) -> AsyncSandbox:
        return await _async_lookup.usable_sandbox(self._async_client, self._spec_for(thread_id))

    def describe(self) -> str:
        """In a run: a few sentences on the thread's sandbox, for a system prompt."""
        return self._describe(self.get_sandbox(_current_thread_id()).state)

    async def adescribe(self) -> str:
        return self._describe((await self.aget_sandbox(_current_thread_id())).state)

    def _spec_for(self, thread_id: object) -> SandboxSpec:
        return dataclasses.replace(self._spec, name=self.sandbox_name(thread_id))


def _current_thread_id() -> object:
    # Not a ValueError, which Deep Agents would hand to the model instead of the programmer.
    try:
        thread_id = get_config().get("configurable", {}).get("thread_id")
    except RuntimeError:
        raise RuntimeError(
            "PerThreadBackend was called outside a LangGraph run, so there is no thread_id. "
            "Use `get_sandbox(thread_id)` there"
        ) from None
    if thread_id is None or thread_id == "":
        raise RuntimeError(
            "PerThreadBackend needs a thread_id, and this run has none. "
            'Invoke the agent with config={"configurable": {"thread_id": ...}}'
        )
    return thread_id
