"""Turns a tool's return value or failure into the text that the model gets."""

from collections.abc import Mapping
from typing import Any

from ..._shared.advice import for_a_model, next_step
from ..._shared.result import Result
from ..types.errors import ToolError
from ..types.results import ToolResult

# The most of one result that a model is shown, however large its context window is.
MAX_RESULT_CHARACTERS = 50_000
_LOG_CHARACTERS = 4000


def to_tool_result(value: Any) -> ToolResult:
    """Wrap whatever a tool returned in a `ToolResult`."""
    if isinstance(value, ToolResult):
        return value
    if isinstance(value, Result):
        return format_sandbox_result(value)
    return ToolResult(as_text(value), value=value)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    from pydantic_core import to_json

    def other(unknown: Any) -> Any:
        return unknown.tolist() if hasattr(unknown, "tolist") else str(unknown)

    try:
        return to_json(value, fallback=other, inf_nan_mode="null").decode()
    except ValueError:  # Bytes that are not text, or a cycle. The tool itself did succeed.
        return repr(value)


def failure(error: Exception) -> ToolResult:
    kind = "Error" if isinstance(error, ToolError) else type(error).__name__
    return ToolResult(f"{kind}: {error}", ok=False, error=error)


def format_sandbox_result(result: Result, *, script: bool = False, install: str = "") -> ToolResult:
    """Format a sandbox's result.

    A script's stdout and stderr are always shown, and a tool's only if it fails. `install` is
    the command with which the code can add a package, if it can.
    """
    parts = []
    if not result.ok:
        parts.append(f"The call failed ({result.status}). {result.error or ''}".strip())
        if script and (advice := next_step(result)):
            parts.append(advice)
        if result.error and (traceback := result.error.traceback.strip()):
            parts.append(truncate_middle(traceback, _LOG_CHARACTERS))
    elif script and result.preview not in ("", "null"):
        parts.append(result.preview)
    elif not script or result.value is not None:
        parts.append(result.value if isinstance(result.value, str) else result.text)
    if script or not result.ok:
        for name, log in {"stdout": result.stdout, "stderr": result.stderr}.items():
            if log.strip() and log.strip() not in parts[1:]:
                parts.append(
                    f"{name}:\n{log if result.ok else truncate_middle(log, _LOG_CHARACTERS)}"
                )
    if result.files:
        sizes = {name: len(content) for name, content in result.files.items()}
        parts.append(f"Files written: {list_sizes(sizes)}")
    if result.files_left:
        left = ", ".join(result.files_left)
        parts.append(f"Files too large to send, which stay in the working directory: {left}")
    parts += [f"Note: {for_a_model(note)}" for note in result.notes]
    content = "\n".join(parts) if parts else "It ran, and printed nothing."
    if script and not result.ok:
        instead = {"dependencies": f"Try a line `{install} NAME`."} if install else {}
        content = for_a_model(content, instead)
    return ToolResult(content, ok=result.ok, value=result.value, files=result.files, result=result)


def list_sizes(files: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({size:,} bytes)" for name, size in files.items())


def truncate_middle(text: str, maximum: int) -> str:
    if len(text) <= maximum:
        return text
    head, tail = maximum * 3 // 4, maximum // 4
    cut = f"[... {len(text) - head - tail:,} of {len(text):,} characters left out ...]"
    return f"{text[:head]}\n{cut}\n{text[-tail:]}"
