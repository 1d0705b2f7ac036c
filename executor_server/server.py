"""Builds the server from its parts, serves, and drains on SIGTERM."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import resource
import signal
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from .access.authenticator import Authenticator
from .access.certificates import tls_context
from .config.disk import reporting_full_disk
from .config.settings import Settings
from .execution.stack import ExecutionStack
from .model.languages import load_languages
from .registry.catalog import Catalog
from .registry.folder import ToolFolder
from .registry.inspection import Inspector
from .service.service import Service
from .telemetry.log_writer import logging_calls
from .transports.addresses import check_addresses
from .transports.grpc import GrpcTransport

log = logging.getLogger("toolcell")

_LAST_REPLIES_SECONDS = 5
_M_ARENA_MAX = -8


@contextlib.asynccontextmanager
async def open_service(settings: Settings, stored: bool) -> AsyncIterator[Service]:
    authenticator = Authenticator(settings)
    languages = load_languages(settings.runtimes)
    store = None
    if stored:
        # SQLAlchemy is slow to import, and a private server does without.
        from .registry.store import Store

        store = Store(settings.registry_location)
    execution = ExecutionStack(settings, authenticator.quotas, authenticator.mountable)
    inspector = Inspector(settings, execution.runner, execution.warmer)
    catalog = Catalog(settings, languages, ToolFolder(settings, languages, inspector), store)
    service = Service(settings, catalog, execution, inspector, authenticator, is_private=not stored)
    try:
        with reporting_full_disk("the server's own files", tempfile.gettempdir()):
            await service.start()
        yield service
    finally:
        await service.close()


async def serve(
    settings: Settings, stored: bool, on_ready: Callable[[str], None], stop: asyncio.Event
) -> None:
    """Serve until `stop` is set, as by SIGTERM or SIGINT. A second signal ends the drain."""
    address, http_address = settings.listen, settings.http
    if not settings.worker_group:  # Otherwise the workers' leader has checked them.
        address, http_address = check_addresses(settings)
    tls_context(settings)
    _raise_descriptor_limit()
    _use_one_heap()
    loop = asyncio.get_running_loop()
    force = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: (force if stop.is_set() else stop).set())
    async with open_service(settings, stored) as service, logging_calls(service.sinks, settings):
        transport = GrpcTransport(service, settings)
        stops = [transport.stop]
        if http_address:
            from .transports.http.transport import HttpTransport

            http = HttpTransport(service, settings)
            log.info("http on %s", await http.start(http_address))
            stops.append(http.stop)
        address = await transport.start(address)
        gc.freeze()
        on_ready(address)
        await stop.wait()
        await service.readiness.stop()
        if delay := settings.effective_drain_delay:
            log.info("failing health checks, and serving for %g s more", delay)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(force.wait(), delay)
        log.info("stopping; running calls have %g s to end", settings.drain)
        service.drain()
        waits = [*stops, lambda _: service.background_drained()]
        drained = asyncio.create_task(_stop_all(waits, settings.drain + _LAST_REPLIES_SECONDS))
        forced = asyncio.create_task(force.wait())
        await asyncio.wait([drained, forced], timeout=settings.drain, return_when="FIRST_COMPLETED")
        saved = asyncio.create_task(service.save_sessions())
        await asyncio.wait([saved, forced], return_when="FIRST_COMPLETED")
        saved.cancel()
        forced.cancel()
        service.cancel_calls()
        if not (await asyncio.wait([drained], timeout=_LAST_REPLIES_SECONDS))[0]:
            await _stop_all(stops, 0)


async def _stop_all(stops: Iterable[Callable[[float], Awaitable[None]]], grace: float) -> None:
    await asyncio.gather(*(stop(grace) for stop in stops))


def _use_one_heap() -> None:
    """glibc gives threads heaps of their own, and `malloc_trim` leaves the free end of those.

    So each thread that has once read a large message would keep that much memory.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def _raise_descriptor_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
