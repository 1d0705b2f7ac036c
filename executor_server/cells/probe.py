"""Proves that a back end works on this host, by really starting a cell and a child in it."""

from toolcell import ToolcellError, UnavailableError

from ..backends.base import Backend, CellSpec, fixed_limits
from ..config.settings import MIB, Settings
from ..model.limits import resolve_limits
from ..model.runtime import BUILTIN_FOLDER, Runtime
from .cell import Cell, PoolCallbacks

_BARE = Runtime(name="sandbox", folder=BUILTIN_FOLDER, extensions=())
_LIMITS = resolve_limits(Settings(memory=64 * MIB, processes=8, scratch=MIB))


async def probe(backend: Backend, runtime: Runtime = _BARE) -> None:
    spec = CellSpec("", backend, runtime, build=True, **fixed_limits(backend, _LIMITS))
    cell = Cell(spec, PoolCallbacks(*[lambda _: None] * 5))
    try:
        await cell.start(_LIMITS)
    except (ToolcellError, OSError) as error:
        raise UnavailableError(f"the {backend.name} back end does not work here: {error}") from None
    finally:
        await cell.destroy()
