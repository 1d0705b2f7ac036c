"""The Python harness: preload, fork, then load the tool as a real module and call it."""

from __future__ import annotations

import atexit
import os
import sys
from _frozen_importlib_external import SourceFileLoader, spec_from_file_location
from types import CoroutineType, ModuleType

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

import exits
import figures
import import_hooks
import json_values
import notebook
import tool_calls
import tracebacks
import typed_input
from cellkit.parent import Request, await_request, fork_children, preloads
from parameters import Parameters

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

MAX_INT_DIGITS = sys.get_int_max_str_digits()
# What multiprocessing's "spawn" calls a program that it loads by path.
LOADED_BY_PATH = "__mp_main__"

# In bytes. A script must not fail for the size of a value that it only happened to end with.
MAX_LAST_VALUE = 50_000

# Python rewrites a function's code in its first runs. In a child, that would copy its pages.
PASSES_TO_SPECIALISE = 10

DEPENDENCIES = os.environ["TOOLCELL_CELL"] + "/packages/.preload"

installed_modules = set(sys.stdlib_module_names)


class EntryPointError(Exception):
    """The source has no function to call."""


def preload() -> None:
    # A tool's own modules may have the same names as the harness's.
    del sys.path[:2]
    for file in os.listdir(os.path.dirname(__file__)):
        sys.modules.pop(file.removesuffix(".py"), None)
    for folder in filter(os.path.isdir, sys.path):
        try:  # noqa: SIM105
            installed_modules.update(file.partition(".")[0] for file in os.listdir(folder))
        except PermissionError:  # An editable install's folder, which a confined cell cannot read.
            pass
    sys.meta_path.insert(0, import_hooks.PatchOnImport)
    tool_calls.install()
    for name in preloads():
        try:
            __import__(name)
        except ImportError as error:
            sys.exit(f"cannot preload {name!r}: {error}. List it in `dependencies`.")
    if os.path.exists(DEPENDENCIES):
        with open(DEPENDENCIES) as names:
            for name in names.read().split():
                try:  # noqa: SIM105
                    __import__(name)
                except BaseException:  # The tool's own import will say why.
                    pass
    if hasattr(sys.modules.get("pydantic"), "TypeAdapter"):
        typed_input.warm_up()
    if "pandas" in sys.modules:
        for _ in range(PASSES_TO_SPECIALISE):
            warm_up_pandas(sys.modules["pandas"])


def warm_up_pandas(pandas: Any) -> None:
    """Use pandas once, since its first use imports and caches what each call would redo."""
    try:
        frame = pandas.DataFrame({"k": ["a", "b"], "n": [1, 2], "x": [0.5, 1.5]})
        numbers = pandas.DataFrame(frame.to_dict("records")).select_dtypes("number")
        grouped = frame[frame["n"] > 0].groupby("k").sum().sort_values("x")
        json_values.encode([numbers.mean(), numbers.median(), numbers.std(), grouped])
    except Exception:  # A tool's packages may have any version of it.
        pass


def prepare_child() -> None:
    # The `random` module reseeds itself after a fork; numpy does not.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    warm_up()


def warm_up() -> None:
    """In the parent, this fills Python's lazy caches. In a child, it takes page faults early."""
    scope: dict[str, Any] = {}
    exec(compile(b"def main(x):\n    return {'x': [x, 1.5]}\n", "", "exec"), scope)
    typed_input.parameter_type(scope["main"])
    Parameters(scope["main"]).whole_input({"by_name": "inferred"}, as_text=False)
    json_values.encode(scope["main"](json_values.decode(b'{"a": [1, "b"]}')))
    spec_from_file_location("tool", "/tool.py", loader=SourceFileLoader("tool", "/tool.py"))
    open(os.devnull, "rb", buffering=0).close()
    exits.has_open_files()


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
        module.__spec__ = spec_from_file_location(name, path, loader=loader)
        # Otherwise multiprocessing's "spawn" would start the harness again.
        sys.modules["__main__"] = ModuleType("__main__")
    sys.modules[name] = module
    sys.argv = [path]
    # Last for a tool, so that one named `calendar` can still import the real one.
    sys.path.insert(0 if as_main else len(sys.path), folder)
    return module


def evaluate(path: str, module: ModuleType) -> None:
    with open(path, "rb", buffering=0) as source:
        code = compile(source.read(), path, "exec", notebook.TOP_LEVEL_AWAIT, dont_inherit=True)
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


def takes_input(function: Any) -> bool:
    code = getattr(function, "__code__", None)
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


def call(request: Request) -> tuple[str, bytes]:
    function, as_text = find_entry(load(request.source), request)
    parameters = Parameters(function)
    whole_input = parameters.whole_input(request.fields, as_text)
    by_name = parameters.arguments(whole_input, decode_input(request)) if whole_input else None
    positional, named = by_name or (whole_argument(function, request, as_text), {})
    request.input = b""
    value = resolve_awaitable(function(*positional, **named))
    if as_text and not by_name and isinstance(value, str):
        return "text", json_values.utf8(value)
    sys.set_int_max_str_digits(0)
    return "value", json_values.encode(value)


def run_script(request: Request) -> None:
    module, value = new_module(request.source, as_main=True), None
    try:
        if "last_value" in request.fields:
            value = notebook.Notebook(module).run(request.source, shown_as=request.source)
        else:
            evaluate(request.source, module)
    except SystemExit:
        figures.send()
        raise
    figures.send(value)
    if value is not None:
        body = json_values.show(value)
        request.reply(
            "value", body if len(body) < MAX_LAST_VALUE else b'"(too large: print a part)"'
        )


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


def serve_session(request: Request) -> None:
    child, session = os.getpid(), notebook.Notebook.new()
    while True:
        try:
            value = session.run(request.source)
            figures.send(value)
            body = json_values.show(value)
            del value
            exits.flush()
            request.reply("value", body)
        except SystemExit:
            raise
        except BaseException as error:
            exits.flush()
            report(error, request, session.file)
        if os.getpid() != child:  # The step forked, and the next one is not for this copy.
            os._exit(0)
        request = await_request(first=False)


def serve(request: Request) -> int:
    try:
        if request.mode == "tool":
            kind, body = call(request)
            figures.send()
            request.reply(kind, body)
        elif request.script:
            run_script(request)
        elif request.mode == "inspect":
            request.reply("value", inspect(request))
        else:
            serve_session(request)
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
    return 0


if __name__ == "__main__":
    harness = sys.modules["__main__"]  # Kept alive: the tool takes its place.
    preload()
    warm_up()
    atexit._clear()
    fork_children()
    prepare_child()
    request = await_request()
    request.leave(serve(request))
