"""A private Postgres and a private Redis, each on a Unix socket in a folder of its own.

    with Postgres() as postgres:
        url = postgres.new_database()

`stop()` and `start()` keep the data, for tests of an outage.
"""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from servers import cannot_run, descendants, eventually


class _Database:
    _enter = ()  # A command prefix.

    def __init__(self):
        self.process = None
        self._numbers = itertools.count(1)
        self.folder = Path(tempfile.mkdtemp(prefix="tc-db-", dir="/tmp"))  # A short socket path.
        self._log = self.folder / "log"
        self._user = []
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            # Popen's own `user` needs a real fork, which gRPC's threads make unsafe.
            self._user = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]

    def _spawn(self, *command):
        # No PG* variable may steer it, and it must not outlive a test run that is killed.
        with self._log.open("a") as log:
            return subprocess.Popen(
                [*self._enter, "setpriv", *self._user, "--pdeathsig=QUIT", *map(str, command)],
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "LC_ALL": "C"},
            )

    def start(self):
        self.process = self._spawn(*self._command())
        eventually(lambda: self.process.poll() is not None or self._is_ready(), 60)
        if self.process.poll() is not None:
            cannot_run(f"{type(self).__name__} did not start: {self._log.read_text()}")

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            self.process.wait(60)

    @contextlib.contextmanager
    def frozen(self):
        """Connections stay open, and nothing is answered."""
        os.kill(self.process.pid, signal.SIGSTOP)
        children = descendants(self.process.pid)
        try:
            _signal_each(children, signal.SIGSTOP)
            yield
        finally:
            _signal_each([*children, self.process.pid], signal.SIGCONT)

    def __enter__(self):
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


def _signal_each(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Postgres(_Database):
    def _create(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = debian[-1] if debian else shutil.which("initdb")
        if not initdb:
            cannot_run("Postgres is not installed: apt-get install postgresql")
        self.programs = Path(initdb).resolve().parent
        flags = ["--username=toolcell", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        if self._spawn(initdb, *flags, self.folder / "data").wait(120):
            cannot_run(f"initdb failed: {self._log.read_text()}")

    def _command(self):
        private = ["-k", self.folder, "-p", 5432, "-c", "listen_addresses="]
        return [self.programs / "postgres", "-D", self.folder / "data", *private]

    def _is_ready(self):
        with contextlib.suppress(FileNotFoundError):
            return "ready" in (self.folder / "data/postmaster.pid").read_text().split()
        return False

    def url(self, database="postgres"):
        return f"postgresql://toolcell@/{database}?host={self.folder}&port=5432"

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class PgBouncer(_Database):
    """In transaction mode, with one connection to `postgres` for all its clients to share."""

    def __init__(self, postgres):
        super().__init__()
        self._postgres = postgres

    def _create(self):
        self._program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self._program:
            cannot_run("PgBouncer is not installed: apt-get install pgbouncer")
        (self.folder / "settings.ini").write_text(
            f"[databases]\n* = host={self._postgres.folder} port=5432 user=toolcell\n"
            f"[pgbouncer]\nunix_socket_dir = {self.folder}\nlisten_port = 5432\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )

    def _command(self):
        return [self._program, self.folder / "settings.ini"]

    def _is_ready(self):
        return (self.folder / ".s.PGSQL.5432").exists()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait(60)

    def new_database(self):
        return self._postgres.new_database().replace(str(self._postgres.folder), str(self.folder))


class Redis(_Database):
    def _create(self):
        if not shutil.which("redis-server"):
            cannot_run("Redis is not installed: apt-get install redis-server")
        self.socket = self.folder / "socket"

    def _command(self):
        private = ["--port", 0, "--unixsocket", self.socket, "--dir", self.folder]
        return ["redis-server", *private, "--appendonly", "yes", "--save", "", "--databases", 1000]

    def _is_ready(self):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.socket))
            connection.sendall(b"PING\r\n")
            return connection.recv(100) == b"+PONG\r\n"
        return False

    def new_database(self):
        """The URL of an empty database."""
        return f"redis+unix://{self.socket}?db={next(self._numbers)}"
