"""The client's operations that run code."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._shared.errors import InvalidArgumentError
from .._shared.limits import Limits, limits_to_proto
from .._shared.result import Result, result_from_proto
from .._shared.rpc import Rpc
from ..v1 import toolcell_pb2 as pb
from .callbacks import Callbacks, Function, OnLog, Tools, as_names, split_tools
from .json_text import to_json
from .requests import (
    Files,
    Mounts,
    as_bytes,
    files_to_proto,
    grants_to_proto,
    new_options,
    of_version,
    version_to_proto,
)


def execute(
    language: str,
    source: str,
    input: object = None,
    *,
    limits: Limits | None = None,
    files: Files | None = None,
    name: str = "",
    entry: str = "",
    input_as: str = "",
    preload: Sequence[str] = (),
    dependencies: Sequence[str] = (),
    network: Sequence[str] = (),
    mounts: Mounts | None = None,
    secrets: Sequence[str] = (),
    tools: Tools = (),
    on_log: OnLog | None = None,
) -> Rpc[Result]:
    """Call the entry point of `source` with `input`. A failed tool does not raise."""
    registered, functions = split_tools(tools)
    request = pb.ExecuteRequest(
        language=language,
        source=source,
        input_json=to_json("input", input),
        limits=limits_to_proto(limits),
        files=files_to_proto(files),
        name=name,
        entry=entry,
        input_as=input_as,
        preload=as_names(preload),
        dependencies=as_names(dependencies),
        grants=grants_to_proto(network, secrets, registered, mounts),
    )
    return _call("execute", request, functions, on_log, new_options(request))


def run(
    language: str,
    source: str,
    stdin: str | bytes = "",
    *,
    limits: Limits | None = None,
    files: Files | None = None,
    preload: Sequence[str] = (),
    dependencies: Sequence[str] = (),
    network: Sequence[str] = (),
    mounts: Mounts | None = None,
    secrets: Sequence[str] = (),
    tools: Tools = (),
    on_log: OnLog | None = None,
    last_value: bool = False,
) -> Rpc[Result]:
    """Run `source` as a program, and return its stdout, stderr and exit code.

    With `last_value`, the value is its last expression, where the language can give that.
    """
    registered, functions = split_tools(tools)
    request = pb.RunRequest(
        language=language,
        source=source,
        stdin=as_bytes(stdin),
        last_value=last_value,
        limits=limits_to_proto(limits),
        files=files_to_proto(files),
        preload=as_names(preload),
        dependencies=as_names(dependencies),
        grants=grants_to_proto(network, secrets, registered, mounts),
    )
    return _call("run", request, functions, on_log, new_options(request))


def call(
    name: str,
    input: object = None,
    *,
    version: int | None = None,
    limits: Limits | None = None,
    files: Files | None = None,
    tools: Mapping[str, Function] | None = None,
    on_log: OnLog | None = None,
) -> Rpc[Result]:
    """Call a registered tool: its current version, unless `version` is given.

    `tools` are functions for names that its own `tools` lists.
    """
    registered, functions = split_tools(tools or ())
    if registered:
        raise InvalidArgumentError(
            "tools: call() takes only functions. To let a registered tool call other "
            "registered tools, list them when you register it."
        )
    request = pb.CallRequest(
        name=name,
        version=version_to_proto(version),
        input_json=to_json("input", input),
        limits=limits_to_proto(limits),
        files=files_to_proto(files),
    )
    if version is None:
        return _call("call", request, functions, on_log)
    rpc = _call("call", request, functions, on_log, "version")
    return rpc._replace(read=lambda reply: result_from_proto(of_version(request.version, reply)))


def session(
    language: str = "",
    *,
    name: str | None = None,
    limits: Limits | None = None,
    files: Files | None = None,
    preload: Sequence[str] = (),
    dependencies: Sequence[str] = (),
    network: Sequence[str] = (),
    mounts: Mounts | None = None,
    secrets: Sequence[str] = (),
    tools: Tools = (),
) -> Rpc[Result]:
    """Steps of code that share variables and files, as in a notebook. Use it in a `with` block.

    With a `name`, this opens the session or attaches to it, and it outlasts the block. Attaching
    needs no `language`.
    """
    if not (name is None or (name and isinstance(name, str))):
        raise InvalidArgumentError(f'name must be text such as "chat-42", not {name!r}.')
    registered, functions = split_tools(tools)
    opening = pb.OpenSession(
        language=language,
        limits=limits_to_proto(limits),
        files=files_to_proto(files),
        preload=as_names(preload),
        dependencies=as_names(dependencies),
        grants=grants_to_proto(network, secrets, registered, mounts),
        functions=functions,
    )
    request = (
        pb.AttachSessionRequest(name=name, open=opening)
        if name
        else pb.SessionRequest(open=opening)
    )
    return Rpc(
        "Session",
        request,
        result_from_proto,
        callbacks=Callbacks(functions, None),
        needs=new_options(opening),
    )


def step(source: str, files: Files | None, limits: Limits | None, logs: bool) -> pb.Step:
    return pb.Step(
        source=source, files=files_to_proto(files), limits=limits_to_proto(limits), logs=logs
    )


def _call(
    kind: str,
    request: Any,
    functions: Mapping[str, Function],
    on_log: OnLog | None,
    needs: str = "",
) -> Rpc[Result]:
    if not functions and on_log is None:
        return Rpc(kind.title(), request, result_from_proto, needs=needs)
    start = pb.Start(
        request=pb.Request(**{kind: request}), functions=functions, logs=on_log is not None
    )
    message = pb.StreamRequest(start=start)
    return Rpc(
        "Stream", message, result_from_proto, callbacks=Callbacks(functions, on_log), needs=needs
    )
