"""A tool's versions, as a store keeps them."""

from typing import NamedTuple

from google.protobuf.message import DecodeError

from toolcell.v1 import toolcell_pb2 as pb


class Version(NamedTuple):
    """One registration. It never changes, and its number is never given to another."""

    number: int
    definition: bytes
    registered: float
    registered_by: str
    lock: str | None  # The record of the packages that it was registered with.

    def label(self, tool: pb.Tool) -> pb.Tool:
        tool.version, tool.registered = self.number, self.registered
        tool.registered_by = self.registered_by
        return tool

    def repeats(self, other: "Version") -> bool:
        try:
            new, old = _comparable(self.definition), _comparable(other.definition)
        except DecodeError:
            return False
        # An inspection that failed this time is no change to the tool.
        new.return_schema_json = new.return_schema_json or old.return_schema_json
        return new == old


def _comparable(definition: bytes) -> pb.Tool:
    tool = pb.Tool.FromString(definition)
    tool.files.sort(key=lambda file: file.name)
    tool.grants.SetInParent()  # An empty message means the same as none.
    tool.limits.SetInParent()
    return tool
