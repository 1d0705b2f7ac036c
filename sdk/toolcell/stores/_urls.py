"""From a URL to a back end. A database's library is imported only here, when it is asked for."""

import contextlib
import os
import re
from pathlib import Path
from urllib.parse import unquote

from .._shared.errors import FailedPreconditionError, InvalidArgumentError
from .._shared.suggestions import nearest
from .._utils.extras import require
from ._in_memory import InMemory
from ._record import Backend

_EXAMPLES = {
    "memory": "memory:",
    "file": "file:folder",
    "sqlite": "sqlite:///state.db",
    "postgresql": "postgresql://user@host/database",
    "redis": "redis://host:6379/0",
}


def without_password(url: str) -> str:
    url = re.sub(r"(?is)(password\s*=).*?(?=&\w+=|$)", r"\1***", url)
    return re.sub(r"(?s)^(?!file:)((?:[^/]*//)?[^:/]*:)(?!//).*@", r"\1***@", url)


def _folder(path: str | os.PathLike[str]) -> Backend:
    if os.name != "posix":
        raise FailedPreconditionError("a store of files needs Linux or macOS. Use SQLite here.")
    from ._files import Files

    return Files(Path(path).expanduser().absolute())


def _open(scheme: str, rest: str, timeout: float) -> Backend | None:
    match scheme:
        case "memory" if rest in ("", "//"):
            return InMemory()
        case "file" if path := rest.removeprefix("//"):
            return _folder(unquote(path))
        case "sqlite" if re.fullmatch(r"///(?!:memory:)[^?]+", rest):
            require("sqlalchemy", "sqlite", "a SQLite store")
            from ._sql import Sql
            from ._sqlite import Sqlite

            return Sql(Sqlite(Path(unquote(rest[3:])).expanduser().absolute(), timeout))
        case "postgresql" | "postgres" | "postgresql+psycopg":
            for library in ("sqlalchemy", "psycopg"):
                require(library, "postgres", "a Postgres store")
            from ._postgres import Postgres
            from ._sql import Sql

            return Sql(Postgres(f"{scheme}:{rest}", timeout))
        case "redis" | "rediss" | "redis+unix":
            require("redis", "redis", "a Redis store")
            from ._redis import Redis

            return Redis(f"{scheme.removeprefix('redis+')}:{rest}", timeout)
    return None


def open_backend(url: str | os.PathLike[str], timeout: float) -> Backend:
    if isinstance(url, os.PathLike):
        return _folder(url)
    if not isinstance(url, str):
        raise InvalidArgumentError(f"a store is opened from a URL or a Path, not from {url!r}.")
    scheme, _, rest = url.strip().partition(":")
    # The libraries' own errors are dropped, because they may quote the password.
    with contextlib.suppress(ValueError):
        if backend := _open(scheme.lower(), rest, timeout):
            return backend
    schemes = nearest(scheme, _EXAMPLES, cutoff=0.6) or _EXAMPLES
    examples = " or ".join(f'"{_EXAMPLES[name]}"' for name in schemes)
    raise InvalidArgumentError(
        f'"{without_password(url)}" is not the URL of a store. Write one like {examples}.'
    )
