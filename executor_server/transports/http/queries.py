"""The parameters that callers put after "?", and the contract's messages that they stand for."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta
from starlette.datastructures import QueryParams

from toolcell import InvalidArgumentError, Status
from toolcell._shared.records import parse_status
from toolcell._shared.suggestions import did_you_mean
from toolcell._shared.units import parse_wait
from toolcell.v1 import toolcell_pb2 as pb

from . import forms


class Query(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class GetTool(Query, kw_only=True, forbid_unknown_fields=False):
    """Callers of this route may add parameters of their own, such as one to defeat a cache."""

    version: Annotated[int, forms.VERSIONS] | None = None

    def request(self, name: str) -> pb.GetToolRequest:
        return pb.GetToolRequest(name=name, version=self.version)


class Wait(Query, kw_only=True):
    timeout: forms.Wait | None = None

    def request(self, call_id: str) -> pb.WaitRequest:
        seconds = None if self.timeout is None else parse_wait("timeout", self.timeout)
        return pb.WaitRequest(call_id=call_id, timeout=seconds)


class ListCalls(Query, kw_only=True):
    tool: forms.NameOrNone = ""
    status: Annotated[str, Meta(extra_json_schema={"enum": [*map(str, Status)]})] | None = None
    failed: bool = False
    before: forms.Before = ""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100

    def request(self) -> pb.ListCallsRequest:
        status = None if self.status is None else parse_status(self.status)
        return pb.ListCallsRequest(
            tool=self.tool, status=status, failed=self.failed, before=self.before, limit=self.limit
        )


_Shape = TypeVar("_Shape", bound=Query)


def decode(parameters: QueryParams, shape: type[_Shape]) -> _Shape:
    known = shape.__struct_fields__
    for name in parameters:
        if name in known and len(parameters.getlist(name)) > 1:
            raise InvalidArgumentError(f'the query has "{name}" more than once. Give it once.')
        if name not in known and shape.__struct_config__.forbid_unknown_fields:
            hint = did_you_mean(name[:100], known) or f"The parameters are: {', '.join(known)}."
            raise InvalidArgumentError(
                f'the query has the unknown parameter "{name[:100]}". {hint}'
            )
    try:
        return msgspec.convert(dict(parameters), shape, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "").replace(" | null", "")
        raise InvalidArgumentError(f"the query is not as expected: {problem}.") from None
