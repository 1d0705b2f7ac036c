"""Installs a tool's npm dependencies with Deno, which runs no package's scripts."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from deno import find_deno_bin
from launch import DENO_ENVIRONMENT

TARGET, LOCK = Path(os.environ["TOOLCELL_SCRATCH"], "packages"), Path("lock")
# A lock holds the addresses of tarballs, and must still serve after the index has moved.
INDEX_IN_LOCK = '"tarball": "{index}/'


def configure_index(project: Path) -> str:
    """Returns how a lock would name the operator's index, or "" for Deno's default."""
    url = urlsplit(os.environ.get("TOOLCELL_INDEX", ""))
    place = f"//{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/"
    lines = [f"registry={url.scheme}:{place}"] if url.netloc else []
    if url.username or url.password:
        login = unquote(f"{url.username}:{url.password or ''}")
        lines.append(f"{place}:_auth={base64.b64encode(login.encode()).decode()}")
    (project / ".npmrc").write_text("\n".join(lines))
    return url.netloc and f'"tarball": "{url.scheme}:{place}'


def install(project: Path) -> None:
    env = os.environ | DENO_ENVIRONMENT | {"DENO_DIR": str(project / "cache")}
    if os.path.isfile(certificates := os.environ.get("SSL_CERT_FILE", "")):
        env["DENO_CERT"] = certificates
    layout = ["--node-modules-dir=manual", "--node-modules-linker=hoisted"]
    command = [find_deno_bin(), "install", *layout, f"--frozen={str(LOCK.exists()).lower()}"]
    deno, said = subprocess.Popen(command, cwd=project, env=env, stderr=subprocess.PIPE), ""
    for line in (each.decode(errors="replace") for each in deno.stderr or ()):
        if line.startswith("Initialize "):
            print("fetched", line.split()[1], flush=True)
        elif not line.startswith("Download "):
            said += line
    if deno.wait():
        error = " ".join(said.partition("Stack backtrace:")[0].rpartition("error: ")[2].split())
        absent = r'the index has no npm package "\1". Check its name.'
        error = re.sub(r".*npm package '(.+?)' does not exist.*", absent, error)
        unmatched = r".*Could not find npm package '(.+?)' matching '(.+?)'"
        sys.exit(re.sub(unmatched, r'no version of "\1" matches "\2"', error) or "deno failed")


def versions(owner: Path) -> list[str]:
    """Of two versions of a package, the one that a tool can import comes last."""
    folders = [*owner.glob("node_modules/[!@]*/"), *owner.glob("node_modules/@*/*/")]
    folders = [folder for folder in sorted(folders) if (folder / "package.json").is_file()]
    manifests = [json.loads((folder / "package.json").read_bytes()) for folder in folders]
    own = [f"{each.get('name')} {each.get('version', '0.0.0')}\n" for each in manifests]
    return [line for folder in folders for line in versions(folder)] + own


def main(project: Path, dependencies: list[str]) -> None:
    ranges: dict[str, str] = {}
    for dependency in dependencies:
        name, *wanted = re.split(r"(?<=.)@", dependency, maxsplit=1)
        if name in ranges:
            sys.exit(f"{name} is listed twice. A tool can have one version of it.")
        ranges[name] = wanted[0] if wanted else "*"
    (project / "package.json").write_text(json.dumps({"dependencies": ranges}))
    lock, index = project / "deno.lock", configure_index(project)
    if LOCK.exists():
        text = LOCK.read_text().replace(INDEX_IN_LOCK, index or INDEX_IN_LOCK)
        lock.write_text(re.sub(rf',\s*{re.escape(INDEX_IN_LOCK)}[^"]*"', "", text))
    install(project)
    if not LOCK.exists():
        LOCK.write_text(lock.read_text().replace(index or INDEX_IN_LOCK, INDEX_IN_LOCK))
    # The links in `.bin` would become copies that do not work. `.deno` is Deno's bookkeeping.
    for unused in list(project.glob("**/node_modules/.*")):
        shutil.rmtree(unused, ignore_errors=True)
    for name in ("node_modules", "package.json"):
        shutil.move(project / name, TARGET)
    Path("versions").write_text("".join(versions(TARGET)))


if __name__ == "__main__":
    # Not in the working directory, whose files all go back to the server.
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), sys.argv[1:])
