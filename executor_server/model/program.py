"""A program: source that is ready to run, whether it came with a request or from the registry."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from toolcell import InvalidArgumentError

from .files import check_name, free_names
from .grants import NOTHING, Grants
from .names import INVISIBLE
from .runtime import Runtime

# Beyond ASCII, the language decides what a name can hold.
_LETTER = rf"[A-Za-z_]|[^\x00-\x7e{INVISIBLE}]"
ENTRY = re.compile(rf"(?:{_LETTER})(?:{_LETTER}|[0-9$!?]){{0,127}}|\$(?:{_LETTER}|[0-9$]){{0,127}}")
LIBRARY_CHARACTERS = r"[A-Za-z0-9_@][A-Za-z0-9_./@:-]{0,127}"
LIBRARY_NAME = rf"(?!\S*\.\.){LIBRARY_CHARACTERS}"
MAX_PRELOADS = 32
INPUT_FORMS = ("", "value", "text", "fields")

Entries = tuple[tuple[str, str], ...]


@dataclass(frozen=True, eq=False)
class Program:
    runtime: Runtime
    source_name: str
    source: bytes
    entries: Entries = ()
    preload: tuple[str, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    dependencies: tuple[str, ...] = ()
    lock: str | None = None  # Their exact versions. Without it, those that this host has chosen.
    reuse: bool = True
    backend: str = ""
    grants: Grants = NOTHING
    input_as: str = ""
    setup: str = ""  # The function that runs once, ahead of the calls.

    @cached_property
    def forks_from_setup(self) -> bool:
        return bool(self.setup) and "setup" in self.runtime.modes

    @cached_property
    def mentions_json(self) -> bool:
        """If not, a function's string parameter cannot be meant for JSON text."""
        if not any(form == "text" for _, form in self.entries):
            return False
        return any(b"json" in text.lower() for text in (self.source, *self.files.values()))

    @cached_property
    def looks_self_contained(self) -> bool:
        engine, text = self.runtime.fast_engine, self.source.decode(errors="replace")
        return engine is not None and not any(sign in text for sign in engine.unless)

    @cached_property
    def libraries(self) -> frozenset[str]:
        """Those that it seems to import. It is only a hint."""
        rules, extensions = self.runtime.imports, self.runtime.extensions
        if not rules:
            return frozenset()
        others = [text for name, text in self.files.items() if name.endswith(extensions)]
        code = b"\n".join([self.source, *others])
        return rules.libraries(code.decode(errors="replace"))

    @cached_property
    def digest(self) -> bytes:
        hasher = hashlib.sha256()
        for name, content in [(self.source_name, self.source), *sorted(self.files.items())]:
            hasher.update(b"%s\0%d\0%s" % (name.encode(), len(content), content))
        return hasher.digest()

    def beside(self, files: Mapping[str, bytes]) -> "Program":
        """The same source in a folder with `files`, under a name that none of them has."""
        name = self.source_name
        while not free_names([name], files):
            name = f"_{name}"
        check_name(name)
        return replace(self, source_name=name, files=files)


def blank_program(runtime: Runtime) -> Program:
    return Program(runtime, f"main{runtime.extensions[0]}", b"")


def check_preload(names: Iterable[str], grants: Grants) -> tuple[str, ...]:
    preload = tuple(dict.fromkeys(names))
    for name in preload:
        if not re.fullmatch(LIBRARY_NAME, name):
            raise InvalidArgumentError(f"preload: {name[:200]!r} is not the name of a library.")
        # The warm parent loads installed libraries only, and PHP would open file:///data/x.php.
        if grants.mounts and "://" in name:
            raise InvalidArgumentError(
                f"preload: {name!r} is a URL, which a tool with `mounts` cannot preload. Name an "
                "installed library, or load the file in the tool or in its `setup`."
            )
    if len(preload) > MAX_PRELOADS:
        raise InvalidArgumentError(f"preload lists more than {MAX_PRELOADS} libraries.")
    return preload


def check_setup(name: str, runtime: Runtime) -> str:
    if name and not ENTRY.fullmatch(name):
        raise InvalidArgumentError(f"setup must be the name of a function, not {name[:200]!r}.")
    if name and not {"setup", "setup_per_call"}.intersection(runtime.modes):
        raise InvalidArgumentError(
            f"{runtime.name} tools cannot have `setup`. Do that work at the start of the tool."
        )
    return name


def entry_points(name: str, entry: str, input_as: str) -> Entries:
    """The functions to look for, in order, and how each takes its input."""
    if input_as not in INPUT_FORMS:
        raise InvalidArgumentError(
            f'input_as must be "value", "text" or "fields", not {input_as[:50]!r}.'
        )
    if entry and not ENTRY.fullmatch(entry):
        raise InvalidArgumentError(f"entry must be the name of a function, not {entry[:200]!r}.")
    conventions = {"main": "value"}
    if words := [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z\d]+", name)]:
        camel = words[0] + "".join(word.capitalize() for word in words[1:])
        for spelling in ("_".join(words), camel, name):
            if spelling.isidentifier():
                conventions.setdefault(spelling, "text")
    if entry:
        conventions = {entry: conventions.get(entry, "value")}
    chosen = "value" if input_as == "fields" else input_as
    return tuple((function, chosen or form) for function, form in conventions.items())
