"""Sandgate's results and errors, in the types and the words that Deep Agents expects."""

import base64
import dataclasses
from collections.abc import Mapping

from deepagents.backends import protocol as tools
from deepagents.backends.utils import EMPTY_CONTENT_WARNING

from sandgate import (
    AnnotatedResult,
    FileError,
    GlobResult,
    InvalidArgumentError,
    SandboxError,
    TextPage,
)

# How long the backend waits for a command's result after the command's timeout.
ANSWER_TIMEOUT_SECONDS = 7
_TIMED_OUT = 124
_TRUNCATIONS: dict[str | None, tools.GlobTruncationReason] = {
    "budget": "budget",
    "unreadable": "unreadable",
}

# Older releases of Deep Agents lack this field.
_MARKER_FIELD = {"preview_has_truncation_marker"} & {
    field.name for field in dataclasses.fields(tools.ExecuteOffloadResult)
}

# The words by which Deep Agents and its users know a failure, by the error's code.
_DENIED = {"FILE_PERMISSION_DENIED": "permission_denied"}
TRANSFER_WORDS = {**_DENIED, "FILE_NOT_FOUND": "file_not_found", "IS_DIRECTORY": "is_directory"}
DELETE_WORDS = {**_DENIED, "FILE_NOT_FOUND": "not found"}
SEARCH_WORDS = {
    **_DENIED,
    "FILE_NOT_FOUND": "path_not_found",
    "NOT_A_DIRECTORY": "not_a_directory",
    "INVALID_PATTERN": "invalid_pattern: {message}",
}
READ_WORDS = {
    **TRANSFER_WORDS,
    "IS_DIRECTORY": "not_a_file",
    "NOT_A_FILE": "not_a_file",
    "FILE_TOO_LARGE": "Binary file exceeds maximum preview size of {limit_bytes} bytes",
    "OFFSET_OUT_OF_RANGE": "{message}",
}
EDIT_WORDS = {
    "FILE_NOT_FOUND": "file not found",
    "FILE_PERMISSION_DENIED": "permission denied",
    "IS_DIRECTORY": "not a regular file",
    "NOT_A_FILE": "not a regular file",
    "NOT_TEXT": "not a text file",
    "TEXT_NOT_FOUND": "old_string was not found. Read the file, and quote it exactly",
    "TEXT_AMBIGUOUS": "old_string occurs multiple times ({occurrences}). "
    "Quote more of its surroundings, or set replace_all=True",
}


def explain(error: Exception, subject: str, words: Mapping[str, str]) -> str:
    """Says what is wrong with `subject`, unless the fault is the sandbox's."""
    if not isinstance(error, SandboxError):
        return f"{subject}{error}"
    if not isinstance(error, FileError | InvalidArgumentError) and error.code not in words:
        return f"Sandbox error: {error}"
    details = {"limit_bytes": "?", "occurrences": "?", **error.metadata, "message": error.message}
    text = words.get(error.code, "{message}").format_map(details)
    # The guest's message begins with the path, which `subject` names already.
    repeated = f"'{error.metadata.get('path')}': " if subject else ""
    return subject + text.removeprefix(repeated)


def glob_result(searches: list[GlobResult]) -> tools.GlobResult:
    """The matches of each search in turn, without repeats."""
    paths = dict.fromkeys(match.path for found in searches for match in found.matches)
    truncation = next((found.truncation for found in searches if found.truncation), None)
    return tools.GlobResult(
        matches=[{"path": path, "is_dir": False} for path in paths],
        truncated=truncation is not None,
        truncation_reason=_TRUNCATIONS.get(truncation),
    )


def command_result(result: AnnotatedResult, timeout: float) -> tools.ExecuteOffloadResult:
    if result.exit is None:
        return command_failure(result.error, timeout, result.text, truncated=bool(result.gaps))
    ended = result.exit
    # A preview's gap is not a loss: the file holds it.
    truncated = ended.truncated or (bool(result.gaps) and not ended.captured)
    exit_code = _TIMED_OUT if ended.timed_out else ended.exit_code
    marker = dict.fromkeys(_MARKER_FIELD, any(gap.lines for gap in result.gaps))
    response = tools.ExecuteResponse(result.text, exit_code, truncated)
    return tools.ExecuteOffloadResult(ended.captured, response, **marker)


def command_failure(
    error: Exception | None, timeout: float, output: str = "", *, truncated: bool = False
) -> tools.ExecuteOffloadResult:
    if isinstance(error, SandboxError) and error.code == "DEADLINE_EXCEEDED":
        line_end = "\n" if output and not output.endswith("\n") else ""
        note = (
            f"[The command timed out after {timeout:g} s, and the sandbox did not answer in "
            f"{ANSWER_TIMEOUT_SECONDS} s more. The command's state is unknown: it may still run.]"
        )
        response = tools.ExecuteResponse(output + line_end + note, _TIMED_OUT, truncated)
    else:
        so_far = f"\n\nOutput so far:\n{output}" if output else ""
        response = tools.ExecuteResponse(f"Sandbox error: {error}{so_far}", 1, truncated)
    return tools.ExecuteOffloadResult(False, response)


def read_result(content: TextPage | bytes) -> tools.ReadResult:
    if content == b"":
        return tools.ReadResult(file_data={"content": EMPTY_CONTENT_WARNING, "encoding": "utf-8"})
    if isinstance(content, bytes):
        encoded = base64.b64encode(content).decode()
        return tools.ReadResult(file_data={"content": encoded, "encoding": "base64"})
    data: tools.FileData = {"content": content.text, "encoding": "utf-8"}
    if not content.start_line:
        return tools.ReadResult(file_data=data, no_lines_requested=True)
    return tools.ReadResult(
        file_data=data,
        total_lines=content.total_lines,
        start_line=content.start_line,
        end_line=content.end_line,
        next_offset=content.next_offset,
    )
