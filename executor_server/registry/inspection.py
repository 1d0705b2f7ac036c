"""Loads a tool in the sandbox, to get a missing description or schema from its code."""

import asyncio
import dataclasses
import logging
from collections import defaultdict

import msgspec

from toolcell import FailedPreconditionError, InvalidArgumentError
from toolcell._shared.result import result_from_proto
from toolcell.v1 import toolcell_pb2 as pb

from ..cellkit import wire
from ..config.settings import Settings
from ..egress.tunnels import Tunnel
from ..execution.request import ExecutionRequest
from ..execution.runner import Runner
from ..model.languages import Languages
from ..model.secrets import read_secrets
from .tool import Tool, build_tool

log = logging.getLogger("toolcell")

_SECONDS = 10


class _Metadata(msgspec.Struct):
    description: str | None = None
    input_schema: msgspec.Raw = msgspec.Raw(b"null")
    preload: list[str] = []


class LoadError(Exception):
    """The tool's source failed before its entry point could be called."""


class Inspector:
    def __init__(self, settings: Settings, runner: Runner) -> None:
        self._settings, self._runner = settings, runner
        self._semaphores = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(2))

    @staticmethod
    def is_needed(tool: Tool) -> bool:
        given = tool.definition.description and tool.input_schema
        return not given and "inspect" in tool.program.runtime.modes

    def check_secrets(self, tool: Tool) -> None:
        read_secrets(tool.program.grants.secrets, self._settings.secrets)

    async def complete(self, tenant: str, tool: Tool) -> Tool:
        """A tool that does not load is left as it is: its calls will say what is wrong."""
        try:
            return await self.load(tenant, tool) if self.is_needed(tool) else tool
        except (LoadError, FailedPreconditionError) as error:
            log.info('the tool "%s" could not be inspected: %s', tool.name, error)
            return tool

    async def load(self, tenant: str, tool: Tool) -> Tool:
        """Raises `LoadError`, as far as the tool's runtime can tell."""
        program = tool.program
        if program.runtime.harness and "inspect" not in program.runtime.modes:
            return tool
        limits = dataclasses.replace(tool.limits, timeout=min(tool.limits.timeout, _SECONDS))
        secrets = read_secrets(program.grants.secrets, self._settings.secrets)
        tool_calls = _refuse_call if program.grants.tools else None
        # It counts as nested, because a tool's call to this tool may be waiting for it.
        request = ExecutionRequest(
            tenant, program, limits, "inspect", secrets=secrets, tool_calls=tool_calls, nested=True
        )
        async with self._semaphores[tenant]:
            result = await self._runner.run(request)
        if result.status != pb.STATUS_OK:
            raise LoadError(result_from_proto(result).error)
        try:
            found = msgspec.json.decode(result.value_json or "{}", type=_Metadata)
            return self._with_metadata(tool, found)
        except (msgspec.DecodeError, InvalidArgumentError) as error:
            raise LoadError(error) from None

    def _with_metadata(self, tool: Tool, found: _Metadata) -> Tool:
        definition = pb.Tool()
        definition.CopyFrom(tool.definition)
        definition.description = definition.description or found.description or ""
        if not tool.input_schema and (schema := bytes(found.input_schema).decode()) != "null":
            definition.input_schema_json = schema
        definition.preload.extend(
            name for name in found.preload if name not in tool.program.preload
        )
        if definition == tool.definition:
            return tool
        languages = Languages([tool.program.runtime])
        return build_tool(definition, languages, self._settings, definition.read_only)


async def _refuse_call(tunnel: Tunnel) -> None:
    await tunnel.read()
    message = b"a tool that is being inspected may call no tools."
    await tunnel.write(wire.tool_reply("permission_denied", message))
