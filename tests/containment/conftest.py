import textwrap

import pytest


@pytest.fixture
def inside(host):
    """Runs the body of a Python function in a cell, and returns its value."""

    def run(body, input=None, **options):
        return run.result(body, input, **options).raise_for_status().value

    def result(body, input=None, **options):
        source = PRELUDE + "def main(x):\n" + textwrap.indent(textwrap.dedent(body), "    ")
        return host.client.execute("python", source, input, **options)

    run.result = result
    return run


@pytest.fixture
def not_on_confined(host):
    """Names a test that the confined back end cannot meet, and why."""
    return lambda reason: host.confined and pytest.skip(f"not on confined: {reason}")


@pytest.fixture
def not_on_gvisor(host):
    return lambda reason: host.kind == "gvisor" and pytest.skip(f"not on gVisor: {reason}")


PRELUDE = """
import ctypes, errno, fcntl, os, resource, signal, socket, subprocess, sys, threading, time

libc = ctypes.CDLL(None, use_errno=True)

SCRATCH, TMP = os.environ["TOOLCELL_SCRATCH"], os.environ["TMPDIR"]
SHM = "/dev/shm" if SCRATCH == "/scratch" else SCRATCH + "/shm"

def attempt(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "allowed"

def syscall(number, *arguments):
    if libc.syscall(*(ctypes.c_long(each) for each in (number, *arguments))) == -1:
        return errno.errorcode[ctypes.get_errno()]
    return "allowed"

"""
