"""Why a run can end without an answer."""

from ..._shared.errors import ToolcellError, UnavailableError
from .messages import Messages
from .usage import TokenUsage


class RunError(ToolcellError):
    """A run failed. `messages` is the conversation so far, and can be passed as another run's
    history."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.messages = Messages()
        self.usage = TokenUsage()


class ModelError(RunError):
    """The model is unknown, has no key, or did not answer. `status` is the HTTP status."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.retryable, self.retry_after = status, retryable, retry_after


class RefusalError(RunError):
    """The model, or its provider's filter, declined to answer."""


class MaxStepsError(RunError):
    """The agent was still calling tools after `max_steps` requests to its model."""


class OutputError(RunError):
    """The answer was still invalid, or cut off, after `output_retries` more tries."""


class RunTimeoutError(RunError, TimeoutError):
    """The agent's `timeout` passed."""


class ApprovalError(RunError):
    """A run waits for a decision, or has been resumed before."""


class SaveError(RunError):
    """A run's messages or usage could not be stored. `__cause__` is the store's own error."""


class ServerUnavailableError(RunError, UnavailableError):
    """The toolcell server could not be reached during a run."""


class ToolError(ToolcellError):
    """Raise it in a tool to tell the model what went wrong, in exactly these words."""
