"""The form of each value in a request, as JSON Schema, for the OpenAPI document.

The service checks these values itself, for every transport, so the patterns and bounds come from
its parsers. A pattern must mean the same in every dialect: no look-around, `\\s`, `\\w` or flags.
"""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, Raw

from toolcell._shared.units import MAX_QUANTITY, NUMBER, SIZE_UNITS, TIME_UNITS

from ...cellkit.wire import MAX_FILES
from ...config import hosts
from ...config.settings import BACKENDS
from ...model import files, grants, mounts, names, program, runtime, stored_call
from ...model.limits import MAX_DESCRIPTION, MINIMUMS
from ...packages import requirements

Schema = dict[str, Any]

# What Python's `strip` removes, and the one letter beyond ASCII that its `lower` turns into ASCII.
_SPACES = r"[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
_KELVIN = r"\u212a"


def _form(schema: Schema, description: str | None = None) -> Meta:
    """It only describes. The parsers' errors say more than msgspec's would."""
    return Meta(extra_json_schema=schema, description=description)


def _text(pattern: str, longest: int | None = None, never: str | None = None) -> Schema:
    """Text that is all `pattern`, and has `never` nowhere in it."""
    schema: Schema = {"type": "string", "pattern": f"^(?:{pattern})$"}
    if longest:
        schema["maxLength"] = longest
    if never:
        schema["not"] = {"type": "string", "pattern": never}
    return schema


def _both(**keys: Schema) -> Schema:
    return {"required": list(keys), "properties": keys}


# Names

NAME = _text(names.NAME.pattern)
RUNTIME = _text(runtime.RUNTIME_NAME.pattern)
CALL_ID = _text(stored_call.CALL_ID.pattern)

Name = Annotated[str, _form(NAME)]
NameOrNone = Annotated[str, _form(_text(f"(?:{names.NAME.pattern})?"))]
Function = Annotated[str, _form(_text(f"(?:{program.ENTRY.pattern})?"))]
Language = Annotated[str, Meta(description="A name or alias from `GET /v1/runtimes`.")]
Before = Annotated[
    str,
    _form(
        _text(f"(?:{stored_call.CALL_ID.pattern})?"),
        "For the next page: the `call_id` of the last record.",
    ),
]

# A tool's keys

InputAs = Annotated[str, _form({"enum": list(program.INPUT_FORMS)})]
Backend = Annotated[str, _form({"enum": ["", "auto", *BACKENDS]})]
Description = Annotated[str, _form({"maxLength": MAX_DESCRIPTION})]
NotBlank = Annotated[str, _form({"pattern": r"[^\t-\r ]"})]
_OBJECT = {"type": "object", "additionalProperties": True}
JsonSchema = Annotated[
    Raw, _form({"anyOf": [_OBJECT, {"type": "boolean"}, {"type": "null"}]}, "A JSON Schema.")
]

# Numbers

# JSON Schema counts 1.0 and 1e3 as integers, and msgspec does not.
Whole = Annotated[float, Meta(multiple_of=1)]
VERSIONS = Meta(ge=1, le=2**31 - 1)
_CONCURRENCIES = Meta(ge=0, le=2**32 - 1, description="Zero leaves it to the server.")
Version = Annotated[int, VERSIONS] | Annotated[Whole, VERSIONS]
Concurrency = Annotated[int, _CONCURRENCIES] | Annotated[Whole, _CONCURRENCIES]


def _quantity(units: Iterable[str], may_be_zero: bool = False) -> Schema:
    any_case = "|".join(
        "".join(f"[{letter}{letter.upper()}{_KELVIN * (letter == 'k')}]" for letter in unit)
        for unit in units
        if unit
    )
    pattern = f"{_SPACES}(?:{NUMBER})(?:{_SPACES}(?:{any_case}))?{_SPACES}"
    return _text(pattern, never=None if may_be_zero else "^[^1-9]*$")


def _at_least(least: int) -> Meta:
    return _form({"minimum": least, "maximum": MAX_QUANTITY})


_SECONDS = 'Seconds, or text such as "500ms".'
_SizeText = Annotated[str, _form(_quantity(SIZE_UNITS), 'Bytes, or text such as "128MiB".')]
Count = Annotated[int, _at_least(1)] | Whole
Size = Count | _SizeText
Memory = Annotated[int, _at_least(MINIMUMS["memory"])] | Whole | _SizeText
Scratch = Annotated[int, _at_least(MINIMUMS["scratch"])] | Whole | _SizeText
Duration = (
    Annotated[float, _form({"exclusiveMinimum": 0, "maximum": MAX_QUANTITY})]
    | Annotated[str, _form(_quantity(TIME_UNITS), _SECONDS)]
)
Wait = Annotated[
    str,
    _form(_quantity(TIME_UNITS, may_be_zero=True), f'{_SECONDS} Then the status is "running".'),
]

