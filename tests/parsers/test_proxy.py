"""Odd requests to the proxy, and odd answers from the one origin that it may reach: ours."""

import asyncio
import contextlib
import re

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parsers.fuzzing import damaged, examples, soup

from executor_server.cellkit import wire
from executor_server.config.hosts import HostRule
from executor_server.egress.policy import AllowList
from executor_server.egress.proxy import Proxy
from executor_server.egress.tunnels import Tunnel

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
# `^` stands for the origin's address.
GET = b"GET http://^/a?b HTTP/1.1\r\nHost: other.test\r\n\r\n"
POST = b"POST http://^/ HTTP/1.1\r\nHost: a\r\n"
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n"
REQUESTS = [
    GET,
    GET + GET,
    b"HEAD http://^ HTTP/1.0\r\n\r\n",
    b"CONNECT ^ HTTP/1.1\r\nHost: a\r\n\r\nhello",
    POST + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\nhi",
    POST + b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    POST + CHUNKS,
]
ANSWERS = [
    OK,
    b"HTTP/1.1 100 Continue\r\n\r\n" + OK,
    b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n",
    b"HTTP/1.0 200 OK\r\n\r\nhi",
    b"HTTP/1.1 204 None\r\n\r\n",
    b"HTTP/1.1 200 OK\r\n" + CHUNKS,
]
PIECES = soup(
    *(bytes([byte]) for byte in b" \r\n\t\0\xff:/@[]#?%\\.-1a"),
    *(b"\r\n", b"9" * 30, b"Content-Length: 1\r\n", b"other.test"),
    max_size=3,
)


async def exchange(request, answer=OK, piece=1 << 16):
    """Returns what the client got, and what the origin got on each connection."""
    said, heard, visits = bytearray(), [], []

    async def origin(reader, writer):
        visits.append(asyncio.current_task())
        heard.append(data := bytearray())
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            data += await reader.read(1 << 16)
            writer.write(answer)
            writer.write_eof()
            data += await reader.read()

    def say(word, data):
        if word == wire.TUNNEL_DATA:
            said.extend(data)

    async with await asyncio.start_server(origin, "127.0.0.1", 0) as server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        tunnel, request = Tunnel(say), request.replace(b"^", host.encode())
        serving = asyncio.create_task(Proxy(AllowList([HostRule.parse(host, "")])).serve(tunnel))
        for start in range(0, len(request), piece):
            if not serving.done():
                tunnel.receive(wire.TUNNEL_DATA, request[start : start + piece])
                await asyncio.sleep(0)
        tunnel.receive(wire.TUNNEL_DATA, b"")
        await asyncio.wait_for(serving, 60)
        await asyncio.gather(*visits, return_exceptions=True)
    return bytes(said), [bytes(data).replace(host.encode(), b"^") for data in heard]


def head_of(data):
    reader = h11.Connection(h11.SERVER)
    reader.receive_data(data)
    return reader.next_event()


@examples(200)
@given(damaged(st.sampled_from(REQUESTS), PIECES), st.sampled_from([1, 7, 1 << 16]))
def test_any_request_gets_an_answer_and_the_origin_one_sound_request(request_bytes, piece):
    said, heard = asyncio.run(exchange(request_bytes, piece=piece))
    assert re.match(rb"HTTP/1.1 (200 OK|[45]\d\d toolcell: )", said) or not request_bytes
    assert len(heard) <= 1
    if heard and heard[0] and not request_bytes.startswith(b"CONNECT"):
        head = head_of(heard[0])
        assert head.target.startswith(b"/") and dict(head.headers)[b"host"] == b"^"


@examples(150)
@given(st.sampled_from(REQUESTS[:3]), damaged(st.sampled_from(ANSWERS), PIECES))
def test_any_answer_reaches_the_client_as_http(request_bytes, answer):
    said, _ = asyncio.run(exchange(request_bytes, answer))
    assert re.match(rb"HTTP/1.1 \d{3} ", said)
    assert re.search(rb"HTTP/1.1 [2-9]\d\d ", said), "it ended with no final answer"


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: ^\r\n\r\n", 400),
        (b"GET http://^@other.test/ HTTP/1.1\r\nHost: ^\r\n\r\n", 403),
        (b"GET http://other.test#@^/ HTTP/1.1\r\nHost: ^\r\n\r\n", 403),
        (b"CONNECT other.test:" + b"9" * 5000 + b" HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\n" + CHUNKS, 400),
        (POST + b"A: b\r\n" * 200_000, 431),
    ],
    ids=["nonsense", "no URL", "user", "fragment", "port", "two lengths", "endless head"],
)
async def test_a_bad_request_is_the_clients_fault_and_goes_no_further(request_bytes, status):
    said, heard = await exchange(request_bytes)
    assert said.startswith(b"HTTP/1.1 %d toolcell: " % status) and heard == []


async def test_an_endless_head_from_the_origin_is_cut_off():
    said, _ = await exchange(GET, b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 200_000)
    assert said.startswith(b"HTTP/1.1 502 toolcell: ")
