"""The JSON that callers send, and the contract's messages that it stands for."""

import re
from typing import Annotated, Any, ClassVar, TypeVar

import msgspec
from msgspec import Meta, Raw

from toolcell import InvalidArgumentError
from toolcell import Limits as ParsedLimits
from toolcell._shared.limits import limits_to_proto
from toolcell._shared.suggestions import did_you_mean
from toolcell.v1 import toolcell_pb2 as pb

from . import forms

_MERGED = "Each is merged over the other keys. Its lists and files are added to theirs."
_BATCH_SIZE = Meta(max_length=100_000, description=_MERGED)


class Body(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A value of any type is kept as `Raw`, and so reaches the tool just as it was written."""

    # For the OpenAPI document: schemas of the combinations of keys that are refused.
    conflicts: ClassVar[tuple[forms.Schema, ...]] = ()


class Limits(Body, kw_only=True, omit_defaults=True):
    """One that is left out is the server's default."""

    timeout: forms.Duration | None = None
    cpu: forms.Duration | None = None
    memory: forms.Memory | None = None
    processes: forms.Count | None = None
    scratch: forms.Scratch | None = None
    logs: forms.Size | None = None
    result: forms.Size | None = None
    files_out: forms.Size | None = None


class _Job(Body, kw_only=True):
    limits: Limits | None = None
    files: forms.Files = {}

    def fields(self) -> dict[str, Any]:
        given = ParsedLimits(**msgspec.structs.asdict(self.limits)) if self.limits else None
        return {"limits": limits_to_proto(given), "files": _files(self.files)}


class _Sandbox(_Job, kw_only=True):
    conflicts: ClassVar[tuple[forms.Schema, ...]] = (forms.URL_WITH_MOUNTS,)

    language: forms.Language = ""
    preload: forms.Libraries = []
    dependencies: forms.Dependencies = []
    network: forms.Hosts = []
    secrets: forms.Secrets = []
    tools: forms.Tools = []
    mounts: forms.Mounts = {}

    def fields(self) -> dict[str, Any]:
        fields = super().fields() | _pick(self, "language", "preload", "dependencies")
        if self.network or self.secrets or self.tools or self.mounts:
            fields["grants"] = pb.Grants(**_pick(self, "network", "secrets", "tools", "mounts"))
        return fields


class _Code(_Sandbox, kw_only=True):
    source: str = ""

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"source": self.source}


class Call(_Job, kw_only=True):
    input: Raw = msgspec.field(default_factory=Raw)
    version: forms.Version | None = None

    def request(self, name: str = "") -> pb.Request:
        version = int(self.version) if self.version else None
        call = pb.CallRequest(
            name=name, version=version, input_json=_text(self.input), **self.fields()
        )
        return pb.Request(call=call)


class ExecuteItem(_Code, kw_only=True):
    input: Raw = msgspec.field(default_factory=Raw)
    name: forms.NameOrNone = ""
    entry: forms.Function = ""
    input_as: forms.InputAs = ""

    def request(self) -> pb.Request:
        fields = self.fields() | _pick(self, "name", "entry", "input_as")
        return pb.Request(execute=pb.ExecuteRequest(input_json=_text(self.input), **fields))


class RunItem(_Code, kw_only=True):
    conflicts: ClassVar[tuple[forms.Schema, ...]] = (*_Code.conflicts, forms.TWO_STDINS)

    stdin: str = ""
    stdin_base64: forms.Base64 = b""
    last_value: bool = False

    def request(self) -> pb.Request:
        if self.stdin and self.stdin_base64:
            raise InvalidArgumentError("give `stdin` or `stdin_base64`, not both.")
        stdin = self.stdin_base64 or self.stdin.encode()
        return pb.Request(
            run=pb.RunRequest(stdin=stdin, last_value=self.last_value, **self.fields())
        )


class Execute(ExecuteItem, kw_only=True):
    language: forms.Language
    source: str


class Run(RunItem, kw_only=True):
    language: forms.Language
    source: str


class CallBatch(Call, kw_only=True):
    items: Annotated[list[Call], _BATCH_SIZE]
    concurrency: forms.Concurrency = 0


class ExecuteBatch(ExecuteItem, kw_only=True):
    items: Annotated[list[ExecuteItem], _BATCH_SIZE]
    concurrency: forms.Concurrency = 0


class RunBatch(RunItem, kw_only=True):
    items: Annotated[list[RunItem], _BATCH_SIZE]
    concurrency: forms.Concurrency = 0


