"""Says what is wrong with a value, by a schema.

That can take exponential time and memory, so this also runs as a program, which can be killed.
It reads the schema and the value from stdin, with a NUL between them.
"""

import contextlib
import json
import resource
import sys
from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs

_MAX_PROBLEMS = 5
_MAX_MEMORY = 1 << 30
_MAX_CPU_SECONDS = 3


def _refuse_remote(uri: str) -> NoReturn:
    raise ValueError(f"remote references are not fetched; copy {uri} into $defs")


def compile_schema(document: Any) -> jsonschema_rs.Validator:
    # Use linear-time regular expressions: they run outside the sandbox, on untrusted input.
    patterns = jsonschema_rs.RegexOptions()
    return jsonschema_rs.validator_for(document, retriever=_refuse_remote, pattern_options=patterns)


def pointer(path: list[Any]) -> str:
    return "".join(f"/{str(step)[:100]}" for step in path)


def problems(validator: jsonschema_rs.Validator, value: object) -> str:
    return "; ".join(map(_describe, islice(validator.iter_errors(value), _MAX_PROBLEMS)))


def _describe(error: jsonschema_rs.ValidationError) -> str:
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
        return f"{pointer([*error.instance_path, error.kind.property])} is required"
    message = error.message
    if len(message) > 300:  # It quotes the value, which may be megabytes.
        message = f"{message[:100]} ... {message[-150:]}"
    where = pointer(error.instance_path)
    return f"{where}: {message}" if where else message


def main() -> None:
    """Prints a verdict, then a line with the first problem if there is time to find it."""
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_SECONDS, _MAX_CPU_SECONDS))
    schema, value = map(json.loads, sys.stdin.buffer.read().split(b"\0"))
    validator = compile_schema(schema)
    valid = validator.is_valid(value)
    print("valid" if valid else "invalid", flush=True)
    try:
        if not valid:
            validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        sys.stdout.buffer.write(_describe(error).encode())


if __name__ == "__main__":
    main()
