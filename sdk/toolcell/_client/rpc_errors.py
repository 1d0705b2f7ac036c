"""From a failed gRPC call to one of our errors."""

import re
from typing import Any

import grpc

from .._shared.contract import FROM_SERVICE
from .._shared.errors import (
    ERRORS_BY_CODE,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    ToolcellError,
    UnavailableError,
)

_HANDSHAKE_FAILED = (
    "(?i)failed to connect.*(handshake|ssl|tls|socket closed|reset by peer|broken pipe)"
)
_TLS_HINT = (
    ". Check that the client's `tls` fits the server: whether it has TLS at all, the CA and name "
    "of its certificate, and whether it wants a client certificate."
)


def deadline_exceeded(address: str) -> DeadlineExceededError:
    return DeadlineExceededError(
        f"the toolcell server at {address} did not answer within the client's `deadline`. "
        "Raise that, or give the call a shorter timeout."
    )


def _is_from_service(error: grpc.RpcError) -> bool:
    trailers: Any = error.trailing_metadata() or ()
    return FROM_SERVICE in list(trailers)


def was_cut_off(error: Exception) -> bool:
    """A proxy that loses its server, or its patience, may report that with any of these."""
    codes = (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)
    return (
        isinstance(error, grpc.RpcError) and error.code() in codes and not _is_from_service(error)
    )


def check_server_is_recent(error: grpc.RpcError, address: str, option: str) -> None:
    """Judge by how it refused a method that older servers lack."""
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        raise FailedPreconditionError(
            f"the server at {address} is older than this client, and would ignore `{option}`. "
            "Upgrade the server."
        ) from None
    if not _is_from_service(error):
        raise error


def from_rpc(error: grpc.RpcError, address: str) -> ToolcellError:
    code, details = error.code(), error.details() or ""
    if _is_from_service(error) and code in ERRORS_BY_CODE:
        return ERRORS_BY_CODE[code](details)
    if code is grpc.StatusCode.UNAVAILABLE:
        hint = _TLS_HINT if re.search(_HANDSHAKE_FAILED, details) else ""
        return UnavailableError(f"the toolcell server at {address} is unavailable: {details}{hint}")
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        return InvalidArgumentError(
            "the request is over the server's limits for input, source and files put together: "
            f"{details}"
        )
    if code is grpc.StatusCode.INTERNAL and details.startswith("Internal error from Core"):
        return UnavailableError(f"the call to {address} ended while its request was being sent.")
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return deadline_exceeded(address)
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return FailedPreconditionError(
            f"the server at {address} does not have this operation: {details} "
            "Check the address, and that the server is not older than this client."
        )
    # gRPC and proxies also send RESOURCE_EXHAUSTED, and from them it does not mean that nothing
    # ran.
    if code in ERRORS_BY_CODE and code is not grpc.StatusCode.RESOURCE_EXHAUSTED:
        return ERRORS_BY_CODE[code](details)
    return ToolcellError(f"{code.name} from {address}: {details}")
