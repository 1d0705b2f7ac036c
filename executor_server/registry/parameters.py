"""The schemas of a tool whose entry point has named parameters.

Such a function is shown to callers as taking an object with a field for each parameter. But the
same function may have been written to take the whole input, as `main(text: str)` takes "hello",
so a second schema says which other inputs are passed on to it.
"""

from typing import Any, Literal

import msgspec

from toolcell._shared.docstrings import parse_docstring

# Which inputs the entry point's first parameter could take whole.
WholeInput = Literal["none", "not_object", "any"]

# With one of these, `main(a, b)` most likely takes the input and something that it never gets.
_HANDLER_NAMES = {"_", "input", "event", "args", "params", "payload", "request", "req"}
_HANDLER_NAMES |= {"context", "ctx", "options", "opts", "config", "env", "callback"}


class _Fields(msgspec.Struct):
    properties: dict[str, dict[str, Any]]


def parameter_schemas(
    schema: dict[str, Any], whole_input: WholeInput, description: str
) -> tuple[str, str]:
    """The input schema and the whole-input schema, as JSON text. Either may be empty."""
    properties = msgspec.convert(schema, _Fields).properties
    names = list(properties)
    if not names or (
        whole_input == "any" and {n.lstrip("_") or "_" for n in names} & _HANDLER_NAMES
    ):
        return "", ""
    for name, text in parse_docstring(description)[1].items():
        if text and name in properties:
            schema["properties"][name].setdefault("description", text)
    whole: dict[str, Any] | None = None
    # People write `input: str` for what they expect to be JSON text, and then accept an object.
    if whole_input == "any" or (whole_input == "not_object" and names[0] == "input"):
        unrelated = {"minProperties": 1, "propertyNames": {"not": {"enum": names}}}
        whole = unrelated | {"not": {"type": "null"}}
    elif whole_input == "not_object":
        choices = [{"not": {"type": ["object", "null"]}}, properties[names[0]]]
        whole = {"anyOf": choices, "$defs": schema.get("$defs", {})}
    return _text(schema), _text(whole) if whole else ""


def _text(schema: dict[str, Any]) -> str:
    return msgspec.json.encode(schema).decode()
