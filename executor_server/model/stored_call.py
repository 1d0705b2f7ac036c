"""A call's id, and its record as the history stores it."""

import os
import re
import time
from typing import NamedTuple

CALL_ID = re.compile("[0-9a-f]{24}")


class StoredCall(NamedTuple):
    tenant: str
    id: str
    tool: str
    status: int
    size: int  # What it counts for against `history_size`.
    record: bytes  # The proto's CallRecord.


def new_call_id() -> str:
    """It begins with the time, so the history is in order of age, and new rows are adjacent."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(6).hex()[1:]}"


def first_call_id(age: float) -> str:
    """Only calls that began over `age` seconds ago have lower ids than this."""
    return f"{int(max(0, time.time() - age) * 1_000_000):013x}"


def is_call_id(text: str) -> bool:
    return bool(CALL_ID.fullmatch(text))
