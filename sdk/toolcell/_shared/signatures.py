"""Writes a tool's JSON Schemas as the typed signature that a model's code calls."""

import json
import keyword
import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from .references import resolve_ref

Style = Literal["python", "javascript"]

_HOW_TO_CALL: dict[Style | None, str] = {
    "python": (
        "In Python, call a tool as tools.NAME(field=value). It blocks, so do not "
        "await it; use a ThreadPoolExecutor for calls side by side."
    ),
    "javascript": (
        "In JavaScript and TypeScript, call a tool as await tools.NAME({field: value}), with no "
        "import; use Promise.all for calls side by side."
    ),
    None: 'Any language has call_tool("NAME", input), which in a shell is call_tool NAME JSON.',
}

_WORDS: dict[Style, dict[str, str]] = {
    "python": {
        **{"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"},
        **{"any": "Any", "list": "list[%s]", "tuple": "tuple[%s]", "map": "dict[str, %s]"},
    },
    "javascript": {
        **{"string": "string", "integer": "number", "number": "number", "boolean": "boolean"},
        **{"null": "null", "any": "unknown", "list": "Array<%s>", "tuple": "[%s]"},
        "map": "Record<string, %s>",
    },
}
_RULES = (
    *("format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
# The languages look these up for their own purposes, so `tools` has no such attributes.
_HOOK = re.compile(r"_(.*_)?|then|toJSON")
# A schema may come from anyone, and references can make it grow exponentially.
_MAX_PARTS = 400
_MAX_DEPTH = 12
_MAX_CHOICES = 50
_MAX_NOTE = 300


def style_of(language: str) -> Style | None:
    """None for a language that has only `call_tool`."""
    styles: dict[str, Style] = {"python": "python", "javascript": "javascript"}
    return styles.get("javascript" if language == "typescript" else language)


def how_to_call(languages: Iterable[str]) -> str:
    styles = {*map(style_of, languages)}
    ways = [way for style, way in _HOW_TO_CALL.items() if style in styles]
    return " ".join([*ways, "A call gives the tool's plain value, or raises ToolError."])


def code_names(names: Iterable[str]) -> dict[str, str]:
    """Each name as an attribute's, such as `get_price` for "get-price", where that is unique."""

    def identifier(part: str) -> str:
        part = re.sub(r"\W", "_", part)
        return f"{part}_" if keyword.iskeyword(part) else re.sub(r"^(?=\d|$)", "_", part)

    spelled = {name: ".".join(map(identifier, name.split("."))) for name in names}
    uses = Counter(spelled.values())
    return {name: code if uses[code] == 1 else name for name, code in spelled.items()}


def by_either_name(names: Iterable[str]) -> dict[str, str]:
    """Maps both names by which code may call a tool, its own and its attribute's, to its own."""
    return {each: name for name, code in code_names(names).items() for each in (name, code)}


def signature(name: str, description: str, input: Any, output: Any, style: Style | None) -> str:
    """One line for the call. The description and notes on fields follow, indented."""
    takes, gives = _Types(input, style or "javascript"), _Types(output, style or "javascript")
    given, returned = takes.parameters(), gives.of(output, "result")
    quoted = json.dumps(name, ensure_ascii=False)
    is_path = all(part.isidentifier() and not _HOOK.fullmatch(part) for part in name.split("."))
    callee = f"tools.{name}" if is_path else f"tools[{quoted}]"
    line = {
        "python": f"{callee}({given}) -> {returned}",
        "javascript": f"{callee}({given}): Promise<{returned}>",
        None: f"call_tool({', '.join(filter(None, [quoted, given]))}): {returned}",
    }[style]
    notes = [f"{path}: {note}" for path, note in (takes.notes | gives.notes).items()]
    return "\n".join(
        [line, *(textwrap.indent(text, "    ") for text in (description.strip(), *notes) if text)]
    )


class _Types:
    """One schema's types. What it cannot follow is of any type."""

    def __init__(self, root: Any, style: Style) -> None:
        self._root, self._words, self._is_python = root, _WORDS[style], style == "python"
        self._open: list[int] = []
        self._parts, self._notes_defaults = 0, False
        self.notes: dict[str, str] = {}

    def parameters(self) -> str:
        self._notes_defaults = True
        schema = self._resolved(self._root)
        fields, required = _table(schema.get("properties")), _items(schema.get("required"))
        is_union = not fields and schema.keys() & {"anyOf", "oneOf", "enum"}
        is_object = schema.get("type", "object") in ("object", ["object"]) and not is_union
        if is_object and not fields:
            if "properties" in schema and not schema.get("additionalProperties"):
                return ""
            return "**fields" if self._is_python else f"input?: {self._words['map'] % 'unknown'}"
        by_name = is_object and all(
            it.isidentifier() and not keyword.iskeyword(it) for it in fields
        )
        if not (self._is_python and by_name):
            whole = self.of(self._root, "" if is_object else "input")
            return f"input: {whole}, /" if self._is_python else f"input: {whole}"
        parts = [
            f"{name}: {self.of(part, name)}{'' if name in required else ' = ...'}"
            for name, part in fields.items()
        ]
        return ", ".join(["*", *parts])

    def of(self, given: Any, path: str) -> str:
        schema = self._resolved(given)
        self._parts += 1
        identity = id(schema.get("properties") or given)
        if identity in self._open or len(self._open) > _MAX_DEPTH or self._parts > _MAX_PARTS:
            return self._words["any"]
        self._note(schema, path)
        self._open.append(identity)
        choices = [*dict.fromkeys(self._choices(schema, path))]
        self._open.pop()
        return self._words["any"] if self._words["any"] in choices else " | ".join(choices)

    def _resolved(self, given: Any, depth: int = 0) -> dict[str, Any]:
        """The schema together with what it refers to, and with the parts of its `allOf`."""
        schema = _table(given)
        self._parts += bool(depth)
        if depth > _MAX_DEPTH or self._parts > _MAX_PARTS:
            return schema
        reference = schema.get("$ref")
        parts = [resolve_ref(reference, self._root)] if isinstance(reference, str) else []
        for part in [*parts, *_items(schema.get("allOf"))]:
            part = self._resolved(part, depth + 1)
            merged = part | schema
            if "properties" in part and "properties" in schema:
                merged["properties"] = _table(schema["properties"]) | _table(part["properties"])
            merged["required"] = _items(part.get("required")) + _items(schema.get("required"))
            schema = merged
        return schema

    def _note(self, schema: dict[str, Any], path: str) -> None:
        said = " ".join(str(schema.get("description") or "").split())
        has_default = self._notes_defaults and schema.get("default") is not None
        keys = [*_RULES, "default"] if has_default else _RULES
        rules = ", ".join(f"{key} {self._literal(schema[key])}" for key in keys if key in schema)
        if path and (note := f"{_clipped(said)} {rules and f'({_clipped(rules)})'}".strip()):
            self.notes.setdefault(path, note)

    def _choices(self, schema: dict[str, Any], path: str) -> list[str]:
        if values := [schema["const"]] if "const" in schema else _items(schema.get("enum")):
            more = ["..."] if len(values) > _MAX_CHOICES else []
            shown = [*map(self._literal, values[:_MAX_CHOICES]), *more]
            return [f"Literal[{', '.join(shown)}]"] if self._is_python else shown
        if "properties" not in schema and (parts := schema.get("anyOf") or schema.get("oneOf")):
            return [self.of(part, path) for part in _items(parts)] or [self._words["any"]]
        kind = schema.get("type") or ("object" if "properties" in schema else "any")
        kinds = [*(_items(kind) or [kind]), *(["null"] if schema.get("nullable") is True else [])]
        return [self._of_kind(each, schema, path) for each in kinds]

    def _of_kind(self, kind: Any, schema: dict[str, Any], path: str) -> str:
        if kind == "array":
            if places := _items(schema.get("prefixItems") or schema.get("items")):
                return self._words["tuple"] % ", ".join(self.of(it, f"{path}[]") for it in places)
            return self._words["list"] % self.of(schema.get("items"), f"{path}[]")
        if kind != "object":
            is_simple = kind in ("string", "integer", "number", "boolean", "null")
            return self._words[kind if is_simple else "any"]
        if not (fields := _table(schema.get("properties"))):
            return self._words["map"] % self.of(schema.get("additionalProperties"), f"{path}.*")
        required, members = _items(schema.get("required")), []
        for name, part in fields.items():
            written = self.of(part, f"{path}.{name}" if path else name)
            if self._is_python:
                written = written if name in required else f"NotRequired[{written}]"
                members.append(f"{self._literal(name)}: {written}")
            else:
                key = name if name.isidentifier() else self._literal(name)
                members.append(f"{key}{'' if name in required else '?'}: {written}")
        return f"{{{', '.join(members)}}}"

    def _literal(self, value: Any) -> str:
        is_json = isinstance(value, str) or not self._is_python
        return _clipped(json.dumps(value, ensure_ascii=False) if is_json else repr(value))


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_NOTE else f"{text[:_MAX_NOTE]}..."
