"""smolagents' `PythonExecutor`, on a named session."""

import contextlib
import json
import os
import re
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any

from .._client.client import Client
from .._client.requests import Files, Mounts
from .._client.session import Session
from .._shared.errors import FailedPreconditionError, InvalidArgumentError, ToolcellError, sentence
from .._shared.limits import Limits
from .._shared.result import Result, Status
from .._shared.units import parse_duration
from .._utils.extras import require
from ._bridge import Bridge
from ._clock import StepClock
from ._values import TransferError

if TYPE_CHECKING:
    from smolagents.local_python_executor import PythonExecutor
else:
    PythonExecutor = object  # So that this module can be imported without smolagents.

# Each step starts with this, since a session that was saved or has crashed has a new process.
_LOADER = """
import sys, types
if "_smolagents._cell" not in sys.modules:
    for name, source in call_tool("smolagents_sources"):
        module = types.ModuleType("_smolagents." + name)
        module.__package__ = "_smolagents"
        exec(compile(source, f"<smolagents{name}>", "exec"), vars(module))
        sys.modules[module.__name__] = module
"""
_STEP = """\
__import__("builtins").exec({!r}, {{}})
__import__("sys").modules["_smolagents._cell"].run({!r})
"""
_DAY = 24 * 3600
# The server tells its ceiling only when it refuses more.
_CEILING = re.compile(r"the limit timeout of .* ceiling of (\S+) s\.")


@dataclass(frozen=True, repr=False)
class SandboxValue:
    """Stands for a step's value that is large or cannot cross. The model is shown its text."""

    type: str
    text: str

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<a {self.type} that stays in the sandbox>"


