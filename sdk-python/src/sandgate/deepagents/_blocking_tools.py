# Generated from deepagents/_async_tools.py by scripts/generate_blocking.py. Do not edit.
"""Deep Agents' tools on a sandbox's own calls. A failure is a result, not an exception."""

import contextlib
import posixpath
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePosixPath

from deepagents.backends import protocol as tools
from deepagents.backends.sandbox import TRUNCATION_MSG
from deepagents.backends.utils import normalize_read_bounds

from sandgate import Sandbox, Capture, FileError, GlobResult, SandboxError
from sandgate.deepagents import _results as results
from sandgate.deepagents._results import explain

# Protobuf raises ValueError for what a model can write but no message can hold, such as half
# of a surrogate pair.
_FAILURES = (SandboxError, ValueError)
_MAX_TIMEOUT_SECONDS = 366 * 24 * 3600
# Deep Agents puts `/` before a relative path, so a model's `.` arrives as this.
_DOT = "/."


class Tools:
    """`get_sandbox` is asked at each call, so the sandbox can depend on who calls."""

    def __init__(
        self,
        get_sandbox: Callable[[], Sandbox],
        working_dir: str | None,
        prefer_bash: bool,
    ) -> None:
        self._get_sandbox = get_sandbox
        self._working_dir = working_dir
        self._prefer_bash = prefer_bash

    def resolve(self, path: str) -> str:
        return posixpath.join(self._working_dir, path) if self._working_dir and path else path

    def execute(
        self, command: str, timeout: float, max_output_bytes: int, capture: Capture | None
    ) -> tools.ExecuteOffloadResult:
        if not timeout > 0:
            message = f"Error: timeout must be a positive number of seconds, not {timeout}."
            return tools.ExecuteOffloadResult(False, tools.ExecuteResponse(message, 1))
        timeout = min(timeout, _MAX_TIMEOUT_SECONDS)
        try:
            sandbox = self._get_sandbox()
            result = sandbox.exec_annotated(
                command,
                timeout=timeout,
                cwd=self._working_dir,
                max_output_bytes=max_output_bytes,
                capture=capture,
                answer_timeout=results.ANSWER_TIMEOUT_SECONDS,
                prefer_bash=self._prefer_bash,
            )
        except _FAILURES as error:
            return results.command_failure(error, timeout)
        return results.command_result(result, timeout)

    def ls(self, path: str) -> tools.LsResult:
        try:
            sandbox = self._get_sandbox()
            path = self._start_dir(sandbox) if path == _DOT else path
            entries = sandbox.list_dir(self.resolve(path))
        except _FAILURES as error:
            message = self._explain(error, f"Path '{path}': ", results.SEARCH_WORDS)
            return tools.LsResult(error=message)
        added = len(self.resolve(path)) - len(path)
        return tools.LsResult(
            entries=[
                {"path": e.path[added:], "is_dir": "directory" in (e.kind, e.target_kind)}
                for e in entries
            ]
        )

    def read(self, path: str, offset: int, limit: int) -> tools.ReadResult:
        offset, limit = normalize_read_bounds(offset, limit)
        try:
            sandbox = self._get_sandbox()
            content = sandbox.view_file(
                self.resolve(path),
                offset=offset,
                limit=limit,
                cut_notice=TRUNCATION_MSG,
                latin1_fallback=True,
            )
            return results.read_result(content)
        except _FAILURES as error:
            message = self._explain(error, f"File '{path}': ", results.READ_WORDS)
            return tools.ReadResult(error=message)

    def write(self, path: str, content: str) -> tools.WriteResult:
        try:
            sandbox = self._get_sandbox()
            sandbox.write_file(self.resolve(path), content)
        except _FAILURES as error:
            subject = f"Failed to write file '{path}': "
            return tools.WriteResult(error=explain(error, subject, results.TRANSFER_WORDS))
        return tools.WriteResult(path=path)

    def edit(self, path: str, old: str, new: str, replace_all: bool) -> tools.EditResult:
        subject = f"Error editing file '{path}': "
        if not old:
            return tools.EditResult(error=f"{subject}old_string cannot be empty")
        try:
            sandbox = self._get_sandbox()
            count = sandbox.edit_file(
                self.resolve(path), old, new, replace_all=replace_all, latin1_fallback=True
            )
        except _FAILURES as error:
            return tools.EditResult(error=self._explain(error, subject, results.EDIT_WORDS))
        return tools.EditResult(path=path, occurrences=count)

    def delete(self, path: str) -> tools.DeleteResult:
        try:
            sandbox = self._get_sandbox()
            sandbox.remove(self.resolve(path), recursive=True)
        except _FAILURES as error:
            subject = f"Error deleting '{path}': "
            message = self._explain(error, subject, results.DELETE_WORDS)
            return tools.DeleteResult(error=message)
        return tools.DeleteResult(path=path)

    def glob(self, pattern: str, path: str | None) -> tools.GlobResult:
        # Deep Agents roots a glob at `/`, unlike its other tools.
        root = posixpath.join("/", path or "")
        searches: list[GlobResult] = []
        try:
            sandbox = self._get_sandbox()
            if path == _DOT:
                root = self._start_dir(sandbox)
            elif not path and self._start_dir(sandbox) != root:
                # The backend's working directory may not exist yet.
                with contextlib.suppress(FileError):
                    searches.append(sandbox.glob(pattern, self._start_dir(sandbox)))
            # After a search that used up its budget, Deep Agents would not wait for another.
            if not any(found.truncation == "budget" for found in searches):
                searches.append(sandbox.glob(pattern, root))
        except _FAILURES as error:
            message = self._explain(error, f"Path '{root}': ", results.SEARCH_WORDS)
            return tools.GlobResult(error=message)
        return results.glob_result(searches)

    def grep(
        self,
        pattern: str,
        path: str | None,
        glob: str | None,
        max_count: int | None,
        exclude_dirs: Iterable[str],
    ) -> tools.GrepResult:
        path = path or _DOT
        excluded = _excluded_names(exclude_dirs, path)
        try:
            sandbox = self._get_sandbox()
            path = self._start_dir(sandbox) if path == _DOT else path
            found = sandbox.grep(
                pattern,
                self.resolve(path),
                glob=glob,
                max_count=max_count,
                exclude_dirs=sorted(excluded - {".git"}),
                include_git=".git" not in excluded,
            )
        except _FAILURES as error:
            message = self._explain(error, f"Path '{path}': ", results.SEARCH_WORDS)
            return tools.GrepResult(error=message)
        added = len(self.resolve(path)) - len(path)
        return tools.GrepResult(
            matches=[
                {"path": m.path[added:], "line": m.line, "text": m.text + " [line cut]" * m.cut}
                for m in found.matches
            ],
            truncated=found.truncation is not None,
        )

    def upload(self, files: list[tuple[str, bytes]]) -> list[tools.FileUploadResponse]:
        responses = [tools.FileUploadResponse(path, "invalid_path") for path, _ in files]
        valid = [index for index, (path, _) in enumerate(files) if _is_valid(path)]
        errors: list[SandboxError | None]
        try:
            sandbox = self._get_sandbox()
            pairs = [(self.resolve(files[index][0]), files[index][1]) for index in valid]
            errors = list(sandbox.put_files(pairs))
        except SandboxError as failure:
            errors = [failure] * len(valid)
        for index, error in zip(valid, errors, strict=True):
            responses[index].error = explain(error, "", results.TRANSFER_WORDS) if error else None
        return responses

    def download(self, paths: list[str]) -> list[tools.FileDownloadResponse]:
        responses = [tools.FileDownloadResponse(path, error="invalid_path") for path in paths]
        valid = [response for response in responses if _is_valid(response.path)]
        outcomes: list[bytes | SandboxError]
        try:
            sandbox = self._get_sandbox()
            outcomes = list(sandbox.get_files(self.resolve(r.path) for r in valid))
        except SandboxError as failure:
            outcomes = [failure] * len(valid)
        for response, outcome in zip(valid, outcomes, strict=True):
            if isinstance(outcome, bytes):
                response.content, response.error = outcome, None
            else:
                response.error = explain(outcome, "", results.TRANSFER_WORDS)
        return responses

    def _start_dir(self, sandbox: Sandbox) -> str:
        """Where commands start."""
        return posixpath.normpath(self._working_dir or sandbox.state.working_dir or "/")

    def _explain(self, error: Exception, subject: str, words: Mapping[str, str]) -> str:
        """For a miss at `/X`, it also names X in the working directory, if that exists."""
        message = explain(error, subject, words)
        if not isinstance(error, FileError) or error.code != "FILE_NOT_FOUND":
            return message
        meant = error.metadata.get("suggested_path")
        if self._working_dir:
            # The controller knows only the sandbox's working directory, and not the backend's.
            with contextlib.suppress(SandboxError):
                sandbox = self._get_sandbox()
                meant = (sandbox.stat(self.resolve(error.path.lstrip("/")))).path
        return f"{message}. Did you mean '{meant}'?" if meant else message


def _excluded_names(exclude_dirs: Iterable[str], path: str) -> set[str]:
    """As in Deep Agents, a path excludes nothing, and neither does the searched folder's name."""
    names = {name.rstrip("/") for name in exclude_dirs}
    return {name for name in names if name and "/" not in name} - {PurePosixPath(path).name}


def _is_valid(path: str) -> bool:
    return bool(path) and "\0" not in path and path.encode(errors="replace").decode() == path
