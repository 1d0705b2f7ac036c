"""An HTTP connection that is closed if it carries no authenticated request, or its reader stalls.

uvicorn times only the silence after a response, and any byte stops that timer. So it would keep a
connection that sends nothing, half a request, the body of a refused one, or that never reads.
"""

import asyncio
import math

from uvicorn.protocols.http.h11_impl import H11Protocol

# In the scope of a request whose token was accepted. It may take as long as it needs.
AUTHENTICATED = "toolcell.authenticated"
# In the scope of a request that must hear of a lost connection while it is not reading: an Event.
LOST = "toolcell.lost"
# How long a caller may go without sending more of its body, or taking more of its response.
STALL_SECONDS = 20


class Connection(H11Protocol):
    _expiry: asyncio.TimerHandle | None = None
    _stall_check: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._renew()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._renew()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.cycle and isinstance(lost := self.cycle.scope.get(LOST), asyncio.Event):
            lost.set()
        for timer in (self._expiry, self._stall_check):
            if timer:
                timer.cancel()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_progress(math.inf)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall_check:
            self._stall_check.cancel()

    def _check_progress(self, unsent_before: float) -> None:
        if (unsent := self.transport.get_write_buffer_size()) < unsent_before:
            self._stall_check = self.loop.call_later(STALL_SECONDS, self._check_progress, unsent)
        else:
            self.transport.abort()

    def _renew(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._expiry = self.loop.call_later(self.timeout_keep_alive, self._expire)

    def _expire(self) -> None:
        if not (self.cycle and self.cycle.scope.get(AUTHENTICATED)):
            self.transport.abort()  # Closing would wait for the other side to read.
        elif self.cycle.response_complete:
            self.transport.close()
