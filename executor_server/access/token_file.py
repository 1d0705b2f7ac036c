"""The operator's file of tokens. It holds their hashes, and never a token."""

import fcntl
import hashlib
import json
import os
import re
import secrets
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec

from toolcell import AlreadyExistsError, InvalidArgumentError
from toolcell._shared.text import decode_text

from ..config.documents import convert, parse_toml
from ..config.hosts import HostRule
from ..config.settings import DEFAULT_TENANT
from ..model.mounts import check_path

Scope = Literal["call", "run", "tools", "runtimes", "metrics", "history"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

FORMAT_VERSION = 1

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")


class Token(msgspec.Struct, frozen=True):
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-fA-F]{64}$")]
    scopes: tuple[str, ...]
    tenant: str = DEFAULT_TENANT
    network: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()


class Tenant(msgspec.Struct, frozen=True):
    concurrency: Annotated[int, msgspec.Meta(ge=1)] | None = None
    rate: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    sessions: Annotated[int, msgspec.Meta(ge=0)] | None = None


class _File(msgspec.Struct):
    format: int = FORMAT_VERSION
    tokens: dict[str, dict[str, Any]] = {}
    tenants: dict[str, dict[str, Any]] = {}


def digest(token: str) -> bytes:
    """A token is 256 random bits, so a quick hash is as hard to reverse as a slow one."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def parse(data: bytes, path: Path) -> tuple[dict[str, Token], dict[str, Tenant]]:
    table = parse_toml(decode_text(data, path), path)
    if table.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise InvalidArgumentError(f"{path} has format {table['format']}. Upgrade toolcell.")
    file = convert(table, _File, path)
    tokens = {n: convert(t, Token, f"[tokens.{n}] in {path}") for n, t in file.tokens.items()}
    tenants = {n: convert(t, Tenant, f"[tenants.{n}] in {path}") for n, t in file.tenants.items()}
    for name, token in tokens.items():
        _check(name, token, f"[tokens.{name}] in {path}")
    if len({token.sha256.lower() for token in tokens.values()}) < len(tokens):
        raise InvalidArgumentError(f"{path}: two tokens have the same `sha256`.")
    return tokens, tenants


def add(path: Path, name: str, **fields: Any) -> str:
    """Append a new token's entry, which keeps the operator's comments. Returns the token."""
    token = f"tc_{secrets.token_urlsafe(32)}"
    entry = Token(sha256=digest(token).hex(), **fields)
    _check(name, entry, "the token")
    values = msgspec.structs.asdict(entry)
    if not entry.mounts:  # Servers of an earlier release refuse a file that has this key.
        del values["mounts"]
    lines = [f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in values.items()]
    addition = "\n".join(["", f"[tokens.{json.dumps(name)}]", *lines, ""]).encode()
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if name in parse(old := file.read(), path)[0]:
                raise AlreadyExistsError(f'{path} has a token named "{name}". Use another name.')
            addition = addition if old else b"format = %d\n%s" % (FORMAT_VERSION, addition)
            parse(old + addition, path)
            file.write(addition)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {path}: {error.strerror}.") from None
    return token


def _check(name: str, token: Token, origin: str) -> None:
    if not (_NAME.fullmatch(name) and _NAME.fullmatch(token.tenant)):
        raise InvalidArgumentError(
            f'{origin}: its name and tenant must be up to 64 letters, digits and "_.@-".'
        )
    if not token.scopes or not set(token.scopes) <= set(SCOPES):
        raise InvalidArgumentError(f"{origin}: `scopes` must list some of {', '.join(SCOPES)}.")
    for host in token.network:
        HostRule.parse(host, origin)
    for folder in token.mounts:
        check_path(folder, f"{origin}: each of `mounts`")
