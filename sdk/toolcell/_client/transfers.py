"""The app's end of an upload or a download: bytes, a path or a file object."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from .._shared.contract import FILE_CHUNK
from .._shared.errors import InvalidArgumentError, ToolcellError
from ..v1 import toolcell_pb2 as pb
from .requests import as_bytes

Target = str | os.PathLike[str] | IO[bytes]
Source = bytes | bytearray | memoryview | Target


@contextlib.contextmanager
def reading(source: Source) -> Iterator[Iterator[pb.FileChunk]]:
    """Gives the chunks. If a read fails, they stop short of `last`, so nothing is stored."""
    failures: list[Exception] = []

    def chunks(file: IO[bytes]) -> Iterator[pb.FileChunk]:
        try:
            while content := as_bytes(file.read(FILE_CHUNK)):
                yield pb.FileChunk(content=content)
            yield pb.FileChunk(last=True)
        except Exception as error:  # gRPC would only log it.
            failures.append(error)

    with _opened(source) as file:
        try:
            yield chunks(file)
        except ToolcellError:
            if failures:
                raise failures[0] from None
            raise


@contextlib.contextmanager
def writing(target: Target) -> Iterator[Callable[[bytes], object]]:
    """Gives the function that writes. A path gets the whole file, or stays as it was."""
    if not isinstance(target, str | os.PathLike):
        if not hasattr(target, "write"):
            raise InvalidArgumentError(
                f"`to` must be a path or a file object, not {type(target).__name__}."
            )
        yield target.write
    elif os.path.exists(target) and not os.path.isfile(target):  # Such as a pipe.
        with open(target, "wb") as file:
            yield file.write
    else:
        path = Path(target).resolve()
        partial = path.with_name(f".toolcell-{os.urandom(8).hex()}.part")
        try:
            with partial.open("xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    partial.chmod(path.stat().st_mode & 0o777)
                yield file.write
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _opened(source: Source) -> contextlib.AbstractContextManager[IO[bytes]]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        try:
            return open(source, "rb")
        except OSError as error:
            hint = " To upload text, pass text.encode()." if isinstance(source, str) else ""
            raise InvalidArgumentError(
                f"cannot read the file {os.fspath(source)[:200]!r}: {error.strerror}.{hint}"
            ) from None
    if not hasattr(source, "read"):
        raise InvalidArgumentError(
            f"an upload must be bytes, a path or a file object, not {type(source).__name__}."
        )
    return contextlib.nullcontext(source)
