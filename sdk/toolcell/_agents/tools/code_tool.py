"""A tool that runs in the sandbox."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

from ..._client.client import AnyClient, AsyncClient, async_client_for
from ..._client.requests import Mounts, version_to_proto
from ..._shared.errors import InvalidArgumentError
from ..._shared.limits import Limits
from ..._shared.listings import ToolInfo
from ..._shared.result import Result
from ..._shared.text import decode_text
from ..types.core import RunContext, Tool, ToolOptions, ToolRequest, run_services
from ..types.languages import language_key
from ..types.runners import call_runner, server_errors_end_run
from ..types.schemas import Validator, as_parameters


class SandboxOptions(ToolOptions, total=False):
    """The options of every tool, plus those that are passed on to the client."""

    limits: Limits | None
    files: Mapping[str, bytes | str]
    preload: Sequence[str]
    dependencies: Sequence[str]
    network: Sequence[str]
    mounts: Mounts
    secrets: Sequence[str]


class CodeOptions(SandboxOptions, total=False):
    entry: str
    input_as: str
    tools: Sequence[str] | Mapping[str, Any]


def take_sandbox_options(options: Any, kind: Any) -> dict[str, Any]:
    """Remove the options that are meant for the client, and return them."""
    if "setup" in options:
        raise InvalidArgumentError(
            "only a registered tool can have `setup`. Register it with client.register_tool(), "
            "and use CodeTool.from_server()."
        )
    names = kind.__optional_keys__ - ToolOptions.__optional_keys__
    return {name: options.pop(name) for name in names if name in options}


def log_option(runner: object, request: ToolRequest | None) -> dict[str, Any]:
    """The option that streams a call's output. An app's own runner may not take it."""
    return {"on_log": request.on_log} if request and isinstance(runner, AsyncClient) else {}


class CodeTool(Tool):
    """Source in any language. `input` is a pydantic model, another type, or a JSON Schema.

    With no `input`, the model may send any object, and has only the description to go by.
    """

    def __init__(
        self,
        name: str,
        language: str,
        source: str,
        *,
        description: str = "",
        input: Any = None,
        **options: Unpack[CodeOptions],
    ) -> None:
        self._sandbox = take_sandbox_options(options, CodeOptions)
        rest: Any = options
        super().__init__(name, description, **rest)
        for what, text in {"language": language, "source": source}.items():
            if not isinstance(text, str) or not (text.strip() or isinstance(self, _ServerTool)):
                raise InvalidArgumentError(f'tool "{name}": {what} must be text, not {text!r}.')
        self.language, self.source = language_key(language), source
        self._shape = None if input is None else Validator(input, f'the input of tool "{name}"')
        self._takes, self._gives = self._shape.schema if self._shape else None, None
        self.parameters, self._wrapped = as_parameters(self._takes)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        name: str = "",
        language: str = "",
        description: str = "",
        input: Any = None,
        **options: Unpack[CodeOptions],
    ) -> Self:
        """The name is the file's stem, and the language its extension, unless they are given."""
        file = Path(path)
        try:
            source = decode_text(file.read_bytes(), file)
        except OSError as error:
            raise InvalidArgumentError(
                f"cannot read {file.absolute()}: {error.strerror}."
            ) from None
        if not (language := language or file.suffix):
            raise InvalidArgumentError(f"{file} has no extension. Give its `language`.")
        return cls(
            name or file.stem, language, source, description=description, input=input, **options
        )

    @staticmethod
    def from_server(
        name: str | ToolInfo,
        *,
        client: AnyClient | None = None,
        version: int | None = None,
        description: str = "",
        input: Any = None,
        limits: Limits | None = None,
        files: Mapping[str, bytes | str] | None = None,
        tools: Mapping[str, Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> "CodeTool":
        """A tool that is registered on a server: the executor's, unless `client` is given.

        The description and schema come from the server, unless they are given here. Each call runs
        the version that is current then, unless `version` is given.
        """
        plain = name if isinstance(name, str) else name.name
        made = _ServerTool(plain, "", "", description=description, input=input, **options)
        made._sandbox = {"limits": limits, "files": files or {}, "tools": tools}
        made._client = client
        if version := version_to_proto(version):
            made._sandbox["version"] = version
        if isinstance(name, str) or version not in (None, name.version):
            return made
        return made._with_info(name)

    def check(self, arguments: dict[str, Any]) -> Any:
        if self._wrapped and "input" not in arguments:
            raise ValueError("input: Field required")
        value = arguments["input"] if self._wrapped else arguments
        return self._shape.plain(value) if self._shape else value

    def _schemas_for_code(self) -> tuple[Any, Any]:
        return self._takes, self._gives

    def _arguments_from_code(self, input: Any) -> Any:
        """Code may give an input that is not an object as it is, or as a model must."""
        if not self._wrapped:
            return super()._arguments_from_code(input)
        return input if isinstance(input, dict) and [*input] == ["input"] else {"input": input}

    def _options(self, runner: object, request: ToolRequest) -> dict[str, Any]:
        files = {**self._sandbox.get("files", {}), **request.files}
        return self._sandbox | {"files": files} | log_option(runner, request)

    async def prepare(self, context: RunContext) -> Tool:
        # Fail now if there is no client, before any tokens are spent.
        await run_services(context).runners.runner(self.language, self.name)
        return self

    async def call(self, arguments: Any, request: ToolRequest) -> Result:
        runner = await run_services(request.context).runners.runner(self.language, self.name)
        options = self._options(runner, request)
        return await call_runner(
            runner, "execute", self.language, self.source, arguments, name=self.name, **options
        )


class _ServerTool(CodeTool):
    _client: AnyClient | None = None

    def _with_info(self, info: ToolInfo) -> "_ServerTool":
        made = copy.copy(self)
        made.language, made.description = info.language, self.description or info.description
        if self._shape is None:  # The server checks the input.
            made._takes = info.input_schema
            made.parameters, made._wrapped = as_parameters(info.input_schema)
        made._gives = info.output_schema or info.return_schema
        return made

    async def _server(self, context: RunContext) -> Any:
        if self._client:
            return await async_client_for(self._client)
        return await run_services(context).runners.client(self.name)

    async def prepare(self, context: RunContext) -> Tool:
        if self.language:
            return self
        with server_errors_end_run():
            server, version = await self._server(context), self._sandbox.get("version")
            return self._with_info(await server.get_tool(self.name, version=version))

    async def call(self, arguments: Any, request: ToolRequest) -> Result:
        server = await self._server(request.context)
        options = self._options(server, request)
        return await call_runner(server, "call", self.name, arguments, **options)
