"""The client's side of a streaming call: it receives logs, and runs the app's functions for the
tool."""

import asyncio
import inspect
import json
import typing
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

from .._shared.errors import InvalidArgumentError
from ..v1 import toolcell_pb2 as pb
from .json_text import to_json

Function = Callable[[Any], object]
# The names of registered tools; or names with the app's functions, and None for a registered tool.
Tools = Sequence[str] | Mapping[str, Function | None]
OnLog = Callable[[Literal["stdout", "stderr"], str], object]


class _InvalidInput(Exception):
    """The input does not fit the type of the function's parameter."""


class Callbacks(NamedTuple):
    functions: Mapping[str, Function]
    on_log: OnLog | None

    def log(self, log: pb.Log) -> object:
        return self.on_log and self.on_log("stderr" if log.is_stderr else "stdout", log.text)

    def answer(self, call: pb.FunctionCall) -> pb.FunctionResult:
        try:
            value = self._invoke(call)
            if inspect.isawaitable(value):
                # This thread may have a loop of its own running, as in a notebook.
                with ThreadPoolExecutor(1) as thread:
                    value = thread.submit(asyncio.run, _await(value)).result()
            return _success(call, value)
        except Exception as error:
            return _failure(call, error)

    async def answer_async(self, call: pb.FunctionCall) -> pb.FunctionResult:
        try:
            if inspect.iscoroutinefunction(self.functions[call.name]):
                value = self._invoke(call)
            else:
                value = await asyncio.to_thread(self._invoke, call)
            return _success(call, await value if inspect.isawaitable(value) else value)
        except Exception as error:
            return _failure(call, error)

    def _invoke(self, call: pb.FunctionCall) -> object:
        function = self.functions[call.name]
        wanted = _parameter_type(function)
        if wanted is None:
            return function(json.loads(call.input_json))
        from pydantic import TypeAdapter, ValidationError

        try:
            input = TypeAdapter(wanted).validate_json(call.input_json)
        except ValidationError as error:
            problems = (f"/{'/'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
            raise _InvalidInput("; ".join(problems)) from None
        return function(input)


def split_tools(tools: Tools) -> tuple[list[str], dict[str, Function]]:
    """The registered tools, and the app's functions."""
    if tools == ():
        return [], {}
    given = tools if isinstance(tools, Mapping) else dict.fromkeys(as_names(tools))
    for name, function in given.items():
        if not (isinstance(name, str) and (function is None or callable(function))):
            raise InvalidArgumentError(
                'tools must be a list of names, or a mapping such as {"lookup": function}.'
            )
    functions = {name: function for name, function in given.items() if function is not None}
    return [name for name in given if name not in functions], functions


def as_names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()


def _parameter_type(function: Function) -> Any:
    try:
        first = next(iter(inspect.signature(function).parameters.values()))
        if isinstance(first.annotation, str):
            return typing.get_type_hints(function, include_extras=True).get(first.name)
    except (StopIteration, ValueError, TypeError, NameError):
        return None
    return None if first.annotation is first.empty else first.annotation


async def _await(pending: Awaitable[object]) -> object:
    return await pending


def _success(call: pb.FunctionCall, value: object) -> pb.FunctionResult:
    return pb.FunctionResult(id=call.id, value_json=to_json("its result", value))


def _failure(call: pb.FunctionCall, error: Exception) -> pb.FunctionResult:
    said = str(error).encode(errors="replace").decode()
    if isinstance(error, _InvalidInput):
        return pb.FunctionResult(id=call.id, invalid_input=said)
    return pb.FunctionResult(id=call.id, error=f"{type(error).__name__}: {said}")
