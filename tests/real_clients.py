"""Other products' clients, each in an environment of its own, apart from our dependencies."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from servers import ROOT, cannot_run
from uv import find_uv_bin

PINS = ROOT / "tests/integrations/pins"


class ClientEnvironment:
    """Its programs can import this checkout's SDK, if the pins include what that needs."""

    def __init__(self, folder):
        self.folder = folder

    def run(self, program, *arguments, env=None, **options):
        variables = os.environ | {"PYTHONPATH": str(ROOT / "sdk"), **(env or {})}
        command = [self.folder / "bin" / program, *map(str, arguments)]
        return subprocess.run(command, env=variables, capture_output=True, text=True, **options)


@contextlib.contextmanager
def client_environment(name, python=None):
    """Installs `PINS/name.txt`. `python` is a version, for a client that needs a newer one."""
    with tempfile.TemporaryDirectory(prefix=f"tc-{name}-") as temporary:
        folder = Path(temporary)
        uv = [find_uv_bin(), "--quiet", "--no-python-downloads"]
        interpreter = _interpreter(python, folder / "python") if python else sys.executable
        subprocess.run([*uv, "venv", f"--python={interpreter}", folder / "venv"], check=True)
        install = [*uv, "pip", "install", f"--python={folder}/venv/bin/python"]
        subprocess.run([*install, f"--requirements={PINS}/{name}.txt"], check=True)
        yield ClientEnvironment(folder / "venv")


def _interpreter(version, folder):
    if sys.version_info >= tuple(map(int, version.split("."))):
        return sys.executable
    if not shutil.which("micromamba"):
        cannot_run(f"micromamba is not installed, so there is no Python {version}")
    create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge"]
    subprocess.run([*create, f"python={version}"], check=True)
    return folder / "bin/python"
