"""A tool's `setup`, in each language but Python."""

import pytest
from servers import Server

from toolcell import InvalidArgumentError


@pytest.fixture(scope="module")
def client():
    with Server("--prewarm=false") as server:
        yield server.client


def register(client, language, source, setup="load", **options):
    """Returns a function that calls the tool."""
    client.register_tool("tool", language, source, setup=setup, replace=True, **options)
    return lambda input=None, **options: client.call("tool", input, **options)


LOAD = "async function load() { await new Promise((done) => setTimeout(done, 1)); n += 10 }"
PER_CALL = {
    "script": f"let n = 0\n{LOAD}\nfunction main() {{ return ++n }}",
    "module": f"let n = 0\nexport {LOAD}\nexport default () => ++n",
    "commonjs": "module.exports = { n: 0, load() { this.n += 10 }, main() { return ++this.n } }",
}


@pytest.mark.full
@pytest.mark.parametrize("engine", ["v8", "deno"])
@pytest.mark.parametrize(
    ("language", "style"), [*(("javascript", each) for each in PER_CALL), ("typescript", "module")]
)
def test_javascript_runs_setup_in_every_call(client, language, style, engine):
    call = register(client, language, PER_CALL[style] + "\n// process." * (engine == "deno"))
    assert [(each.value, each.engine) for each in (call(), call())] == [(11, engine)] * 2


def test_javascript_reports_a_setup_that_fails_or_is_missing(client):
    source = "function main() {}\nasync function load() {\n  throw new RangeError('no data')\n}"
    error = register(client, "javascript", source)().error
    assert (error.type, error.message, error.line) == ("RangeError", "no data", 3)
    with pytest.raises(InvalidArgumentError, match=r"no setup function: define escape\(\)"):
        register(client, "javascript", source, setup="escape")
