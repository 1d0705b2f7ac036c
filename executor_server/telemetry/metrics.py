"""Prometheus metrics."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from ..access.authenticator import Authenticator
from ..cells.pool import Pool
from ..cells.readiness import Readiness
from ..config.settings import Settings, WorkerGroup
from .record import CallContent, CallRecord

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 300)
# Tenants choose their tools' names, and each label value uses memory until the server stops.
_MAX_TOOLS = 2000
_PUBLISH_SECONDS = 2


class Metrics(Collector):
    def __init__(
        self,
        settings: Settings,
        pool: Pool,
        authenticator: Authenticator,
        readiness: Readiness,
        dropped_records: Callable[[], int],
    ) -> None:
        self._dropped_records = dropped_records
        self._settings, self._pool, self._authenticator, self._readiness = (
            settings,
            pool,
            authenticator,
            readiness,
        )
        registry = self._registry = CollectorRegistry()
        labels = ("tenant", "tool", "language")
        calls = Counter(
            "toolcell_calls", "Calls that ended.", (*labels, "status"), registry=registry
        )
        seconds = Histogram(
            "toolcell_call_seconds",
            "A call's whole time.",
            labels,
            registry=registry,
            buckets=_BUCKETS,
        )
        self._calls, self._seconds = functools.cache(calls.labels), functools.cache(seconds.labels)
        self._queue_seconds = Histogram(
            "toolcell_queue_seconds",
            "A call's wait for a cell.",
            registry=registry,
            buckets=_BUCKETS,
        )
        self._tools: set[tuple[str, str]] = set()
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, record: CallRecord, _: CallContent) -> None:
        if len(self._tools) < _MAX_TOOLS:
            self._tools.add((record.tenant, record.tool))
        tool = record.tool if (record.tenant, record.tool) in self._tools else "(other)"
        self._calls(record.tenant, tool, record.language, record.status).inc()
        self._seconds(record.tenant, tool, record.language).observe(record.seconds)
        if record.backend:
            self._queue_seconds.observe(record.queue_seconds)

    def page(self) -> bytes:
        if not (worker_group := self._settings.worker_group):
            return generate_latest(self._registry)
        # Its own part comes from its copy too, or the next worker's page could show lower counts.
        self._write_copy(worker_group)
        copies = (worker_group.folder / f"metrics-{n}" for n in range(self._settings.workers))
        return _merge([path.read_bytes() if path.exists() else b"" for path in copies])

    async def publish(self) -> None:
        """Keep a copy where the other workers find it."""
        while worker_group := self._settings.worker_group:
            self._write_copy(worker_group)
            await asyncio.sleep(_PUBLISH_SECONDS)

    def _write_copy(self, worker_group: WorkerGroup) -> None:
        draft = worker_group.folder / f"draft-{worker_group.index}"
        with contextlib.suppress(OSError):
            draft.write_bytes(generate_latest(self._registry))
            draft.replace(worker_group.folder / f"metrics-{worker_group.index}")

    def collect(self) -> Iterator[Metric]:
        pool = self._pool
        cells = GaugeMetricFamily("toolcell_cells", "Cells, by state.", labels=["state"])
        for state, count in pool.stats().items():
            cells.add_metric([state], count)
        yield cells
        waiting = pool.waiting + sum(quota.waiting for quota in self._authenticator.quotas.values())
        yield GaugeMetricFamily("toolcell_queue_length", "Calls that are waiting.", waiting)
        yield CounterMetricFamily("toolcell_warm_hits", "Jobs that found a cell.", pool.warm_hits)
        yield CounterMetricFamily("toolcell_warm_misses", "Jobs that waited.", pool.warm_misses)
        yield CounterMetricFamily(
            "toolcell_history_dropped", "Records that were not written.", self._dropped_records()
        )
        ready = self._readiness.problem is None
        yield GaugeMetricFamily("toolcell_ready", "1 if the back ends work.", ready)


class _Merged(Collector):
    def __init__(self, texts: Sequence[bytes]) -> None:
        self._texts = texts

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for worker, text in enumerate(self._texts):
            for family in text_string_to_metric_families(text.decode()):
                samples = [
                    s._replace(labels=s.labels | {"worker": str(worker)}) for s in family.samples
                ]
                family.samples = []
                families.setdefault(family.name, family).samples += samples
        yield from families.values()


def _merge(texts: Sequence[bytes]) -> bytes:
    """The metrics of each worker in turn, as one page with the label `worker`."""
    registry = CollectorRegistry()
    registry.register(_Merged(texts))
    return generate_latest(registry)
