"""Runs in the peers' environment. It lists a peer's ways, then times one for each line of stdin.

Its ways make the trivial call. Given a setup (see interpreters.py), they run programs instead.
"""

import contextlib
import importlib
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

Ways = dict[str, Callable[..., str]]
Setup = dict[str, Any]

# Importing json would cost a fresh interpreter more than all the rest, so it is spared that.
CODE = "print({'a': 1})"
LEANEST = ["/usr/bin/python3", "-I", "-S", "-c", CODE]


def llm_sandbox_ways(session: Any, backend: str) -> Ways:
    name, command = f"llm-sandbox on {backend}", f"exec {shlex.join(LEANEST)}"
    if backend == "Docker":  # There, no shell reads the command.
        command = shlex.join(LEANEST)
    return {
        f"{name}, run": lambda: session.run(CODE).stdout,
        f"{name}, execute_command": lambda: session.execute_command(command).stdout,
    }


@contextlib.contextmanager
def llm_sandbox_bubblewrap() -> Iterator[Ways]:
    from llm_sandbox import SandboxSession

    with SandboxSession(backend="bubblewrap", skip_environment_setup=True) as session:
        yield llm_sandbox_ways(session, "bubblewrap")


@contextlib.contextmanager
def llm_sandbox_docker() -> Iterator[Ways]:
    from llm_sandbox import SandboxSession

    container = {"command": "sleep infinity", "network_mode": "none", "stop_signal": "SIGKILL"}
    with SandboxSession(
        backend="docker",
        image=os.environ["TOOLCELL_BASE_IMAGE"],
        skip_environment_setup=True,
        runtime_configs=container,
    ) as session:
        session.execute_command("ln -s python3 /usr/bin/python")
        session.execute_command("mkdir -p /sandbox")
        yield llm_sandbox_ways(session, "Docker")


@contextlib.contextmanager
def sandlock() -> Iterator[Ways]:
    from sandlock import Sandbox

    readable = [path for path in ("/usr", "/lib", "/lib64", "/bin") if os.path.exists(path)]
    fresh = Sandbox(fs_readable=readable, clean_env=True)
    forking = Sandbox(fs_readable=readable, init_fn=lambda: None, work_fn=lambda _: exec(CODE))
    yield {
        "sandlock, run": lambda: fresh.run(LEANEST).stdout.decode(),
        # A clone's output can be read only through a reducer.
        "sandlock, fork": lambda: fresh.reduce(["/bin/cat"], forking.fork(1)).stdout.decode(),
    }


@contextlib.contextmanager
def monty() -> Iterator[Ways]:
    from pydantic_monty import Monty

    with Monty() as pool:

        def call() -> str:
            with pool.checkout() as session:
                return f"{session.feed_run('x', inputs={'x': {'a': 1}})}\n"

        yield {"pydantic-monty": call}


@contextlib.contextmanager
def llm_sandbox_programs(setup: Setup) -> Iterator[Ways]:
    from llm_sandbox import SandboxSession
    from llm_sandbox.local.config import DEFAULT_READ_ONLY_PATHS, LocalSandboxConfig

    paths = (*DEFAULT_READ_ONLY_PATHS, *setup["readable"])
    config = LocalSandboxConfig(read_only_paths=paths, env=setup["variables"])
    with SandboxSession(
        backend="bubblewrap", skip_environment_setup=True, sandbox_config=config
    ) as session:

        def run(language: str, source: str) -> str:
            command = shlex.join(["exec", *setup["commands"][language], source])
            done = session.execute_command(command)
            if done.exit_code:
                raise RuntimeError(done.stderr)
            return done.stdout

        yield {"llm-sandbox": run}


