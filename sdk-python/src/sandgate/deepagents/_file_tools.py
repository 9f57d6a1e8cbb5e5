"""Deep Agents' file tools on the guest's own calls: one round trip each, and no exceptions."""

import base64
import posixpath
from collections.abc import Mapping

from deepagents.backends import protocol as tools
from deepagents.backends.sandbox import TRUNCATION_MSG
from deepagents.backends.utils import EMPTY_CONTENT_WARNING, normalize_read_bounds

from sandgate._errors import FileError, InvalidArgumentError, SandboxError
from sandgate._file_info import read_page
from sandgate._sandbox import Sandbox
from sandgate.deepagents._commands import sandbox_error
from sandgate.v1 import files_pb2 as pb

# Protobuf raises ValueError for what a model can write but no message can hold, such as half
# of a surrogate pair.
_FAILURES = (SandboxError, ValueError)

# The words by which Deep Agents and its users know a failure.
_DENIED = {"FILE_PERMISSION_DENIED": "permission_denied"}
_TRANSFER = {**_DENIED, "FILE_NOT_FOUND": "file_not_found", "IS_DIRECTORY": "is_directory"}
_READ = {**_TRANSFER, "IS_DIRECTORY": "not_a_file", "NOT_A_FILE": "not_a_file"}
_SEARCH = {**_DENIED, "FILE_NOT_FOUND": "path_not_found", "NOT_A_DIRECTORY": "not_a_directory"}
_EDIT = {
    "FILE_NOT_FOUND": "file not found",
    "FILE_PERMISSION_DENIED": "permission denied",
    "IS_DIRECTORY": "not a regular file",
    "NOT_A_FILE": "not a regular file",
    "NOT_TEXT": "not a text file",
}
_TRUNCATIONS: dict[int, tools.GlobTruncationReason] = {
    pb.TRUNCATION_BUDGET: "budget",
    pb.TRUNCATION_UNREADABLE: "unreadable",
}


def _explain(error: Exception, subject: str, words: Mapping[str, str]) -> str:
    """Says what is wrong with `subject`, unless the fault is the sandbox's."""
    if not isinstance(error, SandboxError):
        return f"{subject}{error}"
    if isinstance(error, FileError | InvalidArgumentError) or error.code in words:
        # The guest's message begins with the path, which `subject` names already.
        repeated = f"'{error.metadata.get('path')}': " if subject else ""
        return subject + words.get(error.code, error.message).removeprefix(repeated)
    return sandbox_error(error)


def _is_valid(path: str) -> bool:
    return bool(path) and "\0" not in path and path.encode(errors="replace").decode() == path