# Files

_DIGIT = "[A-Za-z0-9+/]"
_BASE64 = _text(f"(?:{_DIGIT * 4})*(?:{_DIGIT * 2}==|{_DIGIT * 3}=)?")
_PART = r"(?:\.?[^/.\x00]|\.\.[^/\x00])[^/\x00]*"  # Anything but "", "." and "..".
_PATH = f"{_PART}(?:/{_PART}){{0,{files.MAX_DEPTH - 1}}}"


def _path(pattern: str, prefix: str = "") -> Schema:
    return _text(prefix + pattern, len(prefix) + files.MAX_PATH, f"[^/]{{{files.MAX_PART + 1}}}")


SESSION_PATH = {
    "description": "Its slashes may be sent as they are, or as %2F.",
    "anyOf": [_path(_PATH), _path(_PATH, files.WORKING_FOLDER)],
}
_FILES = {"propertyNames": _path(_PATH), "maxProperties": MAX_FILES}
_MANIFEST = {"required": ["runtime.toml"], "properties": {"runtime.toml": _BASE64}}

Base64 = Annotated[bytes, _form(_BASE64)]
FileNameOrNone = Annotated[str, _form(_path(f"(?:{_PATH})?"))]
Files = Annotated[
    dict[str, Base64], _form(_FILES, "Each file's relative path, and its bytes in base64.")
]
RuntimeFiles = Annotated[dict[str, Base64], _form(_FILES | _MANIFEST)]
TWO_STDINS = _both(stdin={"minLength": 1}, stdin_base64={"minLength": 1})

# Packages and grants


def _ip_address() -> str:
    """IPv4, or IPv6 by the grammar of RFC 3986."""
    group, octet = "[0-9A-Fa-f]{1,4}", "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
    ipv4 = rf"{octet}(?:\.{octet}){{3}}"

    def gap(most_before: int) -> str:
        return f"(?:(?:{group}:){{0,{most_before - 1}}}{group})?::" if most_before else "::"

    starts = [f"(?:{group}:){{6}}", *(f"{gap(n)}(?:{group}:){{{5 - n}}}" for n in range(6))]
    return f"{ipv4}|(?:{'|'.join(starts)})(?:{group}:{group}|{ipv4})|{gap(6)}{group}|{gap(7)}"


_HOST_NAME = hosts.HOST_NAME.replace("a-z", f"A-Za-z{_KELVIN}")
_PORT = "[0-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]"
_HOST = _text(
    rf"{_SPACES}(?:{_HOST_NAME}|\[(?:{_ip_address()})\])(?::(?:{_PORT}))?{_SPACES}",
    hosts.MAX_RULE,
    never=f":0+{_SPACES}$",
)
_MOUNT = _text(mounts.PATH.pattern, mounts.MAX_PATH)
_PACKAGE = _text(
    rf"{_SPACES}[^\x00- {names.INVISIBLE}-]"
    rf"[^\x00-\x1f{names.INVISIBLE}]{{0,{requirements.MAX_LENGTH - 1}}}{_SPACES}"
)
_LIBRARY = _text(program.LIBRARY_CHARACTERS, never=r"\.\.")
_GRANTS = _form({"maxItems": grants.MAX_ENTRIES})

Hosts = Annotated[list[Annotated[str, _form(_HOST, 'Such as "*.example.org:8443".')]], _GRANTS]
Secrets = Annotated[list[Annotated[str, _form(_text(grants.SECRET_NAME.pattern))]], _GRANTS]
Tools = Annotated[list[Name], _GRANTS]
Mounts = Annotated[
    dict[str, Annotated[str, _form(_MOUNT)]],
    _form(
        {"propertyNames": _MOUNT, "maxProperties": mounts.MAX_MOUNTS},
        "Paths in the sandbox, to the server's folders.",
    ),
]
Dependencies = Annotated[
    list[Annotated[str, _form(_PACKAGE)]],
    _form({"maxItems": requirements.MAX_PACKAGES}, "Packages, as the language names them."),
]
Libraries = Annotated[
    list[Annotated[str, _form(_LIBRARY)]],
    _form(
        # A repeated name counts once, which `maxItems` cannot say.
        {"not": {"minItems": program.MAX_PRELOADS + 1, "uniqueItems": True}},
        f"At most {program.MAX_PRELOADS} different libraries.",
    ),
]
URL_WITH_MOUNTS = _both(mounts={"minProperties": 1}, preload={"contains": {"pattern": "://"}})
