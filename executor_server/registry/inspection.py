"""Loads a tool in the sandbox, to get its return type, and a missing description or schema."""

import asyncio
import dataclasses
import logging
import re
from collections import defaultdict
from typing import Any

import msgspec

from toolcell import FailedPreconditionError, InvalidArgumentError
from toolcell._shared.result import result_from_proto
from toolcell.v1 import toolcell_pb2 as pb

from ..cells.templates import SetupError
from ..config.settings import Settings
from ..execution.outcome import require_finished
from ..execution.request import ExecutionRequest
from ..execution.runner import Runner
from ..execution.setups import refuse_calls
from ..execution.warmer import Warmer
from ..model.grants import NOTHING
from ..model.languages import Languages
from ..model.schema import Schema
from ..model.secrets import read_secrets
from .parameters import WholeInput, parameter_schemas
from .tool import Tool, build_tool

log = logging.getLogger("toolcell")

_SECONDS = 10
_MAX_RETURN_SCHEMA = 32_768
# The types of the errors that every call would get, whatever its input and files.
_SYNTAX_ERRORS = {"SyntaxError", "IndentationError", "TabError", "ParseError", "CompileError"}
_BROKEN_PACKAGE = "PackageError"
# A SyntaxError that is about data, and not about the source.
_BAD_JSON = re.compile(r"not valid JSON|end of JSON input|JSON at position")
# Top-level code may need what only a call brings: its files, or the right to call other tools.
_NEEDS_A_CALL = re.compile(r"no such file|ENOENT|may call no tools", re.IGNORECASE)


class _Metadata(msgspec.Struct):
    description: str | None = None
    input_schema: msgspec.Raw = msgspec.Raw(b"null")
    whole_input: WholeInput | None = None
    preload: list[str] = []
    return_schema_json: object = None  # Of any type, so that a bad one spoils nothing else.


class LoadError(Exception):
    """The tool's source failed before its entry point could be called."""

    def __init__(self, problem: object, result: pb.Result | None = None, checked: bool = False):
        """`checked` means that the result is from a syntax check, which ran none of the source."""
        super().__init__(problem)
        result = result or pb.Result()
        kind, message = result.error.type, result.error.message
        raised = result.status == pb.STATUS_ERROR
        self.is_bug = raised and not _NEEDS_A_CALL.search(message + result.stderr)
        bad_syntax = checked or (kind in _SYNTAX_ERRORS and not _BAD_JSON.search(message))
        self.is_of_package = kind == _BROKEN_PACKAGE
        self.is_certain = raised and (bad_syntax or self.is_of_package)


def _setup_inputs(tool: Tool) -> tuple[object, ...]:
    program = tool.program
    packages = (program.dependencies, program.lock)
    return program.digest, program.setup, program.grants, packages, tool.limits


def _with_return_schema(tool: Tool, text: object) -> Tool:
    """It only describes, so one that is too large or is not valid is left out."""
    if tool.output_schema or not isinstance(text, str) or not text.startswith("{"):
        return tool
    if len(text.encode()) > _MAX_RETURN_SCHEMA:
        return tool
    try:
        Schema(text, f'the return schema of "{tool.name}"')
    except InvalidArgumentError as error:
        log.info("%s", error)
        return tool
    definition = pb.Tool()
    definition.CopyFrom(tool.definition)
    definition.return_schema_json = text
    return dataclasses.replace(tool, definition=definition)


