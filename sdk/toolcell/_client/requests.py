"""The request that each operation builds, and that `Client` or `AsyncClient` then sends."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import ParamSpec, TypeVar

from .._shared.errors import FailedPreconditionError, InvalidArgumentError
from .._shared.units import parse_version
from ..v1 import toolcell_pb2 as pb
from .callbacks import as_names

P = ParamSpec("P")
T = TypeVar("T")
Versioned = TypeVar("Versioned", pb.Result, pb.Tool)
Files = Mapping[str, bytes | str]
Mounts = Mapping[str, str | os.PathLike[str]]


def build(operation: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        return operation(*args, **kwargs)
    except UnicodeError as error:
        raise InvalidArgumentError(
            f"the request holds text that is not Unicode: {error}."
        ) from None
    except TypeError:
        # protobuf does not say which field it refused.
        signature = inspect.signature(operation)
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            if signature.parameters[name].annotation is str and not isinstance(value, str):
                raise InvalidArgumentError(
                    f"{name} must be text, not {type(value).__name__}."
                ) from None
        raise


def as_bytes(content: bytes | str) -> bytes:
    if not isinstance(content, str | bytes | bytearray | memoryview):
        raise InvalidArgumentError(
            f"files and stdin must be bytes or text, not {type(content).__name__}."
        )
    return content.encode() if isinstance(content, str) else bytes(content)


def grants_to_proto(
    network: Sequence[str], secrets: Sequence[str], tools: Sequence[str], mounts: Mounts | None
) -> pb.Grants | None:
    if not (network or secrets or tools or mounts):
        return None
    if isinstance(secrets, Mapping):
        raise InvalidArgumentError("secrets must list names. Their values stay on the server.")
    return pb.Grants(
        network=as_names(network),
        secrets=as_names(secrets),
        tools=as_names(tools),
        mounts=_mounts_to_proto(mounts or {}),
    )


def _mounts_to_proto(mounts: Mounts) -> dict[str, str]:
    if not isinstance(mounts, Mapping) or not all(
        isinstance(path, str | os.PathLike) for pair in mounts.items() for path in pair
    ):
        raise InvalidArgumentError(
            "mounts must map paths in the sandbox to folders on the server, as "
            '{"/data": "/srv/models"} does.'
        )
    return {os.fspath(inside): os.fspath(outside) for inside, outside in mounts.items()}


def version_to_proto(version: int | None) -> int | None:
    return None if version is None else parse_version(version)


def of_version(version: int, reply: Versioned) -> Versioned:
    """Behind a load balancer, an older replica may answer although a newer one was checked."""
    if reply.version != version:
        raise FailedPreconditionError(
            f"version {version} was asked for, but a replica that is older than this client "
            "answered with the tool's current version. Upgrade every replica."
        )
    return reply


def new_options(request: pb.ExecuteRequest | pb.RunRequest | pb.OpenSession) -> str:
    """For `Rpc.needs`."""
    return "mounts" if request.HasField("grants") and request.grants.mounts else ""


def files_to_proto(files: Files | None) -> list[pb.File] | None:
    if not files:
        return None
    if not isinstance(files, Mapping) or not all(isinstance(name, str) for name in files):
        raise InvalidArgumentError('files must map names to content, as {"a.csv": b"1,2"} does.')
    return [pb.File(name=name, content=as_bytes(content)) for name, content in files.items()]
