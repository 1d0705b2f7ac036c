"""The compile step: strips the types from a tool's TypeScript files with Deno, checking none.

`lib/a.ts` becomes `lib/a.ts.js` and `lib/a.ts.js.map` in the output folder. A call waits for this,
and importing `subprocess`, `pathlib` and `re` would take longer than Deno does.
"""

import os
import sys

from deno import find_deno_bin

OFFLINE = ["--quiet", "--no-config", "--no-lock", "--no-remote", "--no-npm"]
ENVIRONMENT = {"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1", "DENO_NO_PACKAGE_JSON": "1"}
ENVIRONMENT |= {"DENO_DIR": os.environ["TMPDIR"] + "/deno", "DENO_V8_FLAGS": "--single-threaded"}
# Otherwise it starts a thread for each of the host's cores, under the cell's process limit.
ENVIRONMENT |= {"RAYON_NUM_THREADS": "1", "TOKIO_WORKER_THREADS": "1"}


def run_deno(*arguments: str) -> None:
    deno, (reader, writer) = find_deno_bin(), os.pipe()
    outputs = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, writer, 2)]
    child = os.posix_spawn(deno, [deno, *arguments], ENVIRONMENT, file_actions=outputs)
    os.close(writer)
    with open(reader, errors="replace") as said:
        message = said.read().partition("\nStack backtrace:")[0]
    if os.waitpid(child, 0)[1]:
        sys.exit(message.removeprefix("error: ").replace("file://", "").strip() or "deno failed")


def transpile(path: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        run_deno("transpile", *OFFLINE, "--source-map", "separate", "--output", target, path)
    except SystemExit as error:
        if not drop_npm_line(path, str(error)):
            raise
        transpile(path, target)
        return
    with open(target, "rb") as file:
        code = file.read()
    # Deno leaves `import a = require("a")` and `export = a` as they are, outside .cts files.
    if b" = require(" in code or b"export = " in code:
        import re

        code = re.sub(rb"(?m)^import (?=[\w$]+ = require\()", b"const  ", code)
        with open(target, "wb") as file:
            file.write(re.sub(rb"(?m)^export = ", b"module.exports = ", code))


def drop_npm_line(path: str, error: str) -> bool:
    """The error may be at a session's line such as `!npm install a`, which the harness runs."""
    import re

    place = re.search(rf"{re.escape(path)}:(\d+):", error)
    with open(path, "rb") as file:
        lines, at = [*file, b""], int(place[1]) - 1 if place else -1
    if at >= len(lines) or not re.match(rb"[ \t]*[!%]npm[ \t]+(install|i|add)\b", lines[at]):
        return False
    with open(path, "wb") as file:
        file.writelines([*lines[:at], b";\n", *lines[at + 1 :]])
    return True


def is_typescript(path: str) -> bool:
    stem, _, extension = path.rpartition(".")
    return extension in ("ts", "cts", "mts") and not stem.endswith(".d")


if __name__ == "__main__":
    source, output = sys.argv[1:]
    folder = os.path.dirname(source)
    paths = sorted(f"{at}/{name}" for at, _, names in os.walk(folder) for name in names)
    for path in dict.fromkeys([source, *filter(is_typescript, paths)]):
        transpile(path, f"{output}{path.removeprefix(folder)}.js")
    os._exit(0)  # Python's own way out takes milliseconds.
