"""A session's files pass through the server without growing it."""

import filecmp
import os

import pytest
from servers import Server, status_of
from web_clients import HTTP, http_client

from toolcell import Limits

MIB = 1 << 20


@pytest.mark.full
def test_100_mb_goes_up_and_down_over_grpc_and_http_in_flat_memory(tmp_path):
    def peak():
        return int(status_of(server.pid)["VmHWM"][0]) << 10

    def round_trips(original):
        session.upload("by-grpc", original)
        with original.open("rb") as file:
            http.put(f"{files}/by-http", content=file).raise_for_status()
        session.download("by-http", to=tmp_path / "one")
        with http.stream("GET", f"{files}/by-grpc") as reply, open(tmp_path / "two", "wb") as file:
            file.writelines(reply.raise_for_status().iter_bytes())
        assert all(filecmp.cmp(original, tmp_path / name, shallow=False) for name in ("one", "two"))

    (tmp_path / "small").write_bytes(os.urandom(2 * MIB))
    (tmp_path / "large").write_bytes(os.urandom(100_000_000))
    files = "/v1/sessions/large/files"
    limits = Limits(scratch="400MiB", memory="512MiB")
    with Server(HTTP, "--prewarm=false", fresh=True) as server, http_client(server) as http:
        session = server.client.session("shell", name="large", limits=limits)
        assert session.run("true").ok
        round_trips(tmp_path / "small")
        before = peak()
        round_trips(tmp_path / "large")
        assert session.run("cmp by-grpc by-http && wc -c < by-http").value == 100_000_000
        print(f"The server's peak grew by {(peak() - before) / MIB:.0f} MiB.")
        assert peak() - before < 40 * MIB
