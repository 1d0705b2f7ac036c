"""The client's batch operations: many calls in one stream, with the results in their order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._shared.errors import InvalidArgumentError, ToolcellError, UnavailableError
from .._shared.limits import Limits
from .._shared.result import Result, result_from_proto
from .._shared.rpc import Rpc
from ..v1 import toolcell_pb2 as pb
from . import calls
from .json_text import to_json
from .requests import Files, Mounts, as_bytes

_PART_SIZE = 1 << 20


def call_batch(
    name: str,
    inputs: Iterable[object],
    *,
    version: int | None = None,
    concurrency: int | None = None,
    limits: Limits | None = None,
    files: Files | None = None,
) -> Rpc[list[Result]]:
    """`call` for each input. `limits` and `files` are each call's."""
    items = [{"input_json": to_json("input", input)} for input in _listed("inputs", inputs)]
    return _batch(calls.call(name, version=version, limits=limits, files=files), items, concurrency)


def execute_batch(
    language: str,
    source: str | Sequence[str],
    inputs: Iterable[object] | None = None,
    *,
    concurrency: int | None = None,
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
    tools: Sequence[str] = (),
) -> Rpc[list[Result]]:
    """`execute` for each input, with one source for all or a source for each."""
    shared = calls.execute(
        language,
        source if isinstance(source, str) else "",
        limits=limits,
        files=files,
        name=name,
        entry=entry,
        input_as=input_as,
        preload=preload,
        dependencies=dependencies,
        network=network,
        mounts=mounts,
        secrets=secrets,
        tools=tools,
    )
    texts = None if inputs is None else [to_json("input", i) for i in _listed("inputs", inputs)]
    return _batch(shared, _paired(source, "input_json", texts), concurrency)


def run_batch(
    language: str,
    source: str | Sequence[str],
    stdins: Iterable[str | bytes] | None = None,
    *,
    concurrency: int | None = None,
    limits: Limits | None = None,
    files: Files | None = None,
    preload: Sequence[str] = (),
    dependencies: Sequence[str] = (),
    network: Sequence[str] = (),
    mounts: Mounts | None = None,
    secrets: Sequence[str] = (),
    tools: Sequence[str] = (),
) -> Rpc[list[Result]]:
    """`run` for each stdin, with one source for all or a source for each."""
    shared = calls.run(
        language,
        source if isinstance(source, str) else "",
        limits=limits,
        files=files,
        preload=preload,
        dependencies=dependencies,
        network=network,
        mounts=mounts,
        secrets=secrets,
        tools=tools,
    )
    data = None if stdins is None else [*map(as_bytes, _listed("stdins", stdins))]
    return _batch(shared, _paired(source, "stdin", data), concurrency)


def _listed(what: str, values: Iterable[Any]) -> Iterable[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidArgumentError(f"{what} must be a list, with an item for each call.")
    return values


def _paired(
    source: str | Sequence[str], field: str, values: Sequence[object] | None
) -> list[dict[str, Any]]:
    if isinstance(source, str):
        if values is None:
            raise InvalidArgumentError("a batch needs a list of sources, or one of inputs.")
        return [{field: value} for value in values]
    if values is None:
        return [{"source": each} for each in source]
    if len(source) != len(values):
        raise InvalidArgumentError(f"there are {len(source)} sources but {len(values)} inputs.")
    return [{"source": each, field: value} for each, value in zip(source, values, strict=True)]


def _batch(
    shared: Rpc[Result], items: Sequence[Mapping[str, Any]], concurrency: int | None
) -> Rpc[list[Result]]:
    if shared.callbacks:
        raise InvalidArgumentError("tools: a batch can call registered tools, but not functions.")
    if concurrency is not None and not 0 < concurrency < 1 << 31:
        raise InvalidArgumentError(f"concurrency must be 1 or more, not {concurrency}.")
    kind = shared.method.lower()
    common: Any = {kind: shared.request}
    parts, size = [pb.BatchRequest(shared=common, concurrency=concurrency)], 0
    for item in items:
        if size >= _PART_SIZE:
            parts.append(pb.BatchRequest())
            size = 0
        parts[-1].items.add(**{kind: item})
        size += 16 + sum(map(len, item.values()))
    count = len(items)
    results: dict[int, Result] = {}

    def in_order(_: object) -> list[Result]:
        if missing := count - len(results):
            raise UnavailableError(f"the server ended the batch with {missing} results missing.")
        return [results[index] for index in range(count)]

    def keep(reply: pb.BatchResult) -> None:
        # `shared.read` checks the version, which an item that was refused does not have.
        read = shared.read if reply.result.HasField("usage") else result_from_proto
        results.setdefault(reply.index, read(reply.result))

    def salvage(error: ToolcellError) -> None:
        error.results = [results.get(index) for index in range(count)]

    return Rpc(
        "BatchStream" if len(parts) > 1 else "Batch",
        parts[0],
        in_order,
        keep,
        more=parts[1:],
        salvage=salvage,
        needs=shared.needs,
    )
