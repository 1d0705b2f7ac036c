"""The packages' build step: loads each direct dependency once, and records how that went.

One that loads quietly may be loaded ahead of each call. One that prints, exits, waits or looks at
the call's files is left for the tool's own import, so that it cannot stall a cell or miss a file.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from deno import find_deno_bin
from launch import DENO_ENVIRONMENT, DENO_RUN

TARGET = Path(os.environ["TOOLCELL_SCRATCH"], "packages")
NOT_BUILT = "its add-on comes from an install script, and those never run"
# A package with no main file, such as one of types or of subpaths, has nothing to try.
PROGRAM = """import { createRequire } from "node:module";
const [[name, verdict], require] = [Deno.args, createRequire(import.meta.url)];
const error = await import(name).then(() => {}, async () => void require(name)).catch(String);
const hasMain = [import.meta.resolve, require.resolve].some((find) => {
  try { return Deno.statSync(find(name).replace("file://", "")).isFile; } catch {}
});
Deno.writeTextFileSync(verdict, (hasMain && error) || "");
setTimeout(() => Deno.exit(1), 500).unref();"""


def try_package(name: str, folder: str) -> dict[str, object]:
    audit, verdict, home = Path(folder, "audit"), Path(folder, "verdict"), TARGET / "node_modules"
    command = ["timeout", "-sKILL", "20", find_deno_bin(), *DENO_RUN, TARGET / "trial.mjs", name]
    env = os.environ | DENO_ENVIRONMENT | {"DENO_AUDIT_PERMISSIONS": str(audit)}
    deno = subprocess.run([*command, verdict], cwd=folder, env=env, capture_output=True)
    error = verdict.read_text(errors="replace").split("\n")[0][:1000] if verdict.exists() else ""
    if (home / name / "binding.gyp").exists() and (home / "prebuild-install").exists():
        error = error if any((home / name).rglob("*.node")) else NOT_BUILT
    uses = [json.loads(line) for line in audit.read_bytes().splitlines()]
    uses = [(use["permission"], str(use["value"])) for use in uses if use["value"] != str(verdict)]
    reaches_out = any(kind in ("net", "run") or it.startswith((folder, ".")) for kind, it in uses)
    quiet = verdict.exists() and not (error or reaches_out or deno.stdout or deno.stderr)
    if not quiet:
        print(name, f"does not load: {error}" if error else "will load in each call", flush=True)
    variables = sorted({value for kind, value in uses if kind == "env"})
    return {"error": error, "quiet": quiet and not deno.returncode, "variables": variables}


if __name__ == "__main__":
    (TARGET / "trial.mjs").write_text(PROGRAM)
    trials = {}
    for name in json.loads((TARGET / "package.json").read_text())["dependencies"]:
        with tempfile.TemporaryDirectory() as folder:
            trials[name] = try_package(name, os.path.realpath(folder))
    (TARGET / "trial.mjs").unlink()
    (TARGET / "trials.json").write_text(json.dumps(trials))
