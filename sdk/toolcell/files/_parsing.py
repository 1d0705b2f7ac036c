"""Parses a document in a subprocess, with limits on time and memory."""

import asyncio
import contextlib
import json
import os
import sys
from importlib.util import find_spec
from subprocess import DEVNULL, PIPE

from .._formats.text import Unreadable
from .._utils.extras import require

_LIBRARIES = {"pdf": "pypdf", "docx": "docx", "html": "markdownify", "rtf": "striprtf"}


async def parse(
    kind: str, data: bytes, wanted: int, seconds: float, memory: int
) -> tuple[str, list[str]]:
    """The first `wanted` characters, and notes on what else the reader should know."""
    if kind in _LIBRARIES and not find_spec(_LIBRARIES[kind]):
        require(_LIBRARIES[kind], "documents", f"reading {kind.upper()}")
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "toolcell._formats.worker"),
        *map(str, (kind, wanted, seconds, memory)),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
    try:
        output, _ = await asyncio.wait_for(worker.communicate(data), seconds)
    except TimeoutError:
        raise Unreadable(
            f"parsing it takes more than {seconds:g} s. Split it, or raise the reader's timeout"
        ) from None
    finally:
        if worker.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()
    if worker.returncode or not (reply := json.loads(output)):
        raise Unreadable(
            f"its parser crashed, or needs more than {memory // 2**20:,} MiB of memory. "
            "Split it, or raise the reader's memory"
        )
    if "error" in reply:
        raise Unreadable(reply["error"])
    return reply["text"], reply["notes"]
