"""What PHP and Ruby tools are told when a package cannot be had."""

import pytest

from toolcell import FailedPreconditionError, InvalidArgumentError

# The messages come from the runtimes' own installers, whatever the back end.
pytestmark = pytest.mark.hosts("native")

EMPTY = {"php": "function main() {}", "ruby": "def main = 1"}


def register(server, language, dependencies):
    server.client.register_tool("refused", language, EMPTY[language], dependencies=dependencies)


@pytest.mark.parametrize(
    ("language", "source"), [("php", r"new Acme\Shout\Shout;"), ("ruby", 'require "shout"')]
)
def test_a_missing_library_points_to_dependencies(packaged, language, source):
    assert "`dependencies`" in packaged.client.execute(language, source).error.message


@pytest.mark.parametrize(
    ("language", "dependencies", "last_line"),
    [
        ("php", ["acme/absent"], 'the index has no package "acme/absent"'),
        ("php", ["acme/orphan"], 'the index has no package "acme/absent"'),
        ("php", ["acme/shout:^9"], "does not match the constraint"),
        ("php", ["acme/greeter", "acme/shout:^2"], "no versions fit"),
        ("php", ["acme/demanding"], "ext-absent"),
        ("php", ["acme/shout", "acme/shout:^1"], "acme/shout is listed twice"),
        ("php", ["acme/broken"], "cannot start"),
        ("ruby", ["no-such-gem"], 'the index has no gem "no-such-gem"'),
        ("ruby", ["shout:9"], 'the index has no gem "shout = 9"'),
        ("ruby", ["orphan"], "which orphan-1.0.0 needs"),
        ("ruby", ["greeter:1.0.0", "shout:2.0.0"], "no versions of these gems fit together"),
        ("ruby", ["miswritten"], "extension of miswritten-1.0.0"),
    ],
)
@pytest.mark.full
def test_a_failed_install_says_why(packaged, language, dependencies, last_line):
    with pytest.raises(FailedPreconditionError) as caught:
        register(packaged, language, dependencies)
    assert last_line in str(caught.value).splitlines()[-1]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("php", "--dev"),
        ("php", "acme/shout --dev"),
        ("php", "../shout"),
        ("php", "/acme/shout"),
        ("php", "file:///acme/shout"),
        ("php", "acme/shout:dev-main"),
        ("php", "acme/shout:1.x-dev"),
        ("ruby", "--source=x"),
        ("ruby", "shout --pre"),
        ("ruby", "./shout"),
        ("ruby", "/tmp/shout"),
        ("ruby", "shout-1.0.0.gem"),
        ("ruby", "file:///shout"),
    ],
)
def test_flags_paths_urls_and_branches_are_refused(packaged, language, text):
    with pytest.raises(InvalidArgumentError, match="not a package's name"):
        register(packaged, language, [text])
