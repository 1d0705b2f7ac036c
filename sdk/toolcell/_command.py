"""The `toolcell` command. The base install has the entry point, but not what it needs."""

import sys

from ._client.local import require_server
from ._shared.errors import ToolcellError


def main() -> None:
    try:
        require_server()
    except ToolcellError as error:
        print(f"toolcell: {error}", file=sys.stderr)
        sys.exit(2)
    from executor_server.cli import main as run_command

    run_command()
