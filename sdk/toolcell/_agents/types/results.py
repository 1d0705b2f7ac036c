"""The results of a model request, a tool call, a step and a whole run."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from ..._shared.file_names import unused_name
from ..._shared.result import Result
from .errors import ApprovalError
from .messages import Message, Messages, ToolCall
from .paused import PausedRun
from .usage import TokenUsage

T = TypeVar("T")
Finish = Literal["stop", "length", "refusal"]


@dataclass(frozen=True)
class ModelReply:
    """`finish` is "length" if the token limit cut the message off."""

    message: Message
    usage: TokenUsage = field(default_factory=lambda: TokenUsage(requests=1))
    finish: Finish = "stop"
    # The name of the model that was asked. `InjectModel` fills it in.
    model: str = ""


@dataclass(frozen=True)
class ToolResult:
    """How a call ended. `content` is the text for the model, which gets an excerpt of a long one.

    `result` is the sandbox's `Result`, for a code tool. `error` is the exception, if there was one.
    """

    content: str
    _: KW_ONLY
    ok: bool = True
    value: Any = None
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    result: Result | None = field(default=None, repr=False)
    error: Exception | None = None
    # The executor fills these in.
    name: str = ""
    arguments: Any = None
    call_id: str = ""
    duration: float = 0.0


@dataclass(frozen=True)
class Step:
    """The model's message and its calls' results. If it is `final`, the run ends with `output`."""

    message: Message
    results: Sequence[ToolResult] = ()
    final: bool = False
    output: Any = None
    paused: PausedRun | None = None


@dataclass(kw_only=True)
class Run(Generic[T]):
    """The result of a run. `messages` is the history followed by `new_messages`. `usage` includes
    that of sub-agents.

    In a resumed run, `tool_calls` and `duration` cover only the part after the pause.
    """

    agent: str
    messages: Messages = field(default_factory=Messages, repr=False)
    new_messages: Messages = field(default_factory=Messages, repr=False)
    usage: TokenUsage = field(default_factory=TokenUsage)
    tool_calls: list[ToolResult] = field(default_factory=list, repr=False)
    steps: int = 0
    duration: float = 0.0
    state: dict[str, Any] = field(default_factory=dict, repr=False)
    paused: PausedRun | None = None
    _output: Any = None

    @property
    def output(self) -> T:
        """The answer: text, or an instance of the `output` that was asked for."""
        if self.paused:
            names = ", ".join(call.name for call in self.paused.calls)
            error = ApprovalError(
                f'agent "{self.agent}" has no output yet: it waits for approval of {names}. '
                "Run it again with run.paused.approve() or run.paused.deny() as the prompt."
            )
            error.messages, error.usage = self.messages.paired(), self.usage
            raise error
        output: T = self._output
        return output

    @output.setter
    def output(self, value: T) -> None:
        self._output = value

    @property
    def message(self) -> Message | None:
        """The last message."""
        return self.messages.last

    @property
    def files(self) -> dict[str, bytes]:
        """The files that the run's tools wrote.

        Of several with one name, the last keeps it, and the others become `a-1.png`, `a-2.png`.
        """
        written = dict.fromkeys(each for call in self.tool_calls for each in call.files.items())
        last = {name: data for call in self.tool_calls for name, data in call.files.items()}
        files: dict[str, bytes] = {}
        for name, data in written:
            files[name if data == last[name] else unused_name(name, {*last, *files})] = data
        return files


@dataclass(frozen=True)
class TextDelta:
    """A piece of the model's text, as it arrives."""

    text: str


@dataclass(frozen=True)
class ToolOutput:
    """A piece of what a tool prints, as it is written. `call_id` is the id of its `ToolCall`."""

    text: str
    stream: Literal["stdout", "stderr"]
    call_id: str


Event: TypeAlias = TextDelta | ToolCall | ToolOutput | ToolResult | Message | Run[T]
