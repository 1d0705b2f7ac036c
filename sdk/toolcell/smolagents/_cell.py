"""Runs an agent's steps inside the cell. The app sends this file there, with `_values.py`."""

import ast
import builtins
import contextlib
import json
import math
import symtable
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from ._values import Encoder, TransferError, decode

# A message goes in parts, so that it may be larger than the server's `max_input`.
PART = 1 << 20
# smolagents only shows a step's value to the model, so a large one is not worth sending.
_MAX_VALUE = 1 << 20
_MAX_TEXT = 50_000
# smolagents' own executor offers these without an import.
_MATH: tuple[str, ...] = ("ceil", "floor", "log", "exp", "sqrt", "degrees", "radians")
_MATH += ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")
_KEEP = "_smolagents_keep"
_GIVEN = "_smolagents_given"  # A variable, so that it is saved with the session.

_asking = threading.Lock()


class _FinalAnswer(BaseException):
    """Ends the step. The app has kept the answer."""


class _Encoder(Encoder):
    def other(self, value: Any) -> Any:
        if hasattr(type(value), "_smolagents_record"):
            return ["record", value._smolagents_record, vars(value)]
        return super().other(value)


def _record(key: str, name: str, fields: dict[str, object]) -> object:
    """Stands for one of the app's dataclasses or pydantic models."""
    members = {"_smolagents_record": key, "__module__": "__main__"}
    record = type(name, (types.SimpleNamespace,), members)()
    vars(record).update(fields)
    return record


def _ask(*request: object) -> Any:
    call_tool = vars(builtins)["call_tool"]
    text = json.dumps(request)
    with _asking:
        for at in range(0, len(text), PART):
            has_more = at + PART < len(text)
            part, more = call_tool("smolagents", [at, text[at : at + PART], has_more])
        parts = [part]
        while more:
            part, more = call_tool("smolagents", None)
            parts.append(part)
    return json.loads("".join(parts))


def _tool(name: str) -> Callable[..., object]:
    def call(*args: object, **kwargs: object) -> object:
        kind, *body = _ask("call", name, _Encoder().encode((args, kwargs)))
        if kind == "final":
            raise _FinalAnswer
        if kind == "raised":
            raise _exception(*body)
        return decode(body[0], _record)

    call.__name__ = call.__qualname__ = name
    return call


def _exception(classes: list[list[str]], message: str, arguments: Any) -> Exception:
    """One like the tool's, which derives from the nearest of its classes that is loaded here."""
    name, members = classes[0][1], {"__str__": lambda _: message}
    for module, base_name in classes:
        base = getattr(sys.modules.get(module), base_name, None)
        if isinstance(base, type) and issubclass(base, Exception):
            # A constructor may take something other than what it leaves in `args`.
            for more in ({}, {"__init__": Exception.__init__}):
                with contextlib.suppress(Exception):
                    kind: type[Exception] = type(name, (base,), members | more)
                    return kind(*decode(arguments, _record))
    return Exception(message)


def run(code: str) -> str:
    """Returns how the step ended, as JSON. An interrupt passes through."""
    scope = vars(sys.modules["__main__"])
    tools, versions, is_new_run = _ask("start")
    try:
        _load_variables(scope, versions, is_new_run)
        statements = _parse(code, tools)
    except (TransferError, SyntaxError) as error:
        return json.dumps(["error", str(error)])
    values: list[object] = [None]

    def keep(value: object) -> object:
        values[0] = values[0] if value is None else value
        return value

    offered = {name: getattr(math, name) for name in _MATH}
    with _lending(scope, offered | {name: _tool(name) for name in tools} | {_KEEP: keep}):
        for statement in statements:
            try:
                exec(compile(ast.Module([statement], []), "<code>", "exec"), scope)
            except _FinalAnswer:
                return json.dumps(["final"])
            except (Exception, SystemExit) as error:
                line, why = ast.get_source_segment(code, statement), _short(_explain(error))
                return json.dumps(
                    ["error", f"Code execution failed at line '{line}' due to: {why}"]
                )
        shown = [type(values[0]).__name__, _short(str(values[0]))]
    try:
        return json.dumps(["value", *shown, _Encoder(_MAX_VALUE).encode(values[0])])
    except Exception:
        return json.dumps(["value", *shown])


def _load_variables(scope: dict[str, Any], versions: dict[str, str], is_new_run: bool) -> None:
    """A value that the app has not changed is not sent again, so the code's changes to it last."""
    given = scope.setdefault(_GIVEN, {})
    for name, version in versions.items():
        if given.get(name, [None])[0] != version:
            try:
                given[name] = (version, decode(_ask("variable", name), _record))
            except TransferError as error:
                raise TransferError(f"additional_args[{name!r}]: {error}") from None
        elif not is_new_run:
            continue
        scope[name] = given[name][1]


@contextlib.contextmanager
def _lending(scope: dict[str, Any], names: dict[str, Any]) -> Iterator[None]:
    """They are there only during a step, so they are never saved or out of date."""
    lent = {name: value for name, value in names.items() if name not in scope}
    scope.update(lent)
    try:
        yield
    finally:
        for name, value in lent.items():
            if scope.get(name) is value:
                del scope[name]


def _parse(code: str, tools: list[str]) -> list[ast.stmt]:
    try:
        tree, symbols = ast.parse(code), symtable.symtable(code, "<unknown>", "exec")
    except SyntaxError as error:
        place = f"{(error.text or '').rstrip()}\n{'^':>{error.offset or 1}}"
        why = f"{type(error).__name__}: {error}\n{place}"
        raise SyntaxError(f"Code parsing failed on line {error.lineno} due to: {why}") from None
    for symbol in symbols.get_symbols():
        if symbol.is_assigned() and (name := symbol.get_name()) in tools:
            raise SyntaxError(f"Cannot assign to name '{name}', which is a tool. Use another name.")
    for node in ast.walk(tree):
        # As in smolagents' own executor, no handler catches a final answer or a timeout.
        if isinstance(node, ast.ExceptHandler) and (
            node.type is None or getattr(node.type, "id", "") == "BaseException"
        ):
            node.type = ast.Name("Exception", ast.Load())
    tree.body[-1:] = _keeping(tree.body[-1:])
    return ast.fix_missing_locations(tree).body


def _keeping(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Makes them report their values. In smolagents, an assignment, `if` or `for` has one too."""

    def kept(value: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(_KEEP, ast.Load()), [value], [])

    changed: list[ast.stmt] = []
    for statement in statements:
        changed.append(statement)
        match statement:
            case ast.Expr() | ast.Assign() | ast.AnnAssign() if statement.value:
                statement.value = kept(statement.value)
            case ast.AugAssign(target=ast.Name(id=name)):
                report = ast.Expr(kept(ast.Name(name, ast.Load())))
                changed.append(ast.copy_location(report, statement))
            case ast.If() | ast.For():
                statement.body = _keeping(statement.body)
                statement.orelse = _keeping(statement.orelse)
    return changed


def _explain(error: BaseException) -> str:
    hint = ". It is not installed in the sandbox." * isinstance(error, ModuleNotFoundError)
    return f"{type(error).__name__}: {error}{hint}"


def _short(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"
