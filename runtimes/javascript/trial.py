"""The packages' build step: loads each direct dependency once, and records how that went.

One that loads quietly may be loaded ahead of each call. One that prints, exits, waits or looks at
the call's files is left for the tool's own import, so that it can neither stall a cell nor miss
what the call brings.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from deno import find_deno_bin
from launch import DENO_ENVIRONMENT, DENO_RUN

TARGET = Path(os.environ["TOOLCELL_SCRATCH"], "packages")
SECONDS = 10
# A package with no main file, such as one of types or of subpaths, has nothing to try.
PROGRAM = """
import { createRequire } from "node:module";
const [name, require] = [Deno.args[0], createRequire(import.meta.url)];
const loads = [() => import(name), async () => require(name)];
const errors = [];
for (const load of loads) await load().catch((error) => errors.push(error));
const hasMain = [import.meta.resolve, require.resolve].some((find) => {
  try { return Deno.statSync(find(name).replace("file://", "")).isFile; } catch {}
});
Deno.writeTextFileSync(Deno.args[1], errors[1] && hasMain ? `${errors[1].message ?? errors[1]}` : "");
"""


def try_package(name: str, folder: str) -> dict[str, object]:
    audit, verdict = Path(folder, "audit"), Path(folder, "verdict")
    try:
        deno = subprocess.run(
            [find_deno_bin(), *DENO_RUN, TARGET / "trial.mjs", name, verdict],
            cwd=folder,
            env=os.environ | DENO_ENVIRONMENT | {"DENO_AUDIT_PERMISSIONS": str(audit)},
            capture_output=True,
            timeout=SECONDS,
        )
        ended_quietly = verdict.exists() and not (deno.returncode or deno.stdout or deno.stderr)
    except subprocess.TimeoutExpired:
        ended_quietly = False
    uses = [json.loads(line) for line in audit.read_bytes().splitlines()]
    variables = {use["value"] for use in uses if use["permission"] == "env" and use["value"]}
    paths = {str(use["value"]) for use in uses if use["permission"] in ("read", "write")}
    uses_files = any(path != str(verdict) and path.startswith((folder, ".")) for path in paths)
    goes_out = any(use["permission"] in ("net", "run") for use in uses)
    error = verdict.read_text(errors="replace")[:1000] if verdict.exists() else ""
    quiet = ended_quietly and not (error or uses_files or goes_out)
    if not quiet:
        print(name, f"does not load: {error}" if error else "will load during each call", flush=True)
    return {"error": error, "quiet": quiet, "variables": sorted(variables)}


def main() -> None:
    (TARGET / "trial.mjs").write_text(PROGRAM)
    trials = {}
    for name in json.loads((TARGET / "package.json").read_text())["dependencies"]:
        with tempfile.TemporaryDirectory() as folder:
            trials[name] = try_package(name, os.path.realpath(folder))
    (TARGET / "trial.mjs").unlink()
    (TARGET / "trials.json").write_text(json.dumps(trials))


if __name__ == "__main__":
    main()
