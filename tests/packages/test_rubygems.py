import pytest

# Installs are slow, so the other back ends run only the tests that name them.
pytestmark = [pytest.mark.full, pytest.mark.hosts("native")]

LANGUAGE = "ruby"


def test_a_gem_brings_those_it_needs(tools):
    # The newest greeter needs a shout that this Ruby cannot run.
    tool = tools.register(["greeter"], 'require "greeter"; def main = greet("you")')
    assert tools.value(tool) == "HI YOU"
    assert tools.client.get_tool(tool).packages == {"greeter": "1.0.0", "shout": "1.1.0"}


def test_gems_are_loaded_before_the_call(tools):
    source = "def main = [GREETER_PID == Process.ppid, ODD]"
    assert tools.value(tools.register(["greeter", "oddname"], source)) == [True, 1]


@pytest.mark.hosts("native", "docker", "confined")
def test_tools_have_different_versions(tools):
    # The index's later versions are a prerelease and one for a Ruby of the future.
    wanted = {
        "shout": "2.0.0",
        "shout:1.0.0": "1.0.0",
        "shout ~> 1.0": "1.1.0",
        "shout>=1, <1.1": "1.0.0",
    }
    source = 'require "shout"; def main = SHOUT'
    named = {text: tools.register([text], source) for text in wanted}
    assert {text: tools.value(tool) for text, tool in named.items()} == wanted


@pytest.mark.parametrize(
    ("dependencies", "replaced"),
    [(["json"], True), (["any-json"], False), (["any-json", "new-json"], True)],
)
@pytest.mark.hosts("native", "docker")
def test_a_default_gem_is_replaced_only_when_asked(tools, dependencies, replaced):
    source = 'require "json"; def main = !!defined?(JSON_FROM_INDEX)'
    assert tools.value(tools.register(dependencies, source)) is replaced


@pytest.mark.hosts("native", "docker", "confined")
def test_a_c_extension_compiles(tools):
    tool = tools.register(["native"], 'require "native"; def main = twice(21)')
    assert tools.value(tool) == 42


@pytest.mark.hosts("native", "docker", "confined")
def test_a_build_script_runs_in_a_cell_with_no_network(tools):
    seen = tools.value(tools.register(["curious"], "def main = SEEN"))
    assert seen.pop("folder").endswith("/scratch/packages/gems/curious-1.0.0/ext")
    assert seen == {"reached": [False, False], "index": None}


def test_a_gem_that_fails_to_load_fails_in_the_tool(tools):
    assert tools.value(tools.register(["broken"], "def main = 1")) == 1
    result = tools.client.call(tools.register(["broken"], 'require "broken"'))
    assert (result.error.message, result.error.line) == ("cannot start", 1)
