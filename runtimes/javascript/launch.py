"""How the runtime starts its engines."""

import os

FOLDER = os.path.dirname(__file__)
# No helper threads, which a fork would lose and the process limit would count. And no machine code
# for a regular expression that has run only once or twice.
V8_FLAGS = ["--single-threaded", "--regexp-tier-up-ticks=20"]
# An engine starts before its request, so it cannot be sized to the memory limit. The cell enforces
# that; these make V8 collect its garbage early enough to stay under a small one.
V8_FLAGS += ["--max-old-space-size=4096", "--initial-old-space-size=24"]
V8_FLAGS += ["--heap-growing-percent=50", "--max-semi-space-size=8"]
# Given a folder that cannot exist, Deno keeps its caches in memory.
DENO_ENVIRONMENT = {"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": "/dev/null/deno"}
# Otherwise it starts threads for each of the host's cores, under the cell's process limit.
DENO_ENVIRONMENT |= {"RAYON_NUM_THREADS": "2", "TOKIO_WORKER_THREADS": "2"}
# The cell is the boundary, so Deno's own permissions are all granted.
DENO_RUN = ["run", "--allow-all", "--quiet", "--no-config", "--no-lock", "--no-code-cache"]
DENO_RUN += ["--node-modules-dir=manual", "--sloppy-imports", f"--v8-flags={','.join(V8_FLAGS)}"]
WARM_UP = {"mode": "tool", "source": f"{FOLDER}/warmup.js", "entries": [["main", "value"]]}
WARM_UP |= {"by_name": "inferred", "input": '{"rows": [1, "b"]}'}
