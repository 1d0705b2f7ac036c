"""The frames between the server and a cell, and what a tool can write to its end of them."""

import asyncio
import dataclasses
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from parsers.fuzzing import damaged, examples, in_linear_time, soup
from servers import Server

from executor_server.backends.base import CellSpec, ExitInfo
from executor_server.cellkit import wire
from executor_server.cells.cell import Cell, PoolCallbacks
from executor_server.cells.jobs import Job
from executor_server.config.settings import Settings
from executor_server.execution.outcome import to_result
from executor_server.model.json_text import is_json
from executor_server.model.languages import load_languages
from executor_server.model.limits import resolve_limits
from toolcell.v1 import toolcell_pb2 as pb

PYTHON = load_languages().find("python")
LIMITS = dataclasses.replace(resolve_limits(Settings()), result=1000, logs=100, files_out=100)
ERROR = b'{"type": "E", "message": "m", "line": 3, "traceback": "t"}'
PIECES = soup(
    b" ", b"\n", b"\0", b"\xff", b"-", b"9" * 12, b'"', b"[", b"\\ud800", wire.DONE, max_size=2
)


def with_length(words, bodies):
    return st.builds(lambda word, body: b"%s %d\n%s" % (word, len(body), body), words, bodies)


KINDS = st.sampled_from([b"value", b"text", b"error", b"invalid_input", b"memory_limit", b"ready"])
BODIES = damaged(st.sampled_from([b"", b"[1]", ERROR]), PIECES)
REPLIES = damaged(with_length(KINDS, BODIES), PIECES) | with_length(KINDS, BODIES)
SIZES = st.integers(0, 2**64 - 1)
STATUSES = st.just(0) | st.integers(-(2**31), 2**31 - 1)
END_REPORTS = st.builds(
    wire.END_REPORT.pack,
    st.just(0) | st.integers(0, 12),
    STATUSES,
    st.floats(),
    SIZES,
    SIZES,
    SIZES,
).map(lambda ending: (wire.CONTROL, wire.ENDED + ending))
TUNNEL_DATA = st.sampled_from([b"%d" % wire.TOOLS_PORT, b"", b"5", b"9" * 20, b"-1"])
TUNNELS = st.builds(wire.TUNNEL.pack, st.integers(0, 1), st.integers(0, 4))
FRAMES = st.one_of(
    st.tuples(st.just(wire.RESULT), REPLIES),
    st.tuples(st.sampled_from([wire.STDOUT, wire.STDERR]), st.binary()),
    st.tuples(
        st.just(wire.CONTROL), soup(b"a", b"/", b"..", b"\0", b"\xff").map(wire.FILE.__add__)
    ),
    st.tuples(st.just(wire.TUNNELS), st.builds(bytes.__add__, TUNNELS, TUNNEL_DATA)),
    st.tuples(st.integers(0, 9), soup(wire.READY, wire.ENDED, wire.FAILED, b"\xff", bytes(16))),
    st.tuples(st.just(wire.CONTROL), st.binary(min_size=24, max_size=25).map(wire.USAGE.__add__)),
    END_REPORTS,
)


@examples(100)
@given(st.lists(st.tuples(st.integers(0, 8), st.binary(max_size=20))), st.integers(1, 30))
def test_frames_survive_any_split(frames, size):
    stream = b"".join(wire.frame(*frame) for frame in frames)
    reader = wire.FrameReader()
    pieces = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [frame for piece in pieces for frame in reader.feed(piece)] == frames


def test_an_oversized_frame_is_refused_before_it_is_read():
    assert wire.FrameReader().feed(wire.HEADER.pack(wire.STDOUT, wire.MAX_PAYLOAD)) == []
    with pytest.raises(wire.ProtocolError):
        wire.FrameReader().feed(wire.HEADER.pack(wire.STDOUT, wire.MAX_PAYLOAD + 1))


def test_many_small_frames_in_one_read():
    with in_linear_time():
        assert len(wire.FrameReader().feed(wire.frame(wire.STDOUT, b"x") * 300_000)) == 300_000


class ScriptedSandbox:
    """A back end and its sandbox, whose supervisor says `stream` during the call and hangs up."""

    name, base, cell_python, tool_python = "scripted", "", ("python",), "python"
    settings, environment, single_use = {}, {}, False

    def __init__(self, stream):
        self._stream = stream
        ignore = lambda *_: None
        self.transport = SimpleNamespace(writelines=ignore, abort=ignore, is_closing=ignore)
        self._events = PoolCallbacks(*[ignore] * len(dataclasses.fields(PoolCallbacks)))

    def expand(self, _, words):
        return list(words)

    async def launch(self, _, cell):
        cell.data_received(wire.frame(wire.CONTROL, wire.READY + wire.BASELINE.pack(1, 1, 1)))
        return self

    async def restrict(self, *_):
        pass

    async def destroy(self):
        return ExitInfo(out_of_memory=False, output="")

    async def start_cell(self):
        cell = Cell(CellSpec("tenant", self, PYTHON), self._events)
        await cell.start(LIMITS)
        return cell

    async def call(self, **options):
        async def echo(tunnel):
            await tunnel.write(await tunnel.read())

        cell = await self.start_cell()
        job = Job(LIMITS, [], b"{}", ports={wire.TOOLS_PORT: echo}, **options)
        running = asyncio.create_task(cell.run(job))
        await asyncio.sleep(0)
        for data in self._stream:
            cell.data_received(data)
            await asyncio.sleep(0)
        cell.connection_lost(None)
        ending = await asyncio.wait_for(running, 60)
        await cell.destroy()
        return to_result(job, ending, "main.py", True, 200)


