import asyncio
import re
import time

import pytest
from servers import ROOT, eventually
from tenants import guarded

from toolcell import NotFoundError, ResourceExhaustedError

TWO = {"a": {}, "b": {}}
CELL = "cut -d' ' -f22 /proc/1/stat; readlink /proc/self/ns/pid"


def test_tenants_share_only_the_operators_tools(tmp_path):
    flags = [f"--tools={ROOT}/examples/tools/calculate", "--allow-runtimes"]
    with guarded(tmp_path, *flags, tokens=TWO) as server:
        a, b = server.clients.values()
        a.register_tool("private", "shell", "echo 1")
        for name, client in server.clients.items():
            client.register_tool("same", "shell", f"echo {name}; {CELL}")
        assert [tool.name for tool in b.list_tools()] == ["calculate", "same"]
        for reach in (b.call, b.get_tool, b.delete_tool, lambda n: b.run("sh", "", tools=[n])):
            with pytest.raises(NotFoundError):
                reach("private")
        with pytest.raises(NotFoundError) as near:
            b.call("privat")
        assert "private" not in str(near.value)
        seen = [{client.call("same").value for _ in range(4)} for client in (a, b)]
        assert [{text[0] for text in texts} for texts in seen] == [{"a"}, {"b"}]
        assert not {text[1:] for text in seen[0]} & {text[1:] for text in seen[1]}

        # What a compiler makes differs each time, so this shows whose cache answered.
        manifest = """name = "stamp"\nextensions = [".stamp"]\ncommand = ["cat", "{output}"]
compile = ["sh", "-c", "date +%s%N > {output}"]"""
        a.register_runtime({"runtime.toml": manifest})
        with pytest.raises(NotFoundError):
            b.execute("stamp", "x")
        b.register_runtime({"runtime.toml": manifest})
        first, again, other = (client.execute("stamp", "x").value for client in (a, a, b))
        assert first == again != other


def test_one_tenant_cannot_starve_another(tmp_path):
    async def main(server):
        async with server.clients["a"]._async_copy() as a, server.clients["b"]._async_copy() as b:
            flood = [asyncio.create_task(a.run("shell", "sleep 7050")) for _ in range(20)]
            await asyncio.to_thread(eventually, lambda: sum(t.done() for t in flood) == 15)
            await asyncio.to_thread(eventually, lambda: len(server.running("sleep 7050")) == 2)
            assert all('tenant "a"' in str(task.exception()) for task in flood if task.done())
            assert [(await b.run("shell", "true")).status for _ in range(3)] == ["ok"] * 3
            assert len(server.running("sleep 7050")) == 2
            for task in flood:
                task.cancel()
            await asyncio.to_thread(eventually, lambda: not server.running("sleep 7050"))
            assert all(result.ok for result in await a.run_batch("shell", ["true"] * 9))

    with guarded(tmp_path, "--cells=4", "--queue=3", tokens=TWO) as server:
        asyncio.run(main(server))


@pytest.mark.full
def test_rates_and_sessions_are_each_tenants_own(tmp_path):
    limits = "[tenants.a]\nrate = 0.01\n[tenants.b]\nrate = 20\nsessions = 1\n"
    with guarded(tmp_path, tokens=TWO | {"c": {}}, limits=limits) as server:
        a, b, c = server.clients.values()
        assert a.run("shell", "true").ok
        with pytest.raises(ResourceExhaustedError, match=r"0\.01 calls a second.*`rate`"):
            a.run("shell", "true")
        started = time.monotonic()
        assert all(result.ok for result in b.run_batch("shell", ["true"] * 60))
        assert time.monotonic() - started >= 2  # A burst of 20, and then 20 a second.
        assert server.log.count("resource_exhausted") == 1
        with b.session("lua"), c.session("lua"), c.session("lua"):
            with pytest.raises(ResourceExhaustedError, match='"b" may have 1 sessions'):
                b.session("lua").run("1")


@pytest.mark.full
def test_a_tools_own_calls_need_no_turn(tmp_path):
    with guarded(tmp_path, tokens={"a": {}}, limits="[tenants.a]\nconcurrency = 1") as server:
        client = server.clients["a"]
        client.register_tool("inner", "shell", "echo 1")
        assert client.execute("shell", "call_tool inner", tools=["inner"]).value == 1
        client.register_tool("span", "shell", "date +%s%N; sleep 0.3; date +%s%N")
        source = "call_tool span & call_tool span & call_tool span & wait"
        times = re.findall(r"\d{19}", client.run("shell", source, tools=["span"]).stdout)
        assert len(times) == 6 and times == sorted(times)  # They ran one after another.
