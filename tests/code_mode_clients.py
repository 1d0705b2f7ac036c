"""Upstream servers for code mode, and a model's side of it."""

import asyncio
import contextlib
import json
import subprocess
import sys

from servers import ROOT
from web_clients import mcp_client

SHOP = str(ROOT / "tests/code_mode/shop.py")
SHOP_TOKEN = "shop-token-5521"
ON_STDIO = {"command": sys.executable, "args": [SHOP, "stdio"]}


def upstream_flags(folder, **servers):
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return "--code-mode", f"--upstream={folder / 'mcp.json'}"


@contextlib.contextmanager
def shop_on(transport, port=0):
    """Yields its entry for mcp.json, and its port."""
    command = [sys.executable, SHOP, transport, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            port = int(process.stdout.readline())
            url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
            yield {"url": url, "headers": {"Authorization": f"Bearer {SHOP_TOKEN}"}}, port
        finally:
            process.kill()


def text_of(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


class Model:
    """Makes each request with the official client, over HTTP."""

    def __init__(self, server, token=None):
        self._server, self._token = server, token

    def _ask(self, request):
        async def ask():
            async with mcp_client(self._server, self._token) as client:
                return await request(client)

        return asyncio.run(ask())

    def tools(self):
        return self._ask(lambda client: client.list_tools()).tools

    def search(self, query=None, **more):
        arguments = {"query": query, **more}
        return text_of(self._ask(lambda client: client.call_tool("search_tools", arguments)))

    def run(self, code, language="python", **more):
        arguments = {"language": language, "code": code, **more}
        return self._ask(lambda client: client.call_tool("run_code", arguments))

    def printed(self, code, language="python", **more):
        result = self.run(code, language, **more)
        assert not result.is_error, text_of(result)
        return text_of(result).strip()

    def failure(self, code, language="python", **more):
        result = self.run(code, language, **more)
        assert result.is_error, text_of(result)
        return text_of(result)
