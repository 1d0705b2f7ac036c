"""Turns a cell's raw result into the result that the client gets."""

import re

import msgspec

from toolcell import UnavailableError
from toolcell._shared.repeated_keys import repeated_key
from toolcell.v1 import toolcell_pb2 as pb

from ..cellkit import wire
from ..cells.jobs import Job
from ..cells.raw_result import INTERRUPTED, OVER_CPU, TIMEOUT, RawResult
from ..model.files import is_safe_name
from ..model.json_text import BadJson, check_json, is_json
from ..model.results import is_lost
from .failures import (
    Failure,
    check_verdict,
    error_too_long,
    exit_code,
    over_cpu,
    over_memory,
    over_result,
    over_time,
)
from .media_types import media_type
from .previews import cut_value, note_cuts, shorten

_MAX_MESSAGE = 8_000
_MAX_TRACEBACK = 32_000
_REPLY_HEADER = re.compile(rb"(value|shown|text|error|invalid_input|memory_limit) (\d{1,12})\n")


class _ErrorReply(msgspec.Struct):
    type: str
    message: str
    line: int | None = None
    traceback: str | None = None


class _Shown(msgspec.Struct):
    preview: str = ""
    cut: bool = False
    notes: list[str] = []


def failed(result: pb.Result, status: pb.Status, type_: str, message: str) -> pb.Result:
    result.status = status
    result.value_json = ""
    result.error.type, result.error.message = type_, message
    return result


def require_finished(result: pb.Result, work: str) -> pb.Result:
    """For the service's own work, whose failure must not be taken for a fault of the tool."""
    if is_lost(result):
        raise UnavailableError(f"the server could not finish {work}: {result.error.message}")
    return result


def to_result(
    job: Job, raw: RawResult, source_name: str, wants_value: bool, nesting: int
) -> pb.Result:
    limits, mask = job.limits, job.mask
    result = pb.Result()  # Setting fields is quicker than passing them.
    result.status, usage = pb.STATUS_OK, result.usage
    usage.wall_time, usage.cpu_time = raw.wall_time, raw.cpu_time
    usage.peak_memory = raw.peak_memory
    if raw.stdout or raw.stderr or raw.stdout_cut or raw.stderr_cut:
        result.stdout = _log(raw.stdout, raw.stdout_cut, job)
        result.stderr = _log(raw.stderr, raw.stderr_cut, job)
        cuts = {"stdout": raw.stdout_cut, "stderr": raw.stderr_cut}
        result.truncated.extend(name for name, cut in cuts.items() if cut)
    for raw_name, data in sorted(raw.files.items(), key=_natural_order) if raw.files else ():
        if is_safe_name(name := mask.text(raw_name.decode(errors="backslashreplace"))):
            content = mask.file(bytes(data))
            result.files.add(name=name, content=content, media_type=media_type(name, content))
    if job.session:
        note_cuts(result, raw, job)
    try:
        _check_interruption(raw, job)
        check_verdict(raw, job)
        if raw.verdict == wire.EXITED:
            result.exit_code = exit_code(raw.wait_status)
        kind, body = ("printed", bytes(raw.reply)) if job.prints_result else _reply(raw, job)
        _check_reply(kind, body, job)
        early = wants_value and not kind and not job.session
        if result.exit_code or early:
            raise _exit_failure(result, source_name, early)
        if kind == "shown":
            kind, body = "value", _read_shown(result, body, job)
        if job.session and len(body) > limits.result:
            cut_value(result, body, job)
        is_wanted = wants_value or kind == "value"  # A script may give its last expression.
        if job.session and not kind:  # It exited with code 0.
            result.value_json = "null"
        elif is_wanted and "value" not in result.truncated:
            result.value_json = mask.json(_value(kind, body, job, nesting))
    except Failure as failure:
        result.MergeFrom(pb.Result(status=failure.status, error=failure.error))
        if job.prints_result:  # After a failure, show its output as stdout: it may say why.
            printed, half = raw.reply, limits.logs // 2
            cut = max(0, len(printed) - 2 * half)
            result.stdout = _log(printed[:half] + printed[half + cut :], cut, job)
    return result


def _natural_order(file: tuple[bytes, bytearray]) -> bytes:
    """So that figure_2 comes before figure_10."""
    return re.sub(rb"\d+", lambda digits: digits[0].zfill(20), file[0])


def _read_shown(result: pb.Result, body: bytes, job: Job) -> bytes:
    """Takes in the line that comes before the value, and returns the value."""
    line, _, value = body.partition(b"\n")
    try:
        shown = msgspec.json.decode(line.decode(errors="replace"), type=_Shown)
    except (msgspec.DecodeError, RecursionError):
        raise _malformed_reply() from None
    result.preview = shorten(job.mask.text(shown.preview), _MAX_MESSAGE)
    result.notes.extend(shorten(job.mask.text(note), 1000) for note in shown.notes[:20])
    if shown.cut:
        cut_value(result, b"", job)
        return b""
    return value


