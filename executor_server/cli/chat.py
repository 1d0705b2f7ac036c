"""`toolcell chat`."""

import asyncio
import contextlib
import json
import re
import sys
from pathlib import Path

import click

import toolcell
from toolcell import (
    Agent,
    Client,
    CodeInterpreter,
    Executor,
    InvalidArgumentError,
    Message,
    Messages,
    Registry,
    Run,
    RunContext,
    RunError,
    TextDelta,
    Tool,
    ToolCall,
    ToolResult,
)
from toolcell._shared.file_names import unused_name
from toolcell.interceptors import Persist
from toolcell.models import AnthropicModel, Model, OpenAIModel

from ..telemetry.escaping import printable
from .options import backend_option, out_option, server_options
from .output import note, write_files

_SHOWN = 200
_HELP = "/tools lists the tools, /new forgets the conversation, and /quit or Ctrl-D ends it."


@click.command()
@click.option(
    "--model",
    envvar="TOOLCELL_MODEL",
    required=True,
    metavar="NAME",
    help="Such as openai:MODEL. Default: TOOLCELL_MODEL.",
)
@click.option("--base-url", metavar="URL", help="A compatible server that needs no key.")
@click.option("--instructions", default="", metavar="TEXT", help="The system prompt.")
@click.option("--code", multiple=True, metavar="LANGUAGE", help="Let the model run its own code.")
@out_option
@server_options()
@click.option("--tools", metavar="DIR", help="Start a private server with these tools instead.")
@backend_option
def chat(
    model: str,
    base_url: str | None,
    instructions: str,
    code: tuple[str, ...],
    out: Path | None,
    server: Client,
    tools: str | None,
    backend: str | None,
    oci_runtime: str | None,
) -> None:
    """Talk to an agent that has a server's tools.

    Ctrl-C stops an answer. From a pipe, each line is a message, and an error ends it with 2.
    """
    chosen = _model_at(base_url, model) if base_url else model
    with (
        toolcell.local(tools, backend=backend, oci_runtime=oci_runtime)
        if tools
        else server as client
    ):
        try:
            offered: list[Tool] = [*Registry().pull(client)]
        except toolcell.UnavailableError as error:
            raise toolcell.UnavailableError(
                f"{error}\nStart it with `toolcell serve`, or use --tools DIR for a private one."
            ) from None
        offered += [CodeInterpreter(code)] if code else []
        agent = Agent("chat", chosen, instructions, tools=offered)
        click.echo(f"{model}, with {len(offered)} tools. {_HELP}", err=True)
        conversation = _Conversation(Executor(client), agent, out)
        while (line := _read_line()) not in (None, "/quit"):
            if line == "/tools":
                for each in offered:
                    click.echo(_one_line(f"{each.name}: {each.description}"))
            elif line == "/new":
                conversation.history = Messages()
            elif line and re.fullmatch(r"/\w*", line):
                click.echo(_HELP, err=True)
            elif line:
                conversation.answer(line)


def _model_at(base_url: str, model: str) -> Model:
    if model.startswith("anthropic:"):
        return AnthropicModel(model.removeprefix("anthropic:"), base_url=base_url)
    return OpenAIModel(model.removeprefix("openai:"), base_url=base_url)


def _read_line() -> str | None:
    if typed := sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  It gives `input` editing and history.
    try:
        return input("> " if typed else "").strip()
    except (EOFError, KeyboardInterrupt):
        return None


class _Conversation(Persist):
    """Keeps what was said, even by a run that fails or is stopped."""

    def __init__(self, executor: Executor, agent: Agent, out: Path | None) -> None:
        super().__init__(each_step=False)
        self.history = Messages()
        self._executor, self._agent, self._out = executor.with_interceptors(self), agent, out
        self._mid_line = False
        self._written: dict[str, bytes] = {}

    async def load(self, context: RunContext) -> Messages:
        return self.history

    async def save(self, context: RunContext, messages: Messages) -> None:
        if len(messages) > 1:  # Drop a prompt that got no reply: it would only fail again.
            self.history += messages

    def answer(self, prompt: str) -> None:
        try:
            asyncio.run(self._stream(prompt))
        except KeyboardInterrupt:
            self._note("stopped")
        except RunError as error:
            self._end_line()
            if not sys.stdin.isatty():
                raise
            note(str(error))

    async def _stream(self, prompt: str) -> None:
        async for event in self._executor.stream(self._agent, prompt):
            match event:
                case TextDelta(text):
                    click.echo(printable(text), nl=False)
                    self._mid_line = not text.endswith("\n")
                case ToolCall(name, arguments):
                    self._note(f"{name} {json.dumps(arguments, ensure_ascii=False)}")
                case ToolResult(content):
                    self._note(f"{event.name} {'gave' if event.ok else 'failed:'} {content}")
                    self._keep_files(event)
                case Message(content=advice):
                    self._note(advice)
                case Run():
                    self._end_line()

    def _write(self, out: Path, name: str, content: bytes) -> None:
        """As in `Run.files`, a file that this chat wrote before moves to a numbered name."""
        if self._written.get(name, content) != content:
            earlier = {unused_name(name, self._written): self._written[name]}
            write_files(earlier, out)
            self._written |= earlier
        write_files({name: content}, out)
        self._written[name] = content

    def _keep_files(self, result: ToolResult) -> None:
        if result.files and self._out is None:
            self._note("keep files with --out DIR")
        elif result.files and self._out:
            try:
                for name, content in result.files.items():
                    self._write(self._out, name, content)
            except InvalidArgumentError as error:
                self._note(str(error))

    def _note(self, text: str) -> None:
        self._end_line()
        click.secho(f"  [{_one_line(text)}]", err=True, dim=True)

    def _end_line(self) -> None:
        if self._mid_line:
            click.echo()
        self._mid_line = False


def _one_line(text: str) -> str:
    line = " ".join(printable(text[: 2 * _SHOWN]).split())
    return line if len(line) <= _SHOWN else f"{line[: _SHOWN - 3]}..."
