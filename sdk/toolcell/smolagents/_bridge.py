"""The app's side of `_cell.py`: it holds the tools and variables, and answers the cell's requests.

Untrusted code can send any request, so none reaches anything but what the agent was given.
"""

import dataclasses
import hashlib
import json
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from .._shared.errors import InvalidArgumentError
from ._cell import PART
from ._values import Encoder, TransferError, decode

_MAX_REQUEST = 256 << 20


class Bridge(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.tools: Mapping[str, Callable[..., object]] = {}
        self.is_new_run = False
        self.answers: list[object] = []  # What `final_answer` has returned in this step.
        self._variables: dict[str, tuple[str, str]] = {}  # Each one's version and JSON.
        self._records: dict[str, Any] = {}
        self._keys: dict[int, str] = {}  # Of the records, by their ids.
        self._received = bytearray()
        self._reply, self._sent = "", 0

    def add_variables(self, variables: Mapping[str, object]) -> None:
        added = {}
        for name, value in variables.items():
            try:
                text = json.dumps(self.encode(value))
            except TransferError as error:
                raise InvalidArgumentError(f"additional_args[{name!r}]: {error}") from None
            added[name] = (f"{id(value)} {hashlib.sha256(text.encode()).hexdigest()}", text)
        self._variables |= added

    def drop_variables(self) -> None:
        self._variables = {}

    def exchange(self, part: Any) -> tuple[str, bool]:
        """Takes a part of a request, or None. Returns a part of the reply, and if more follows."""
        if part is not None:
            at, text, has_more = part
            self._received[at:] = text.encode()
            if len(self._received) > _MAX_REQUEST:
                self._received.clear()
                raise TransferError("the arguments are over 256 MiB. Send less.")
            if has_more:
                return "", False
            request, self._received = json.loads(self._received), bytearray()
            self._reply, self._sent = self._answer(request), 0
        self._sent += PART
        return self._reply[self._sent - PART : self._sent], self._sent < len(self._reply)

    def _answer(self, request: object) -> str:
        match request:
            case ["start"]:
                versions = {name: version for name, (version, _) in self._variables.items()}
                return json.dumps([list(self.tools), versions, self.is_new_run])
            case ["variable", str(name)]:
                return self._variables[name][1]
            case ["call", str(name), arguments]:
                try:
                    return json.dumps(self._call(name, arguments))
                except Exception as error:
                    return json.dumps(self._raised(error))
        raise ValueError("the request is malformed.")

    def _call(self, name: str, arguments: object) -> list[object]:
        args, kwargs = self.decode(arguments)
        value = self.tools[name](*args, **kwargs)
        if name == "final_answer":
            self.answers.append(value)
            return ["final"]
        try:
            return ["value", self.encode(value)]
        except TransferError as error:
            raise TransferError(f"the tool {name} ran, but in its result, {error}") from None

    def _raised(self, error: Exception) -> list[object]:
        classes = [[kind.__module__, kind.__name__] for kind in type(error).__mro__]
        # Only plain arguments: an object could hold more than the message tells.
        is_plain = all(type(each) in (str, int, float) for each in error.args)
        return ["raised", classes, str(error), self.encode(error.args if is_plain else ())]

    def other(self, value: Any) -> Any:
        """The fields of a dataclass or a pydantic model cross, and the object stays here."""
        if (fields := _fields(value)) is None:
            return super().other(value)
        key = self._keys.setdefault(id(value), uuid.uuid4().hex)
        self._records[key] = value
        return ["record", key, type(value).__name__, fields]

    def decode(self, node: object) -> Any:
        return decode(node, self._original)

    def _original(self, key: str, fields: object) -> object:
        original = self._records[key]
        if json.dumps(self.encode(fields)) != json.dumps(self.encode(_fields(original))):
            raise TransferError(
                f"this {type(original).__name__} has changed since the app sent it, so it cannot "
                "go back. Pass its fields instead."
            )
        return original


def _fields(value: object) -> dict[str, object] | None:
    """Not those that its class hides from `repr`, which may be secrets."""
    if isinstance(value, BaseModel):
        declared = type(value).model_fields
        return {name: each for name, each in value if name not in declared or declared[name].repr}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
    return None
