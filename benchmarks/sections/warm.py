"""The trivial call in each language, on a warm server."""

import contextlib

from echo import ECHOES, EMPTY, echo, empty_round_trip
from findings import NOISE, Findings, Gap, at_most
from floor import FLOOR, floor
from launch import serve, serve_empty, use_checkout
from paces import Paces
from plan import Plan

_FASTEST = ("python", "lua", "php", "ruby")


def languages(plan: Plan) -> Findings:
    """A trivial call in each language, against an empty gRPC round trip"""
    with contextlib.ExitStack() as held:
        servers = {"": held.enter_context(serve())}
        if plan.before:
            servers[", before"] = held.enter_context(serve(env=use_checkout(plan.before)))
        subjects = {EMPTY: empty_round_trip(held.enter_context(serve_empty()))}
        subjects[FLOOR] = held.enter_context(floor())
        for suffix, server in servers.items():
            server.settle()
            available = {each.name for each in server.client.list_runtimes() if each.available}
            for language, each in ECHOES.items():
                # The other checkout may need a package that this one has dropped.
                if suffix and language not in available:
                    yield Gap(each.title + suffix, "that checkout cannot run it here")
                else:
                    subjects[each.title + suffix] = echo(server.client, language)
        paces = Paces(subjects, plan.calls(300))
        cells = len(servers[""].cells)
    yield paces.table("Languages", f"The server ended with {cells} cells, for all the languages.")
    for language, each in ECHOES.items():
        name, timing = each.title, paces.spaced[each.title]
        bound = 2 if language in _FASTEST else 6
        yield at_most(bound, f"{name} call / {EMPTY}", paces.ratio(name, EMPTY))
        if language in _FASTEST:
            yield at_most(3, f"{name} call: p99 / median", timing.p99 / timing.median)
        if f"{name}, before" in subjects:
            yield at_most(NOISE, f"{name} call / before", paces.ratio(name, f"{name}, before"))
