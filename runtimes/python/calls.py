"""What a child does with its request: load the tool as a real module, and call it.

A child copies a page for nearly every function that it calls, so the common path calls few.
"""

from __future__ import annotations

import atexit
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import SourceFileLoader
from types import CoroutineType, FunctionType, ModuleType

import displays
import exits
import figures
import json_values
import notebook
import previews
import return_schema
import tracebacks
import typed_input
import warm_imports
from cellkit.parent import Request
from parameters import Parameters

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

MAX_INT_DIGITS = sys.get_int_max_str_digits()
# What multiprocessing's "spawn" calls a program that it loads by path.
LOADED_BY_PATH = "__mp_main__"

# In bytes. A script must not fail for the size of a value that it only happened to end with.
MAX_LAST_VALUE = 50_000
_TOO_LARGE = b'"(too large: print a part)"'

installed_modules = set(sys.stdlib_module_names)


class EntryPointError(Exception):
    """The source has no function to call."""


def load(path: str) -> ModuleType:
    module = new_module(path, as_main=False)
    evaluate(path, module)
    return module


def new_module(path: str, as_main: bool) -> ModuleType:
    folder, _, file = path.rpartition("/")
    name = "__main__" if as_main else module_name(file)
    module = ModuleType(name)
    module.__file__ = path
    module.__loader__ = loader = SourceFileLoader(name, path)
    if name == LOADED_BY_PATH:
        sys.modules["__main__"] = module
    elif not as_main:
        module.__spec__ = spec = ModuleSpec(name, loader, origin=path)
        spec.has_location = True
        # Otherwise multiprocessing's "spawn" would start the harness again.
        sys.modules["__main__"] = ModuleType("__main__")
    sys.modules[name] = module
    sys.argv = [path]
    # Last for a tool, so that one named `calendar` can still import the real one.
    sys.path.insert(0 if as_main else len(sys.path), folder)
    return module


def evaluate(path: str, module: ModuleType) -> None:
    file = os.open(path, os.O_RDONLY)
    source = os.pread(file, os.lseek(file, 0, os.SEEK_END), 0)
    os.close(file)
    code = compile(source, path, "exec", notebook.TOP_LEVEL_AWAIT, True)
    resolve_awaitable(eval(code, module.__dict__))


def module_name(file: str) -> str:
    """The file's stem, unless importing that would find another module."""
    stem = file.rpartition(".")[0]
    taken = "." in stem or stem in installed_modules or stem in sys.modules
    return LOADED_BY_PATH if taken else stem


def resolve_awaitable(value: object) -> object:
    if not isinstance(value, CoroutineType):
        return value
    import asyncio

    return asyncio.run(value)


def find_entry(module: ModuleType, request: Request) -> tuple[Any, bool]:
    for name, input_as in request.entries:
        if callable(function := getattr(module, name, None)):
            return function, input_as == "text"
    wanted = " or ".join(f"{name}(input)" for name, _ in request.entries)
    raise EntryPointError(f"no entry point: define {wanted}, or run the source as a script")


def find_setup(module: ModuleType, request: Request) -> Any:
    if not callable(function := getattr(module, name := request.fields["setup"], None)):
        raise EntryPointError(f"no setup function: define {name}(), or leave out `setup`")
    return function


def takes_input(function: Any) -> bool:
    # A wrapper such as `functools.cache` has no code of its own.
    code = getattr(function, "__code__", None) or getattr(
        getattr(function, "__wrapped__", None), "__code__", None
    )
    star_args = 0x04
    return code is None or code.co_argcount > 0 or bool(code.co_flags & star_args)


def decode_input(request: Request) -> Any:
    # JSON integers keep every digit, however many.
    sys.set_int_max_str_digits(0)
    input = json_values.decode(request.input)
    sys.set_int_max_str_digits(MAX_INT_DIGITS)
    return input


def whole_argument(function: Any, request: Request, as_text: bool) -> list[Any]:
    if not takes_input(function):
        return []
    if hint := typed_input.parameter_type(function):
        return [typed_input.instance(hint, request.input)]
    return [request.input.decode() if as_text else decode_input(request)]


