"""The exception hierarchy. Each service failure is named after its gRPC status."""

from collections.abc import Sequence
from typing import Any, ClassVar

import grpc


def sentence(text: object) -> str:
    """End the text with exactly one full stop, unless it ends with "?" or "!"."""
    said = str(text).rstrip(".")
    return said if said.endswith(("?", "!")) else f"{said}."


class ToolcellError(Exception):
    """The base of every error that toolcell raises."""

    _code: ClassVar[grpc.StatusCode] = grpc.StatusCode.INTERNAL
    # If this cut a batch off: each item's Result, or None for an item that did not finish.
    results: Sequence[Any] = ()


class InvalidArgumentError(ToolcellError, ValueError):
    """The request is malformed, or over a size limit."""

    _code = grpc.StatusCode.INVALID_ARGUMENT


class NotFoundError(ToolcellError):
    """There is no such tool, version, language, session, file or call."""

    _code = grpc.StatusCode.NOT_FOUND


class AlreadyExistsError(ToolcellError):
    """A tool of that name is registered."""

    _code = grpc.StatusCode.ALREADY_EXISTS


class FailedPreconditionError(ToolcellError):
    """Something that the call needs, such as its interpreter, is missing or broken."""

    _code = grpc.StatusCode.FAILED_PRECONDITION


class ResourceExhaustedError(ToolcellError):
    """The server's queue is full. Nothing ran, so it is safe to try again."""

    _code = grpc.StatusCode.RESOURCE_EXHAUSTED


class UnauthenticatedError(ToolcellError):
    """The server did not accept the caller's credentials."""

    _code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDeniedError(ToolcellError):
    """The operator has not allowed this."""

    _code = grpc.StatusCode.PERMISSION_DENIED


class UnavailableError(ToolcellError):
    """The server cannot be reached, is stopping, or cannot make a sandbox."""

    _code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceededError(ToolcellError):
    """The client's deadline passed before the reply came. The tool is killed."""

    _code = grpc.StatusCode.DEADLINE_EXCEEDED


ERRORS_BY_CODE = {
    error._code: error for error in ToolcellError.__subclasses__() if "_code" in vars(error)
}
