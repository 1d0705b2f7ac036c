"""The main harness: each child confines itself and then becomes Deno, ahead of its call.

With the argument `typescript`, it also takes sources that have not been compiled.
"""

import json
import os
import sys

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

from cellkit.parent import CHANNEL, fork_children
from deno import find_deno_bin
from launch import DENO_ENVIRONMENT, DENO_RUN, FOLDER, WARM_UP

if __name__ == "__main__":
    for name in filter(None, os.environ["TOOLCELL_PRELOAD"].split(",")):
        if not name.startswith(("import:", "require:")):  # Inspection writes these.
            sys.exit(f"cannot preload {name!r}: list npm packages in `dependencies` instead.")
    os.environ.update(DENO_ENVIRONMENT, DENO_TLS_CA_STORE="system,mozilla")
    os.environ["PATH"] = f"{FOLDER}/commands:{os.environ['PATH']}"
    os.environ["TOOLCELL_WARM_UP"] = json.dumps(WARM_UP | {"typescript": "typescript" in sys.argv})
    command = [find_deno_bin(), *DENO_RUN, f"{FOLDER}/on_deno/main.mjs"]
    fork_children()
    os.set_inheritable(CHANNEL, True)
    os.execv(command[0], command)
