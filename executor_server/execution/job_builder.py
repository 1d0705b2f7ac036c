"""Turns an execution request into the job that a cell runs."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import msgspec

from toolcell import InvalidArgumentError
from toolcell._shared.units import format_size

from ..cells.jobs import Job, StagedFile
from ..egress.tunnels import Handler
from ..model.files import free_names, space_needed
from ..model.secrets import NO_MASK, Mask
from .request import ExecutionRequest

COMPILED = "compiled"
_MAX_VARIABLE = 4096
_MAX_KEYS = 200_000
_MAX_VARIABLES = 65_536
_BY_NAME = {"": "inferred", "fields": "always"}
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def build_job(
    request: ExecutionRequest,
    command: Sequence[str],
    compiled: Mapping[str, bytes],
    ports: Mapping[int, Handler],
    output: str = f"/scratch/{COMPILED}",
    may_repeat: bool = False,
) -> Job:
    """With no `command`, the runtime's harness runs the program."""
    program, limits, mode, data = request.program, request.limits, request.mode, request.data
    source = f"/scratch/tool/{program.source_name}"
    to_harness = not command and mode == "tool"
    prints_result = bool(command) and mode == "tool"
    env = _input_variables(data, program.source) if prints_result else {}
    env.update(request.secrets)
    if request.traceparent:
        env["TRACEPARENT"] = request.traceparent
    header: dict[str, object] = {
        "mode": mode,
        "source": source,
        "compiled": output if compiled else None,
        "entries": program.entries,
        "by_name": _BY_NAME.get(program.input_as, "never"),
        "mentions_json": program.mentions_json,
        "input_size": len(data) if to_harness else 0,
        "memory": limits.memory,
        "env": env,
    }
    if request.last_value:
        header["last_value"] = True
    if request.last_value or mode == "session":
        header["result_limit"] = limits.result
    if request.grading:
        header["buffered"] = True
    if program.setup:
        header["setup"] = program.setup
    if request.action:
        header["action"] = request.action
    if may_repeat:
        header["may_repeat"] = True
    if command:
        words = [word.replace("{output}", output).replace("{source}", source) for word in command]
        header["command"] = words
    if prints_result:
        data += b"\n"  # Without it, a shell's `read` fails.
    return Job(
        limits=limits,
        files=_stage(request, compiled),
        header=msgspec.json.encode(header),
        input=data if to_harness else b"",
        stdin=b"" if to_harness else data,
        prints_result=prints_result,
        tap=request.logs.tap if request.logs else None,
        ports=ports,
        mask=Mask(request.secrets.values()) if request.secrets else NO_MASK,
        session=mode in ("session", "setup"),
        clock=request.clock,
        output_hold=request.holds.result if request.holds else None,
        on_delivered=partial(_drop_files, request) if request.files and not may_repeat else None,
    )


def _drop_files(request: ExecutionRequest, job: Job) -> None:
    """Free the server's copy of a call's files, so that a long call keeps no other waiting."""
    if request.holds:
        hold = request.holds.request
        hold.shrink(max(0, hold.size - len(request.data) - len(request.program.source)))
    request.files.clear()
    job.files.clear()


def _stage(request: ExecutionRequest, compiled: Mapping[str, bytes]) -> list[StagedFile]:
    program, files, limits = request.program, request.files, request.limits
    staged = [StagedFile(f"tool/{program.source_name}", program.source)]
    if program.files:
        # People open a tool's data by a relative path as often as beside its source.
        linked = free_names(program.files, files)
        for name, content in program.files.items():
            link = f"work/{name}" if name in linked else None
            executable = content.startswith(b"#!")
            returned = request.grading is not None and name in request.grading.fetch
            staged.append(StagedFile(f"tool/{name}", content, link, executable, returned))
    staged += [StagedFile(name, content, executable=True) for name, content in compiled.items()]
    if program.forks_from_setup and request.mode == "tool":
        staged.clear()  # They came with its setup.
    staged += [StagedFile(f"work/{name}", content) for name, content in files.items()]
    needed = space_needed(file.content for file in staged)
    if needed > limits.scratch:
        raise InvalidArgumentError(
            f"the source and files need {format_size(needed)}, over the scratch limit of "
            f"{format_size(limits.scratch)}. Raise the limit `scratch`."
        )
    return staged


def _input_variables(data: bytes, source: bytes) -> dict[str, str]:
    """`INPUT_<NAME>` for each short scalar at the top of the input."""
    # Listing a million keys would hold up the server, and they could not all be variables.
    if data.lstrip()[:1] != b"{" or data.count(b'":') > _MAX_KEYS:
        return {}
    variables: dict[str, str] = {}
    keys: dict[str, str] = {}
    room = _MAX_VARIABLES
    for key, raw in _fields(data).items():
        if len(key) + len(raw) > _MAX_VARIABLE or (text := bytes(raw)).startswith((b"[", b"{")):
            continue
        value = msgspec.json.decode(text) if text.startswith(b'"') else text.decode()
        name = "INPUT_" + re.sub(r"[^A-Z0-9]", "_", key.upper())
        if keys.setdefault(name, key) != key and re.search(rb"\b%s\b" % name.encode(), source):
            raise InvalidArgumentError(
                f"the input's keys {keys[name][:100]!r} and {key[:100]!r} would both be "
                f"${name[:100]}. Rename one, or read the input from stdin."
            )
        room -= len(name) + len(text) + 10
        if room < 0:
            break
        if "\0" not in value:
            variables[name] = "" if text == b"null" else value
    return variables


def command_header(command: Sequence[str], env: Mapping[str, str]) -> bytes:
    """The header for a command that belongs to no program."""
    blank: dict[str, object] = {
        "mode": "script",
        "source": "",
        "compiled": None,
        "entries": [],
        "input_size": 0,
    }
    return msgspec.json.encode(blank | {"memory": 0, "command": command, "env": env})
