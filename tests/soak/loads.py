"""The soak's heavy turns: crowds of calls, large ones, and unwelcome callers."""

import asyncio
import json

from toolcell import Limits, UnauthenticatedError

from .replies import error, reply_to, result

_MIB = 1 << 20
_SPIN = "def main(x):\n while True: pass"
_COMPUTE = "import time\ndef main(x):\n while time.process_time() < 0.05: pass\n return x"
_SLEEP = "import time\ndef main(x): time.sleep(1); return x"
_COPY = "import shutil\ndef main(x): shutil.copy('in', 'out'); return x"

# In each 1,000 turns, as in traffic.py. These are all in Python.
LOADS = dict.fromkeys(("crowd", "sleepers", "large_files", "large_batch"), 0.1)
LOADS |= {"stranger": 0.5, "stalled_reader": 0.1}


class Loads:
    """Each takes its turn's first call. `new_call` makes others like it."""

    def __init__(self, clients, ledger, new_call):
        self._clients, self._ledger, self._new_call = clients, ledger, new_call

    async def crowd(self, first):
        limits = Limits(timeout=0.3)
        spinners = self._many(first, 6, _SPIN, result("timeout", bool), limits=limits)
        await asyncio.gather(spinners, self._many(first, 24, _COMPUTE, limits=limits))

    async def sleepers(self, first):
        await self._many(first, 60, _SLEEP, limits=Limits(timeout=2))

    async def large_files(self, first):
        data = bytes(20 * _MIB)
        copied = result("ok", lambda reply: reply.files == {"out": data})
        await self._many(first, 8, _COPY, copied, files={"in": data})

    async def large_batch(self, first):
        calls = [self._new_call(first.kind, first.language) for _ in range(12)]
        inputs = [[call.token, " " * _MIB] for call in calls]
        source = "def main(x): return x[0]"
        replies = await reply_to(self._clients.any().execute_batch("python", source, inputs))
        if not isinstance(replies, list):
            calls, replies = [first], [replies]
        for call, reply in zip(calls, replies, strict=True):
            self._ledger.judge(call, reply, _echoes(call))

    async def stranger(self, call):
        pending = self._clients.stranger.run("python", "", files={"in": bytes(20 * _MIB)})
        self._ledger.judge(call, await reply_to(pending), error(UnauthenticatedError))

    async def stalled_reader(self, call):
        """It is never closed from this side, so the server's descriptors show if it is kept."""
        body = json.dumps({"language": "python", "source": "open('out', 'wb').truncate(12 << 20)"})
        http = self._clients.http
        _, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
        writer.transport.pause_reading()
        head = [
            "POST /v1/run HTTP/1.1",
            "host: localhost",
            f"authorization: {http.headers['authorization']}",
            "content-type: application/json",
            f"content-length: {len(body)}",
        ]
        writer.write("\r\n".join([*head, "", body]).encode())
        self._clients.held.callback(writer.transport.abort)
        self._ledger.count(call, "never read")

    async def _many(self, first, count, source, expected=None, **options):
        async def one(call):
            reply = await reply_to(client.execute("python", source, call.token, **options))
            self._ledger.judge(call, reply, expected or _echoes(call))

        client = self._clients.any()
        calls = [self._new_call(first.kind, first.language) for _ in range(count)]
        await asyncio.gather(*map(one, calls))


def _echoes(call):
    return result("ok", lambda reply: reply.value == call.token)
