"""The soak's connections to its server."""

import contextlib
from types import SimpleNamespace

import httpx
from web_clients import bearer, http_address

from toolcell import AsyncClient

_CONNECTIONS = 8  # So many that each worker has some.


@contextlib.asynccontextmanager
async def connect(server, random):
    async with contextlib.AsyncExitStack() as held:

        async def client(token=server.token, **options):
            return await held.enter_async_context(
                AsyncClient(server.address, token=token, **options)
            )

        several = [await client() for _ in range(_CONNECTIONS)]
        http = httpx.AsyncClient(
            base_url=f"http://{http_address(server)}",
            headers=bearer(server.token),
            timeout=None,
            trust_env=False,
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        yield SimpleNamespace(
            any=lambda: random.choice(several),
            hasty=await client(deadline=0.1),
            stranger=await client("tc_wrong"),
            http=await held.enter_async_context(http),
            held=held,
        )
