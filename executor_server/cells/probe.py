"""Proves that a back end works on this host, by really starting a cell and a child in it."""

from toolcell import ToolcellError, UnavailableError

from ..backends.base import Backend, CellSpec
from ..config.settings import MIB
from ..model.runtime import BUILTIN_FOLDER, Runtime
from .cell import Cell, PoolCallbacks

_BARE = Runtime(name="sandbox", folder=BUILTIN_FOLDER, extensions=())


async def probe(backend: Backend, runtime: Runtime = _BARE) -> None:
    spec = CellSpec("", backend, runtime, memory=64 * MIB, processes=8, scratch=MIB, build=True)
    cell = Cell(spec, PoolCallbacks(*[lambda _: None] * 3))
    try:
        await cell.start()
    except (ToolcellError, OSError) as error:
        raise UnavailableError(f"the {backend.name} back end does not work here: {error}") from None
    finally:
        await cell.destroy()
