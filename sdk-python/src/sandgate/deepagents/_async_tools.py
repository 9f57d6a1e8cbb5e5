"""Deep Agents' tools on a sandbox's own calls: one round trip each, and no exceptions."""

import posixpath

from deepagents.backends import protocol as tools
from deepagents.backends.sandbox import TRUNCATION_MSG
from deepagents.backends.utils import normalize_read_bounds

from sandgate import AsyncSandbox, Capture, SandboxError
from sandgate.deepagents import _results as results
from sandgate.deepagents._results import explain

# Protobuf raises ValueError for what a model can write but no message can hold, such as half
# of a surrogate pair.
_FAILURES = (SandboxError, ValueError)
_MAX_TIMEOUT_SECONDS = 366 * 24 * 3600
_TRUNCATIONS: dict[str | None, tools.GlobTruncationReason] = {
    "budget": "budget",
    "unreadable": "unreadable",
}


class AsyncTools:
    def __init__(self, sandbox: AsyncSandbox, working_dir: str | None) -> None:
        self._sandbox = sandbox
        self._working_dir = working_dir

    def resolve(self, path: str) -> str:
        return posixpath.join(self._working_dir, path) if self._working_dir and path else path

    async def execute(
        self, command: str, timeout: float, max_output_bytes: int, capture: Capture | None
    ) -> tools.ExecuteOffloadResult:
        if not timeout > 0:
            message = f"Error: timeout must be a positive number of seconds, not {timeout}."
            return tools.ExecuteOffloadResult(False, tools.ExecuteResponse(message, 1))
        timeout = min(timeout, _MAX_TIMEOUT_SECONDS)
        try:
            result = await self._sandbox.exec_annotated(
                command,
                timeout=timeout,
                cwd=self._working_dir,
                max_output_bytes=max_output_bytes,
                capture=capture,
                answer_timeout=results.ANSWER_TIMEOUT_SECONDS,
            )
        except _FAILURES as error:
            return results.command_failure(error, timeout)
        return results.command_result(result, timeout)

    async def ls(self, path: str) -> tools.LsResult:
        try:
            entries = await self._sandbox.list_dir(self.resolve(path))
        except _FAILURES as error:
            return tools.LsResult(error=explain(error, f"Path '{path}': ", results.SEARCH_WORDS))
        added = len(self.resolve(path)) - len(path)
        return tools.LsResult(
            entries=[
                {"path": entry.path[added:], "is_dir": entry.kind == "directory"}
                for entry in entries
            ]
        )

    async def read(self, path: str, offset: int, limit: int) -> tools.ReadResult:
        offset, limit = normalize_read_bounds(offset, limit)
        try:
            content = await self._sandbox.view_file(
                self.resolve(path), offset=offset, limit=limit, cut_notice=TRUNCATION_MSG
            )
            return results.read_result(content)
        except _FAILURES as error:
            return tools.ReadResult(error=explain(error, f"File '{path}': ", results.READ_WORDS))

    async def write(self, path: str, content: str) -> tools.WriteResult:
        try:
            await self._sandbox.write_file(self.resolve(path), content)
        except _FAILURES as error:
            subject = f"Failed to write file '{path}': "
            return tools.WriteResult(error=explain(error, subject, results.TRANSFER_WORDS))
        return tools.WriteResult(path=path)

    async def edit(self, path: str, old: str, new: str, replace_all: bool) -> tools.EditResult:
        subject = f"Error editing file '{path}': "
        if not old:
            return tools.EditResult(error=f"{subject}old_string cannot be empty")
        try:
            count = await self._sandbox.edit_file(
                self.resolve(path), old, new, replace_all=replace_all
            )
        except _FAILURES as error:
            return tools.EditResult(error=explain(error, subject, results.EDIT_WORDS))
        return tools.EditResult(path=path, occurrences=count)

    async def delete(self, path: str) -> tools.DeleteResult:
        try:
            await self._sandbox.remove(self.resolve(path), recursive=True)
        except _FAILURES as error:
            subject = f"Error deleting '{path}': "
            return tools.DeleteResult(error=explain(error, subject, results.DELETE_WORDS))
        return tools.DeleteResult(path=path)

    async def glob(self, pattern: str, path: str | None) -> tools.GlobResult:
        # Deep Agents roots a glob at `/`, unlike its other tools.
        root = posixpath.join("/", path or "")
        try:
            found = await self._sandbox.glob(pattern, root)
        except _FAILURES as error:
            return tools.GlobResult(error=explain(error, f"Path '{root}': ", results.SEARCH_WORDS))
        return tools.GlobResult(
            matches=[{"path": match.path, "is_dir": False} for match in found.matches],
            truncated=found.truncation is not None,
            truncation_reason=_TRUNCATIONS.get(found.truncation),
        )

    async def grep(
        self, pattern: str, path: str | None, glob: str | None, max_count: int | None
    ) -> tools.GrepResult:
        path = path or "."
        try:
            found = await self._sandbox.grep(
                pattern, self.resolve(path), glob=glob, max_count=max_count
            )
        except _FAILURES as error:
            return tools.GrepResult(error=explain(error, f"Path '{path}': ", results.SEARCH_WORDS))
        added = len(self.resolve(path)) - len(path)
        return tools.GrepResult(
            matches=[
                {"path": m.path[added:], "line": m.line, "text": m.text + " [line cut]" * m.cut}
                for m in found.matches
            ],
            truncated=found.truncation is not None,
        )

    async def upload(self, files: list[tuple[str, bytes]]) -> list[tools.FileUploadResponse]:
        responses = [tools.FileUploadResponse(path, "invalid_path") for path, _ in files]
        valid = [index for index, (path, _) in enumerate(files) if _is_valid(path)]
        errors: list[SandboxError | None]
        try:
            pairs = [(self.resolve(files[index][0]), files[index][1]) for index in valid]
            errors = list(await self._sandbox.put_files(pairs))
        except SandboxError as failure:
            errors = [failure] * len(valid)
        for index, error in zip(valid, errors, strict=True):
            responses[index].error = explain(error, "", results.TRANSFER_WORDS) if error else None
        return responses

    async def download(self, paths: list[str]) -> list[tools.FileDownloadResponse]:
        responses = [tools.FileDownloadResponse(path, error="invalid_path") for path in paths]
        valid = [response for response in responses if _is_valid(response.path)]
        outcomes: list[bytes | SandboxError]
        try:
            outcomes = list(await self._sandbox.get_files(self.resolve(r.path) for r in valid))
        except SandboxError as failure:
            outcomes = [failure] * len(valid)
        for response, outcome in zip(valid, outcomes, strict=True):
            if isinstance(outcome, bytes):
                response.content, response.error = outcome, None
            else:
                response.error = explain(outcome, "", results.TRANSFER_WORDS)
        return responses


def _is_valid(path: str) -> bool:
    return bool(path) and "\0" not in path and path.encode(errors="replace").decode() == path