class ToolcellExecutor(PythonExecutor):  # type: ignore[misc, unused-ignore]
    """Give one to each agent: `CodeAgent(..., executor=ToolcellExecutor(client))`.

    `timeout_seconds` bounds each step, less the time that tools and managed agents take. The
    options from `limits` on are those of `Client.session`.
    """

    def __init__(
        self,
        client: Client,
        *,
        timeout_seconds: float | None = 30,
        max_print_outputs_length: int = 50_000,
        limits: Limits | None = None,
        files: Files | None = None,
        dependencies: Sequence[str] = (),
        network: Sequence[str] = (),
        mounts: Mounts | None = None,
    ) -> None:
        self._local = require("smolagents.local_python_executor", "smolagents", "ToolcellExecutor")
        self._local.PythonExecutor.register(ToolcellExecutor)
        if not isinstance(client, Client):
            raise InvalidArgumentError(
                f"client must be a toolcell.Client, not {type(client).__name__}."
            )
        if timeout_seconds is not None:
            timeout_seconds = parse_duration("timeout_seconds", timeout_seconds)
        self._timeout, self._max_logs = timeout_seconds, max_print_outputs_length
        # Where CodeAgent looks for the logs of a step that has failed.
        self.state: dict[str, Any] = {"_print_outputs": ""}
        self._bridge = Bridge()
        self._clock: StepClock | None = None  # Of the step that is running.
        self._delete: Callable[[], object] | None = None
        serve = weakref.WeakMethod(self._serve)  # The session must not keep this object alive.
        self._session = client.session(
            "python",
            name=f"smolagents-{uuid.uuid4().hex}",
            limits=limits,
            files=files,
            dependencies=dependencies,
            network=network,
            mounts=mounts,
            tools={"smolagents": lambda part: serve()(part), "smolagents_sources": _sources},  # type: ignore[misc]
        )
        self._wanted = self._whole_step = limits.timeout if limits else None

    @property
    def session(self) -> Session:
        """The agent's session, for such calls as `upload` and `download`."""
        if not self._delete:
            self._delete = weakref.finalize(self, _delete, self._session, os.getpid())
        return self._session

    def send_tools(self, tools: Mapping[str, Callable[..., object]]) -> None:
        self._check_idle()
        self._bridge.tools = dict(tools)

    def send_variables(self, variables: Mapping[str, object]) -> None:
        """Each run starts here. An error raised now reaches the app, and not only the model."""
        self._check_idle()
        self._bridge.add_variables(variables)
        self.session.close()  # Attach again, in case it has expired.
        self._bridge.is_new_run = True
        try:
            self._output(self._first_step(), has_expired=False)
        except self._local.InterpreterError as error:
            self._bridge.drop_variables()
            raise FailedPreconditionError(f"the sandbox could not start the run: {error}") from None
        finally:
            self._bridge.is_new_run = False

    def __call__(self, code_action: str) -> Any:
        """Run a step, and return smolagents' `CodeOutput`."""
        self._check_idle()
        try:
            return self._output(*self._step(code_action, self._timeout))
        except ToolcellError as error:  # CodeAgent shows any exception to the model.
            raise type(error)(f"The sandbox's server could not run this step: {error}") from None

    def cleanup(self) -> None:
        """Delete the session. A later run starts with a new one."""
        if self._delete:
            self._delete()
        self._delete, self._bridge = None, Bridge()

    def _check_idle(self) -> None:
        if self._clock:
            raise FailedPreconditionError(
                "this ToolcellExecutor is running a step. Give each agent its own."
            )

    def _serve(self, part: object) -> tuple[str, bool]:
        assert self._clock
        if self._clock.has_expired:
            raise TimeoutError("the step's time is up.")
        with self._clock.paused():
            return self._bridge.exchange(part)

    def _first_step(self) -> Result:
        """Loads the variables, and finds the server's ceiling for a step and its tools together."""
        self._whole_step = self._wanted or _DAY
        result, _ = self._step("", timeout=None)
        if result.error and not self._wanted and (ceiling := _CEILING.match(result.error.message)):
            self._whole_step = float(ceiling[1])
            result, _ = self._step("", timeout=None)
        return result

    def _step(self, code: str, timeout: float | None) -> tuple[Result, bool]:
        """Also returns whether its time ran out."""
        self.state["_print_outputs"], self._bridge.answers = "", []
        clock = self._clock = StepClock(timeout, self.session.interrupt)
        try:
            limits = Limits(timeout=self._whole_step)
            return self.session.run(_STEP.format(_LOADER, code), limits=limits), clock.has_expired
        finally:
            clock.stop()
            self._clock = None

    def _output(self, result: Result, has_expired: bool) -> Any:
        logs = result.stdout + result.stderr + "".join(f"[{note}]\n" for note in result.notes)
        logs = self.state["_print_outputs"] = self._local.truncate_content(logs, self._max_logs)
        if not result.ok:
            raise self._failure(result, has_expired)
        try:
            outcome = json.loads(result.value)
        except (TypeError, ValueError, RecursionError):
            outcome = None
        match outcome:
            case ["error", str(message)]:
                raise self._local.InterpreterError(message)
            case ["final" | "value", *_] if self._bridge.answers:
                return self._local.CodeOutput(self._bridge.answers[-1], logs, True)
            case ["value", str(kind), str(text), *encoded]:
                value: object = SandboxValue(kind, text)
                with contextlib.suppress(TransferError):
                    value = self._bridge.decode(encoded[0]) if encoded else value
                return self._local.CodeOutput(value, logs, False)
        raise self._local.InterpreterError(
            "The code ran, but its value could not be read. It may be over the limit `result`."
        )

    def _failure(self, result: Result, has_expired: bool) -> Any:
        why = sentence(f"{result.error.type}: {result.error.message}" if result.error else "")
        if has_expired:
            return self._local.ExecutionTimeoutError(
                f"Code execution exceeded the maximum execution time of {self._timeout:g} seconds"
                + ". The sandbox had to restart, so variables may be lost." * result.session_ended
            )
        if result.status is Status.TIMEOUT:
            return self._local.ExecutionTimeoutError(
                f"The step, with its tools and managed agents, ran out of time: {why} Do less in "
                "one step, or raise the limit `timeout` and the server's `max_timeout`."
            )
        return self._local.InterpreterError(f"Code execution failed due to: {why}")


def _sources(_: object) -> list[tuple[str, str]]:
    folder = resources.files(__package__)
    return [(name, (folder / f"{name}.py").read_text("utf-8")) for name in ("_values", "_cell")]


def _delete(session: Session, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of the app leaves it alone.
        with contextlib.suppress(ToolcellError):  # It expires by itself.
            session.delete()
