import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import Server, eventually

from toolcell import UnavailableError

pytestmark = pytest.mark.full

WRITERS = 4


def source(name, version):
    """Long enough to span many of the database's pages."""
    return f"function main() return {version} end\n" + f"-- {name} {version}\n" * 5000


def keep_registering(client, writer, acknowledged):
    """Adds tools and replaces each once. Returns what was on its way when the server died."""
    for number in itertools.count():
        name, version = f"t{writer}_{number // 2}", number % 2
        try:
            client.register_tool(
                name, "lua", source(name, version), description="d", input_schema={}, replace=True
            )
        except UnavailableError:
            return name, version
        acknowledged[name] = version
    return None


def test_a_kill_during_registration_loses_no_acknowledged_tool(tmp_path):
    flags = (f"--database={tmp_path}/registry.db", "--prewarm=false")
    acknowledged, in_flight = {}, {}
    for life in range(2):
        with ThreadPoolExecutor(WRITERS) as threads, Server(*flags) as server:
            enough = len(acknowledged) + 8
            writers = [
                threads.submit(keep_registering, server.client, f"{life}{n}", acknowledged)
                for n in range(WRITERS)
            ]
            eventually(lambda enough=enough: len(acknowledged) >= enough, 120)
            # The journal exists only inside a transaction.
            eventually((tmp_path / "registry.db-journal").exists, 120)
            server.process.kill()
            in_flight |= dict(writer.result() for writer in writers)
    with Server(*flags) as server:
        stored = {tool.name for tool in server.client.list_tools()}
        assert acknowledged.keys() <= stored <= acknowledged.keys() | in_flight.keys()
        for name in stored:
            version = server.client.call(name).value
            assert version in {each[name] for each in (acknowledged, in_flight) if name in each}
            assert server.client.get_tool(name).source == source(name, version)
