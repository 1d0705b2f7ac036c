"""How the runtime starts its engines."""

import os

FOLDER = os.path.dirname(__file__)

V8_FLAGS = [
    # No helper threads, which a fork would lose and the process limit would count.
    "--single-threaded",
    # An engine starts before its request, so it cannot be sized to the memory limit. The cell
    # enforces that; these make V8 collect its garbage early enough to stay under a small one.
    *("--max-old-space-size=4096", "--initial-old-space-size=24"),
    *("--heap-growing-percent=50", "--max-semi-space-size=8"),
]

DENO_ENVIRONMENT = {
    "NO_COLOR": "1",
    "DENO_NO_UPDATE_CHECK": "1",
    # Otherwise it starts threads for each of the host's cores, under the cell's process limit.
    "RAYON_NUM_THREADS": "2",
    "TOKIO_WORKER_THREADS": "2",
}

# The cell is the boundary, so Deno's own permissions are all granted.
DENO_RUN = ["run", "--allow-all", "--quiet", "--no-config", "--no-lock", "--no-code-cache"]
DENO_RUN += ["--node-modules-dir=manual", f"--v8-flags={','.join(V8_FLAGS)}"]

WARM_UP_INPUT = b'{"rows": [1, "b"]}'
WARM_UP = {"mode": "tool", "source": f"{FOLDER}/warmup.js", "entries": [["main", "value"]]}
WARM_UP["by_name"] = "inferred"
