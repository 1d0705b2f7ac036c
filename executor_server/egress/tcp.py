"""Relays a tool's connections to the hosts of its TCP grants, whatever protocol they carry."""

import asyncio
import contextlib
import socket

from ..config.hosts import Routes
from .proxy import Proxy
from .tunnels import Tunnel

_READ_SIZE = 1 << 16


async def relay(proxy: Proxy, routes: Routes, tunnel: Tunnel) -> None:
    """The cell refuses the tool's connection if this returns before it has confirmed it."""
    assert tunnel.target
    address, port = tunnel.target
    upstream = await proxy.open(routes.get(tunnel.target, address), port)
    if not upstream:
        return
    with upstream:
        tunnel.confirm()
        receiver = asyncio.create_task(_receive(upstream, tunnel))
        try:
            with contextlib.suppress(OSError):
                while data := await tunnel.read():
                    await asyncio.get_running_loop().sock_sendall(upstream, data)
                if not tunnel.is_abandoned:
                    upstream.shutdown(socket.SHUT_WR)
            tunnel.on_abandoned = receiver.cancel
            if not tunnel.is_abandoned:
                await asyncio.wait([receiver])
        finally:
            receiver.cancel()
            await asyncio.wait([receiver])  # The loop must let go of the socket before it closes.


async def _receive(upstream: socket.socket, tunnel: Tunnel) -> None:
    try:
        while data := await asyncio.get_running_loop().sock_recv(upstream, _READ_SIZE):
            await tunnel.write(data)
        tunnel.write_eof()
    except OSError:
        tunnel.abandon()
