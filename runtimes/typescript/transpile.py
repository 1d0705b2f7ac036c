"""The compile step: strips the types from a tool's TypeScript files with Deno, checking none.

`lib/a.ts` becomes `lib/a.ts.js` and `lib/a.ts.js.map` in the output folder.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from deno import find_deno_bin

OFFLINE = ["--quiet", "--no-config", "--no-lock", "--no-remote", "--no-npm"]
ENVIRONMENT = {"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1", "DENO_NO_PACKAGE_JSON": "1"}
ENVIRONMENT |= {"DENO_DIR": os.environ["TMPDIR"] + "/deno", "DENO_V8_FLAGS": "--single-threaded"}
# Otherwise it starts a thread for each of the host's cores, under the cell's process limit.
ENVIRONMENT |= {"RAYON_NUM_THREADS": "1", "TOKIO_WORKER_THREADS": "1"}


def transpile(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    options = [*OFFLINE, "--source-map", "separate", "--output", str(target)]
    command = [find_deno_bin(), "transpile", *options, str(path)]
    deno = subprocess.run(command, env=ENVIRONMENT, capture_output=True)
    if deno.returncode:
        message = deno.stderr.decode(errors="replace").partition("\nStack backtrace:")[0]
        sys.exit(message.removeprefix("error: ").replace("file://", "").strip() or "deno failed")
    # Deno leaves `import a = require("a")` and `export = a` as they are, outside .cts files.
    code = re.sub(rb"(?m)^import (?=[\w$]+ = require\()", b"const  ", target.read_bytes())
    target.write_bytes(re.sub(rb"(?m)^export = ", b"module.exports = ", code))


if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:])
    for path in dict.fromkeys([source, *sorted(source.parent.rglob("*"))]):
        if path == source or (re.search(r"(?<!\.d)\.[cm]?ts$", path.name) and path.is_file()):
            transpile(path, output / f"{path.relative_to(source.parent)}.js")
