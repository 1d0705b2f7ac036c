"""What the history keeps of a call: bounded, and with its secrets masked."""

import json
import re

from toolcell import ToolcellError
from toolcell.v1 import toolcell_pb2 as pb

from ..model.names import is_name
from ..model.secrets import NO_MASK, Mask
from .record import CallContent, CallRecord

_MAX_NAME = 128
_MAX_LOG = _MAX_MESSAGE = 4096
_MAX_TRACEBACK = 8192
_MAX_SEARCHED = 32_768  # For earlier cuts. It is longer than a kept log and any secret together.
_MAX_VALUE = 16_384
_CUT = "[...]"
# Where a log, an error or a quoted input has been shortened before it gets here.
_EARLIER_CUT = re.compile(r"(\n\[\.\.\. [\d,]+ bytes cut \.\.\.\]\n| \[\.\.\.\] | \.\.\. )")
_MAX_EARLIER_CUTS = 16
_JSON_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|.)")
# The errors of toolcell's own that quote an input or a value, and what is kept in their place.
_MISMATCHES = {
    (pb.STATUS_INVALID_INPUT, "SchemaError"): "the input does not match the tool's schema",
    (pb.STATUS_INVALID_INPUT, "InputError"): "the input does not suit the entry point",
    (pb.STATUS_ERROR, "OutputSchemaError"): "the result does not match the tool's output schema",
}
_FIRST_FIELD = re.compile(r"(?:[^:]* does not match [^:]*: )?(/[\w/-]{1,200})(?:: | is | must )")


def to_message(record: CallRecord, content: CallContent, with_values: bool) -> pb.CallRecord:
    message = pb.CallRecord()  # Setting fields is quicker than passing them.
    message.kind, message.language, message.caller = record.kind, record.language, record.token
    message.tool = record.tool or (content.asked_for if is_name(content.asked_for) else "")
    message.started, message.background = record.time.timestamp(), content.background
    message.parent, message.trace_id = record.parent, record.trace_id
    kept, mask = message.result, content.mask
    kept.call_id, kept.version = record.id, record.version
    if content.result is None:
        _keep_exception(kept, record, content.exception, mask)
    else:
        _keep_result(kept, content.result, mask, with_values)
    if with_values and content.input is not None:
        if len(content.input) > _MAX_VALUE:
            kept.notes.append(_too_large("input"))
        elif record.kind == "run":
            message.input_json = json.dumps(mask.text(content.input.decode(errors="replace")))
        elif content.input:
            message.input_json = _masked_json(content.input.decode(), mask)
    return message


def error_type(result: pb.Result, mask: Mask) -> str:
    return _shortened(result.error.type, _MAX_NAME, mask)


def _keep_exception(
    kept: pb.Result, record: CallRecord, exception: BaseException | None, mask: Mask
) -> None:
    kept.usage.wall_time, error = record.seconds, kept.error
    if record.status == "cancelled":
        kept.status, error.type = pb.STATUS_CANCELLED, "Cancelled"
        error.message = "the caller cancelled it or went away, or its deadline passed."
        return
    kept.status, error.type = pb.STATUS_REFUSED, record.status.upper()
    said = str(exception) if isinstance(exception, ToolcellError) else "see the server's log."
    error.message = _shortened(said.encode(errors="replace").decode(), _MAX_MESSAGE, mask)


def _keep_result(kept: pb.Result, result: pb.Result, mask: Mask, with_values: bool) -> None:
    kept.status, kept.backend, kept.engine = result.status, result.backend, result.engine
    kept.session_ended = result.session_ended
    kept.usage.CopyFrom(result.usage)
    if result.HasField("exit_code"):
        kept.exit_code = result.exit_code
    for name in ("stdout", "stderr"):
        if text := getattr(result, name):
            setattr(kept, name, _end(text, mask))
    if result.HasField("error"):
        error, said = kept.error, result.error
        if not with_values and (summary := _MISMATCHES.get((result.status, said.type))):
            said = _without_quotes(said, summary)
        error.type = error_type(result, mask)
        error.message = _shortened(said.message, _MAX_MESSAGE, mask)
        error.traceback = _shortened(said.traceback, _MAX_TRACEBACK, mask)
        if said.HasField("line"):
            error.line = said.line
    if with_values and (value := result.value_json):
        is_small = len(value) <= _MAX_VALUE and len(value.encode()) <= _MAX_VALUE
        if is_small and "value" not in result.truncated:
            kept.value_json = _masked_json(value, mask)
        else:
            kept.notes.append(_too_large("value"))


def _too_large(what: str) -> str:
    return f"The {what} was too large to keep. The history keeps up to {_MAX_VALUE >> 10} KiB."


def _without_quotes(error: pb.Error, summary: str) -> pb.Error:
    where = f" at {found[1]}" if (found := _FIRST_FIELD.match(error.message)) else ""
    return pb.Error(message=f"{summary}{where}. The details are kept only with history_values.")


def _masked_json(text: str, mask: Mask) -> str:
    if mask is NO_MASK:
        return text
    # Some encoders write "&" as \u0026. The mask knows only the escapes that Python writes.
    return mask.json(_JSON_ESCAPE.sub(_usual_escape, text))


def _usual_escape(found: re.Match[str]) -> str:
    return json.dumps(chr(int(found[1], 16)))[1:-1] if found[1] else found[0]


def _masked(text: str, mask: Mask) -> str:
    """The text may have been cut by code that did not know all of these secrets."""
    if mask is NO_MASK:
        return text
    parts = _EARLIER_CUT.split(mask.text(text), _MAX_EARLIER_CUTS)
    for at in range(1, len(parts), 2):
        # A cut between the bytes of a character has left a replacement character.
        head, tail = parts[at - 1].rstrip("\ufffd"), parts[at + 1].lstrip("\ufffd")
        parts[at - 1], parts[at + 1] = mask.around_cut(head, tail)
    return "".join(parts)


def _shortened(text: str, limit: int, mask: Mask) -> str:
    data, half = _masked(text, mask).encode(), limit // 2
    if len(data) > limit:
        data = b"%b %b %b" % (data[:half], _CUT.encode(), data[-half:])
    return data.decode(errors="ignore")


def _end(log: str, mask: Mask) -> str:
    log = mask.text(log)  # All of it, so that our own cuts split no secret.
    text = _masked(log[-_MAX_SEARCHED:], mask)
    end = text[-_MAX_LOG:].encode()[-_MAX_LOG:].decode(errors="ignore")
    return _CUT + end if len(log) > _MAX_SEARCHED or len(end) < len(text) else end
