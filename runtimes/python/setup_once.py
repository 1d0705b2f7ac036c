"""Runs a tool's setup, and forks its calls from what that left."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Callable

import calls
import exits
import output_files
from cellkit.parent import Request, await_request, fork_from_setup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

# numpy draws 128 bits for a generator that was given no seed. People choose small numbers.
_CHOSEN_SEEDS = 1 << 64


def serve(request: Request) -> NoReturn:
    try:
        unseeded = _Unseeded()
        module = calls.load(request.source)
        calls.find_entry(module, request)
        calls.resolve_awaitable(calls.find_setup(module, request)())
        reseeds = unseeded.reseeds()
    except SystemExit as stop:
        request.leave(exits.exit_code(stop))
    except MemoryError:
        request.reply("memory_limit")
        request.leave(1)
    except BaseException as error:
        calls.report(error, request, request.source)
        request.leave(1)
    atexit._clear()  # They would run after each call, and undo the setup.
    # This can take seconds, so it must count as setup. The calls then copy no pages to collect.
    gc.collect()
    gc.freeze()
    exits.flush()
    request.reply("value", b"null")
    fork_from_setup()
    output_files.WORK = f"{os.getcwd()}/"
    for each in reseeds:
        each()
    request = await_request()
    request.leave(calls.serve(request, module))


class _Unseeded:
    """Finds the random generators that would otherwise give every call the same numbers."""

    def __init__(self) -> None:
        import random

        self._random: Any = random.Random
        self._chosen: set[int] = set()
        self._frozen = gc.get_freeze_count()
        self._seed = seed = random.Random.seed

        def noting_seed(generator: Any, a: Any = None, version: int = 2) -> None:
            (self._chosen.discard if a is None else self._chosen.add)(id(generator))
            seed(generator, a, version)

        random.Random.seed = noting_seed  # type: ignore[assignment,method-assign]

    def reseeds(self) -> list[Callable[[], object]]:
        """The libraries' own generators are always reseeded. Others keep a seed that was chosen."""
        self._random.seed = self._seed
        numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
        found: list[Callable[[], object]] = [each.seed for each in (numpy, torch) if each]
        kinds = (self._random, numpy.BitGenerator) if numpy else self._random
        if gc.get_freeze_count() > self._frozen:  # Setup froze its objects, which hides them.
            gc.unfreeze()
        for item in gc.get_objects():
            if not issubclass(type(item), kinds):
                continue
            if isinstance(item, self._random):
                found += [item.seed] * (id(item) not in self._chosen)
            elif _was_drawn(getattr(item.seed_seq, "entropy", 0)):
                found.append(_renewal(item))
        return found


def _was_drawn(entropy: object) -> bool:
    return isinstance(entropy, int) and entropy >= _CHOSEN_SEEDS


def _renewal(bit_generator: Any) -> Callable[[], None]:
    return lambda: setattr(bit_generator, "state", type(bit_generator)().state)
