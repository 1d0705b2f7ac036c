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
from toolcell.interceptors import Persist
from toolcell.models import AnthropicModel, Model, OpenAIModel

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
) -> None:
    """Talk to an agent that has a server's tools.

    Ctrl-C stops an answer. From a pipe, each line is a message, and an error ends it with 2.
    """
    chosen = _model_at(base_url, model) if base_url else model
    with toolcell.local(tools, backend=backend) if tools else server as client:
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
            note(_strip_controls(str(error)))

    async def _stream(self, prompt: str) -> None:
        async for event in self._executor.stream(self._agent, prompt):
            match event:
                case TextDelta(text):
                    click.echo(_strip_controls(text), nl=False)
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

    def _keep_files(self, result: ToolResult) -> None:
        if result.files and self._out is None:
            self._note("keep files with --out DIR")
        elif result.files and self._out:
            try:
                write_files(result.files, self._out)
            except InvalidArgumentError as error:
                self._note(str(error))

    def _note(self, text: str) -> None:
        self._end_line()
        click.secho(f"  [{_one_line(text)}]", err=True, dim=True)

    def _end_line(self) -> None:
        if self._mid_line:
            click.echo()
        self._mid_line = False


def _strip_controls(text: str) -> str:
    """Remove control characters, so that a model or a tool cannot send terminal escapes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text)


def _one_line(text: str) -> str:
    line = " ".join(_strip_controls(text[: 2 * _SHOWN]).split())
    return line if len(line) <= _SHOWN else f"{line[: _SHOWN - 3]}..."
