"""What the docs point at exists: files, headings, commands, flags, settings and make targets."""

import re
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt
from servers import ROOT

from executor_server.cli import _toolcell
from executor_server.config.settings import FIELDS

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "examples/clients/node/README.md"]
PAGES += [ROOT / "examples/web_chat/README.md", *ROOT.glob("docs/**/*.md")]
# These also name flags of other programs, such as Docker's, systemd's or the benchmark's.
WITH_OTHER_FLAGS = {"CONTRIBUTING.md", "backends.md", "hosts.md"}
FLAG = r"(?<![\w-])--[a-z][\w-]*"

each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda p: str(p.relative_to(ROOT)))


def tokens(page):
    for token in MarkdownIt("commonmark").enable("table").parse(page.read_text()):
        yield token
        yield from token.children or ()


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [target for target in targets if target and not urlsplit(target).scheme]


def anchors(page):
    """As GitHub makes them."""
    found = list(tokens(page))
    titles = [found[at + 1].content for at, each in enumerate(found) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def code(page):
    """Each code span, and each line of a shell block."""
    for token in tokens(page):
        if token.type == "code_inline":
            yield token.content
        elif token.type == "fence" and token.info == "sh":
            yield from re.sub(r"\s#.*|\\\n", "", token.content).splitlines()


def subcommands(command):
    if not isinstance(command, click.Group):
        return {}
    return {name: command.get_command(None, name) for name in command.list_commands(None)}


def flags(command):
    """Its own, and those of the commands below it."""
    own = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
    return own.union(*map(flags, subcommands(command).values()))


@each_page
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (page := waiting.pop()) not in reached and page.suffix == ".md":
            reached.add(page)
            waiting += [(page.parent / link.split("#")[0]).resolve() for link in links(page)]
    assert set(ROOT.glob("docs/**/*.md")) - reached == set()


@each_page
def test_commands_and_their_flags_exist(page):
    for line in code(page):
        if line.startswith("--") and page.name not in WITH_OTHER_FLAGS:
            assert set(re.findall(FLAG, line)) <= flags(_toolcell), line
        # Past a prefix such as `NAME=value`, and not where "toolcell" is a name or a folder.
        for rest in re.findall(r"(?:^|=\S+ |-instrument |[&|] )toolcell ([^&|;]*)", line):
            command, words = _toolcell, rest.split()
            while words and subcommands(command) and not words[0].startswith("-"):
                command = subcommands(command).get(words.pop(0))
                assert command, line
            assert set(re.findall(FLAG, rest)) <= flags(command), line


@each_page
def test_make_targets_exist(page):
    named = {match[1] for line in code(page) if (match := re.match(r"make ([a-z][\w-]*)", line))}
    assert named <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))


@each_page
def test_files_of_the_repository_exist(page):
    folders = "benchmarks|deploy|docs|examples|executor_server|proto|runtimes|scripts|sdk|tests"
    for line in code(page):
        for path in re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.-]*(?![\w/.*{{<-])", line):
            assert (ROOT / path).exists(), line


def test_every_setting_is_described():
    named = set(code(ROOT / "docs/reference/settings.md"))
    # A limit's ceiling is described with the limit.
    assert {name for name in FIELDS if not {name, name.removeprefix("max_")} & named} == set()


def test_every_command_is_described():
    named = " ".join(code(ROOT / "docs/reference/commands.md"))
    assert [name for name in subcommands(_toolcell) if f"toolcell {name}" not in named] == []