class FileTools:
    def __init__(self, sandbox: Sandbox, working_dir: str | None) -> None:
        self._sandbox = sandbox
        self._connection = sandbox._connection
        self._working_dir = working_dir

    def resolve(self, path: str) -> str:
        return posixpath.join(self._working_dir, path) if self._working_dir and path else path

    def ls(self, path: str) -> tools.LsResult:
        try:
            entries = self._sandbox._list_dir(self.resolve(path))
        except _FAILURES as error:
            return tools.LsResult(error=_explain(error, f"Path '{path}': ", _SEARCH))
        added = len(self.resolve(path)) - len(path)
        return tools.LsResult(
            entries=[
                {"path": entry.path[added:], "is_dir": entry.kind == pb.FILE_KIND_DIRECTORY}
                for entry in entries
            ]
        )

    def read(self, path: str, offset: int, limit: int) -> tools.ReadResult:
        offset, limit = normalize_read_bounds(offset, limit)
        try:
            request = pb.ReadTextRequest(
                sandbox_id=self._sandbox.id,
                path=self.resolve(path),
                offset=offset,
                limit=limit,
                cut_notice=TRUNCATION_MSG,
            )
            reply = self._connection.call("Files/ReadText", request, pb.ReadTextResponse)
            return _read_result(reply)
        except _FAILURES as error:
            return tools.ReadResult(error=_explain(error, f"File '{path}': ", _read_words(error)))

    def write(self, path: str, content: str) -> tools.WriteResult:
        try:
            self._sandbox.write_file(self.resolve(path), content)
        except _FAILURES as error:
            subject = f"Failed to write file '{path}': "
            return tools.WriteResult(error=_explain(error, subject, _TRANSFER))
        return tools.WriteResult(path=path)

    def edit(self, path: str, old: str, new: str, replace_all: bool) -> tools.EditResult:
        subject = f"Error editing file '{path}': "
        if not old:
            return tools.EditResult(error=f"{subject}old_string cannot be empty")
        try:
            count = self._sandbox.edit_file(self.resolve(path), old, new, replace_all=replace_all)
        except _FAILURES as error:
            return tools.EditResult(error=_explain(error, subject, _edit_words(error)))
        return tools.EditResult(path=path, occurrences=count)

    def delete(self, path: str) -> tools.DeleteResult:
        try:
            self._sandbox.remove(self.resolve(path), recursive=True)
        except _FAILURES as error:
            words = {**_DENIED, "FILE_NOT_FOUND": "not found"}
            return tools.DeleteResult(error=_explain(error, f"Error deleting '{path}': ", words))
        return tools.DeleteResult(path=path)

    def glob(self, pattern: str, path: str | None) -> tools.GlobResult:
        # Deep Agents roots a glob at `/`, unlike its other tools.
        root = posixpath.join("/", path or "")
        try:
            request = pb.GlobRequest(sandbox_id=self._sandbox.id, pattern=pattern, path=root)
            reply = self._connection.call("Files/Glob", request, pb.GlobResponse)
        except _FAILURES as error:
            return tools.GlobResult(error=_explain(error, f"Path '{root}': ", _search_words(error)))
        return tools.GlobResult(
            matches=[{"path": match.path, "is_dir": False} for match in reply.matches],
            truncated=bool(reply.truncation),
            truncation_reason=_TRUNCATIONS.get(reply.truncation),
        )

    def grep(
        self, pattern: str, path: str | None, glob: str | None, max_count: int | None
    ) -> tools.GrepResult:
        path = path or "."
        try:
            found = self._sandbox.grep(pattern, self.resolve(path), glob=glob, max_count=max_count)
        except _FAILURES as error:
            return tools.GrepResult(error=_explain(error, f"Path '{path}': ", _search_words(error)))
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
        results: list[SandboxError | None]
        try:
            pairs = [(self.resolve(files[index][0]), files[index][1]) for index in valid]
            results = [*self._sandbox.put_files(pairs)]
        except SandboxError as error:
            results = [error] * len(valid)
        for index, result in zip(valid, results, strict=True):
            responses[index].error = None if result is None else _explain(result, "", _TRANSFER)
        return responses

    def download(self, paths: list[str]) -> list[tools.FileDownloadResponse]:
        responses = [tools.FileDownloadResponse(path, error="invalid_path") for path in paths]
        valid = [response for response in responses if _is_valid(response.path)]
        results: list[bytes | SandboxError]
        try:
            results = [*self._sandbox.get_files(self.resolve(response.path) for response in valid)]
        except SandboxError as error:
            results = [error] * len(valid)
        for response, result in zip(valid, results, strict=True):
            if isinstance(result, bytes):
                response.content, response.error = result, None
            else:
                response.error = _explain(result, "", _TRANSFER)
        return responses


def _read_result(reply: pb.ReadTextResponse) -> tools.ReadResult:
    if reply.HasField("binary"):
        content = base64.b64encode(reply.binary).decode()
        return tools.ReadResult(file_data={"content": content, "encoding": "base64"})
    if reply.empty:
        return tools.ReadResult(file_data={"content": EMPTY_CONTENT_WARNING, "encoding": "utf-8"})
    page = read_page(reply)
    data: tools.FileData = {"content": page.text, "encoding": "utf-8"}
    if not page.start_line:
        return tools.ReadResult(file_data=data, no_lines_requested=True)
    return tools.ReadResult(
        file_data=data,
        total_lines=page.total_lines,
        start_line=page.start_line,
        end_line=page.end_line,
        next_offset=page.next_offset,
    )


def _read_words(error: Exception) -> Mapping[str, str]:
    if not isinstance(error, SandboxError):
        return _READ
    limit = error.metadata.get("limit_bytes")
    too_large = f"Binary file exceeds maximum preview size of {limit} bytes"
    return {**_READ, "FILE_TOO_LARGE": too_large, "OFFSET_OUT_OF_RANGE": error.message}


def _edit_words(error: Exception) -> Mapping[str, str]:
    count = error.metadata.get("occurrences") if isinstance(error, SandboxError) else None
    return {
        **_EDIT,
        "TEXT_NOT_FOUND": "old_string was not found. Read the file, and quote it exactly",
        "TEXT_AMBIGUOUS": f"old_string occurs multiple times ({count}). "
        "Quote more of its surroundings, or set replace_all=True",
    }


def _search_words(error: Exception) -> Mapping[str, str]:
    detail = error.message if isinstance(error, SandboxError) else ""
    return {**_SEARCH, "INVALID_PATTERN": f"invalid_pattern: {detail}"}
