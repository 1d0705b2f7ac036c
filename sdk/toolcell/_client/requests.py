"""The request that each operation builds, and that `Client` or `AsyncClient` then sends."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import ParamSpec, TypeVar

from .._shared.errors import InvalidArgumentError
from ..v1 import toolcell_pb2 as pb
from .callbacks import as_names

P = ParamSpec("P")
T = TypeVar("T")
Files = Mapping[str, bytes | str]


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
    network: Sequence[str], secrets: Sequence[str], tools: Sequence[str]
) -> pb.Grants | None:
    if not (network or secrets or tools):
        return None
    if isinstance(secrets, Mapping):
        raise InvalidArgumentError("secrets must list names. Their values stay on the server.")
    return pb.Grants(network=as_names(network), secrets=as_names(secrets), tools=as_names(tools))


def files_to_proto(files: Files | None) -> list[pb.File] | None:
    if not files:
        return None
    if not isinstance(files, Mapping) or not all(isinstance(name, str) for name in files):
        raise InvalidArgumentError('files must map names to content, as {"a.csv": b"1,2"} does.')
    return [pb.File(name=name, content=as_bytes(content)) for name, content in files.items()]