@contextlib.contextmanager
def sandlock_programs(setup: Setup) -> Iterator[Ways]:
    from sandlock import Sandbox

    home, pending = setup["home"], [""]
    variables = setup["variables"] | {"HOME": home}
    system = ("/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev/urandom")
    paths = {
        "fs_readable": [*filter(os.path.exists, system), *setup["readable"]],
        "fs_writable": [home, "/dev/null"],
    }

    def work(_: int) -> None:
        exec(pending[0], {"__name__": "__main__"})

    fresh = Sandbox(**paths, clean_env=True, env=variables, cwd=home)
    forking = Sandbox(**paths, init_fn=lambda: None, work_fn=work)
    reducer = Sandbox(fs_readable=paths["fs_readable"], clean_env=True)
    os.environ.update(variables)
    os.chdir(home)
    sys.path.append(variables["PYTHONPATH"])
    for language, source, _ in setup["samples"]:
        if language == "python":
            import_modules_of(source, setup["commands"]["python"])

    def run(language: str, source: str) -> str:
        done = fresh.run([*setup["commands"][language], source])
        if not done.success:
            raise RuntimeError(done.stderr.decode() or done.error)
        return done.stdout.decode()

    def fork(language: str, source: str) -> str:
        only_python(language)
        pending[0] = source
        return reducer.reduce(["/bin/cat"], forking.fork(1)).stdout.decode()

    yield {"sandlock, run": run, "sandlock, fork": fork}


def import_modules_of(source: str, python: list[str]) -> None:
    """Import all that a program loads, however late, so that a fork of this process has it."""
    listing = f"{source}\nimport sys\nprint(*sys.modules)"
    done = subprocess.run([*python, listing], capture_output=True, text=True, check=True)
    for name in done.stdout.splitlines()[-1].split():
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


@contextlib.contextmanager
def monty_programs(_: Setup) -> Iterator[Ways]:
    from pydantic_monty import CollectString, Monty

    with Monty() as pool:

        def run(language: str, source: str) -> str:
            only_python(language)
            printed = CollectString()
            with pool.checkout() as session:
                session.feed_run(source, print_callback=printed)
            return printed.output

        yield {"pydantic-monty": run}


@contextlib.contextmanager
def jupyter(_: Setup) -> Iterator[Ways]:
    """`step` and `close` are for the kernel that was opened last, and is still open."""
    from jupyter_client.manager import start_new_kernel

    kernels = []

    def start(source: str) -> str:
        kernels.append(start_new_kernel())
        return step(source)

    def step(source: str) -> str:
        messages: list[Any] = []
        kernels[-1][1].execute_interactive(source, output_hook=messages.append, timeout=60)
        (value,) = [each for each in messages if each["msg_type"] == "execute_result"]
        return value["content"]["data"]["text/plain"]

    def close() -> str:
        manager, client = kernels.pop()
        client.stop_channels()
        manager.shutdown_kernel(now=True)
        return ""

    try:
        yield {"open": start, "step": step, "close": close}
    finally:
        while kernels:
            close()


def only_python(language: str) -> None:
    if language != "python":
        raise RuntimeError("it runs only Python")


PEERS = {
    "llm-sandbox on bubblewrap": llm_sandbox_bubblewrap,
    "llm-sandbox on Docker": llm_sandbox_docker,
    "sandlock": sandlock,
    "pydantic-monty": monty,
}
WITH_PROGRAMS = {
    "llm-sandbox on bubblewrap": llm_sandbox_programs,
    "sandlock": sandlock_programs,
    "pydantic-monty": monty_programs,
    "Jupyter": jupyter,
}


def main() -> None:
    name, setup = sys.argv[1], json.loads(sys.argv[2])
    with WITH_PROGRAMS[name](setup) if setup else PEERS[name]() as ways:
        if not setup and not all(way() for way in ways.values()):
            sys.exit("it gives no output on this machine")
        print(json.dumps(list(ways)), flush=True)
        for line in sys.stdin:
            way, *arguments = json.loads(line)
            started = time.perf_counter()
            try:
                answer = ways[way](*arguments)
                reply = [time.perf_counter() - started, answer]
            except Exception as error:
                reply = [None, str(error)]
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