def printed_value(text: str, nesting: int) -> str:
    """Printed text as JSON: itself if it is valid JSON, and otherwise a string."""
    if is_json(text.encode(), nesting):
        return text.strip()
    return msgspec.json.encode(text.rstrip("\n") or None).decode()


def _log(data: bytearray, cut: int, job: Job) -> str:
    if not (data or cut):
        return ""
    if not cut:
        return job.mask.text(data.decode(errors="replace"))
    half = job.limits.logs // 2
    parts = (part.decode(errors="replace") for part in (data[:half], data[half:]))
    head, tail = job.mask.around_cut(*parts)
    return f"{head}\n[... {cut:,} bytes cut ...]\n{tail}"


def _check_interruption(raw: RawResult, job: Job) -> None:
    """A step that caught the signal and went on to reply may have done only part of its work."""
    if not raw.interrupted_for or raw.verdict in (wire.OVER_MEMORY, wire.NOT_STAGED):
        return
    failure = {
        TIMEOUT: over_time(job.limits),
        OVER_CPU: over_cpu(job.limits),
        INTERRUPTED: Failure(pb.STATUS_CANCELLED, "Interrupted", "the step was interrupted."),
    }[raw.interrupted_for]
    try:
        _check_reply(*_reply(raw, job), job)
    except Failure as reported:  # It may say where the step was.
        failure.error = reported.error | failure.error
    raise failure


def _reply(raw: RawResult, job: Job) -> tuple[str, bytes]:
    if (data := raw.reply) in (b"", wire.DONE):
        return "", b""
    header = _REPLY_HEADER.match(data)
    end = header.end() + int(header[2]) if header else 0
    if header and raw.verdict == wire.PAUSED and end > len(data) > job.limits.result:
        if header[1] == b"error":
            raise error_too_long(raw, job)
        end = len(data)  # The supervisor has dropped the rest.
    if not header or end > len(data) or data[end : end + 10] not in (b"", wire.DONE):
        raise _malformed_reply()
    return header[1].decode(), bytes(memoryview(data)[header.end() : end])


def _malformed_reply() -> Failure:
    message = "the tool's reply is garbled. Descriptor 3 carries it: do not write to that."
    return Failure(pb.STATUS_ERROR, "ProtocolError", message)


def _check_reply(kind: str, body: bytes, job: Job) -> None:
    if kind == "memory_limit":
        raise over_memory(job.limits)
    if kind not in ("error", "invalid_input"):
        return
    try:
        error = msgspec.json.decode(body.decode(errors="replace"), type=_ErrorReply)
    except (msgspec.DecodeError, RecursionError):
        raise _malformed_reply() from None
    raise Failure(
        pb.STATUS_ERROR if kind == "error" else pb.STATUS_INVALID_INPUT,
        job.mask.text(error.type)[:200],
        shorten(job.mask.text(error.message), _MAX_MESSAGE),
        line=error.line if 0 < (error.line or 0) < 1 << 31 else None,
        traceback=shorten(job.mask.text(error.traceback or ""), _MAX_TRACEBACK),
    )


def _exit_failure(result: pb.Result, source_name: str, early: bool) -> Failure:
    """The error for a process that exited without reporting one. It is built from stderr."""
    message = f"exited with code {result.exit_code}"
    if early:
        message += " before its entry point returned"
    stderr = result.stderr[-_MAX_MESSAGE:]
    if last_lines := "\n".join(stderr.strip().splitlines()[-10:]):
        message += f": {last_lines}"
    place = re.search(rf"{re.escape(source_name)}(?::|:? line )(\d{{1,9}})", result.stderr)
    return Failure(pb.STATUS_ERROR, "ExitError", message, line=place and int(place[1]))


def _value(kind: str, body: bytes, job: Job, nesting: int) -> str:
    if len(body) > job.limits.result:
        raise over_result(job.limits)
    try:
        text = body.decode()
    except UnicodeDecodeError:
        text = body.decode(errors="replace")
        body = text.encode()
    if kind == "value":
        try:
            check_json(body, nesting)
        except BadJson as error:
            raise Failure(pb.STATUS_ERROR, "ResultError", f"the result {error}.") from None
    # A harness checks the keys of what it encodes, but before it replaces broken characters.
    unchecked = (kind != "value" or "\ufffd" in text) and not job.session
    if unchecked and (key := repeated_key(body)) is not None:
        key = job.mask.text(key)[:100]
        message = f"the result has the key {key!r} twice in one object. Make its keys differ."
        raise Failure(pb.STATUS_ERROR, "ResultError", message)
    if kind == "value":
        return text
    if kind == "printed":
        return printed_value(text, nesting)
    return text.strip() if is_json(body, nesting) else msgspec.json.encode(text).decode()
