"""Reads mcp.json, which names the MCP servers whose tools code mode offers."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from toolcell import InvalidArgumentError

from .documents import read_text

# Every upstream command inherits this list of the files that led to it.
CHAIN_VARIABLE = "MCP_UPSTREAM_FILES"

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile(r"(?i)key|token|secret|passw|auth(?!or(?!i))|credential|cookie|_pat$")
# Within one value: a member of a JSON object, or a part of a connection string or a URL's query.
_INNER_PAIR = re.compile(r'([\w-]+)(?:": *"|=)((?<=")[^"]+|[^\s;&"]+)')
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_MIN_SECRET = 8
_TYPES = ("", "stdio", "sse", "http", "streamablehttp")


class UpstreamConfig(msgspec.Struct, frozen=True):
    """One entry. Other keys are ignored, since each desktop client adds its own."""

    command: str = ""
    args: list[str] = []
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    disabled_tools: list[str] = msgspec.field(default=[], name="disabledTools")
    filled_in: dict[str, str] = {}  # The value of each `${NAME}`.

    @property
    def environment(self) -> dict[str, str]:
        encode = msgspec.json.encode
        return {k: v if isinstance(v, str) else encode(v).decode() for k, v in self.env.items()}

    @property
    def is_sse(self) -> bool:
        return self.type == "sse" or (not self.type and urlsplit(self.url).path.endswith("/sse"))

    @property
    def credentials(self) -> list[str]:
        """The values that look like secrets. Hiding any other would spoil the results."""
        pairs = [*self.environment.items(), *self.headers.items()]
        pairs += parse_qsl(urlsplit(self.url).query)
        for before, word in zip(["", *self.args], self.args, strict=False):
            if joined := re.fullmatch(r"([\w-]+)(?:=|: ?)(?!//)(.+)", word):
                pairs.append((joined[1], joined[2]))
            elif before.startswith("-") and "=" not in before:
                pairs.append((before, word))
        text = " ".join([self.url, *self.args, *(value for _, value in pairs)])
        pairs += [*_INNER_PAIR.findall(text), *self.filled_in.items()]
        named = [value for name, value in pairs if _SECRET_NAME.search(name)]
        found = [re.sub(r"(?i)^(bearer|basic|token) +", "", value) for value in named]
        passwords = _URL_PASSWORD.findall(text)
        found += [*passwords, *map(unquote, passwords)]
        return [value for value in found if len(value) >= _MIN_SECRET]


def read_upstreams(path: Path) -> dict[str, UpstreamConfig]:
    chain = [*filter(None, os.environ.get(CHAIN_VARIABLE, "").split("\n")), str(path.resolve())]
    if chain[-1] in chain[:-1]:
        raise InvalidArgumentError(
            f"{path} names this server as its own upstream. Remove it there."
        )
    try:
        document = msgspec.json.decode(read_text(path))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidArgumentError(f"{path} is not valid JSON: {error}.") from None
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise InvalidArgumentError(f'{path} must look like {{"mcpServers": {{"NAME": {{...}}}}}}.')
    found = {}
    for name, entry in servers.items():
        if not (isinstance(entry, dict) and entry.get("disabled")):
            config = _read_entry(entry, f'the server "{name}" in {path}')
            cwd = str(path.resolve().parent / Path(config.cwd).expanduser())
            env = config.env | {CHAIN_VARIABLE: "\n".join(chain)}
            found[name] = msgspec.structs.replace(config, cwd=cwd, env=env)
    return found


def _read_entry(entry: Any, origin: str) -> UpstreamConfig:
    """No error repeats a value, which may be a secret."""
    try:
        config = msgspec.convert(entry, UpstreamConfig)
    except msgspec.ValidationError as error:
        raise InvalidArgumentError(f"{origin}: {str(error).replace('$.', '')}.") from None
    fields = msgspec.structs.asdict(config)
    filled_in = {name: os.environ.get(name, "") for name, _ in _VARIABLE.findall(str(fields))}
    config = UpstreamConfig(**_expanded(fields, origin) | {"filled_in": filled_in})
    if bool(config.command) == bool(config.url):
        raise InvalidArgumentError(f"{origin} needs either a `command` or a `url`.")
    if config.url and not re.fullmatch(
        r"https?://([^/\s\[\]]+|\[[0-9a-f:]+\][:0-9]*)(/\S*)?", config.url
    ):
        raise InvalidArgumentError(f"{origin}: its `url` must look like https://host/path.")
    if re.sub("[-_]", "", config.type.lower()) not in _TYPES:
        raise InvalidArgumentError(f'{origin}: its `type` must be "stdio", "http" or "sse".')
    for header, value in config.headers.items():
        if not re.fullmatch(r"[\w-]+", header, re.A) or not re.fullmatch(
            r"([!-~]([ -~]*[!-~])?)?", value
        ):
            raise InvalidArgumentError(
                f"{origin}: the header {header!r} must be one line of ASCII, with no padding."
            )
    return config


def _expanded(part: Any, origin: str) -> Any:
    """Fills in `${NAME}` and `${NAME:-default}` from the server's environment."""

    def value(found: re.Match[str]) -> str:
        if (text := os.environ.get(found[1]) or found[2]) is None:
            raise InvalidArgumentError(f"{origin} needs the variable {found[1]}. Set it.")
        return text

    if isinstance(part, dict):
        return {key: _expanded(each, origin) for key, each in part.items()}
    if isinstance(part, list):
        return [_expanded(each, origin) for each in part]
    return _VARIABLE.sub(value, part) if isinstance(part, str) else part