def has_one_untyped_parameter(function: Any) -> bool:
    if type(function) is not FunctionType or function.__dict__:  # It may wrap another.
        return False
    code = function.__code__
    if code.co_argcount != 1 or code.co_kwonlyargcount or getattr(function, "__annotate__", None):
        return False
    return code.co_varnames[0] not in function.__annotations__


def call(request: Request, module: ModuleType | None = None) -> tuple[str, bytes]:
    function, as_text = find_entry(module or load(request.source), request)
    by_name = None
    named: dict[str, Any] = {}
    if request.fields["by_name"] != "always" and has_one_untyped_parameter(function):
        positional = [request.input.decode() if as_text else decode_input(request)]
    else:
        parameters = Parameters(function)
        if whole_input := parameters.whole_input(request.fields, as_text):
            by_name = parameters.arguments(whole_input, decode_input(request))
        positional, named = by_name or (whole_argument(function, request, as_text), {})
    request.input = b""
    value = resolve_awaitable(function(*positional, **named))
    if as_text and not by_name and isinstance(value, str):
        return "text", json_values.utf8(value)
    sys.set_int_max_str_digits(0)
    return "value", json_values.encode(value)


def run_script(request: Request) -> None:
    module, value = new_module(request.source, as_main=True), None
    if "buffered" in request.fields:
        sys.stdout.reconfigure(write_through=False)  # type: ignore[union-attr]
    try:
        if "last_value" in request.fields:
            value = notebook.Notebook(module).run(request.source, shown_as=request.source)
        else:
            evaluate(request.source, module)
    except SystemExit:
        figures.send()
        raise
    if value is None:
        figures.send()
    else:
        request.reply(*previews.reply(value, MAX_LAST_VALUE, displays.finish(value), _TOO_LARGE))


def inspect(request: Request) -> bytes:
    from inspect import cleandoc, isroutine

    module = load(request.source)
    function, as_text = find_entry(module, request)
    uses_pydantic = "pydantic" in sys.modules
    parameters = Parameters(function)
    hint, whole_input = (
        typed_input.parameter_type(function),
        parameters.whole_input(request.fields, as_text),
    )
    if whole_input == "none" or (whole_input and not hint):
        schema = parameters.schema()
        uses_pydantic |= parameters.needs_pydantic()
    else:  # So `orders: list[Order]` has the schema of the list.
        schema, whole_input = hint and typed_input.schema(hint), None
        uses_pydantic |= bool(hint)
    docstring = (isroutine(function) and function.__doc__) or module.__doc__ or ""
    found = {
        "description": cleandoc(docstring).strip(),
        "input_schema": schema,
        "whole_input": whole_input,
        "return_schema_json": return_schema.of(function, as_text and not whole_input),
        "preload": ["pydantic"] if uses_pydantic else [],
    }
    return json_values.encode({key: value for key, value in found.items() if value})


def report(error: BaseException, request: Request, file: str) -> None:
    """The error's line is the last one in `file`."""
    try:  # noqa: SIM105
        figures.send()
    except Exception:  # The tool's own error matters more.
        pass
    message, line, text = tracebacks.describe(error, file)
    if request.script:
        os.write(2, json_values.utf8(text))
    request.fail(type(error).__name__, message, line, text)


def serve(request: Request, module: ModuleType | None = None) -> int:
    """`module` is the tool's, if its setup has loaded it."""
    try:
        if request.mode == "tool":
            kind, body = call(request, module)
            figures.send()
            # A function that runs at exit may end the process itself.
            (request.reply if atexit._ncallbacks() else request.reply_on_leaving)(kind, body)
        elif request.script:
            run_script(request)
        else:
            request.reply("value", inspect(request))
    except typed_input.InputError as error:
        request.fail("InputError", str(error), kind="invalid_input")
        return 1
    except SystemExit as stop:
        return exits.exit_code(stop)
    except MemoryError:
        request.reply("memory_limit")
        return 1
    except BaseException as error:
        report(error, request, request.source)
        return 1
    finally:
        exits.finish(request.script)
        warm_imports.report()
    return 0
