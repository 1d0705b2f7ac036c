"""Runs an agent through a vendor's own library, against a local server."""

import asyncio
import os

import pytest

from toolcell import Agent, Executor, tool
from toolcell.models import AnthropicModel, OpenAIModel

KINDS = ("openai", "openai-stream", "responses", "responses-stream", "anthropic")
KEY = "a-key-for-the-tests"


@tool
def add(a: int, b: int = 10) -> int:
    """Add two numbers."""
    return a + b


class Vendor:
    def __init__(self, server, kind):
        self.server, self.requests = server, server.requests
        self.anthropic, self.responses = kind == "anthropic", kind.startswith("responses")
        self.streams = self.anthropic or kind.endswith("stream")

    def model(self, name="m", **settings):
        usual = {"base_url": self.server.url, "api_key": KEY, "max_retries": 0}
        if self.responses:
            usual["api"] = "responses"
        return (AnthropicModel if self.anthropic else OpenAIModel)(name, **usual | settings)

    def run(self, *replies, model=None, tools=(add,), executor=None, skills=(), **options):
        self.server.replies += replies
        agent = Agent("helper", model or self.model(), "Be brief.", tools=tools, skills=skills)
        executor = executor or Executor()
        if not self.streams:
            return executor.run_sync(agent, "go", **options)

        async def collect():
            return [event async for event in executor.stream(agent, "go", **options)]

        *self.events, run = asyncio.run(collect())
        return run


def only(*kinds):
    return pytest.mark.parametrize("vendor", kinds, indirect=True)


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path):
    """No test finds a real key or provider, or records approvals in its owner's home."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
