"""A tool: its definition, checked and made ready to call."""

import asyncio
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ..config.settings import Settings, parse_backend
from ..model.files import check_name, free_names, read_files
from ..model.grants import NOTHING, read_grants
from ..model.languages import Languages
from ..model.limits import MAX_DESCRIPTION, CallLimits, check_size, resolve_limits
from ..model.names import check_tool_name
from ..model.program import Program, check_preload, check_setup, entry_points
from ..model.schema import Schema
from ..model.source import clean_source
from ..packages.requirements import read_requirements

AdHoc = pb.ExecuteRequest | pb.RunRequest | pb.OpenSession
_EMPTY = pb.Tool()


@dataclass(frozen=True)
class Tool:
    definition: pb.Tool
    program: Program
    limits: CallLimits
    input_schema: Schema | None
    output_schema: Schema | None
    whole_input_schema: Schema | None

    @cached_property
    def missing_input(self) -> str:
        """What a call with no input counts as."""
        takes_null = self.whole_input_schema and self.whole_input_schema.accepts_null
        schema = self.input_schema
        return "{}" if schema and schema.wants_object and not takes_null else ""

    async def input_mismatch(self, data: bytes, processes: asyncio.Semaphore) -> str | None:
        schema, whole = self.input_schema, self.whole_input_schema
        mismatch = await schema.mismatch(data, processes) if schema else None
        if mismatch and whole and not await whole.mismatch(data, processes):
            return None
        return mismatch

    @property
    def is_described(self) -> bool:
        """Whether a caller has all that it needs to make a call."""
        return bool(self.definition.description and self.input_schema)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def version(self) -> int:
        return self.definition.version

    def locked(self, lock: str | None) -> "Tool":
        """The same tool, with exactly the packages that `lock` records."""
        return self if lock is None else replace(self, program=replace(self.program, lock=lock))


def summarize(definition: pb.Tool) -> pb.Tool:
    skipped = ("source", "files")
    fields = {field.name: value for field, value in definition.ListFields()}
    return pb.Tool(**{name: value for name, value in fields.items() if name not in skipped})


def build_program(message: pb.Tool | AdHoc, languages: Languages, settings: Settings) -> Program:
    # Fields that a kind of message lacks are read from an empty tool, which gives their defaults.
    text = "" if isinstance(message, pb.OpenSession) else message.source
    named = message if isinstance(message, (pb.ExecuteRequest, pb.Tool)) else _EMPTY
    tool = message if isinstance(message, pb.Tool) else _EMPTY
    runtime = languages.find(message.language)
    check_size("the source", len(text.encode()), "max_source", settings.max_source)
    source = clean_source(text, runtime)
    if named.input_as == "fields" and "fields" not in runtime.modes:
        raise InvalidArgumentError(
            f'{runtime.name} has no named parameters, so input_as cannot be "fields".'
        )
    source_name = tool.source_name or f"{named.name or 'main'}{runtime.extensions[0]}"
    files = read_files(tool.files, settings.max_files_in)
    if tool.source_name or files:
        check_name(source_name)
        if not free_names([source_name], files):
            raise InvalidArgumentError(f"one of the files has the source's name, {source_name!r}.")
    grants = read_grants(message.grants) if message.HasField("grants") else NOTHING
    return Program(
        runtime=runtime,
        source_name=source_name,
        source=source,
        entries=entry_points(named.name, named.entry, named.input_as),
        preload=check_preload(message.preload, grants),
        files=files,
        dependencies=read_requirements(runtime, message.dependencies, source),
        reuse=tool.reuse or not tool.HasField("reuse"),
        backend=tool.backend and parse_backend("backend", tool.backend),
        grants=grants,
        input_as=named.input_as,
        setup=check_setup(tool.setup, runtime),
    )


def build_tool(given: pb.Tool, languages: Languages, settings: Settings, read_only: bool) -> Tool:
    name = check_tool_name(given.name)
    if len(given.description) > MAX_DESCRIPTION:
        raise InvalidArgumentError(f"the description is over {MAX_DESCRIPTION:,} characters.")
    program = build_program(given, languages, settings)
    if not program.source.strip():
        raise InvalidArgumentError(f'the source of "{name}" is empty.')
    if read_only and program.grants.mounts:
        grants = msgspec.structs.replace(program.grants, may_mount_anything=True)
        program = replace(program, grants=grants)
    definition = pb.Tool()
    definition.CopyFrom(given)
    definition.language = program.runtime.name
    definition.reuse = program.reuse
    definition.read_only = read_only
    definition.packages.clear()

    def schema(text: str, what: str) -> Schema | None:
        check_size(what, len(text), "max_source", settings.max_source)
        return Schema(text, f'the {what} of "{name}"') if text else None

    return Tool(
        definition=definition,
        program=program,
        limits=resolve_limits(settings, tool=given.limits),
        input_schema=schema(given.input_schema_json, "input_schema"),
        output_schema=schema(given.output_schema_json, "output_schema"),
        whole_input_schema=schema(given.whole_input_schema_json, "whole_input_schema"),
    )
