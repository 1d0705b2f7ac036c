"""deepagents' sandbox protocol, on a cell."""

from importlib import import_module
from typing import Any

from .._client.client import Client
from .._shared.errors import InvalidArgumentError
from .._utils.extras import require
from ._cell import Cell, FileError, where_to_write

try:
    protocol: Any = import_module("deepagents.backends.protocol")
    _Protocol: Any = protocol.SandboxBackendProtocol
    _BaseSandbox: Any = import_module("deepagents.backends.sandbox").BaseSandbox
except ModuleNotFoundError:  # Making a sandbox says what to install.
    _Protocol = _BaseSandbox = object


class ToolcellSandbox(_Protocol):  # type: ignore[misc]
    """A `backend` for `create_deep_agent`, in the Python session called `name`.

    Its first use opens the session, or attaches to it. `options` are those of `Client.session`.
    The protocol's async methods run these in a thread.
    """

    def __init__(self, client: Client, name: str, **options: Any) -> None:
        require("deepagents.backends.sandbox", "deepagents", "ToolcellSandbox")
        if not isinstance(client, Client):
            raise InvalidArgumentError(
                f"client must be a toolcell.Client, not {type(client).__name__}. "
                "That serves async agents too."
            )
        self.session = client.session("python", name=name or "", **options)
        self._name, self._cell = name, Cell(self.session)
        self._tools = _FileTools(self._cell)

    @property
    def id(self) -> str:
        return self._name

    def execute(self, command: str, *, timeout: float | None = None) -> Any:
        """Runs a command in a new Bash. With no `timeout`, or 0, the session's applies."""
        return protocol.ExecuteResponse(*self._cell.run(command, timeout or None))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[Any]:
        return self._tools.upload_files(files)

    def download_files(self, paths: list[str]) -> list[Any]:
        return self._tools.download_files(paths)

    def ls(self, path: str) -> Any:
        return self._use("ls", "path", path)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> Any:
        return self._use("read", "file_path", file_path, offset=offset, limit=limit)

    def write(self, file_path: str, content: str) -> Any:
        return self._use("write", "file_path", file_path, content=content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> Any:
        change = {"old_string": old_string, "new_string": new_string, "replace_all": replace_all}
        return self._use("edit", "file_path", file_path, **change)

    def delete(self, file_path: str) -> Any:
        """Deletes a file or a folder. `session.delete()` deletes the sandbox."""
        return self._use("delete", "file_path", file_path)

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, **options: Any
    ) -> Any:
        return self._use("grep", "path", path or "/", pattern=pattern, glob=glob, **options)

    def glob(self, pattern: str, path: str | None = None) -> Any:
        return self._use("glob", "path", path or "/", pattern=pattern)

    def _use(self, tool: str, parameter: str, path: str, /, **arguments: Any) -> Any:
        try:
            arguments[parameter] = self._cell.real_path(path)
            result = getattr(self._tools, tool)(**arguments)
        except FileError as error:
            result = getattr(protocol, f"{tool.title()}Result")(error=f"Path {path!r}: {error}")
        if result.error:
            hints = [*where_to_write(result.error), *self._cell.notices()]
            result.error = "\n".join([result.error, *hints])
        return result


class _FileTools(_BaseSandbox):  # type: ignore[misc]
    """deepagents' own file tools. They parse what their commands print, so it has no notices."""

    id = "file tools"

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    def execute(self, command: str, *, timeout: float | None = None) -> Any:
        code, output = self._cell.capture(command)
        if code and command.startswith("python3"):  # `ls` would report an empty folder.
            raise FileError(output.strip().rpartition("\n")[2] or f"exit code {code}")
        return protocol.ExecuteResponse(output, code)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[Any]:
        responses = [protocol.FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            try:
                self._cell.upload(_absolute(path), content)
            except FileError as error:
                response.error = str(error)
        return responses

    def download_files(self, paths: list[str]) -> list[Any]:
        responses = [protocol.FileDownloadResponse(path) for path in paths]
        for response in responses:
            try:
                response.content = self._cell.download(_absolute(response.path))
            except FileError as error:
                response.error = str(error)
        return responses


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise FileError("invalid_path")
    return path
