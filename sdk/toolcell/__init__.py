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
    ToolFailedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._shared.limits import Limits
from ._shared.listings import RuntimeInfo, ToolInfo
from ._shared.result import ErrorInfo, Result, Status, Usage

if TYPE_CHECKING:
    from ._agents.agent import Agent, AgentLink
    from ._agents.code_tool import CodeTool
    from ._agents.context import RunContext
    from ._agents.errors import (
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
    from ._agents.executor import Executor
    from ._agents.function_tool import tool
    from ._agents.interpreter import CodeInterpreter
    from ._agents.languages import ToolLanguage
    from ._agents.messages import Message, Messages, ToolCall
    from ._agents.options import Options
    from ._agents.paused import PausedRun, PendingCall
    from ._agents.pipeline import Interceptor
    from ._agents.registry import Registry
    from ._agents.run import Run, TextDelta
    from ._agents.toolbox import Toolbox
    from ._agents.tools import Tool, ToolResult
    from ._agents.usage import TokenUsage
    from ._models.scripted import ScriptedModel

# Loaded on first use, so that an app that only calls tools does not pay for agents.
_LAZY = {
    "._models.scripted": ("ScriptedModel",),
    "._agents.agent": ("Agent", "AgentLink"),
    "._agents.code_tool": ("CodeTool",),
    "._agents.context": ("RunContext",),
    "._agents.errors": (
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
    "._agents.executor": ("Executor",),
    "._agents.function_tool": ("tool",),
    "._agents.interpreter": ("CodeInterpreter",),
    "._agents.languages": ("ToolLanguage",),
    "._agents.messages": ("Message", "Messages", "ToolCall"),
    "._agents.options": ("Options",),
    "._agents.paused": ("PausedRun", "PendingCall"),
    "._agents.pipeline": ("Interceptor",),
    "._agents.registry": ("Registry",),
    "._agents.run": ("Run", "TextDelta"),
    "._agents.toolbox": ("Toolbox",),
    "._agents.tools": ("Tool", "ToolResult"),
    "._agents.usage": ("TokenUsage",),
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
