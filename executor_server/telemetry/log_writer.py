"""Writes log messages, and a line of JSON for each call, to stderr from a background thread."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import AsyncIterator

import msgspec

from ..cellkit.kernel import write_all
from ..config.settings import Settings
from .observer import Sink

_MAX_UNWRITTEN = 10_000
_FLUSH_SECONDS = 0.1
_ATOMIC_WRITE = 4096  # So that no other writer's line lands inside one of these.


@contextlib.asynccontextmanager
async def logging_calls(sinks: list[Sink], settings: Settings) -> AsyncIterator[None]:
    """Call records can fill a pipe, so other messages use the same thread and never block."""
    if not settings.log_calls:
        yield
        return
    root, writer = logging.getLogger(), _Writer()
    handlers, root.handlers = root.handlers, [writer]
    writer.setFormatter(handlers[0].formatter if handlers else None)
    sinks.append(lambda record, _: writer.add(record))
    try:
        yield
    finally:
        root.handlers = handlers
        writer.close()


class _Writer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[object] = deque()
        self._dropped = self._reported = 0
        self._closing = False
        self._flush_now = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, name="log", daemon=True)
        self._writer.start()

    def add(self, line: object) -> None:
        if len(self._lines) < _MAX_UNWRITTEN:
            self._lines.append(line)
        else:
            self._dropped += 1

    def emit(self, record: logging.LogRecord) -> None:
        self.add(self.format(record))
        self._flush_now.set()

    def close(self) -> None:
        self._closing = True
        self._flush_now.set()
        self._writer.join(1)
        super().close()

    def _keep_writing(self) -> None:
        while True:
            self._flush_now.wait(_FLUSH_SECONDS)
            self._flush_now.clear()
            closed = self._closing
            if count := self._dropped - self._reported:
                self._reported += count
                self._lines.append({"event": "dropped", "lines": count})
            with contextlib.suppress(OSError):
                self._flush()
            if closed:
                return

    def _flush(self) -> None:
        chunk = b""
        while self._lines:
            item = self._lines.popleft()
            is_text = isinstance(item, str)
            line = str(item).encode(errors="replace") if is_text else msgspec.json.encode(item)
            if len(chunk) + len(line) >= _ATOMIC_WRITE:
                write_all(2, chunk)
                chunk = b""
            chunk += line + b"\n"
        if chunk:
            write_all(2, chunk)
