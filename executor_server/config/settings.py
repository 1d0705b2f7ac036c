"""The operator's settings. Each is a flag, a `TOOLCELL_*` variable and a key of `toolcell.toml`."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from toolcell import InvalidArgumentError
from toolcell._shared.contract import DEFAULT_ADDRESS
from toolcell._shared.limits import PARSERS
from toolcell._shared.suggestions import did_you_mean
from toolcell._shared.units import parse_count, parse_duration, parse_size

from .documents import check_keys, parse_toml, read_text
from .host_resources import default_cells
from .hosts import HostRule

log = logging.getLogger("toolcell")

MIB = 1 << 20
DEFAULT_TENANT = "default"
BACKENDS = ("native", "docker", "confined")
HTTP_APIS = ("dify", "sandboxfusion")  # Each is a module of transports/http/apis/.
_CLIENT_VARIABLES = (
    *("server", "config", "token", "tls", "tls_ca", "client_cert", "client_key"),
    *("model", "encryption_key"),
)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidArgumentError(f"{name} must be text, not {value!r}.")
    return value


def _path(name: str, value: object) -> Path:
    return Path(_text(name, value)).expanduser()


def _switch(name: str, value: object) -> bool:
    on, off = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
    if (word := str(value).strip().lower()) not in on + off:
        raise InvalidArgumentError(f"{name} must be true or false, not {value!r}.")
    return word in on


def _count_or_zero(name: str, value: object) -> int:
    return 0 if str(value) == "0" else parse_count(name, value)


def _time_or_zero(name: str, value: object) -> float:
    return 0 if str(value) in ("0", "0.0", "0s") else parse_duration(name, value)


def _words(name: str, value: object) -> tuple[str, ...]:
    """A list, or text with commas."""
    words = value.split(",") if isinstance(value, str) else value
    if not isinstance(words, list | tuple):
        raise InvalidArgumentError(f"{name} must be a list, not {value!r}.")
    return tuple(_text(name, word).strip() for word in words if str(word).strip())


def _hosts(name: str, value: object) -> tuple[str, ...]:
    for host in (hosts := _words(name, value)):
        HostRule.parse(host, name)
    return hosts


def _http_hosts(name: str, value: object) -> tuple[str, ...]:
    wanted = 'names with no port, such as "tools.example.com" or "*.example.com"'
    return _matching(name, value, r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*", wanted)


def _origins(name: str, value: object) -> tuple[str, ...]:
    wanted = 'origins with no path, such as "https://app.example.com:8443"'
    return _matching(name, value, r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", wanted)


def _http_apis(name: str, value: object) -> tuple[str, ...]:
    return _matching(name, value, "|".join(HTTP_APIS), " or ".join(HTTP_APIS))


def _matching(name: str, value: object, pattern: str, wanted: str) -> tuple[str, ...]:
    for word in (words := tuple(word.lower() for word in _words(name, value))):
        if not re.fullmatch(pattern, word):
            raise InvalidArgumentError(f"{name} must be {wanted}, not {word!r}.")
    return words


def _indexes(name: str, value: object) -> tuple[tuple[str, str], ...]:
    words = (
        [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else _words(name, value)
    )
    pairs = [
        re.fullmatch(r"([a-z]+)=(https?://(?:[^/\s]*@)?([^/\s@]+)\S*)", word) for word in words
    ]
    if not all(pairs):
        # The value is not repeated, since it may hold a password.
        raise InvalidArgumentError(f"{name} must be KIND=URL, as in pypi=https://host/simple.")
    _hosts(name, [pair[3] for pair in pairs if pair])
    return tuple((pair[1], pair[2]) for pair in pairs if pair)


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "toolcell")


def parse_backend(name: str, value: object) -> str:
    if value not in ("auto", *BACKENDS):
        raise InvalidArgumentError(f"{name} must be {', '.join(BACKENDS)} or auto, not {value!r}.")
    return str(value)


def _setting(default: object, parse: Callable[[str, object], object], help: str) -> Any:
    return field(default=default, metadata={"parse": parse, "help": help})


@dataclass(frozen=True)
class WorkerGroup:
    """This worker's index, and what it shares with the server's other workers."""

    index: int
    folder: Path
    http_socket: int | None = None  # A descriptor that it inherits.


@dataclass(frozen=True)
class Settings:
    worker_group: WorkerGroup | None = None  # Set by workers.py; it is not a setting.

    listen: str = _setting(DEFAULT_ADDRESS, _text, "HOST:PORT, or unix:PATH.")
    http: str | None = _setting(None, _text, "Where to serve HTTP, MCP and metrics as well.")
    http_hosts: tuple[str, ...] = _setting((), _http_hosts, "Other names that HTTP answers to.")
    http_origins: tuple[str, ...] = _setting((), _origins, "Web pages that may use HTTP.")
    http_apis: tuple[str, ...] = _setting(
        (), _http_apis, f"Other products' APIs to serve as well: {', '.join(HTTP_APIS)}."
    )
    console: bool = _setting(True, _switch, "Serve the web console with HTTP, at /console/.")
    mcp_run_code: bool = _setting(False, _switch, "Give MCP clients a tool that runs their code.")
    code_mode: bool = _setting(False, _switch, "Have MCP clients call tools by writing programs.")
    upstream: Path | None = _setting(None, _path, "An mcp.json, with more tools for code mode.")
    tokens: Path | None = _setting(None, _path, "A file of tokens, one of which callers must have.")
    tls_cert: Path | None = _setting(None, _path, "The server's certificate chain, as PEM.")
    tls_key: Path | None = _setting(None, _path, "Its private key.")
    tls_client_ca: Path | None = _setting(None, _path, "Callers need a certificate from this CA.")
    log_calls: bool = _setting(True, _switch, "Write a line of JSON on stderr for each call.")
    history: bool = _setting(True, _switch, "Keep a record of each call in the database.")
    history_values: bool = _setting(False, _switch, "Keep inputs and values in those records.")
    history_age: float = _setting(604_800.0, parse_duration, "How long a record is kept.")
    history_size: int = _setting(256 * MIB, parse_size, "The most that a tenant's records take.")
    background_age: float = _setting(604_800.0, parse_duration, "How long a result is kept.")
    background_size: int = _setting(1024 * MIB, parse_size, "The most for a tenant's results.")
    tools: Path | None = _setting(None, _path, "A folder of tools.")
    reload: bool = _setting(True, _switch, "Follow changes in the folder of tools.")
    runtimes: Path | None = _setting(None, _path, "A folder of custom runtimes.")
    backend: str = _setting("auto", parse_backend, "auto, native, docker or confined.")
    database: str | None = _setting(None, _text, "The registry: a path, or a postgresql:// URL.")
    allow_backend: bool = _setting(False, _switch, "Let registered tools choose a back end.")
    allow_runtimes: bool = _setting(False, _switch, "Let callers register runtimes.")
    allow_packages: bool = _setting(False, _switch, "Let ad-hoc code ask for packages.")
    allow_network: tuple[str, ...] = _setting((), _hosts, "Hosts that callers may grant.")
    allow_secrets: tuple[str, ...] = _setting((), _words, "Secrets that callers may grant.")
    allow_tools: tuple[str, ...] = _setting((), _words, "Tools that callers may grant; * for all.")
    allow_mounts: tuple[str, ...] = _setting((), _words, "Folders that callers may mount.")
    secrets: Path | None = _setting(None, _path, "A folder with a file for each secret.")
    base_image: str | None = _setting(None, _text, "The image that Dockerfiles build on.")
    oci_runtime: str | None = _setting(None, _text, "The OCI runtime of containers, such as runsc.")
    cgroups: bool = _setting(True, _switch, "Use cgroups if they are writable.")

    packages: Path | None = _setting(None, _path, "Where tools' packages are kept.")
    package_index: tuple[tuple[str, str], ...] = _setting((), _indexes, "KIND=URL, with commas.")
    package_hosts: tuple[str, ...] = _setting((), _hosts, "Other hosts that installs may reach.")
    package_timeout: float = _setting(900.0, parse_duration, "How long one install may take.")
    max_packages: int = _setting(2048 * MIB, parse_size, "The largest set of packages.")

    workers: int = _setting(
        1, parse_count, "Server processes, which share the cells and the queue."
    )
    cells: int = _setting(default_cells(), parse_count, "The most cells, and so calls at once.")
    queue: int = _setting(256, _count_or_zero, "The most calls that wait for a cell.")
    prewarm: bool = _setting(True, _switch, "Keep a cell warm for each runtime and tool.")
    warm_imports: bool = _setting(True, _switch, "Keep the libraries that tools import loaded.")
    warm_memory: int = _setting(1024 * MIB, parse_size, "The most memory for those libraries.")
    idle: float = _setting(300.0, parse_duration, "How long an extra cell may stay idle.")
    sessions: int = _setting(16, _count_or_zero, "The most live sessions at once.")
    session_idle: float = _setting(600.0, parse_duration, "How long a session may wait for a step.")
    session_store: str | None = _setting(None, _text, "For named sessions: a folder, or a URL.")
    session_expiry: float = _setting(604_800.0, parse_duration, "How long an unused one is kept.")
    named_sessions: int = _setting(10_000, _count_or_zero, "The most that a tenant may have.")
    max_session_size: int = _setting(2048 * MIB, parse_size, "The most that is saved of one.")
    drain_delay: float | None = _setting(None, _time_or_zero, "How long to serve on after SIGTERM.")
    drain: float = _setting(30.0, parse_duration, "How long running calls get after SIGTERM.")

    timeout: float = _setting(30.0, parse_duration, "A call's wall time.")
    cpu: float | None = _setting(None, parse_duration, "A call's CPU time; else its wall time.")
    memory: int = _setting(512 * MIB, parse_size, "A call's memory.")
    processes: int = _setting(64, parse_count, "A call's processes and threads.")
    scratch: int = _setting(128 * MIB, parse_size, "A call's writable space.")
    logs: int = _setting(MIB, parse_size, "What is kept of stdout, and of stderr.")
    result: int = _setting(16 * MIB, parse_size, "The size of a result.")
    files_out: int = _setting(64 * MIB, parse_size, "The size of all files out.")
    setup_timeout: float = _setting(120.0, parse_duration, "How long a tool's setup may take.")

    max_timeout: float = _setting(300.0, parse_duration, "The ceiling for wall time.")
    max_cpu: float = _setting(300.0, parse_duration, "The ceiling for CPU time.")
    max_background_timeout: float = _setting(
        3600.0, parse_duration, "Both ceilings for a background call, unless you lower either."
    )
    max_memory: int = _setting(4096 * MIB, parse_size, "The ceiling for memory.")
    max_processes: int = _setting(512, parse_count, "The ceiling for processes and threads.")
    max_scratch: int = _setting(1024 * MIB, parse_size, "The ceiling for writable space.")
    max_logs: int = _setting(16 * MIB, parse_size, "The ceiling for each log.")
    max_result: int = _setting(16 * MIB, parse_size, "The ceiling for a result.")
    max_files_out: int = _setting(64 * MIB, parse_size, "The ceiling for files out.")

    max_input: int = _setting(16 * MIB, parse_size, "The largest input, or stdin.")
    max_source: int = _setting(MIB, parse_size, "The largest source.")
    max_files_in: int = _setting(64 * MIB, parse_size, "The largest total of files in.")
    max_nesting: int = _setting(200, parse_count, "The deepest JSON.")
    max_tool_calls: int = _setting(1000, parse_count, "The most calls to tools below one call.")
    max_tool_depth: int = _setting(5, parse_count, "The longest chain of such calls.")

    @property
    def effective_drain_delay(self) -> float:
        """Servers that share a registry are behind a balancer, which needs time to notice."""
        shared = re.match(r"postgres[\w+]*://", self.database or "")
        return (5.0 if shared else 0.0) if self.drain_delay is None else self.drain_delay

    @property
    def packages_folder(self) -> Path:
        return self.packages or state_folder() / "packages"

    @property
    def registry_location(self) -> str:
        return self.database or str(state_folder() / "registry.db")

    def worker_address(self, index: int) -> str:
        """Where a worker serves the requests that other workers pass on."""
        return f"unix:{self.shared_file(f'grpc-{index}')}"

    def shared_file(self, name: str) -> Path | None:
        """The path of a file that all workers share, or None if there is only one process."""
        return self.worker_group.folder / name if self.worker_group else None

    @property
    def largest_request(self) -> int:
        """Well above the limits, so that the service, and not the transport, reports which one."""
        return 2 * (self.max_input + self.max_source + self.max_files_in) + MIB

    def as_private(self) -> "Settings":
        """The settings for a private server, which only the program that started it can reach."""
        unset = dict.fromkeys(("http", "tokens", "tls_cert", "tls_key", "tls_client_ca"))
        return replace(self, log_calls=False, workers=1, **unset)  # type: ignore[arg-type]


FIELDS = {each.name: each for each in fields(Settings) if each.metadata}
METAVARS: dict[object, str] = {
    _path: "PATH",
    parse_size: "SIZE",
    **dict.fromkeys((parse_duration, _time_or_zero), "SECONDS"),
    **dict.fromkeys((parse_count, _count_or_zero), "N"),
}


def load_settings(flags: Mapping[str, object], config: Path | None = None) -> Settings:
    """Flags win over variables, and variables over the file."""
    given = _from_file(config) | _from_environment()
    for name, value in flags.items():
        if value is not None:
            given[name] = _parse(name, f"--{name.replace('_', '-')}", value)
    # Submitting a call must not be a way around a ceiling that the operator lowered.
    chosen = given.keys() & {"max_timeout", "max_cpu"}
    if lowered := [given[name] for name in chosen if given[name] < FIELDS[name].default]:
        given.setdefault("max_background_timeout", min(lowered))
    _reconcile_ceilings(given)
    if given.get("upstream") and not given.get("code_mode"):
        raise InvalidArgumentError("only code mode uses upstream servers. Add --code-mode.")
    return Settings(**given)


def _parse(name: str, spelling: str, value: object) -> Any:
    return FIELDS[name].metadata["parse"](spelling, value)


def _from_file(config: Path | None) -> dict[str, Any]:
    named = config or os.environ.get("TOOLCELL_CONFIG")
    path = Path(named or "toolcell.toml")
    if not (named or os.path.exists(path)):
        return {}
    table = {key.replace("-", "_"): v for key, v in parse_toml(read_text(path), path).items()}
    # As in a tool.toml, limits may also stand in a table of their own.
    if isinstance(table.get("limits"), dict):
        table |= table.pop("limits")
    check_keys(table, tuple(FIELDS), path)
    values = {key: _parse(key, f"{key} in {path}", value) for key, value in table.items()}
    return {key: _resolve_relative(path.parent, key, value) for key, value in values.items()}


def _resolve_relative(folder: Path, key: str, value: object) -> object:
    """A relative path in the file starts from the file's folder."""
    prefixes = {"database": r"sqlite:///|(?![\w+]+://)", "listen": "unix:", "http": "unix:"}
    prefixes["session_store"] = r"(?![\w+]+(://|::))"
    if isinstance(value, str) and key in prefixes and (prefix := re.match(prefixes[key], value)):
        return f"{prefix[0]}{folder / Path(value[prefix.end() :]).expanduser()}"
    return folder / value if isinstance(value, Path) else value


def _from_environment() -> dict[str, Any]:
    values = {}
    for variable, value in os.environ.items():
        name = variable.removeprefix("TOOLCELL_").lower()
        if not variable.startswith("TOOLCELL_") or not value or name in _CLIENT_VARIABLES:
            continue
        if name in FIELDS:
            values[name] = _parse(name, variable, value)
        else:
            log.warning("%s is not a setting. %s", variable, did_you_mean(name, FIELDS))
    return values


def _reconcile_ceilings(given: dict[str, Any]) -> None:
    """If only one of a default and its ceiling is set, adjust the other so that they agree."""
    for name in PARSERS:
        top = f"max_{name}"
        default = given.get(name, FIELDS[name].default)
        ceiling = given.get(top, FIELDS[top].default)
        if default is None or default <= ceiling:
            continue
        if name in given and top in given:
            raise InvalidArgumentError(f"{name} is above {top}. Lower one, or raise the other.")
        given[name] = given[top] = default if name in given else ceiling
