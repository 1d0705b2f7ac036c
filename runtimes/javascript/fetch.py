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

TARGET = Path(os.environ["TOOLCELL_SCRATCH"], "packages")
LOCK = Path("lock")
# A lock holds the addresses of tarballs, and must still serve after the index has moved.
INDEX_IN_LOCK = '"tarball": "{index}/'


def read_ranges(dependencies: list[str]) -> dict[str, str]:
    ranges: dict[str, str] = {}
    for dependency in dependencies:
        name, _, wanted = dependency[1:].partition("@")
        name = dependency[0] + name
        if name in ranges:
            sys.exit(f"{name} is listed twice. A tool can have one version of it.")
        ranges[name] = wanted or "*"
    return ranges


def configure_index(project: Path) -> str:
    """Returns the operator's index without its credentials, or "" for Deno's default."""
    url = urlsplit(os.environ.get("TOOLCELL_INDEX", ""))
    if not url.netloc:
        return ""
    place = f"//{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/"
    lines = [f"registry={url.scheme}:{place}"]
    if url.username or url.password:
        login = unquote(f"{url.username}:{url.password or ''}")
        lines.append(f"{place}:_auth={base64.b64encode(login.encode()).decode()}")
    (project / ".npmrc").write_text("\n".join(lines))
    return f"{url.scheme}:{place}"


def install(project: Path, frozen: bool) -> None:
    environment = os.environ | DENO_ENVIRONMENT | {"DENO_DIR": str(project / "cache")}
    if os.path.isfile(certificates := os.environ.get("SSL_CERT_FILE", "")):
        environment["DENO_CERT"] = certificates
    layout = ["--node-modules-dir=manual", "--node-modules-linker=hoisted"]
    with subprocess.Popen(
        [find_deno_bin(), "install", *layout, f"--frozen-lockfile={str(frozen).lower()}"],
        cwd=project,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as deno:
        assert deno.stdout
        said = []
        for line in deno.stdout:
            if line.startswith("Initialize "):
                print("fetched", line.split()[1], flush=True)
            elif not line.startswith("Download "):
                said.append(line)
    if deno.returncode:
        sys.exit(explain("".join(said)) or f"deno ended with {deno.returncode}")


def explain(output: str) -> str:
    error = output.partition("Stack backtrace:")[0].rpartition("error: ")[2]
    if missing := re.search(r"npm package '(.+?)' does not exist", error):
        return f'the index has no npm package "{missing[1]}". Check its name.'
    if missing := re.search(r"Could not find npm package '(.+?)' matching '(.+?)'", error):
        # What follows, if anything, says why a version that does match was passed over.
        rest = " ".join(error[missing.end() :].lstrip(".").split())
        return f'no version of "{missing[1]}" matches "{missing[2]}". {rest}'.strip()
    return " ".join(error.split())


def main(dependencies: list[str]) -> None:
    ranges = read_ranges(dependencies)
    # Not in the working directory, whose files all go back to the server.
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "package.json").write_text(json.dumps({"dependencies": ranges}))
        index = configure_index(project)
        lock, address = project / "deno.lock", f'"tarball": "{index}'
        if LOCK.exists():
            lock.write_text(restore_lock(LOCK.read_text(), address if index else None))
        install(project, frozen=LOCK.exists())
        if not LOCK.exists():
            text = lock.read_text()
            LOCK.write_text(text.replace(address, INDEX_IN_LOCK) if index else text)
        # The links in `.bin` would become copies that do not work. `.deno` is Deno's bookkeeping.
        for unused in list(project.glob("**/node_modules/.*")):
            shutil.rmtree(unused, ignore_errors=True)
        for name in ("node_modules", "package.json"):
            shutil.move(project / name, TARGET)
    Path("versions").write_text("".join(versions(TARGET)))


def versions(owner: Path) -> list[str]:
    """Of two versions of a package, the one that a tool can import comes last."""
    folders = [*owner.glob("node_modules/[!@]*/"), *owner.glob("node_modules/@*/*/")]
    folders = [folder for folder in sorted(folders) if (folder / "package.json").is_file()]
    manifests = [json.loads((folder / "package.json").read_bytes()) for folder in folders]
    own = [f"{each.get('name')} {each.get('version', '0.0.0')}\n" for each in manifests]
    return [line for folder in folders for line in versions(folder)] + own


def restore_lock(text: str, address: str | None) -> str:
    if address:
        return text.replace(INDEX_IN_LOCK, address)
    return re.sub(rf',\s*{re.escape(INDEX_IN_LOCK)}[^"]*"', "", text)


if __name__ == "__main__":
    main(sys.argv[1:])
