"""A tool whose calls last until the test lets them go."""

import itertools
import os
import signal

from servers import eventually

from toolcell import Limits

HOLD = """
import subprocess

def main(mark):
    print("begun", flush=True)
    subprocess.run(["sleep", str(mark)])
    open("report.bin", "wb").write(bytes(range(256)) * 8192)
    return mark
"""
REPORT = {"report.bin": bytes(range(256)) * 8192}

_marks = itertools.count(72_000)


def register_hold(client):
    client.register_tool("hold", "python", HOLD, limits=Limits(timeout="1h"))


class Held:
    """A background call of that tool."""

    def __init__(self, server, client=None, **options):
        self.server, self.mark = server, next(_marks)
        self.id = (client or server.client).submit("hold", self.mark, **options)

    @property
    def processes(self):
        return self.server.running(f"sleep {self.mark}")

    def begun(self):
        eventually(lambda: self.processes)
        return self

    def release(self):
        os.kill(eventually(lambda: self.processes)[0], signal.SIGKILL)
