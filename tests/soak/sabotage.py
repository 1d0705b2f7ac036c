"""A command prefix: the server, with a fault for each of the soak's checks to find."""

import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
import threading

from executor_server import cli
from executor_server.backends.cgroups import Cgroup
from executor_server.service.dispatcher import Dispatcher

_execute, _run = Dispatcher.execute, Dispatcher.run
_kept = []
_scripts = itertools.count()


async def leaking_execute(self, *arguments):
    """Each of its replies has the output of the one before."""
    _kept.extend([os.urandom(1 << 20), *tempfile.mkstemp(), os.dup(0)])
    for _ in range(3):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    _kept.append(subprocess.Popen(["true"]))  # It is never reaped.
    result = await _execute(self, *arguments)
    result.stdout, self.last_output = getattr(self, "last_output", ""), result.stdout
    return result


async def failing_run(self, *arguments):
    match next(_scripts):
        case 0:
            await asyncio.Event().wait()
        case 1:
            raise RuntimeError("a fault")
    return await _run(self, *arguments)


async def keep_cgroup(self):
    pass


Dispatcher.execute, Dispatcher.run, Cgroup.remove = leaking_execute, failing_run, keep_cgroup
if "nonexistent" not in os.environ["DOCKER_HOST"]:
    from executor_server.backends.containers import Container, DockerBackend

    _configuration = DockerBackend._configuration

    def lasting_configuration(*arguments):
        configuration = _configuration(*arguments)
        configuration["HostConfig"]["AutoRemove"] = False
        return configuration

    DockerBackend._configuration, Container._remove = lasting_configuration, lambda _: False

sys.argv = sys.argv[sys.argv.index("executor_server") :]
cli.main()
