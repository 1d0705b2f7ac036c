"""The messages of a conversation."""

import base64
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from ..._shared.errors import InvalidArgumentError
from .serialization import read_document, write_document

Role = Literal["user", "assistant", "system", "developer", "tool"]
Metadata = Mapping[str, Any] | None

_ROLES = get_args(Role)
_NO_RESULT = "This call has no result: the run stopped before it ended. It may have had effects."


def new_id() -> str:
    return os.urandom(12).hex()


@dataclass(frozen=True)
class ToolCall:
    """A model's request to call a tool.

    `arguments` is the raw text if that was not a JSON object.
    """

    name: str
    arguments: Any = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"call_{new_id()}")


@dataclass(frozen=True)
class Message:
    """One message. `metadata` is for the app, and is never sent to a model.

    `images`, by name, go with a user's message or a tool's result to a model that accepts them.
    """

    role: Role
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    tool_name: str = ""
    is_error: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    # Data that must be sent back to a provider unchanged, such as signed thinking, by provider
    # name.
    provider_data: dict[str, Any] = field(default_factory=dict, repr=False)
    id: str = field(default_factory=new_id, compare=False, repr=False)
    images: Mapping[str, bytes] = field(default_factory=dict, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise InvalidArgumentError(
                f"a message's role must be one of {', '.join(_ROLES)}, not {self.role!r}."
            )
        if not isinstance(self.content, str):
            raise InvalidArgumentError(
                f"a message's content must be text, not {type(self.content).__name__}."
            )
        if self.images and not (
            self.role in ("user", "tool")
            and isinstance(self.images, Mapping)
            and all(isinstance(k, str) and isinstance(v, bytes) for k, v in self.images.items())
        ):
            raise InvalidArgumentError(
                "images must map names to bytes, in a user's message or a tool's result."
            )

    @classmethod
    def user(cls, content: str, *, metadata: Metadata = None) -> Self:
        return cls("user", content, metadata=dict(metadata or {}))

    @classmethod
    def assistant(
        cls, content: str = "", tool_calls: Iterable[ToolCall] = (), *, metadata: Metadata = None
    ) -> Self:
        return cls("assistant", content, tuple(tool_calls), metadata=dict(metadata or {}))

    @classmethod
    def system(cls, content: str, *, metadata: Metadata = None) -> Self:
        return cls("system", content, metadata=dict(metadata or {}))

    @classmethod
    def developer(cls, content: str, *, metadata: Metadata = None) -> Self:
        return cls("developer", content, metadata=dict(metadata or {}))

    @classmethod
    def tool_call(
        cls, name: str, arguments: Any = None, call_id: str = "", *, metadata: Metadata = None
    ) -> Self:
        """An assistant's message that calls one tool."""
        call = ToolCall(name, {} if arguments is None else arguments, call_id or f"call_{new_id()}")
        return cls.assistant("", [call], metadata=metadata)

    @classmethod
    def tool_result(
        cls,
        content: str,
        call_id: str,
        tool_name: str,
        *,
        is_error: bool = False,
        metadata: Metadata = None,
    ) -> Self:
        return cls("tool", content, (), call_id, tool_name, is_error, dict(metadata or {}))


def message_to_dict(message: Message) -> dict[str, Any]:
    fields = vars(message) | {"tool_calls": [dict(vars(call)) for call in message.tool_calls]}
    fields["images"] = {
        name: base64.b64encode(data).decode() for name, data in message.images.items()
    }
    return {name: value for name, value in fields.items() if value}


def message_from_dict(fields: Mapping[str, Any]) -> Message:
    calls = tuple(ToolCall(**call) for call in fields.get("tool_calls", ()))
    images = {
        name: base64.b64decode(text, validate=True)
        for name, text in fields.get("images", {}).items()
    }
    return Message(**{**fields, "tool_calls": calls, "images": images})


class Messages(list[Message]):
    """A list of messages that can be stored."""

    @property
    def first(self) -> Message | None:
        return self[0] if self else None

    @property
    def last(self) -> Message | None:
        return self[-1] if self else None

    def to_json(self) -> str:
        return write_document("messages", {"messages": [*map(message_to_dict, self)]})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return read_document(
            "messages", text, lambda stored: cls(map(message_from_dict, stored["messages"]))
        )

    def paired(self) -> "Messages":
        """A copy in which each tool call is followed by its result, as providers demand.

        A result whose call was cut off is dropped, and a call with no result gets one that says so.
        """
        # Backwards, because some servers use the same call ids in every turn.
        backwards: list[Message] = []
        results: dict[str, Message] = {}
        for message in reversed(self):
            if message.role == "tool":
                results[message.call_id] = message
                continue
            for call in reversed(message.tool_calls):
                result = results.pop(call.id, None)
                backwards.append(result or missing_result(call))
            backwards.append(message)
        return Messages(reversed(backwards))


def missing_result(call: ToolCall) -> Message:
    return Message.tool_result(_NO_RESULT, call.id, call.name, is_error=True)
