"""Memory for a code tool: a snapshot goes in as one file, and writes come back as another."""

import json
from dataclasses import replace

from .._agents.loop.pipeline import Next
from .._agents.tools.formatting import format_sandbox_result
from .._agents.types.core import ToolRequest
from .._agents.types.results import ToolResult
from .._shared.errors import InvalidArgumentError, ToolcellError
from ._user_memory import MemoryEntry, UserMemory, entry_to_dict, validate_entry

_SNAPSHOT = "memory.json"
_WRITES = "memory_writes.json"
MAX_SNAPSHOT_ENTRIES = 1000
MAX_WRITES = 100


async def call_with_memory(
    memory: UserMemory | None,
    access: str,
    request: ToolRequest,
    next: Next[ToolRequest, ToolResult],
) -> ToolResult:
    entries = await memory.recall(limit=MAX_SNAPSHOT_ENTRIES) if memory else []
    snapshot = {
        "version": 1,
        "summary": await memory.summary() if memory else "",
        "preferences": await memory.preferences() if memory else {},
        "entries": [entry_to_dict(entry) for entry in entries],
    }
    result = await next(replace(request, files={**request.files, _SNAPSHOT: json.dumps(snapshot)}))
    if result.result is None or not result.files.keys() & {_SNAPSHOT, _WRITES}:
        return result

    files = {name: data for name, data in result.files.items() if name not in (_SNAPSHOT, _WRITES)}
    writes, result = (
        result.files.get(_WRITES),
        format_sandbox_result(replace(result.result, files=files)),
    )
    if writes is None or not result.ok:
        return result
    try:
        if access != "write":
            raise InvalidArgumentError('it needs metadata={"memory": "write"}.')
        if memory is None:
            raise InvalidArgumentError("this run has no user.")
        for entry in _parse(writes):
            await memory.save(**entry.model_dump())
    except ToolcellError as error:
        note = f"The tool ran, but what it wrote to {_WRITES} was not saved: {error}"
        return replace(result, content=f"{result.content}\n{note}", ok=False, error=error)
    return result


def _parse(writes: bytes) -> list[MemoryEntry]:
    try:
        listed = json.loads(writes)
    except (ValueError, RecursionError):
        listed = None
    if not isinstance(listed, list) or len(listed) > MAX_WRITES:
        raise InvalidArgumentError(f"it must be a JSON list of at most {MAX_WRITES} entries.")
    return [validate_entry(fields) for fields in listed]
