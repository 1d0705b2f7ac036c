"""A named session's operations, written once for the sync and the async client."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from .._shared.contract import FILE_CHUNK, NOT_BEGUN
from .._shared.errors import InvalidArgumentError, NotFoundError, UnavailableError
from .._shared.listings import FileInfo, SessionInfo, file_from_proto, session_from_proto
from .._shared.result import Result, result_from_proto
from .._shared.rpc import Rpc
from ..v1 import toolcell_pb2 as pb
from .callbacks import Callbacks
from .operations import Operation
from .requests import build, new_options
from .transfers import Source, Target, reading, writing

QUIET_STEP = "RunStep, as a unary call"

T = TypeVar("T")

_RESENDS = 2


class NamedSession:
    """It holds no connection and no lock: attaching twice does no harm."""

    def __init__(self, request: pb.AttachSessionRequest) -> None:
        self.name, self._request = request.name, request
        self._large_files = _take_large_files(request.open)
        self._is_attached = False

    def attach(self) -> Operation[None]:
        if self._is_attached:
            return
        yield self._rpc("AttachSession", self._request)._replace(
            needs=new_options(self._request.open)
        )
        if self._large_files:
            there = {file.path for file in (yield self._listing())}
            for path, content in self._large_files.items():
                if path not in there:
                    yield from self._put(path, content)
        self._is_attached = True

    def detach(self) -> None:
        self._is_attached = False

    def run(self, step: pb.Step, callbacks: Callbacks) -> Operation[Result]:
        yield from self.attach()
        for path, content in _take_large_files(step).items():
            yield from self._put(path, content)
        start = pb.StartStep(name=self.name, step=step, functions=callbacks.functions)
        request = pb.StepRequest(start=start)
        if callbacks.functions or step.logs:
            rpc = self._rpc("RunStep", request, result_from_proto)._replace(callbacks=callbacks)
        else:
            rpc = self._rpc(QUIET_STEP, request, lambda event: result_from_proto(event.result))
        result: Result = yield from _resending(rpc)
        return result

    def upload(self, path: str, source: Source) -> Operation[FileInfo]:
        yield from self.attach()
        return (yield from self._put(path, source))

    def download(self, path: str, target: Target) -> Operation[None]:
        yield from self.attach()
        with writing(target) as write:
            rpc = self._rpc("DownloadFile", build(_file, self.name, path))
            yield rpc._replace(watch=lambda chunk: write(chunk.content), blocks=True)

    def list_files(self) -> Operation[list[FileInfo]]:
        yield from self.attach()
        files: list[FileInfo] = yield self._listing()
        return files

    def delete_file(self, path: str) -> Operation[None]:
        yield from self.attach()
        yield self._rpc("DeleteFile", build(_file, self.name, path))

    def install(self, dependencies: Sequence[str]) -> Operation[SessionInfo]:
        if not all(isinstance(each, str) for each in dependencies):
            raise InvalidArgumentError('give each package as text: install("six", "plotly").')
        yield from self.attach()
        request = pb.InstallPackagesRequest(name=self.name, dependencies=dependencies)
        info: SessionInfo = yield self._rpc("InstallPackages", request, session_from_proto)
        return info

    def interrupt(self) -> Operation[None]:
        yield from self._without_opening("InterruptSession")

    def delete(self) -> Operation[None]:
        yield from self._without_opening("DeleteSession")
        self.detach()

    def _without_opening(self, method: str) -> Operation[None]:
        """There is no point in opening a session only to stop it."""
        try:
            yield self._rpc(method, pb.SessionName(name=self.name))
        except NotFoundError:
            if self._is_attached:
                self.detach()
                raise

    def _put(self, path: str, source: Source) -> Operation[FileInfo]:
        first = pb.FileChunk(file=build(_file, self.name, path))
        with reading(source) as chunks:
            rpc = self._rpc("UploadFile", first, file_from_proto)
            info: FileInfo = yield rpc._replace(more=chunks, blocks=True)
        return info

    def _listing(self) -> Rpc[list[FileInfo]]:
        request = pb.SessionName(name=self.name)
        return self._rpc("ListFiles", request, lambda reply: [*map(file_from_proto, reply.files)])

    def _rpc(
        self, method: str, request: Any, read: Callable[[Any], Any] = lambda _: None
    ) -> Rpc[Any]:
        return Rpc(method, request, read, session=self.name)


def _resending(rpc: Rpc[T]) -> Operation[T]:
    """A replica that stops turns away the steps that wait for their turn. By then its balancer
    sends them to another."""
    for _ in range(_RESENDS):
        try:
            return cast(T, (yield rpc))
        except UnavailableError as error:
            if str(error) != NOT_BEGUN:
                raise
    return cast(T, (yield rpc))


def _file(name: str, path: str) -> pb.SessionFile:
    return pb.SessionFile(name=name, path=path)


def _take_large_files(message: pb.OpenSession | pb.Step) -> Mapping[str, bytes]:
    """Remove the message's files if they should be streamed, and return them."""
    if message.ByteSize() <= FILE_CHUNK:
        return {}
    files = {file.name: file.content for file in message.files}
    message.ClearField("files")
    return files
