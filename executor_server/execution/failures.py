"""Turns the way that a job ended into a status and a message."""

import os
import re
import signal

from toolcell.v1 import toolcell_pb2 as pb

from ..cellkit import wire
from ..cells.jobs import Job
from ..cells.raw_result import OUT_OF_MEMORY, STARVED, TIMEOUT, RawResult
from ..model.limits import CallLimits, describe
from ..model.results import CELL_DIED


class Failure(Exception):
    def __init__(self, status: pb.Status, type_: str, message: str, **details: object) -> None:
        self.status = status
        self.error = {"type": type_, "message": message, **details}


def _over(status: pb.Status, type_: str, what: str, name: str, limits: CallLimits) -> Failure:
    limit = describe(name, getattr(limits, name))
    return Failure(status, type_, f"{what} of {limit}. The limit is `{name}`.")


def over_memory(limits: CallLimits) -> Failure:
    what = "the tool used more than its memory"
    return _over(pb.STATUS_MEMORY_LIMIT, "MemoryLimit", what, "memory", limits)


def over_result(limits: CallLimits) -> Failure:
    what = "the result is larger than its limit"
    return _over(pb.STATUS_OUTPUT_LIMIT, "OutputLimit", what, "result", limits)


def over_cpu(limits: CallLimits) -> Failure:
    return _over(pb.STATUS_CPU_LIMIT, "CpuLimit", "the tool used up its CPU time", "cpu", limits)


def over_time(limits: CallLimits) -> Failure:
    return _over(pb.STATUS_TIMEOUT, "Timeout", "the tool ran past its time", "timeout", limits)


def check_verdict(raw: RawResult, job: Job) -> None:
    verdict, limits = raw.verdict, job.limits
    if raw.stopped_for == OUT_OF_MEMORY:
        message = (
            "the server was short of memory, and ended this call within its own limit. "
            "Try again when fewer calls are running, or give the server more memory."
        )
        raise Failure(pb.STATUS_CANCELLED, "ServerOutOfMemory", message)
    if verdict == wire.EXITED or (verdict == wire.PAUSED and not raw.stopped_for):
        return
    if verdict == wire.NOT_STAGED:
        text = raw.stderr.decode(errors="replace")
        message = f"the step did not run, since its source or files cannot be written: {text}."
        fix = " Run a short step, with no files, that removes what is in the way."
        raise Failure(pb.STATUS_INVALID_INPUT, "FileError", message + fix)
    if verdict == wire.OVER_MEMORY:
        raise over_memory(limits)
    if verdict == wire.OVER_RESULT and re.match(rb"error \d+\n\{", raw.reply):
        raise error_too_long(raw, job)
    if verdict == wire.OVER_RESULT:
        raise over_result(limits)
    if verdict == wire.OVER_CPU:
        raise over_cpu(limits)
    if verdict == wire.OVER_FILES:
        what = f"the files out are over {wire.MAX_FILES:,}, too deep, or larger than their limit"
        raise _over(pb.STATUS_OUTPUT_LIMIT, "OutputLimit", what, "files_out", limits)
    if verdict == wire.OVER_SCRATCH:
        what = "the tool's files are too many, too deep, or larger than its scratch space"
        raise _over(pb.STATUS_CRASHED, "ScratchLimit", what, "scratch", limits)
    if verdict == wire.OVER_PROCESSES:
        what = "the tool went far past its number of processes"
        raise _over(pb.STATUS_CRASHED, "ProcessLimit", what, "processes", limits)
    if raw.stopped_for == TIMEOUT:
        raise over_time(limits)
    if raw.stopped_for == STARVED:
        message = "the server's host was too busy to give this call a core. Try again later."
        raise Failure(pb.STATUS_CANCELLED, "ServerBusy", message)
    if raw.stopped_for == "cancelled":
        raise Failure(pb.STATUS_CANCELLED, "Cancelled", "the server stopped during the call.")
    raise Failure(pb.STATUS_CRASHED, CELL_DIED, f"the cell died: {raw.failure}")


def exit_code(wait_status: int) -> int:
    if not os.WIFSIGNALED(wait_status):
        return os.WEXITSTATUS(wait_status)
    number = os.WTERMSIG(wait_status)
    name = next((each.name for each in signal.Signals if each == number), f"signal {number}")
    raise Failure(pb.STATUS_CRASHED, name, f"the tool was killed by {name}.")


def error_too_long(raw: RawResult, job: Job) -> Failure:
    start = raw.reply[:1000].partition(b"\n")[2].decode(errors="replace")
    start = job.mask.around_cut(start, "")[0]
    return Failure(pb.STATUS_ERROR, "Error", f"an error too long to report, which begins {start}")