@examples(300)
@given(st.lists(FRAMES, max_size=4), END_REPORTS, st.booleans(), st.booleans())
def test_whatever_a_cell_says_gives_a_result(frames, ending, prints_result, session):
    stream = [wire.frame(*frame) for frame in (*frames, ending)]
    result = asyncio.run(ScriptedSandbox(stream).call(prints_result=prints_result, session=session))
    assert pb.Result.FromString(result.SerializeToString()).status != pb.STATUS_UNSPECIFIED
    assert is_json(result.value_json.encode(), 200) == (result.status == pb.STATUS_OK)
    for file in result.files:
        assert not {"", ".."} & set(file.name.split("/")) and "\0" not in file.name


@pytest.mark.parametrize("channel", [wire.RESULT, wire.STDOUT, wire.FILES])
async def test_a_cell_that_says_too_much_is_cut_off(channel):
    flood = [wire.frame(channel, bytes(wire.MAX_PAYLOAD))] * 200
    result = await ScriptedSandbox([wire.frame(wire.CONTROL, wire.FILE + b"a"), *flood]).call()
    assert "more data than the limits allow" in result.error.message


@pytest.mark.parametrize(("earlier", "own", "stopped_for"), [(0.1, 60, ""), (60, 0.1, "timeout")])
async def test_a_job_that_starts_before_the_last_one_returns_has_its_own_timeout(
    earlier, own, stopped_for
):
    def job(timeout):
        return Job(dataclasses.replace(LIMITS, timeout=timeout), [], b"{}")

    def say(*messages):
        cell.data_received(b"".join(wire.frame(wire.CONTROL, each) for each in messages))

    ended = wire.ENDED + wire.END_REPORT.pack(wire.EXITED, 0, 0, 0, 0, 0)
    cell = await ScriptedSandbox([]).start_cell()
    first = asyncio.create_task(cell.run(job(earlier)))
    await asyncio.sleep(0)
    second = asyncio.create_task(cell.run(job(own)))
    say(ended, wire.READY)
    await first
    say(wire.USAGE + wire.USAGE_REPORT.pack(0, 0, 0, False))  # It sleeps, so its clock runs.
    await asyncio.sleep(0.6)
    say(ended)
    assert (await second).stopped_for == stopped_for
    await cell.destroy()


@pytest.fixture(scope="module")
def client():
    with Server("--prewarm=false", "--allow-tools=*") as server:
        server.client.register_tool("echo", "lua", "function main(input) return input end")
        yield server.client


# Each writes its input's `data` where the reply goes, and then exits or returns.
SCRIBBLERS = {
    "python": """import os
def main(input):
    os.write(3, bytes.fromhex(input["data"]))
    return os._exit(0) if input["exit"] else input""",
    "ruby": """def main(input)
  IO.for_fd(3, autoclose: false).syswrite([input["data"]].pack("H*"))
  input["exit"] ? exit!(0) : input
end""",
    "php": """<?php function main($input) {
    fwrite(fopen("php://fd/3", "w"), hex2bin($input["data"]));
    return $input["exit"] ? exit(0) : $input;
}""",
}


@pytest.mark.parametrize("language", SCRIBBLERS)
@examples(20)
@given(data=REPLIES, then_exit=st.booleans())
@example(data=b"x\n", then_exit=False)
@example(data=b"value 999\n", then_exit=False)
@pytest.mark.full
def test_whatever_a_tool_writes_for_a_reply_spoils_only_its_call(client, language, data, then_exit):
    call = lambda input: client.execute(language, SCRIBBLERS[language], input)
    result = call({"data": data.hex(), "exit": then_exit})
    assert result.status in ("ok", "error", "invalid_input", "memory_limit"), result
    honest = {"data": "", "exit": False}
    assert call(honest).value == honest


@examples(40)
@given(data=damaged(with_length(st.just(b"echo"), BODIES), PIECES))
def test_whatever_a_tool_sends_for_a_call_gets_an_answer(client, data):
    source = f"""import contextlib, socket
def main(data):
    with socket.create_connection(("127.0.0.1", {wire.TOOLS_PORT})) as line:
        line.sendall(bytes.fromhex(data))
        with contextlib.suppress(OSError):  # The answer, and a reset, may have come already.
            line.shutdown(socket.SHUT_WR)
        answer = line.makefile("rb")
        kind, length = answer.readline().split()
        return kind.decode(), len(answer.read(int(length))) == int(length)"""
    result = client.execute("python", source, data.hex(), tools=["echo"])
    assert result.ok, result
    kind, is_whole = result.value
    assert is_whole and kind in ("value", "invalid_input", "permission_denied")