class Inspector:
    def __init__(self, settings: Settings, runner: Runner, warmer: Warmer) -> None:
        self._settings, self._runner, self._warmer = settings, runner, warmer
        self._semaphores = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(2))

    @staticmethod
    def is_needed(tool: Tool) -> bool:
        given = tool.is_described and tool.output_schema
        return not given and "inspect" in tool.program.runtime.modes

    def check_secrets(self, tool: Tool) -> None:
        read_secrets(tool.program.grants.secrets, self._settings.secrets)

    async def complete(self, tenant: str, tool: Tool) -> Tool:
        """A tool that does not load is left as it is: its calls will say what is wrong."""
        try:
            loaded = await self.load(tenant, tool) if self.is_needed(tool) else tool
        except (LoadError, FailedPreconditionError) as error:
            log.info('the tool "%s" could not be inspected: %s', tool.name, error)
            return tool
        if tool.is_described:  # Its calls did not wait for this, and must not change because of it.
            return _with_return_schema(tool, loaded.definition.return_schema_json)
        return loaded

    async def admit(self, tenant: str, tool: Tool, replaced: Tool | None) -> Tool:
        """Completes a tool that is being registered, or refuses it.

        Code that fails at its top level is refused only if it would replace code that does not.
        """
        try:
            try:
                self.check_secrets(tool)
            except FailedPreconditionError:  # It can still be checked for syntax errors.
                program = dataclasses.replace(tool.program, grants=NOTHING)
                try:
                    await self.load(tenant, dataclasses.replace(tool, program=program))
                except LoadError as error:
                    if not error.is_of_package:  # A package may fail for want of the secret.
                        raise
                raise
            return await self.load(tenant, tool)
        except LoadError as error:
            if error.is_certain or (
                error.is_bug and replaced and await self.loads(tenant, replaced)
            ):
                kept = " Its previous version is still in use." if replaced else ""
                raise InvalidArgumentError(
                    f'the tool "{tool.name}" was not registered, because its source does not '
                    f"load.{kept} Mend this and register it again: {error}"
                ) from None
            log.info('the tool "%s" could not be inspected: %s', tool.name, error)
        except FailedPreconditionError as error:
            log.info('the tool "%s" could not be inspected: %s', tool.name, error)
        return tool

    async def admit_setup(self, tenant: str, tool: Tool, replaced: Tool | None) -> None:
        """Refuses a tool whose setup fails, if it would replace one that works."""
        if replaced and (cause := await self.broken_setup(tenant, tool, replaced)):
            raise InvalidArgumentError(
                f'the tool "{tool.name}" was not registered, and its previous version is still in '
                f"use. Mend this and register it again: {cause}"
            )

    async def broken_setup(self, tenant: str, tool: Tool, replaced: Tool) -> str | None:
        """Why the tool's setup fails, if the version that it would replace works."""
        # Apps register their tools again at each start.
        if not tool.program.forks_from_setup or _setup_inputs(tool) == _setup_inputs(replaced):
            return None
        failure = await self._setup_failure(tenant, tool)
        if (
            failure
            and not await self._setup_failure(tenant, replaced)
            and await self.loads(tenant, replaced)
        ):
            return f"{failure.message}\n{failure.traceback}".strip()
        return None

    async def _setup_failure(self, tenant: str, tool: Tool) -> pb.Error | None:
        try:
            if tool.program.forks_from_setup:
                await self._warmer.run_setup(tenant, tool.program, tool.limits)
        except SetupError as error:
            return require_finished(error.result, f'setting up the tool "{tool.name}"').error
        except FailedPreconditionError as error:
            log.info('the tool "%s" could not be set up: %s', tool.name, error)
        return None

    async def loads(self, tenant: str, tool: Tool) -> bool:
        try:
            await self.load(tenant, tool)
        except (LoadError, FailedPreconditionError, InvalidArgumentError):
            return False
        return True

    async def load(self, tenant: str, tool: Tool) -> Tool:
        """Raises `LoadError`, as far as the tool's runtime can tell."""
        program = tool.program
        if program.runtime.harness and "inspect" not in program.runtime.modes:
            return tool
        # The return schema, once escaped, must not take the reply over the tool's own limit.
        room = tool.limits.result + 4 * _MAX_RETURN_SCHEMA
        timeout = min(tool.limits.timeout, _SECONDS)
        limits = dataclasses.replace(tool.limits, timeout=timeout, result=room)
        secrets = read_secrets(program.grants.secrets, self._settings.secrets)
        tool_calls = refuse_calls if program.grants.tools else None
        # It counts as nested, because a tool's call to this tool may be waiting for it.
        request = ExecutionRequest(
            tenant, program, limits, "inspect", secrets=secrets, tool_calls=tool_calls, nested=True
        )
        async with self._semaphores[tenant]:
            result = await self._runner.run(request)
        require_finished(result, f'inspecting the tool "{tool.name}"')
        if result.status != pb.STATUS_OK:
            raise LoadError(result_from_proto(result).error, result, not program.runtime.harness)
        try:
            found = msgspec.json.decode(result.value_json or "{}", type=_Metadata)
            return _with_return_schema(self._with_metadata(tool, found), found.return_schema_json)
        except (msgspec.DecodeError, InvalidArgumentError) as error:
            raise LoadError(error) from None

    def _with_metadata(self, tool: Tool, found: _Metadata) -> Tool:
        definition = pb.Tool()
        definition.CopyFrom(tool.definition)
        definition.description = definition.description or found.description or ""
        if not tool.input_schema and (schema := bytes(found.input_schema).decode()) != "null":
            if found.whole_input:
                document = msgspec.json.decode(schema, type=dict[str, Any])
                schema, whole = parameter_schemas(
                    document, found.whole_input, found.description or ""
                )
                definition.whole_input_schema_json = whole
            definition.input_schema_json = schema
        definition.preload.extend(
            name for name in found.preload if name not in tool.program.preload
        )
        if definition == tool.definition:
            return tool
        languages = Languages([tool.program.runtime])
        completed = build_tool(definition, languages, self._settings, definition.read_only)
        return completed.locked(tool.program.lock)
