import asyncio
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from servers import TOOLCELL, Server, eventually

from toolcell import InvalidArgumentError, Limits, NotFoundError


class Seen(Exception):
    pass


def resident(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096


def test_logs_arrive_while_the_tool_runs(generous, language):
    name, _ = language
    source = {
        "python": "print('up')\nwhile True: pass",
        "lua": "print('up') while true do end",
        "php": 'echo "up\\n"; for (;;);',
        "ruby": "puts 'up'; loop {}",
        "shell": "echo up; sleep 200",
    }.get(name, "console.log('up'); for (;;);")

    def on_log(stream, text):
        raise Seen(stream, text[:2])

    # The client gives up long before the tool would be stopped.
    with type(generous)(generous.address, deadline=60) as client, pytest.raises(Seen) as seen:
        client.run(name, source, limits=Limits(timeout=200), on_log=on_log)
    assert seen.value.args == ("stdout", "up")


@pytest.mark.parametrize("lines", [3, 5000])
def test_the_pieces_add_up_to_the_results_logs(generous, lines):
    logs = defaultdict(str)

    def on_log(stream, text):
        logs[stream] += text

    source = f"yes é😀 | head -{lines}; printf 'bad\\377' >&2; exit 1"
    for call in (generous.run, generous.execute):
        logs.clear()
        result = call("shell", source, limits=Limits(logs=1001), on_log=on_log)
        assert logs == {"stdout": result.stdout, "stderr": "bad\ufffd"}
        assert ("bytes cut" in result.stdout) == (lines == 5000)


def test_a_slow_reader_costs_the_server_nothing():
    with Server("--prewarm=false") as server:
        server.client.run("shell", "true")
        before, sizes = resident(server.pid), []

        def on_log(*_):
            eventually(lambda: not server.running("head -c 300M"), 100)
            sizes.append(resident(server.pid))

        assert server.client.run("shell", "yes | head -c 300M", on_log=on_log).ok
        assert max(sizes) - before < 30 << 20


def test_the_command_prints_logs_as_they_come(tmp_path):
    (tmp_path / "t.sh").write_text("echo up >&2; sleep 200")
    command = [*TOOLCELL, "run", tmp_path / "t.sh", "--timeout=200"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline() == b"up\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
        finally:
            process.terminate()


def test_a_batch_keeps_its_order_and_its_bound(generous):
    source = (
        "import time\ndef main(x):\n t = time.time(); time.sleep(x); return [x, t, time.time()]"
    )
    pauses = [0.5, 0.01, 0.2, 0.03, 0.1, 0.02, 0.3, 0.04]
    spans = [r.value for r in generous.execute_batch("python", source, pauses, concurrency=3)]
    assert [pause for pause, _, _ in spans] == pauses
    assert max(sum(start <= t < end for _, start, end in spans) for _, t, _ in spans) <= 3


def test_one_bad_item_does_not_spoil_a_batch(client):
    results = client.call_batch("calculate", [{"a": 1, "b": 1}, {"a": 1}, {"a": 2, "b": 2}])
    assert [result.status for result in results] == ["ok", "invalid_input", "ok"]
    results = client.run_batch("shell", ["cat", "#" * 2**21, "exit 3"], ["a", "b", "c"])
    assert [result.status for result in results] == ["ok", "invalid_input", "error"]
    assert results[0].stdout == "a" and "max_source" in results[1].error.message
    assert client.call_batch("calculate", []) == []


def test_a_bad_batch_is_refused(client):
    with pytest.raises(NotFoundError):
        client.call_batch("absent", [1, 2])
    with pytest.raises(InvalidArgumentError, match="2 sources but 1 inputs"):
        client.execute_batch("shell", ["cat", "cat"], [1])
    with pytest.raises(InvalidArgumentError, match="must be a list"):
        client.call_batch("calculate", {"a": 1, "b": 1})


def test_a_batch_waits_for_a_full_pool_and_dies_with_its_caller():
    async def main(server):
        async with server.client._async_copy() as client:
            batches = [client.execute_batch("shell", "sleep 0.05; cat", range(5)) for _ in range(3)]
            for results in await asyncio.gather(*batches):
                assert [result.value for result in results] == [0, 1, 2, 3, 4]
            batch = asyncio.create_task(client.run_batch("shell", ["sleep 7040"] * 9))
            await asyncio.to_thread(eventually, lambda: server.running("sleep 7040"))
            batch.cancel()
            await asyncio.to_thread(eventually, lambda: not server.running("sleep 7040"))
            assert (await client.run("shell", "true")).ok

    with Server("--cells=1", "--queue=0", "--prewarm=false") as server:
        asyncio.run(main(server))
