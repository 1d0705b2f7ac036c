"""The benchmark's sections, in the order in which they run."""

from collections.abc import Callable

from findings import Findings
from plan import Plan

from . import (
    busy,
    containers,
    engines,
    features,
    grading,
    growth,
    history,
    load,
    rivals,
    sessions,
    setup,
    startup,
    warm,
    work,
)

SECTIONS: dict[str, Callable[[Plan], Findings]] = {
    "work": work.work,
    "languages": warm.languages,
    "engines": engines.engines,
    "peers": rivals.peers,
    "sessions": sessions.sessions,
    "setup": setup.setup,
    "clients": load.clients,
    "busy": busy.busy,
    "grading": grading.grading,
    "payload": growth.payload,
    "growth": growth.tools_and_clients,
    "start": startup.start,
    "memory": startup.memory,
    "packages": features.packages,
    "nested": features.nested,
    "production": features.production,
    "history": history.history,
    "backends": containers.backends,
    "docker": containers.docker,
}
# Other names that the command line accepts.
ALIASES = {"pandas": "work", "source": "work"}
