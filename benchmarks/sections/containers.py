"""The other back ends, and other ways to use Docker."""

import contextlib
import os
import shutil

from echo import ECHOES, INPUT, echo
from findings import CannotRunError, Findings, Gap, Table, Value, at_least
from launch import Server, serve
from paces import Paces
from peers import peer
from plan import Plan, from_tests

from .rivals import command

_PEER = "llm-sandbox on Docker"
# What makes a program of each tool's source.
_PROGRAMS = {
    "php": ("php", "-r", "echo json_encode(main(json_decode(fgets(STDIN), true)));"),
    "ruby": ("ruby", "-e", "require 'json'; puts JSON.generate(main(JSON.parse(gets)))"),
    "shell": ("bash", "-c", ""),
}


def backends(plan: Plan) -> Findings:
    """Every language on every back end"""
    with contextlib.ExitStack() as held:
        servers: dict[str, Server] = {}
        for backend in ("native", "confined", "docker"):
            try:
                servers[backend] = held.enter_context(serve_on(backend, plan))
            except CannotRunError as error:
                yield Gap(f"the `{backend}` back end", str(error))
        subjects = {
            f"{language} {backend}": echo(server.client, language, backend)
            for language in ECHOES
            for backend, server in servers.items()
        }
        for subject in subjects.values():
            subject()
        for server in servers.values():
            server.settle()
        paces = Paces(subjects, plan.calls(40))
    rows: list[list[Value]] = [
        [each.title]
        + [
            timings[f"{language} {backend}"].median * 1e3
            for timings in (paces.spaced, paces.packed)
            for backend in servers
        ]
        for language, each in ECHOES.items()
    ]
    columns = [f"{backend} ms" for backend in servers]
    columns += [f"back to back: {columns[0]}", *columns[1:]]
    yield Table("Back ends", ["language", *columns], rows, "Medians of the trivial call.")


def serve_on(backend: str, plan: Plan, *flags: str) -> contextlib.AbstractContextManager[Server]:
    env = plan.engine().env if backend == "docker" else {}
    prefix = ()
    if backend == "confined" and os.geteuid() == 0:
        # Its tools run as other users, who must be able to reach the interpreter.
        contained_server = from_tests("contained_server")
        if reason := contained_server.missing():
            raise CannotRunError(reason)
        prefix = contained_server.beside_the_tests()
    return serve(f"--backend={backend}", *flags, env=env, prefix=prefix)


def docker(plan: Plan) -> Findings:
    """Warm containers, against `docker run` and llm-sandbox's open session"""
    engine = plan.engine()
    if not shutil.which("docker"):
        raise CannotRunError("the `docker` command is missing")
    run = ["docker", f"--host={engine.address}", "run", "--rm", "-i", "--network=none"]
    run += ["--pull=never", "--log-driver=none", engine.env["TOOLCELL_BASE_IMAGE"]]
    with serve("--backend=docker", env=engine.env) as server, contextlib.ExitStack() as held:
        subjects = {"toolcell on Docker": echo(server.client, "python", "docker")}
        try:
            subjects |= held.enter_context(peer(plan, _PEER, engine.env))
        except CannotRunError as error:
            yield Gap(_PEER, str(error))
        for language, (program, flag, ending) in _PROGRAMS.items():
            tool = ECHOES[language]
            source = f"{tool.source.removeprefix('<?php')}\n{ending}"
            subjects[f"{tool.title}, warm"] = echo(server.client, language, "docker")
            subjects[f"{tool.title}, docker run"] = command(
                [*run, program, flag, source], INPUT, INPUT
            )
        paces = Paces(subjects, plan.calls(40))
    yield paces.table("Docker", "Rows that name no language are the trivial Python call.")
    for title in (ECHOES[language].title for language in _PROGRAMS):
        gain = paces.ratio(f"{title}, docker run", f"{title}, warm")
        yield at_least(30, f"`docker run` / warm container, {title}", gain)
