"""Runs sources in one scope, each for the value of its last expression.

By itself it knows plain Python, which serves a script, and a session in an image with no IPython.
"""

from __future__ import annotations

from types import CodeType, ModuleType

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Coroutine
    from typing import Any

TOP_LEVEL_AWAIT = 0x2000
_LAZY_ANNOTATIONS = 0x1000000
_COROUTINE = 0x80


class Notebook:
    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.file = ""  # The name of the latest source in tracebacks.
        self.count = 0
        self.sources: dict[str, list[str]] = {}
        self._flags = TOP_LEVEL_AWAIT
        self._loop: AbstractEventLoop | None = None

    def run(self, path: str, shown_as: str = "") -> object:
        self.count += 1
        self.file = shown_as or f"<step {self.count}>"
        with open(path, encoding="utf-8") as file:
            lines = file.readlines()
        # Without the end of its last line, a traceback's carets are out of place.
        self.remember(self.file, [line.removesuffix("\n") + "\n" for line in lines])
        return self.evaluate("".join(lines))

    def remember(self, file: str, lines: list[str]) -> None:
        """Lets tracebacks and `inspect` show these lines."""
        import linecache

        self.sources[file] = lines
        linecache.cache[file] = (0, None, lines, file)

    def variables(self) -> dict[str, Any]:
        """What the steps have defined."""
        own = {*vars(ModuleType("")), "__builtins__", "__builtin__", "__warningregistry__"}
        return {name: value for name, value in vars(self.module).items() if name not in own}

    def evaluate(self, source: str) -> object:
        codes = self._compile(source)
        if any(code.co_flags & _COROUTINE for code in codes):
            return self.run_in_loop(self._evaluate_in_loop(codes)).pop()
        return [eval(code, self.module.__dict__) for code in codes][-1]

    def run_in_loop(self, step: Coroutine[Any, Any, Any]) -> Any:
        """One loop for all steps, since clients and tasks belong to the loop that made them."""
        import asyncio

        loop = self._loop = self._loop or asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        task = loop.create_task(step)
        try:
            return loop.run_until_complete(task)
        except (KeyboardInterrupt, SystemExit) as stop:
            if task.cancel():  # Or it would go on during a later step.
                task.add_done_callback(lambda _: loop.stop())
                loop.run_forever()
            try:
                task.result()
            except asyncio.CancelledError as cancelled:  # It knows where the step was waiting.
                stop.__traceback__ = cancelled.__traceback__
            raise

    async def _evaluate_in_loop(self, codes: list[CodeType]) -> list[object]:
        values = []
        for code in codes:
            value = eval(code, self.module.__dict__)
            values.append(await value if code.co_flags & _COROUTINE else value)
        return values

    def _compile(self, source: str) -> list[CodeType]:
        """The statements, and then the last expression unless a semicolon hides it."""
        import _ast as ast

        tree = compile(source, self.file, "exec", self._flags | ast.PyCF_ONLY_AST, True)
        assert isinstance(tree, ast.Module)
        last = tree.body[-1] if tree.body else None
        shown = None
        if isinstance(last, ast.Expr):
            last_line = source.encode().split(b"\n")[(last.end_lineno or 1) - 1]
            hidden = last_line[last.end_col_offset :].lstrip().startswith(b";")
            # A script does not end by writing to see how much it wrote.
            called = getattr(getattr(last.value, "func", None), "attr", "")
            if not (hidden or (called == "write" and not self.file.startswith("<"))):
                shown = ast.Expression(last.value)
                tree.body.pop()
        codes = [compile(tree, self.file, "exec", self._flags, True)]
        self._flags |= codes[0].co_flags & _LAZY_ANNOTATIONS
        if shown:
            codes.append(compile(shown, self.file, "eval", self._flags, True))
        return codes
