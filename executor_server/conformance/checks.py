"""Joins the conformance table with a runtime's `checks.toml`."""

import json
import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from toolcell import Client, ErrorInfo, InvalidArgumentError, Limits, Result, Status

from ..config.documents import read_toml
from .case import Program, expect, expect_status, expect_value
from .cases import CASES, NOT_ON_CONFINED


class _Extra(msgspec.Struct, forbid_unknown_fields=True):
    source: str
    input: str = "null"
    script: bool = False
    stdin: str = ""
    name: str = ""
    entry: str = ""
    input_as: str = ""
    preload: list[str] = []
    memory: str | None = None
    files: dict[str, str] = {}
    tool_files: dict[str, str] = {}
    status: str = "ok"
    value: str | None = None
    varies: bool = False
    exit_code: int | None = None
    line: int | None = None
    stdout: str = ""
    stderr: str = ""
    error: str = ""
    not_on_confined: str = ""


class _ChecksFile(msgspec.Struct, forbid_unknown_fields=True):
    programs: dict[str, str] = {}
    skip: dict[str, str] = {}
    extra: dict[str, _Extra] = {}


@dataclass(frozen=True)
class Check:
    """One case for one runtime. `run` is None if it does not apply, and `reason` may say why."""

    name: str
    run: Callable[[Client], None] | None
    reason: str = ""
    not_on_confined: str = ""  # Why that back end cannot meet it.


def load_checks(language: str, folder: Path) -> Iterator[Check]:
    path = folder / "checks.toml"
    file = read_toml(path, _ChecksFile) if path.exists() else _ChecksFile()
    for case in CASES:
        reason = file.skip.get(case.name) or file.skip.get(case.program, "")
        source = file.programs.get(case.program)
        if reason or source is None:
            yield Check(case.name, None, reason)
        else:
            run = partial(_run_case, case.check, language, source)
            yield Check(case.name, run, not_on_confined=NOT_ON_CONFINED.get(case.name, ""))
    for name, extra in file.extra.items():
        yield Check(name, partial(_run_extra, extra, language), "", extra.not_on_confined)


def _run_case(check: Callable[[Program], None], language: str, source: str, client: Client) -> None:
    check(Program(client, language, source))


def _call_extra(extra: _Extra, language: str, client: Client) -> Result:
    call: dict[str, Any] = {"files": extra.files, "limits": Limits(memory=extra.memory)}
    if extra.script:
        return client.run(language, extra.source, stdin=extra.stdin, preload=extra.preload, **call)
    tool: dict[str, Any] = {
        "entry": extra.entry,
        "input_as": extra.input_as,
        "preload": extra.preload,
    }
    input = json.loads(extra.input)
    if not extra.tool_files:
        return client.execute(language, extra.source, input, name=extra.name, **tool, **call)
    name = extra.name or f"check_{uuid.uuid4().hex}"
    try:
        client.register_tool(name, language, extra.source, files=extra.tool_files, **tool)
    except InvalidArgumentError as error:  # Source that does not load is refused sooner.
        line = re.search(r"\(line (\d+)\)", str(error))
        failure = ErrorInfo("", str(error), int(line[1]) if line else None, "")
        return Result(status=Status.ERROR, error=failure)
    try:
        return client.call(name, input, **call)
    finally:
        client.delete_tool(name)


def _run_extra(extra: _Extra, language: str, client: Client) -> None:
    result = _call_extra(extra, language, client)
    expect_status(result, extra.status)
    if extra.value is not None:
        expect_value(result, json.loads(extra.value))
    if extra.varies:
        texts = {_call_extra(extra, language, client).text for _ in range(6)}
        expect(len(texts) == 6, "a different value from each call", result)
    error = result.error
    said = f"{error.type}: {error.message}" if error else ""
    expect(extra.error in said, f"{extra.error!r} in the error", result)
    expect(extra.stdout in result.stdout, f"{extra.stdout!r} on stdout", result)
    expect(extra.stderr in result.stderr, f"{extra.stderr!r} on stderr", result)
    expect(extra.exit_code in (None, result.exit_code), f"exit code {extra.exit_code}", result)
    expect(extra.line in (None, error and error.line), f"line {extra.line}", result)
