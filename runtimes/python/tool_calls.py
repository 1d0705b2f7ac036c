"""The built-ins `call_tool` and `ToolError`, and `tools` for code that may call some."""

import builtins
import json
import os
import sys
from _frozen_importlib import ModuleSpec
from types import FrameType

import json_values
from cellkit import parent

_ASYNC = 0x80 | 0x200  # The flags of a coroutine's code, and of an async generator's.


class ToolError(Exception):
    """A tool that this one called has failed, or could not be called."""

    __module__ = "builtins"  # Where tracebacks and `pickle` should say that it is.

    def __init__(self, status: str, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    def __str__(self) -> str:
        return self.message


def call_tool(name: str, input: object = None) -> object:
    """Returns the value of another tool, or raises ToolError."""
    return _call(name, input, sys._getframe().f_back)


def _call(name: str, input: object, caller: FrameType | None) -> object:
    if not isinstance(name, str):
        raise TypeError(f"call_tool takes a tool's name first, and got a {type(name).__name__}")
    try:
        text = json_values.encode(input)
    except json_values.ResultError as error:
        raise TypeError(str(error).replace("the result", f"the input for {name!r}", 1)) from None
    if caller and _awaits_result(caller):
        import asyncio

        return asyncio.to_thread(_send, name, text)
    return _send(name, text)


def _awaits_result(caller: FrameType) -> bool:
    """Models write `await tools.x()`, which would otherwise have its effects and then fail."""
    if not caller.f_code.co_flags & _ASYNC:
        return False
    from opcode import opmap

    # An instruction is two bytes, and zeros for its caches follow it.
    return caller.f_code.co_code[caller.f_lasti + 2 :].lstrip(b"\0")[0] == opmap["GET_AWAITABLE"]


def _send(name: str, text: bytes) -> object:
    kind, body = parent.call_tool(name, text)
    if kind != "value":
        raise ToolError(kind, body.decode(errors="replace"))
    return json.loads(body)


class Tools:
    """Call a tool as `tools.NAME(field=value)`, or as `tools.NAME(input)`."""

    __slots__ = ("__path",)
    ToolError = ToolError  # Models import it from here.

    def __init__(self, *path: str) -> None:
        self.__path = path

    def __getattr__(self, name: str) -> "Tools":
        if name.startswith("_") and name.endswith("_"):  # Python or IPython looks for a hook.
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> "Tools":
        if not isinstance(name, str):  # Or iterating would never end.
            raise TypeError(f"{self!r} is not a list or a result. Call a tool by its name.")
        return Tools(*self.__path, name)

    def __call__(self, /, *whole: object, **fields: object) -> object:
        if len(whole) + bool(fields) > 1:
            raise TypeError(f"{self!r} takes its arguments by name, as in (field=value)")
        input = whole[0] if whole else fields or None
        return _call(".".join(self.__path), input, sys._getframe().f_back)

    def __repr__(self) -> str:
        return ".".join(["tools", *self.__path])

    def __reduce__(self) -> tuple[object, ...]:
        """A session saves `price = tools.shop.price` by its name."""
        return eval, ("tools" + "".join(f"[{name!r}]" for name in self.__path), {})


class ImportableTools:
    """Models also write `import tools`. A real module of that name comes first."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "tools" else None  # type: ignore[arg-type]

    def create_module(self, _: object) -> Tools:
        return Tools()

    def exec_module(self, _: object) -> None:
        pass


def install() -> None:
    if os.environ.get("TOOLCELL_CALLS_TOOLS"):
        vars(builtins)["tools"] = Tools()
        sys.meta_path.append(ImportableTools())
    call_tool.__module__ = "builtins"
    vars(builtins).update(call_tool=call_tool, ToolError=ToolError)
