"""The interceptors that come with toolcell, and what it takes to write one."""

from ._agents.loop.pipeline import Handoff, Next
from ._agents.types.core import ModelRequest, ToolRequest
from ._agents.types.results import ModelReply, Step
from ._interceptors.built_in import (
    AppendReply,
    BuildPrompt,
    InjectModel,
    InjectOptions,
    InjectTools,
    TrackUsage,
)
from ._interceptors.cache import Cache
from ._interceptors.hooks import Hooks
from ._interceptors.log import Log
from ._interceptors.output import StructuredOutput
from ._interceptors.persist import Persist
from ._interceptors.rate_limit import RateLimit
from ._interceptors.redact import Redact
from ._interceptors.retry import Retry

__all__ = [
    "AppendReply",
    "BuildPrompt",
    "Cache",
    "Handoff",
    "Hooks",
    "InjectModel",
    "InjectOptions",
    "InjectTools",
    "Log",
    "ModelReply",
    "ModelRequest",
    "Next",
    "Persist",
    "RateLimit",
    "Redact",
    "Retry",
    "Step",
    "StructuredOutput",
    "ToolRequest",
    "TrackUsage",
]
