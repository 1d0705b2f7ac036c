"""A runtime: one language's folder, and its `runtime.toml`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from toolcell import InvalidArgumentError
from toolcell._shared.text import decode_text

from ..config.documents import MAX_SENT_TOML, convert, parse_toml, read_bytes

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the folder inside the package; a checkout has it beside the package.
BUILTIN_FOLDER = (
    _PACKAGE.parent / "runtimes"
    if (_PACKAGE.parent / "runtimes/python/runtime.toml").exists()
    else _PACKAGE / "builtin_runtimes"
)

RUNTIME_NAME = re.compile(r"[a-z][a-z0-9_+-]{0,31}")
_MAX_SCANNED = 1 << 17
# Data that a client has written into the source. It says nothing of what the program imports.
_BASE64_STRING = re.compile(r"""['"][A-Za-z0-9+/=]{1024,}+(?=['"])""")
_WORD = re.compile(r"[\w-]+")


class PackageRecipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    index: str
    pattern: str
    fetch: tuple[str, ...]
    build: tuple[str, ...] = ()
    example: str = ""
    env: dict[str, str] = {}
    inline: bool = False
    revision: int = 0


class FastEngine(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A second harness, for the programs that need nothing but the language itself."""

    name: str
    harness: tuple[str, ...]
    unless: tuple[str, ...] = ()


class ImportRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How to tell which warm parent suits a program, and which libraries a parent may load."""

    pattern: str
    vet: tuple[str, ...]
    unless: str = ""

    def rules_out(self, source: str) -> bool:
        is_long = len(source) > _MAX_SCANNED
        return is_long or bool(self.unless and re.search(self.unless, source, re.MULTILINE))

    def libraries(self, source: str) -> frozenset[str]:
        if len(source) > _MAX_SCANNED:
            source = _BASE64_STRING.sub("", source)
        found = re.finditer(self.pattern, source[:_MAX_SCANNED], re.MULTILINE)
        names = {name for match in found for text in match.groups("") for name in text.split(",")}
        return (
            frozenset()
            if not names or self.rules_out(source)
            else frozenset(map(library_of, names))
        )


def library_of(name: str) -> str:
    """The first word: "net" for "net/http"."""
    return word[0] if (word := _WORD.search(name)) else ""


class _Manifest(msgspec.Struct):
    name: str
    extensions: list[str]
    command: list[str] = []
    harness: list[str] = []
    engine: str = ""
    fast_engine: FastEngine | None = None
    aliases: list[str] = []
    mime_types: list[str] = []
    compile: list[str] = []
    compile_on_request: bool = False
    prepare: list[str] = []
    modes: list[Literal["session", "save", "inspect", "fields", "setup", "setup_per_call"]] = []
    session: list[str] = []
    check: list[str] = []
    diagnose: list[str] = []
    env: dict[str, str] = {}
    mounts: list[str] = []
    python: bool = False
    python_modules: list[str] = []
    dedent: bool | tuple[str, ...] = False
    unquote: bool | tuple[str, ...] = False
    install: str = ""
    image: str = ""
    prefer: Literal["native", "docker"] | None = None
    packages: PackageRecipe | None = None
    imports: ImportRules | None = None


@dataclass(frozen=True, eq=False)
class Runtime:
    """Compared by identity, which makes it a cheap part of pool and cache keys."""

    name: str
    folder: Path
    extensions: tuple[str, ...]
    aliases: tuple[str, ...] = ()
    mime_types: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    harness: tuple[str, ...] = ()
    engine: str = ""
    fast_engine: FastEngine | None = None
    compile: tuple[str, ...] = ()
    compile_on_request: bool = False
    prepare: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    session: tuple[str, ...] = ()
    check: tuple[str, ...] = ()
    diagnose: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    mounts: tuple[str, ...] = ()
    python: bool = False
    python_modules: tuple[str, ...] = ()
    dedent: bool | tuple[str, ...] = False
    unquote: bool | tuple[str, ...] = False
    install: str = ""
    image: str = ""
    prefer: str = "native"
    packages: PackageRecipe | None = None
    imports: ImportRules | None = None

    @cached_property
    def has_image(self) -> bool:
        return bool(self.image) or (self.folder / "Dockerfile").exists()

    @cached_property
    def programs(self) -> tuple[str, ...]:
        commands = (
            self.harness,
            self.fast_engine.harness if self.fast_engine else (),
            self.command,
            self.compile,
            self.prepare,
            self.session,
            self.check,
        )
        programs = (command[0] for command in commands if command)
        return tuple(dict.fromkeys([*["{python}"] * self.python, *programs]))

    @property
    def install_hint(self) -> str:
        return (
            f"To get it: {self.install}" if self.install else "Install it and restart the server."
        )

    @property
    def has_sessions(self) -> bool:
        return "session" in self.modes if self.harness else bool(self.session)

    def command_for(self, mode: str) -> tuple[str, ...]:
        """The command for this mode, in a runtime that has no harness."""
        if mode == "session":
            return (*self.session, "{source}")
        return (self.check or ("true",)) if mode == "inspect" else self.command

    def expand(self, word: str, python: str) -> str:
        builtin = self.folder.parent == BUILTIN_FOLDER
        own = f"/cell/builtin/{self.folder.name}" if builtin else "/cell/runtime"
        word = word.replace("{runtime}", own).replace("{builtin}", "/cell/builtin")
        return word.replace("{python}", python)


def enter_cellkit(python: tuple[str, ...], module: str) -> list[str]:
    """The command that runs a module of `cellkit` inside a cell."""
    program = f"import sys; sys.path.append('/cell'); from cellkit.{module} import main; main()"
    return [*python, "-I", "-S", "-B", "-X", "utf8", "-c", program]


def load_runtime(folder: Path, origin: str = "") -> Runtime:
    """Errors name `origin`, if given, in place of a path that would mean nothing to a client."""
    path = origin or folder / "runtime.toml"
    text = decode_text(read_bytes(folder / "runtime.toml"), path)
    table = parse_toml(text, path, MAX_SENT_TOML)
    manifest = convert(table, _Manifest, path)
    if problem := _problem(manifest):
        raise InvalidArgumentError(f"{path}: {problem}.")
    return Runtime(
        name=manifest.name,
        folder=folder.resolve(),
        extensions=tuple("." + suffix.lower().lstrip(".") for suffix in manifest.extensions),
        aliases=tuple(alias.lower() for alias in manifest.aliases),
        mime_types=tuple(kind.lower() for kind in manifest.mime_types),
        command=tuple(manifest.command),
        harness=tuple(manifest.harness),
        engine=manifest.engine,
        fast_engine=manifest.fast_engine,
        compile=tuple(manifest.compile),
        compile_on_request=manifest.compile_on_request,
        prepare=tuple(manifest.prepare),
        modes=tuple(manifest.modes),
        session=tuple(manifest.session),
        check=tuple(manifest.check),
        diagnose=tuple(manifest.diagnose),
        env=tuple(manifest.env.items()),
        mounts=tuple(manifest.mounts),
        python_modules=tuple(manifest.python_modules),
        python=manifest.python,
        dedent=manifest.dedent,
        unquote=manifest.unquote,
        install=manifest.install,
        image=manifest.image,
        prefer=manifest.prefer or ("docker" if manifest.image else "native"),
        packages=manifest.packages,
        # A client's patterns could be slow enough to stall the server.
        imports=None if origin else manifest.imports,
    )


def _problem(manifest: _Manifest) -> str | None:
    if not RUNTIME_NAME.fullmatch(manifest.name):
        return "`name` must be up to 32 lower-case letters, digits, _, + and -"
    if bool(manifest.command) == bool(manifest.harness):
        return "give either `command` or `harness`"
    if manifest.fast_engine and not (manifest.harness and manifest.fast_engine.harness):
        return "[fast_engine] needs a `harness` of its own, beside the runtime's"
    if manifest.compile_on_request and not (manifest.harness and manifest.compile):
        return "`compile_on_request` needs both `harness` and `compile`"
    extensions = manifest.extensions
    if not extensions or not all(re.fullmatch(r"\.?[\w+-]{1,16}", each) for each in extensions):
        return '`extensions` must list file extensions with one dot each, such as [".pl"]'
    if not all(Path(mount).is_absolute() for mount in manifest.mounts):
        return "`mounts` must be absolute paths"
    if manifest.image and not re.fullmatch(r"[a-zA-Z0-9][\w./:@-]{0,255}", manifest.image):
        return '`image` must name a container image, such as "perl:5-slim"'
    if manifest.packages and not manifest.packages.fetch:
        return "`fetch` in [packages] must be a command"
    if manifest.imports and not manifest.harness:
        return "[imports] needs a `harness`"
    return _pattern_problem(manifest) or _launch_problem(manifest)


def _pattern_problem(manifest: _Manifest) -> str | None:
    for table, key in (("packages", "pattern"), ("imports", "pattern"), ("imports", "unless")):
        try:
            re.compile(getattr(getattr(manifest, table), key, ""))
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            return f"`{key}` in [{table}] is not a regular expression: {error}"
    return None


def _launch_problem(manifest: _Manifest) -> str | None:
    """Find commands and variables that would otherwise fail only when a cell starts."""
    keys = ("command", "harness", "compile", "prepare", "session", "check", "diagnose")
    commands: list[Sequence[str]] = [getattr(manifest, key) for key in keys]
    variables = list(manifest.env.items())
    if manifest.fast_engine:
        commands.append(manifest.fast_engine.harness)
    if manifest.imports:
        commands.append(manifest.imports.vet or ("",))
    if recipe := manifest.packages:
        commands += (recipe.fetch, recipe.build)
        variables += recipe.env.items()
    if any(command and not command[0] for command in commands):
        return "a command must begin with the name of a program"
    if any(not name or "=" in name for name, _ in variables):
        return 'the name of a variable in `env` cannot be empty, or hold "="'
    if any("\0" in word for words in (*commands, *variables, manifest.mounts) for word in words):
        return "no command, variable or mount can hold a NUL"
    return None
