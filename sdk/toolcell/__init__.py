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
from ._shared.listings import FileInfo, RuntimeInfo, SessionInfo, ToolInfo
from ._shared.records import CallRecord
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
    from ._agents.types.results import Run, TextDelta, ToolOutput, ToolResult
    from ._agents.types.usage import TokenUsage
    from ._executor import Executor
    from ._models.scripted import ScriptedModel

# Searched in order on a name's first use, so an app that only calls tools does not load agents.
_LAZY = (
    "._agents.types.usage",
    "._agents.types.messages",
    "._agents.types.errors",
    "._agents.types.options",
    "._agents.types.languages",
    "._agents.types.paused",
    "._agents.types.results",
    "._agents.types.core",
    "._agents.tools.decorator",
    "._agents.tools.code_tool",
    "._agents.tools.registry",
    "._agents.tools.interpreter",
    "._agents.loop.pipeline",
    "._models.scripted",
    "._executor",
)

__all__ = [
    "Agent",
    "AgentLink",
    "AlreadyExistsError",
    "ApprovalError",
    "AsyncClient",
    "AsyncSession",
    "CallRecord",
    "Client",
    "CodeInterpreter",
    "CodeTool",
    "DeadlineExceededError",
    "ErrorInfo",
    "Executor",
    "FailedPreconditionError",
    "FileInfo",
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
    "SessionInfo",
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
    "ToolOutput",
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
        for module in _LAZY if name in __all__ else ():
            if name in (found := vars(import_module(module, __name__))):
                return globals().setdefault(name, found[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
