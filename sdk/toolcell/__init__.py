"""toolcell: call untrusted tools, in any language, in a sandbox."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._client.client import AsyncClient, Client
from ._client.credentials import Tls
from ._client.local import local
from ._client.session import AsyncSession, Session
from ._shared.errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    ToolcellError,
    UnauthenticatedError,
    UnavailableError,
)
from ._shared.limits import Limits
from ._shared.listings import RuntimeInfo, ToolInfo
from ._shared.result import ErrorInfo, Result, Status, ToolFailedError, Usage

if TYPE_CHECKING:
    from ._agents.loop.pipeline import Interceptor
    from ._agents.tools.code_tool import CodeTool
    from ._agents.tools.decorator import tool
    from ._agents.tools.interpreter import CodeInterpreter
    from ._agents.tools.registry import Registry
    from ._agents.types.core import Agent, AgentLink, RunContext, Tool, Toolbox
    from ._agents.types.errors import (
        ApprovalError,
        MaxStepsError,
        ModelError,
        OutputError,
        RefusalError,
        RunError,
        RunTimeoutError,
        SaveError,
        ServerUnavailableError,
        ToolError,
    )
    from ._agents.types.languages import ToolLanguage
    from ._agents.types.messages import Message, Messages, ToolCall
    from ._agents.types.options import Options
    from ._agents.types.paused import PausedRun, PendingCall
    from ._agents.types.results import Run, TextDelta, ToolResult
    from ._agents.types.usage import TokenUsage
    from ._executor import Executor
    from ._models.scripted import ScriptedModel

# Loaded on first use, so that an app that only calls tools does not pay for agents.
_LAZY = {
    "._agents.loop.pipeline": ("Interceptor",),
    "._agents.tools.code_tool": ("CodeTool",),
    "._agents.tools.decorator": ("tool",),
    "._agents.tools.interpreter": ("CodeInterpreter",),
    "._agents.tools.registry": ("Registry",),
    "._agents.types.core": ("Agent", "AgentLink", "RunContext", "Tool", "Toolbox"),
    "._agents.types.errors": (
        "ApprovalError",
        "MaxStepsError",
        "ModelError",
        "OutputError",
        "RefusalError",
        "RunError",
        "RunTimeoutError",
        "SaveError",
        "ServerUnavailableError",
        "ToolError",
    ),
    "._agents.types.languages": ("ToolLanguage",),
    "._agents.types.messages": ("Message", "Messages", "ToolCall"),
    "._agents.types.options": ("Options",),
    "._agents.types.paused": ("PausedRun", "PendingCall"),
    "._agents.types.results": ("Run", "TextDelta", "ToolResult"),
    "._agents.types.usage": ("TokenUsage",),
    "._executor": ("Executor",),
    "._models.scripted": ("ScriptedModel",),
}

__all__ = [
    "Agent",
    "AgentLink",
    "AlreadyExistsError",
    "ApprovalError",
    "AsyncClient",
    "AsyncSession",
    "Client",
    "CodeInterpreter",
    "CodeTool",
    "DeadlineExceededError",
    "ErrorInfo",
    "Executor",
    "FailedPreconditionError",
    "Interceptor",
    "InvalidArgumentError",
    "Limits",
    "MaxStepsError",
    "Message",
    "Messages",
    "ModelError",
    "NotFoundError",
    "Options",
    "OutputError",
    "PausedRun",
    "PendingCall",
    "PermissionDeniedError",
    "RefusalError",
    "Registry",
    "ResourceExhaustedError",
    "Result",
    "Run",
    "RunContext",
    "RunError",
    "RunTimeoutError",
    "RuntimeInfo",
    "SaveError",
    "ScriptedModel",
    "ServerUnavailableError",
    "Session",
    "Status",
    "TextDelta",
    "Tls",
    "TokenUsage",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolFailedError",
    "ToolInfo",
    "ToolLanguage",
    "ToolResult",
    "Toolbox",
    "ToolcellError",
    "UnauthenticatedError",
    "UnavailableError",
    "Usage",
    "local",
    "tool",
]

if not TYPE_CHECKING:  # A type checker should still catch a misspelt name.

    def __getattr__(name):
        for module, names in _LAZY.items():
            if name in names:
                value = globals()[name] = getattr(import_module(module, __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
