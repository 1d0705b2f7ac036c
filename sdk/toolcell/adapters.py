"""A server's tools, for the framework that you already have."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from ._agents.tools.code_tool import CodeTool
from ._agents.tools.formatting import MAX_RESULT_CHARACTERS, truncate_middle
from ._agents.types.core import Agent
from ._agents.types.results import ToolResult
from ._agents.types.validation import as_list
from ._client.client import Client
from ._executor import Executor
from ._models.wire import anthropic_tools, openai_tools, real_name, responses_tools, wire_name
from ._shared.errors import InvalidArgumentError
from ._utils.concurrency import block_on, maybe_await
from ._utils.extras import require

__all__ = ["ServerTools"]


class ServerTools:
    """The tools that a server has now: all, or those in `names`.

    A tool's failure becomes text for the model. A server that is down raises `UnavailableError`.
    `on_result` sees each whole result, with its files.
    """

    def __init__(
        self,
        client: Client,
        names: Iterable[str] | None = None,
        *,
        on_result: Callable[[ToolResult], object] | None = None,
    ) -> None:
        if not isinstance(client, Client):
            raise InvalidArgumentError(
                f"ServerTools takes a Client, and serves async code with it too, not {client!r}."
            )
        listed = (
            client.list_tools() if names is None else map(client.get_tool, as_list("names", names))
        )
        self._tools = [CodeTool.from_server(info) for info in listed]
        # A model can reach these tools, and no others of the server's.
        self._holder = Agent("app", "none", tools=self._tools)
        self._executor, self._on_result = Executor(client), on_result

    def for_openai(self, *, strict: bool = True) -> list[Any]:
        """The `tools` of a Chat Completions request."""
        return openai_tools(self._tools, strict)

    def for_openai_responses(self, *, strict: bool = True) -> list[Any]:
        """The `tools` of a Responses request."""
        return responses_tools(self._tools, strict)

    def for_anthropic(self, *, strict: bool = True) -> list[Any]:
        """The `tools` of a Messages request."""
        return anthropic_tools(self._tools, strict)

    def dispatch(self, call: object) -> Any:
        """Run a call in any of those three formats, as the library's object or as a dict.

        It returns the message, item or block to send back.
        """
        return block_on(self.dispatch_async(call))

    async def dispatch_async(self, call: object) -> Any:
        given: Any = call.model_dump() if hasattr(call, "model_dump") else call
        match given if isinstance(given, Mapping) else None:
            case {"type": "tool_use", "id": id, "name": name, "input": arguments}:
                result = await self._call(name, arguments)
                block = {"type": "tool_result", "tool_use_id": id, "is_error": not result.ok}
                return block | {"content": _text(result)}
            case {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}:
                output = _text(await self._call(name, arguments))
                return {"type": "function_call_output", "call_id": id, "output": output}
            case {"id": id, "function": {"name": name, "arguments": arguments}}:
                content = _text(await self._call(name, arguments))
                return {"role": "tool", "tool_call_id": id, "content": content}
        raise InvalidArgumentError(
            "dispatch takes one of a message's tool_calls, a function_call item or a tool_use "
            f"block, not {str(call)[:200]}."
        )

    def for_langchain(self) -> list[Any]:
        """LangChain tools. A `ToolMessage`'s artifact is the whole `ToolResult`."""
        library = require("langchain_core.tools", "langchain", "the LangChain adapter")
        call = self._call

        # StructuredTool is not used, because it reserves the argument names `config` and
        # `run_manager`.
        class ToolcellTool(library.BaseTool):  # type: ignore[name-defined,misc]
            def _run(self, /, **arguments: Any) -> tuple[str, ToolResult]:
                return block_on(self._arun(**arguments))

            async def _arun(self, /, **arguments: Any) -> tuple[str, ToolResult]:
                result = await call(self.name, arguments)
                if not result.ok:
                    raise library.ToolException(_text(result))
                return _text(result), result

        return [
            ToolcellTool(
                name=wire_name(tool.name),
                description=tool.description,
                args_schema=dict(tool.parameters),
                response_format="content_and_artifact",
                handle_tool_error=True,
            )
            for tool in self._tools
        ]

    def for_pydantic_ai(self) -> list[Any]:
        """The `tools` of a pydantic-ai `Agent`."""
        library = require("pydantic_ai", "pydantic-ai", "the pydantic-ai adapter")

        def function_for(name: str) -> Callable[..., Awaitable[str]]:
            async def function(**arguments: Any) -> str:
                return _text(await self._call(name, arguments))

            return function

        return [
            library.Tool.from_schema(
                function_for(tool.name), wire_name(tool.name), tool.description, tool.parameters
            )
            for tool in self._tools
        ]

    async def _call(self, name: str, arguments: Any) -> ToolResult:
        name = real_name(name, self._tools)
        result = await self._executor.call_tool(name, arguments, agent=self._holder)
        if self._on_result:
            await maybe_await(self._on_result(result))
        return result


def _text(result: ToolResult) -> str:
    return truncate_middle(result.content, MAX_RESULT_CHARACTERS)
