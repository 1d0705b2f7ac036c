"""The eraser that spares new TypeScript its compile step, against Deno's real transpiler."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from deno import find_deno_bin
from servers import ROOT

sys.path.append(str(ROOT / "runtimes/javascript"))
from eraser import erase

HERE = Path(__file__).parent
PROGRAMS = {path.stem: path.read_text() for path in sorted(HERE.glob("typescript/*.ts"))}
CASES = [
    line.replace("⏎", "\n") for line in (HERE / "typescript/cases.txt").read_text().split("\n")
]
PIECE = re.compile(r"[\w$]+|=>|\.\.\.|\S|\n")
# The two spell these out in different ways, so only what such programs do is compared.
SPELLED_OUT = re.compile(r"\benum\b|constructor\s*\([^{]*\b(public|private|protected|readonly)\b")
PARSES = """
import vm from "node:vm";
const works = (make) => { try { return Boolean(make()); } catch { return false; } };
const parses = (code) =>
  works(() => vm.compileFunction(code)) || works(() => new vm.SourceTextModule(code));
console.log(JSON.stringify((await new Response(Deno.stdin.readable).json()).map(parses)));
"""


def deno(folder, *arguments, stdin=""):
    environment = {"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(folder / "cache")}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    return subprocess.run([find_deno_bin(), *arguments], input=stdin, **options)


def transpiled(folder, sources, suffix):
    """Deno's output for each source without its layout, or else its error."""
    folder.mkdir()
    names, errors = [f"{at}.{suffix}" for at in range(len(sources))], {}
    for name, source in zip(names, sources, strict=True):
        (folder / name).write_text(source)
    for start in range(0, len(names), 100):
        while left := [name for name in names[start : start + 100] if name not in errors]:
            said = deno(folder, "transpile", "--quiet", "--no-config", "--outdir=out", *left).stderr
            if not said:
                break
            errors[re.search(rf"/(\d+\.{suffix})", said)[1]] = said.partition("\n")[0]
    layout = re.compile(r"//.*|/\*[^\0]*?\*/|[\s;]")
    outputs = (folder / "out" / name.replace(suffix, "js") for name in names)
    return [
        errors.get(name) or layout.sub("", output.read_text())
        for name, output in zip(names, outputs, strict=True)
    ]


def compare(folder, sources):
    """How many sources would run without Deno, and those of them that Deno reads differently."""
    erased = {it: code.decode() for it in sources if (code := erase(it.encode())) is not None}
    parses = json.loads(deno(folder, "eval", PARSES, stdin=json.dumps([*erased.values()])).stdout)
    taken = [source for source, does in zip(erased, parses, strict=True) if does]
    real = transpiled(folder / "real", taken, "ts")
    # Deno reprints JSX, and reads no types in it.
    ours = transpiled(folder / "ours", [erased[source] for source in taken], "jsx")
    return len(taken), [
        (source, wanted, got)
        for source, wanted, got in zip(taken, real, ours, strict=True)
        if wanted.startswith("error: ") or (wanted != got and not SPELLED_OUT.search(source))
    ]


def mutants(sources, count, seed):
    """Sources with a token or two dropped, replaced or added. Most are no longer TypeScript."""
    chance = random.Random(seed)
    pieces = [piece for source in sources for piece in PIECE.findall(source)]
    for source in chance.choices(sources, k=count):
        for _ in range(chance.choice([1, 1, 2])):
            start, end = chance.choice([it.span() for it in PIECE.finditer(f"{source};")])
            new = chance.choice(["", "\n", *(f" {it} " for it in chance.sample(pieces, 3))])
            source = source[:start] + new + source[chance.choice([start, end]) :]
        yield source


def test_ambiguous_code_is_read_as_deno_reads_it_or_left_to_deno(tmp_path):
    taken, different = compare(tmp_path, CASES)
    assert different == []
    assert taken > len(CASES) / 2


def test_no_mutant_runs_that_deno_refuses_or_reads_differently(tmp_path):
    sources = [*mutants(CASES, 4000, seed=1), *mutants([*PROGRAMS.values()], 200, seed=1)]
    taken, different = compare(tmp_path, sources)
    assert different == []
    assert taken > 300


@pytest.mark.parametrize("name", PROGRAMS)
def test_everyday_programs_are_erased_and_keep_their_lines(name):
    assert erase(PROGRAMS[name].encode()).count(b"\n") == PROGRAMS[name].count("\n") + 1


def on_both(client, source, input=None):
    """The outcomes of a source that is erased, and of the same one transpiled and run by Deno."""
    assert erase(source.encode())
    results = [client.execute("typescript", source + end, input) for end in ("", "\n// globalThis")]
    assert [result.engine for result in results] == ["v8", "deno"]
    errors = [it.error and (it.error.type, it.error.message, it.error.line) for it in results]
    return [(it.text, it.stdout, error) for it, error in zip(results, errors, strict=True)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_everyday_programs_answer_as_on_deno(client, name):
    fast, real = on_both(client, PROGRAMS[name])
    assert fast == real
    assert fast[2] is None
    assert client.run("typescript", PROGRAMS[name]).stdout == real[1]


@pytest.mark.parametrize(
    "source",
    [
        "enum A { B = -2, C, D = 'd', E = 1.5, F = (C | 8) << 1, G = 7, H, } const main = () => A",
        "export enum A { B }\nexport function main() { enum C { D = 2 } return [A, C] }",
        "const early = () => A\nconst before = early()\nenum A {}\nconst main = () => [before, A]",
        "let n = 0\nclass A { b = n++; c?: 1; constructor(public d = n++) { n *= 5 } }\n"
        "const main = () => [Object.entries(new A()), n]",
        "const a = 1\nclass B { #c = a; d = this.#c + this.a; e = () => {}\n"
        "constructor(readonly a: 2) {} }\nconst main = () => [new B(2), new B(2).e.name]",
        "class A { a = 1 }\nclass B extends A { c = this.a + this.b as number\n"
        "static d = 4; constructor(protected b: 2) { super()\nthis.c++ } }\n"
        "const main = () => [new B(2), B.d]",
        "class A { b = 1 }\nclass B extends A { b!: 1 }\nconst main = () => new B().b ?? 'reset'",
        "class A {\n  b = (null as any).c\n  constructor(public d: 1) {}\n}\n"
        "const main = () => new A(1)",
        "interface A {\n  b: 1\n}\nfunction main(\n  a: A,\n): A {\n  throw new Error('no')\n}",
        "export type A = 1\nfunction main() { return (function () { return !this })() }",
        "function main(a: number, b: string, c = 3) { return [a, b, c] }",
        "const main = <T,>(a: number): T[] => [a]",
        "type A = { a: number }\nconst main = (a: A) => a",
    ],
)
def test_what_is_spelled_out_or_read_from_types_acts_as_on_deno(client, source):
    fast, real = on_both(client, source, {"a": 1, "b": "two"})
    assert fast == real
