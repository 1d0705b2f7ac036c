"""Runs a session's steps in one scope, as a notebook runs its cells."""

from __future__ import annotations

import os
import sys
from types import CodeType, ModuleType

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from asyncio import Runner

TOP_LEVEL_AWAIT = 0x2000
_LAZY_ANNOTATIONS = 0x1000000
_COROUTINE = 0x80


class Notebook:
    def __init__(self, module: ModuleType) -> None:
        self.file = ""  # The name of the latest step in tracebacks.
        self._count = 0
        self._flags = TOP_LEVEL_AWAIT
        self._runner: Runner | None = None
        self._module = module

    @classmethod
    def new(cls) -> Notebook:
        sys.modules["__main__"] = ModuleType("__main__")
        sys.argv = [""]
        # Last, so that a file of an earlier step cannot hide what the harness imports.
        sys.path.append(os.getcwd())
        sys.dont_write_bytecode = True  # It would come back among the files out.
        return cls(sys.modules["__main__"])

    def run(self, path: str, shown_as: str = "") -> object:
        """Returns the value of the step's last expression."""
        import importlib
        import linecache

        self._count += 1
        self.file = shown_as or f"<step {self._count}>"
        with open(path, encoding="utf-8") as file:
            lines = file.readlines()
        linecache.cache[self.file] = (0, None, lines, self.file)
        importlib.invalidate_caches()
        codes = self._compile("".join(lines))
        if any(code.co_flags & _COROUTINE for code in codes):
            return self._loop().run(self._evaluate_in_loop(codes)).pop()
        return [eval(code, self._module.__dict__) for code in codes][-1]

    async def _evaluate_in_loop(self, codes: list[CodeType]) -> list[object]:
        values = []
        for code in codes:
            value = eval(code, self._module.__dict__)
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

    def _loop(self) -> Runner:
        """One loop for all steps, since clients and tasks belong to the loop that made them."""
        import asyncio

        self._runner = self._runner or asyncio.Runner()
        return self._runner
