"""An HTTP connection that is closed unless it carries an authenticated request in time.

uvicorn times only the silence after a response, and any byte stops that timer. So it would keep a
connection that sends nothing, half a request, the body of a refused one, or that never reads.
"""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

# In the scope of a request whose token was accepted. It may take as long as it needs.
AUTHENTICATED = "toolcell.authenticated"


class Connection(H11Protocol):
    _expiry: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._renew()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._renew()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._expiry:
            self._expiry.cancel()

    def _renew(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._expiry = self.loop.call_later(self.timeout_keep_alive, self._expire)

    def _expire(self) -> None:
        if not (self.cycle and self.cycle.scope.get(AUTHENTICATED)):
            self.transport.abort()  # Closing would wait for the other side to read.
        elif self.cycle.response_complete:
            self.transport.close()
