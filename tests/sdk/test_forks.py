"""A client in a forked child works, or fails at once. It never harms its parent's."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, os, signal, sys, threading
from toolcell import AsyncClient, Client, FailedPreconditionError

client, other, started = Client(sys.argv[1]), AsyncClient(sys.argv[1]), threading.Event()
use = lambda: client.run("shell", "true").ok
use()
{before}
if not (child := os.fork()):
    signal.alarm(30)
    try:
        print(use(), flush=True)
    except FailedPreconditionError as error:
        print(error, flush=True)
    client.close()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0 and use()
os._exit(0)
"""
IN_FLIGHT = """
call = lambda: client.run("shell", "echo; sleep 20", on_log=lambda *_: started.set())
threading.Thread(target=call).start()
started.wait()
"""
SESSION = 'session = client.session("lua"); use = lambda: session.run("1").ok; use()'
ASYNC = 'use = lambda: asyncio.run(other.run("shell", "true")).ok; use()'


@pytest.mark.parametrize(
    ("before", "outcome"),
    [("", "True"), (IN_FLIGHT, '"spawn"'), (SESSION, '"spawn"'), (ASYNC, '"spawn"')],
    ids=["idle", "in flight", "session", "asyncio"],
)
def test_an_inherited_client(server, before, outcome):
    command = [sys.executable, "-c", PROGRAM.format(before=before), server.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0 and outcome in done.stdout, done
