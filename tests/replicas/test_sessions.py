"""Named sessions on two replicas, with HAProxy in front, and Postgres and an S3 server behind."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from balancers import HOSTS, HAProxy, free_ports
from servers import Server, eventually, run_command

from toolcell import Client, Limits, NotFoundError

pytestmark = pytest.mark.full

MIB = 1 << 20


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The variables that lead to it, and a function that lists its objects."""
    (port,), log = free_ports(1), tmp_path_factory.mktemp("s3") / "log"
    command = ["setpriv", "--pdeathsig=KILL", sys.executable, "-m", "moto.server"]
    with log.open("w") as output:
        server = subprocess.Popen([*command, "-H", HOSTS[0], "-p", str(port)], stderr=output)
    try:
        eventually(lambda: "Running on" in log.read_text(), 120)
        url = f"http://{HOSTS[0]}:{port}"
        s3 = boto3.client("s3", "us-east-1", None, False, None, url, "key", "secret")
        s3.create_bucket(Bucket="chats")
        env = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
        env |= {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}
        yield (
            env,
            lambda: {o["Key"] for o in s3.list_objects_v2(Bucket="chats").get("Contents", ())},
        )
    finally:
        server.kill()
        server.wait()


class Replicas(contextlib.ExitStack):
    def __init__(self, database, folder, env):
        super().__init__()
        self.servers, self._env = {}, env
        self._grpc, self._http = free_ports(2)
        tokens = f"--tokens={folder}/tokens.toml"
        self._token = run_command("tokens", "new", "app", "--scope=run", tokens).stdout.strip()
        self._flags = (tokens, f"--database={database}", "--session-store=s3://chats/saved")

    def start(self, host):
        addresses = (f"--listen={host}:{self._grpc}", f"--http={host}:{self._http}")
        server = Server(*self._flags, *addresses, "--prewarm=false", env=self._env)
        self.servers[host] = self.enter_context(server)
        self.callback(server.process.terminate)  # With a second signal, it stops at once.

    def balance(self):
        hosts = {"REPLICA_1": HOSTS[0], "REPLICA_2": HOSTS[1]}
        proxy = HAProxy(GRPC_PORT=self._grpc, HTTP_PORT=self._http, **hosts)
        self.haproxy = self.enter_context(proxy)
        self.client = self.client_of(proxy)
        proxy.wait_for(*HOSTS)

    def client_of(self, server):
        return self.enter_context(Client(server.address, token=self._token))


@pytest.fixture(scope="module")
def replicas(postgres, bucket, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    with Replicas(postgres.new_database(), folder, bucket[0]) as replicas:
        with ThreadPoolExecutor() as threads:
            list(threads.map(replicas.start, HOSTS))
        replicas.balance()
        yield replicas


def test_either_replica_runs_interrupts_and_deletes_it(replicas, bucket):
    others = bucket[1]()
    clients = [replicas.client_of(replicas.servers[host]) for host in HOSTS]
    first, second = (client.session("python", name="shared") for client in clients)
    data = os.urandom(13 * MIB)  # Several parts, for S3.
    first.upload("data", data)
    first.run("import time; count = 0").raise_for_status()
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda each: each.run("count += 1; count").value, [first, second] * 4)
        assert sorted(counts) == list(range(1, 9))
        logs = []
        source = "count = -1; print('begun'); time.sleep(100)"
        step = threads.submit(
            first.run, source, limits=Limits(timeout=100), on_log=lambda *log: logs.append(log)
        )
        eventually(lambda: logs)
        second.interrupt()
        assert step.result().error.type == "Interrupted"
    assert second.run("count, len(open('data', 'rb').read())").value == [-1, len(data)]
    assert first.download("data") == data
    second.delete()
    with pytest.raises(NotFoundError):
        first.run("count")
    eventually(lambda: bucket[1]() <= others)


def test_a_rolling_restart_loses_no_step(replicas):
    done, counts = threading.Event(), dict.fromkeys(("a", "b", "c", "d", "e", "f"), 0)

    def chat(name):
        session = replicas.client.session("python", name=name)
        session.upload("name", name.encode())
        session.run("import math\ncount = 0\ndef root(n): return math.isqrt(n * n)")
        step = "count += 1; open('log', 'a').write('.'); root(count), open('name').read()"
        for count in itertools.count(1):
            result = session.run(step)
            assert (result.value, result.notes) == ([count, name], ())
            counts[name] = count
            if done.wait(0.1):
                return session.download("log") == b"." * count
        return None

    def all_go_on():
        before = dict(counts)
        eventually(
            lambda: (
                any(each.done() for each in chats) or all(counts[n] > before[n] for n in counts)
            ),
            90,
        )

    with ThreadPoolExecutor(len(counts)) as threads:
        chats = [threads.submit(chat, name) for name in counts]
        try:
            for host in HOSTS:
                all_go_on()
                replicas.servers[host].process.terminate()
                assert replicas.servers[host].process.wait(90) == 0
                all_go_on()
                replicas.start(host)
                replicas.haproxy.wait_for(*HOSTS)
            all_go_on()
        finally:
            done.set()
        assert all(each.result() for each in chats)


def test_the_other_replica_takes_over_from_a_killed_one(replicas):
    doomed, other = (replicas.servers[host] for host in HOSTS)
    replicas.client_of(other).session("python", name="killed").run("x = 'saved'")
    session = replicas.client_of(doomed).session("python", name="killed")
    session.run("x = 'lost'")
    session.upload("file", b"acknowledged")
    doomed.process.kill()
    replicas.haproxy.wait_for(HOSTS[1])
    result = replicas.client.session("python", name="killed").run("x, open('file').read()")
    assert result.value == ["saved", "acknowledged"] and "is lost" in result.notes[0]
    replicas.start(HOSTS[0])
    replicas.haproxy.wait_for(*HOSTS)
