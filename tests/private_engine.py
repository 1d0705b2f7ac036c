"""A private Docker engine, in network and mount namespaces of its own, with no registry."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import docker

ROOT = Path(__file__).resolve().parent.parent
# Without a config.json, the docker library would read the one in the home folder.
EMPTY_CONFIG = ROOT / "tests/containers/empty_config"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolcell-tests"
BASE = "toolcell-test-base"
# All that the Dockerfiles would install, since the engine has no network.
DEBIAN = (
    "python3,libseccomp2,php-cli,php-mbstring,php-curl,composer,unzip,ruby,ruby-dev,gcc,make,"
    "libc6-dev,jq,mawk,curl,tzdata,ca-certificates,php-xml,php-sqlite3,fonts-wqy-microhei"
)
PYTHON = ("deno", "lupa", "matplotlib", "mini-racer", "pandas", "pydantic", "uv")
PYTHON += ("cloudpickle", "ipython", "jinja2", "openpyxl")


def missing():
    """Why an engine cannot be started here, if it cannot."""
    if os.geteuid() != 0:
        return "a private Docker engine needs root"
    if not all(map(shutil.which, ("dockerd", "mmdebstrap"))):
        return "a private Docker engine needs: apt-get install docker.io mmdebstrap"
    return None


def base_archive():
    """A Debian root file system, kept between runs because it takes minutes to make."""
    constraints = ROOT / "constraints.txt"
    pins = [line for line in constraints.read_text().split("\n") if line.startswith(PYTHON)]
    digest = hashlib.sha256(f"{DEBIAN}{pins}".encode()).hexdigest()[:12]
    CACHE.mkdir(parents=True, exist_ok=True)
    archive = CACHE / f"base-{digest}.tar"
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another worker may be making it.
        if not archive.exists():
            for stale in CACHE.glob("base-*"):
                stale.unlink()
            _make_base(archive, constraints)
    return archive


def _make_base(archive, constraints):
    with tempfile.TemporaryDirectory() as folder:
        site = "/usr/local/lib/python3.11/dist-packages"
        install = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}/site"]
        install += ["--python-version=3.11", "--only-binary=:all:", f"-c{constraints}", *PYTHON]
        subprocess.run([*install, "--no-compile"], check=True, umask=0o022)
        for unused in ("pandas/tests", "matplotlib/tests"):
            shutil.rmtree(f"{folder}/site/{unused}", ignore_errors=True)
        compile_all = [sys.executable, "-m", "compileall", "-qq", "-j0", f"{folder}/site"]
        subprocess.run(compile_all, umask=0o022)
        hooks = [f"sync-in {folder}/site {site}", f'mv "$1"{site}/bin/* "$1"/usr/local/bin']
        command = ["mmdebstrap", "--quiet", "--variant=apt", f"--include={DEBIAN}"]
        command += ["--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/doc/*"]
        command += [f"--customize-hook={hook}" for hook in hooks]
        subprocess.run([*command, "bookworm", f"{folder}/root.tar"], check=True)
        shutil.move(f"{folder}/root.tar", archive.with_suffix(".part"))
    archive.with_suffix(".part").rename(archive)


class Engine:
    def __init__(self, *flags):
        self.folder = Path(tempfile.mkdtemp(prefix="tc-", dir="/tmp"))
        self.address = f"unix://{self.folder}/docker.sock"
        self.env = {"DOCKER_HOST": self.address, "TOOLCELL_BASE_IMAGE": BASE}
        self.env["DOCKER_CONFIG"] = str(EMPTY_CONFIG)
        self._flags = flags
        # This engine has no network for gVisor to take over.
        gvisor = {"path": "runsc", "runtimeArgs": ["--network=none"]}
        runtimes = {"second": {"path": "runc"}, "runsc": gvisor}
        (self.folder / "daemon.json").write_text(json.dumps({"runtimes": runtimes}))

    def start(self):
        folder = self.folder
        command = ["unshare", "-nm", "--propagation=private", "dockerd", f"-H{self.address}"]
        command += [f"--config-file={folder}/daemon.json", f"--data-root={folder}/data"]
        command += [f"--exec-root={folder}/exec", f"--pidfile={folder}/pid", "--bridge=none"]
        command += ["--iptables=false", "--ip-forward=false", "--ip-masq=false", *self._flags]
        # A relative parent puts the containers' cgroups below our own.
        command += [f"--cgroup-parent={folder.name}", "--exec-opt=native.cgroupdriver=cgroupfs"]
        with (folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(docker.errors.DockerException):
                self.api = docker.APIClient(self.address, version="auto", timeout=300)
                return
            time.sleep(0.1)
        raise RuntimeError(f"dockerd did not start: {(folder / 'log').read_text()[-1000:]}")

    def import_base(self):
        if not self.api.images(BASE):
            self.api.import_image_from_file(str(base_archive()), repository=BASE)

    def build_images(self, *arguments):
        self.import_base()
        command = [
            sys.executable,
            "-m",
            "executor_server",
            "runtimes",
            "build",
            *map(str, arguments),
        ]
        built = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        return built

    def crash(self):
        self.process.kill()
        self.process.wait()
        # The next engine takes any process with one of these ids for its predecessor: the
        # containerd that is not yet reaped, or a stranger that has been given the id since.
        for stale in ("pid", "exec/containerd/containerd.pid"):
            (self.folder / stale).unlink(missing_ok=True)

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def _end_orphans(self):
        """A crash can leave this engine's shims and containers, which the next one never sees."""
        marks = {"cmdline": f"{self.folder}/exec/", "cgroup": f"/{self.folder.name}/"}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if any(mark.encode() in (process / at).read_bytes() for at, mark in marks.items()):
                    os.kill(int(process.name), signal.SIGKILL)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        self._end_orphans()
        # Not `glob`, which fails if another test's cgroup goes while it walks.
        for group, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
            if self.folder.name in Path(group).parts:
                with contextlib.suppress(OSError):
                    os.rmdir(group)
        shutil.rmtree(self.folder, ignore_errors=True)
