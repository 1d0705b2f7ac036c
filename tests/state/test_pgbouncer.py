"""Behind a pooler, each transaction may get another connection, which other clients used before."""

import pytest
from servers import Server

from toolcell.stores import Store

pytestmark = pytest.mark.full


async def test_two_stores_repeat_their_statements(pgbouncer):
    url = pgbouncer.new_database()
    with Store(url) as first, Store(url) as second:
        for number in range(20):
            await first.save("space", "key", number)
            await second.append("space", "list", number)
            assert await first.load("space", "key") == await second.load("space", "key") == number


def test_the_registry(pgbouncer):
    with Server(f"--database={pgbouncer.new_database()}", "--prewarm=false") as server:
        for number in range(10):
            server.client.register_tool("tool", "shell", f"echo {number}", replace=True)
            assert server.client.call("tool").value == number