class NewTool(_Code, kw_only=True):
    """The keys are those of tool.toml. Those that the server sets, like `version`, are ignored."""

    name: forms.Name
    language: forms.Language
    source: forms.NotBlank
    description: forms.Description = ""
    source_name: forms.FileNameOrNone = ""
    entry: forms.Function = ""
    setup: forms.Function = ""
    input_as: forms.InputAs = ""
    input_schema: forms.JsonSchema = msgspec.field(default_factory=Raw)
    output_schema: forms.JsonSchema = msgspec.field(default_factory=Raw)
    whole_input_schema: forms.JsonSchema = msgspec.field(default_factory=Raw)
    reuse: Annotated[bool, Meta(description="True unless it is given.")] = True
    backend: forms.Backend = ""
    replace: bool = False
    # So that what GET gave can be edited and sent back.
    read_only: bool = False
    packages: dict[str, str] = {}
    version: int | forms.Whole = 0
    registered: float = 0.0
    registered_by: str = ""
    return_schema: Raw = msgspec.field(default_factory=Raw)

    def request(self) -> pb.RegisterToolRequest:
        plain = (
            "name",
            "description",
            "source_name",
            "entry",
            "setup",
            "input_as",
            "reuse",
            "backend",
        )
        schemas = {
            f"{name}_json": text
            for name in ("input_schema", "output_schema", "whole_input_schema")
            if (text := _text(getattr(self, name))) != "null"
        }
        tool = pb.Tool(**self.fields(), **_pick(self, *plain), **schemas)  # type: ignore[arg-type]
        return pb.RegisterToolRequest(tool=tool, replace=self.replace)


class Rollback(Body, kw_only=True):
    version: forms.Version

    def request(self, name: str) -> pb.RollbackToolRequest:
        return pb.RollbackToolRequest(name=name, version=int(self.version))


class NewRuntime(Body, kw_only=True):
    """`files` holds runtime.toml, and any files that it names."""

    files: forms.RuntimeFiles
    replace: bool = False

    def request(self) -> pb.RegisterRuntimeRequest:
        folder = pb.RuntimeFolder(files=_files(self.files))
        return pb.RegisterRuntimeRequest(folder=folder, replace=self.replace)


class OpenSession(_Sandbox, kw_only=True):
    """If the session exists, `language` may be left out, and `files` are ignored."""

    def request(self, name: str) -> pb.AttachSessionRequest:
        return pb.AttachSessionRequest(name=name, open=pb.OpenSession(**self.fields()))


class Step(_Job, kw_only=True):
    source: str

    def request(self, logs: bool) -> pb.Step:
        return pb.Step(source=self.source, logs=logs, **self.fields())


class Install(Body, kw_only=True):
    dependencies: forms.Dependencies

    def request(self, name: str) -> pb.InstallPackagesRequest:
        return pb.InstallPackagesRequest(name=name, dependencies=self.dependencies)


_Shape = TypeVar("_Shape", bound=msgspec.Struct)


def decode(data: bytes | bytearray, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.json.decode(data or b"{}", type=shape)
    except msgspec.ValidationError as error:
        raise InvalidArgumentError(_explain(str(error), shape)) from None
    except msgspec.DecodeError as error:
        reason = str(error).removeprefix("JSON is malformed: ")
        raise InvalidArgumentError(f"the body is not valid JSON: {reason}.") from None
    except UnicodeError:
        raise InvalidArgumentError("the body is not UTF-8.") from None
    except RecursionError:
        raise InvalidArgumentError("the body is nested too deeply (max_nesting).") from None


def _explain(problem: str, shape: type[msgspec.Struct]) -> str:
    unknown = re.fullmatch(
        r"(?s)Object contains unknown field `(.*?)`(?: - at `\$\.(.*)`)?", problem
    )
    if not unknown:
        problem = problem.replace("Object missing required field", "it needs the key")
        problem = re.sub(r"int \| float|float(?=` that's)", "int", problem)  # See `forms.Whole`.
        problem = problem.replace(" that's a multiple of 1.0", ", got a fraction")
        return f"the body is not as expected: {problem.replace('$.', '')}."
    key, place = unknown[1][:100], unknown[2] or "the body"
    known = [*(Limits if place.endswith("limits") else shape).__struct_fields__]
    if place != "the body":
        known = [each for each in known if each not in ("items", "concurrency")]
    hint = did_you_mean(key, known) or f"The keys are: {', '.join(known)}."
    if "input" in known:
        hint += ' A tool\'s input goes under "input".'
    return f'{place} has the unknown key "{key}". {hint}'


def _pick(body: Body, *names: str) -> dict[str, Any]:
    return {name: getattr(body, name) for name in names}


def _files(files: dict[str, bytes]) -> list[pb.File]:
    return [pb.File(name=name, content=content) for name, content in files.items()]


def _text(value: Raw) -> str:
    try:
        return str(value, "utf-8")
    except UnicodeError:
        raise InvalidArgumentError("the body is not UTF-8.") from None
