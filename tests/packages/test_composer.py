import pytest

# Installs are slow, so the other back ends run only the tests that name them.
pytestmark = [pytest.mark.full, pytest.mark.hosts("native")]

LANGUAGE = "php"


def test_a_package_brings_those_it_needs(tools):
    source = r"function main() { return Acme\Greeter\Greeter::greet('you'); }"
    tool = tools.register(["acme/greeter"], source)
    assert tools.value(tool) == "HI YOU"
    versions = {"acme/greeter": "1.0.0", "acme/shout": "1.1.0"}
    assert tools.client.get_tool(tool).packages == versions


@pytest.mark.hosts("native", "docker")
def test_classes_are_compiled_before_the_call(tools):
    source = r"function main() { return class_exists('Acme\Shout\Shout', autoload: false); }"
    assert tools.value(tools.register(["acme/greeter"], source)) is True


@pytest.mark.hosts("native", "docker", "confined")
def test_tools_have_different_versions(tools):
    wanted = {"acme/shout": "2.0.0", "acme/shout:1.0.0": "1.0.0", "acme/shout:^1.0": "1.1.0"}
    source = r"function main() { return Acme\Shout\Shout::VERSION; }"
    named = {text: tools.register([text], source) for text in wanted}
    assert {text: tools.value(tool) for text, tool in named.items()} == wanted


def test_requiring_the_autoloader_is_harmless(tools):
    source = "require 'vendor/autoload.php'; function main() { return twice(21); }"
    assert tools.value(tools.register(["acme/functions"], source)) == 42


def test_a_tool_class_works_beside_packages(tools):
    source = r"""
    class Tool extends PhpTool {
        function execute($input) { return [new Field() instanceof Field, twice(1)]; }
    }"""
    assert tools.value(tools.register(["acme/functions"], source)) == [True, 2]


@pytest.mark.hosts("native", "docker", "confined")
def test_scripts_and_plugins_do_not_run(tools):
    folder = "getenv('TOOLCELL_CELL') . '/packages/vendor/acme/plugin'"
    source = f"function main() {{ return scandir({folder}); }}"
    files = tools.value(tools.register(["acme/plugin"], source))
    assert files == [".", "..", "Plugin.php", "composer.json"]


def test_a_class_that_fails_to_load_fails_only_its_users(tools):
    source = r"function main() { return class_exists('Acme\Patchy\Good', autoload: false); }"
    assert tools.value(tools.register(["acme/patchy"], source)) is True
    result = tools.client.call(tools.register(["acme/patchy"], r"new Acme\Patchy\B;"))
    assert r'"Optional\Base" not found' in result.error.message
