"""What the package raises. docs/errors.md explains each `code`."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from typing import Any


class SandboxError(Exception):
    """The base of every error.

    `code` is a stable reason such as `NAME_IN_USE`, `metadata` holds its details, and
    `request_id` names the call in the controller's logs, if it got that far.
    """

    def __init__(
        self,
        message: str,
        code: str = "UNKNOWN",
        metadata: Mapping[str, str] | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.metadata = dict(metadata or {})
        self.request_id = request_id

    def __str__(self) -> str:
        return f"{self.message} (request {self.request_id})" if self.request_id else self.message


class ConfigError(SandboxError):
    """The client's configuration is missing or wrong."""


class UnavailableError(SandboxError):
    """The controller, the engine or the guest did not answer, even when asked again."""


class AuthenticationError(SandboxError):
    """A certificate or a token was refused."""


class PermissionDeniedError(SandboxError):
    """The policy or the token does not allow the call."""


class UserNotAllowedError(PermissionDeniedError):
    """The call names a user that the sandbox's profile, or the token, does not allow."""

    @property
    def user(self) -> str:
        return self.metadata.get("user", "")


class QuotaExceededError(SandboxError):
    """The caller has as many sandboxes or snapshots as the policy allows."""


class InvalidArgumentError(SandboxError, ValueError):
    """A value is wrong, or past a fixed limit."""


class SandboxNotFoundError(SandboxError):
    """The sandbox is gone, or is another owner's."""


class ImageNotFoundError(SandboxError):
    """The image is missing and could not be pulled."""

    @property
    def image(self) -> str:
        return self.metadata.get("image", "")


class BuildError(SandboxError):
    """A step of a build failed, or the build ran out of time. The message has its last output."""

    @property
    def step(self) -> str:
        """The Dockerfile's instruction. Empty if none had begun."""
        return self.metadata.get("step", "")


class NameInUseError(SandboxError):
    """The caller already has a sandbox of this name."""

    @property
    def name(self) -> str:
        return self.metadata.get("name", "")


class ReuseError(SandboxError):
    """A sandbox exists, and cannot be used as it is.

    From `get_or_create`, `sandbox` is the `Sandbox` or `AsyncSandbox`, to start or destroy. That
    is None if Sandgate did not create the container, if the caller may not inspect it, and after
    pickling.
    """

    sandbox: Any = None

    @property
    def name(self) -> str:
        return self.metadata.get("name", "")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {**vars(self), "sandbox": None}


class SpecMismatchError(ReuseError):
    """The sandbox of this name is not what the spec asks for."""

    @property
    def reason(self) -> str:
        """`not_created_by_library`, `different_spec`, `drifted` or `image_changed`."""
        return self.metadata.get("mismatch", "")

    @property
    def fields(self) -> tuple[str, ...]:
        """The spec's fields that differ."""
        return tuple(filter(None, self.metadata.get("fields", "").split(",")))


class NotRunningError(ReuseError):
    """The sandbox does not run."""

    @property
    def status(self) -> str:
        return self.metadata.get("status", "")

    @property
    def stop_reason(self) -> str | None:
        return self.metadata.get("stop_reason")


class NotReadyError(SandboxError):
    """An entrypoint exited, or `ready` did not succeed in time. The message has the last output."""

    @property
    def service(self) -> str | None:
        """None if it is the sandbox's own."""
        return self.metadata.get("service")


class FileError(SandboxError):
    """A path, in the sandbox or on this machine, could not be read or written."""

    @property
    def path(self) -> str:
        return self.metadata.get("path", "")


class TransferError(FileError):
    """Some entries of a tree failed, and the others arrived. `code` and `path` are the first's."""

    failures: tuple[FileError, ...] = ()


_CODES: dict[type[SandboxError], str] = {
    ConfigError: "INVALID_CONFIG",
    UnavailableError: "UNAVAILABLE DEADLINE_EXCEEDED OVERLOADED ENGINE_UNAVAILABLE "
    "GUEST_UNREACHABLE NODE_LOST SHUTTING_DOWN REVOCATIONS_UNREADABLE",
    AuthenticationError: "UNAUTHENTICATED INVALID_TOKEN",
    PermissionDeniedError: "CAPABILITY_MISSING POLICY_DENIED",
    UserNotAllowedError: "USER_NOT_ALLOWED",
    QuotaExceededError: "QUOTA_EXCEEDED",
    InvalidArgumentError: "INVALID_ARGUMENT INVALID_PATTERN LIMIT_EXCEEDED",
    SandboxNotFoundError: "SANDBOX_NOT_FOUND",
    ImageNotFoundError: "IMAGE_NOT_FOUND",
    BuildError: "BUILD_FAILED BUILD_TIMED_OUT",
    NameInUseError: "NAME_IN_USE",
    SpecMismatchError: "SPEC_MISMATCH",
    NotRunningError: "SANDBOX_NOT_RUNNING",
    NotReadyError: "NOT_READY",
    FileError: "FILE_NOT_FOUND FILE_PERMISSION_DENIED IS_DIRECTORY NOT_A_DIRECTORY NOT_A_FILE "
    "NOT_TEXT FILE_TOO_LARGE NO_SPACE FILE_IO TEXT_NOT_FOUND TEXT_AMBIGUOUS",
}
_CLASSES = {code: cls for cls, codes in _CODES.items() for code in codes.split()}

_ERRNO_CODES = {
    errno.ENOENT: "FILE_NOT_FOUND",
    errno.EACCES: "FILE_PERMISSION_DENIED",
    errno.EPERM: "FILE_PERMISSION_DENIED",
    errno.EISDIR: "IS_DIRECTORY",
    errno.ENOTDIR: "NOT_A_DIRECTORY",
    errno.ENOSPC: "NO_SPACE",
}


def error_for(
    code: str,
    message: str,
    metadata: Mapping[str, str] | None = None,
    request_id: str | None = None,
) -> SandboxError:
    if code == "NO_SPACE" and "disk" in (metadata or {}):
        # The full disk is the engine's or the controller's, so no path is at fault.
        return SandboxError(message, code, metadata, request_id)
    return _CLASSES.get(code, SandboxError)(message, code, metadata, request_id)


def invalid(field: str, problem: str) -> SandboxError:
    return error_for("INVALID_ARGUMENT", f"{field}: {problem}", {"field": field})


@contextlib.contextmanager
def local_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns an OSError on this machine into a FileError for `path`."""
    try:
        yield
    except OSError as error:
        name, code = os.fspath(path), _ERRNO_CODES.get(error.errno or 0, "FILE_IO")
        message = f"{name!r} on this machine: {error.strerror or error}"
        raise FileError(message, code, {"path": name}) from error


def raise_failures(failures: list[FileError]) -> None:
    if failures:
        first = failures[0]
        more = f" (and {len(failures) - 1} more; see `failures`)" if len(failures) > 1 else ""
        error = TransferError(first.message + more, first.code, first.metadata)
        error.failures = tuple(failures)
        raise error
