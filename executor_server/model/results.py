"""Tells the server's failures from a tool's."""

from toolcell.v1 import toolcell_pb2 as pb

CELL_DIED = "CellDied"


def is_lost(result: pb.Result) -> bool:
    """The status counts too, since a tool can give its own exception any name."""
    has_died = result.status == pb.STATUS_CRASHED and result.error.type == CELL_DIED
    return has_died or result.status == pb.STATUS_CANCELLED
