"""Reading the files that people write by hand: manifests, configuration and source."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from toolcell import InvalidArgumentError
from toolcell._shared.suggestions import did_you_mean
from toolcell._shared.text import decode_text
from toolcell._shared.units import format_size

_Shape = TypeVar("_Shape", bound=msgspec.Struct)

# For TOML that a caller sends: tomllib can take 400 bytes of memory for each byte that it reads.
MAX_SENT_TOML = 64 << 10
# Its time and memory also grow with the square of the number of parts in one dotted key.
_MAX_KEY_PARTS = 64
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"\.{_KEY_PART}(?:\.{_KEY_PART}){{{_MAX_KEY_PARTS - 1}}}")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def parse_toml(text: str, origin: object, max_size: int | None = None) -> dict[str, Any]:
    if max_size and len(text) > max_size:
        raise InvalidArgumentError(f"{origin} is over {format_size(max_size)}. Shorten it.")
    if _LONG_KEY.search(text):
        raise InvalidArgumentError(f"{origin} has a dotted name of over {_MAX_KEY_PARTS} parts.")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidArgumentError(f"{origin} is not valid TOML: {error}.") from None
    except RecursionError:
        raise InvalidArgumentError(f"{origin} is nested too deep to read.") from None
    except ValueError:
        raise InvalidArgumentError(f"{origin} holds a number too long to read.") from None


def check_keys(table: dict[str, Any], known: tuple[str, ...], origin: object) -> None:
    for key in table:
        if key not in known:
            hint = did_you_mean(key, known) or f"The keys are: {', '.join(known)}."
            raise InvalidArgumentError(f'{origin} has the unknown key "{key[:100]}". {hint}')


def convert(table: dict[str, Any], shape: type[_Shape], origin: object) -> _Shape:
    check_keys(table, shape.__struct_fields__, origin)
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        problem = re.sub(r"^Object missing required field", "it needs the key", str(error))
        raise InvalidArgumentError(f"{origin}: {problem.replace('$.', '')}.") from None


def read_toml(path: Path, shape: type[_Shape]) -> _Shape:
    return convert(parse_toml(read_text(path), path), shape, path)
