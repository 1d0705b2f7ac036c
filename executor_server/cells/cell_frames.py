"""What the server tells a cell's supervisor: its settings at the start, and then each job."""

import itertools
import marshal
import os

import msgspec

from ..backends.base import CellSpec, Sandbox
from ..cellkit import wire
from ..cellkit.paths import relocate
from ..config.hosts import tcp_routes
from ..egress.proxy import PROXY_VARIABLES
from ..model.runtime import enter_cellkit
from .jobs import Job

# With larger frames, malloc would map and unmap the supervisor's buffers, faulting in each page.
_PIECE = 1 << 15
# How long an interrupted step has to stop.
GRACE_SECONDS = 3

_ENVIRONMENT = {
    "HOME": "/scratch/home",
    "USER": "tool",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "TMPDIR": "/tmp",
    "TOOLCELL_SCRATCH": "/scratch",
    "TOOLCELL_CELL": "/cell",
    "PYTHONDONTWRITEBYTECODE": "1",
    # A thread for each core would soon pass the process limit.
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
}


def start_frame(spec: CellSpec, sandbox: Sandbox) -> bytes:
    settings = marshal.dumps(_settings(spec, sandbox), wire.MARSHAL_VERSION)
    return wire.frame(wire.CONTROL, wire.START + settings)


def job_frames(job: Job, reply_limit: int, base: str, is_busy: bool) -> list[bytes | memoryview]:
    limits = job.limits
    cpu = limits.cpu + GRACE_SECONDS * job.session  # The server interrupts a step at its limit.
    packed = wire.CALL_LIMITS.pack(
        *(limits.memory, limits.processes, limits.scratch, cpu, limits.logs),
        *(reply_limit, limits.files_out, job.prints_result, job.session),
    )
    pieces: list[bytes | memoryview] = [wire.frame(wire.CONTROL, wire.LIMITS + packed)]
    for file in job.files:
        fields = (file.path, file.link, file.executable, file.returned)
        metadata = marshal.dumps(fields, wire.MARSHAL_VERSION)
        pieces.append(wire.frame(wire.CONTROL, wire.FILE + metadata))
        pieces += wire.frames(wire.FILES, file.content, _PIECE)
    pieces += wire.frames(wire.STDIN, job.stdin, _PIECE)
    pieces.append(wire.frame(wire.CONTROL, wire.RUN + wire.BUSY * is_busy))
    header = _relocated(job.header, base) if base else job.header
    if len(job.input) < _PIECE:  # One frame wakes the child once.
        return pieces + wire.frames(wire.REQUEST, header + b"\n" + job.input)
    pieces += wire.frames(wire.REQUEST, header + b"\n")
    return pieces + wire.frames(wire.REQUEST, job.input, _PIECE)


def _settings(spec: CellSpec, sandbox: Sandbox) -> dict[str, object]:
    runtime, backend = spec.runtime, spec.backend
    recipe = runtime.packages if spec.packages or spec.has_own_packages else None
    own = dict(runtime.env)
    for name, value in recipe.env.items() if recipe else ():
        # A runtime's own libraries stay on a search path, after the packages.
        own[name] = f"{value}:{own[name]}" if name in own and name.endswith("PATH") else value
    env = sandbox.environment | _ENVIRONMENT
    env |= {"TOOLCELL_CALLS_TOOLS": "1"} if wire.TOOLS_PORT in spec.ports else {}
    env |= {"TOOLCELL_SESSIONS": "1"} if spec.session else {}
    env |= {"TOOLCELL_SECRETS": ",".join(spec.grants.secrets)} if spec.grants.secrets else {}
    env |= {} if spec.imports is None else {"TOOLCELL_IMPORTS": ",".join(spec.imports)}
    routes, ports = tcp_routes(spec.grants.network), {port: port for port in spec.ports}
    if wire.PROXY_PORT in ports:  # Clients find it by the environment, so it can make way.
        numbers = itertools.chain([wire.PROXY_PORT], itertools.count(wire.SESSION_PORT + 1))
        at = ports[wire.PROXY_PORT] = next(n for n in numbers if ("127.0.0.1", n) not in routes)
        env |= dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{at}")
    env |= {name: runtime.expand(value, backend.tool_python) for name, value in own.items()}
    env["PATH"] = f"{env.get('PATH', os.defpath)}:/cell/cellkit/bin"
    command = enter_cellkit(backend.cell_python, "launcher")
    if runtime.harness and not spec.build:
        command = backend.expand(runtime, (spec.fast_engine or runtime).harness)
    if base := sandbox.base:
        env["TMPDIR"] = own.get("TMPDIR", "/scratch/tmp")
        env = {name: relocate(value, base) for name, value in env.items()}
        command = [relocate(word, base) for word in command]
    return sandbox.settings | {
        "command": command,
        "env": env | {"TOOLCELL_PRELOAD": ",".join(spec.preload)},
        "ports": ports,
        "tcp": dict(routes),
        "session": spec.session,
        "lanes": spec.lanes,
    }


def _relocated(header: bytes, base: str) -> bytes:
    """Rewrite a request's paths for a cell below `base`. `env` holds user data, so it is kept."""
    request = msgspec.json.decode(header)
    for key in ("source", "compiled"):
        request[key] = request[key] and base + request[key]
    if "command" in request:
        request["command"] = [relocate(word, base) for word in request["command"]]
    return msgspec.json.encode(request)
