"""tests/installing runs this with the lowest deepagents that the extra allows."""

from deepagents import create_deep_agent

from toolcell.deepagents import ToolcellSandbox


def test_an_agent_takes_the_sandbox(client):
    sandbox = ToolcellSandbox(client, "floor")
    assert (
        "execute"
        in create_deep_agent("anthropic:m", backend=sandbox).nodes["tools"].bound.tools_by_name
    )
    assert sandbox.write("/a.txt", "tea").error is None
    assert sandbox.execute("cat a.txt").output == "tea"
