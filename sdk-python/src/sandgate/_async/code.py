"""The calls of a sandbox that run Python and keep its variables."""

from collections.abc import Mapping
from datetime import timedelta

from sandgate._async import calls
from sandgate._async.commands import CommandCalls
from sandgate._cells import ContextInfo, read_context
from sandgate._command import Cell, CommandOptions, exec_request
from sandgate._events import CodeResult, EventBuffer, Exit
from sandgate._retry import AtMostOnce
from sandgate._wire import User, new_id, user_name
from sandgate.v1 import code_pb2 as pb


class CodeCalls(CommandCalls):
    async def run_code(
        self,
        code: str,
        context: str = "default",
        timeout: float | timedelta | None = None,
        *,
        interpreter: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        max_output_bytes: int | None = None,
        user: User = None,
    ) -> CodeResult:
        """Runs a cell of Python in a context that keeps its variables. A failure raises nothing.

        A timeout interrupts the cell. The first cell of a context chooses its `interpreter`, `cwd`
        and `env`. To follow the output as it comes, give a `Cell` to `stream`.
        """
        options = CommandOptions(
            timeout=timeout, cwd=cwd, env=env, max_output_bytes=max_output_bytes, user=user
        )
        request = exec_request(self.id, Cell(code, context, interpreter), options)
        buffer = EventBuffer()
        with self._cancelled_if_client_closes(request):
            async with await self._start(request) as process:
                async for event in process:
                    buffer.add(event)
        assert isinstance(event, Exit)
        return buffer.code_result(event)

    async def contexts(self) -> list[ContextInfo]:
        """The contexts in which cells have run."""
        request = pb.ListContextsRequest(sandbox_id=self.id)
        reply = await calls.unary(self._connection, lambda api: api.processes.ListContexts, request)
        return [read_context(info) for info in reply.contexts]

    async def reset_context(self, context: str = "default", *, user: User = None) -> None:
        """Cancels a context's cells, and kills its interpreter with all that the cells started."""
        request = pb.ResetContextRequest(
            sandbox_id=self.id, context=context, user=user_name(user), request_id=new_id()
        )
        retry = AtMostOnce(self._ref, request)
        await calls.unary(retry, lambda api: api.processes.ResetContext, request)
