"""TCP grants, with the server and the hosts that it reaches in a network namespace of their own."""

import contextlib
import hashlib
import os
import shutil
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from contained_server import beside_the_tests
from databases import Postgres, Redis
from differential.conftest import INSTALLED, serving_packages
from private_network import (
    ADDRESSES,
    CONTROL,
    DOWN,
    ECHO,
    FAREWELL,
    GATED,
    GREETING_PORTS,
    SINK,
    WEB,
    call_inside,
    private_network,
)
from servers import CELL, Server, cannot_run

from executor_server.cellkit.wire import MAX_TCP
from toolcell import Limits

pytestmark = pytest.mark.full

POSTGRES, REDIS, REDIS_TLS = 5432, 6379, 6380
PORTS = (
    *GREETING_PORTS,
    WEB,
    ECHO,
    FAREWELL,
    SINK,
    CONTROL,
    GATED,
    DOWN,
    POSTGRES,
    REDIS,
    REDIS_TLS,
)
HOSTS = ("*.test", "localhost", "127.0.0.1", "[::1]", "10.99.0.7", "10.99.0.8", "[fd99::7]")
HELPERS = f"""
import errno, os, select, socket, threading
def dial(port, host="db.test"): return socket.create_connection((host, port))
def read(s): return s.makefile("rb").read().decode()
def line(s): return s.makefile("rb").readline().decode().strip()
def control(command):
    s = dial({CONTROL}); s.sendall(command); return read(s)
def attempt(*target):
    try: return line(dial(*target))
    except OSError as error: return type(error).__name__
"""


def db(*ports):
    """A private address must be listed beside its name."""
    return [f"{host}:{port}" for port in ports for host in ("db.test", ADDRESSES["db.test"])]


@pytest.fixture(scope="module")
def network():
    with private_network() as enter:
        yield enter


def serve(prefix, *flags, env):
    allowed = ",".join(f"{host}:{port}" for host in HOSTS for port in PORTS)
    return Server("--prewarm=false", f"--allow-network={allowed}", *flags, prefix=prefix, env=env)


@pytest.fixture(scope="module")
def npm_index(network):
    if not (INSTALLED / "installed").exists():
        cannot_run("npm's pg is missing: apt-get install nodejs npm, then make setup-dev")
    names = ("pg*", "postgres-*", "split2", "xtend")
    folders = [folder for name in names for folder in INSTALLED.glob(f"node_modules/{name}")]
    with contextlib.ExitStack() as stack:
        yield call_inside(network, lambda: stack.enter_context(serving_packages(folders)))


@pytest.fixture(scope="module")
def client(network, npm_index, start_server):
    flags = ["--allow-packages=true", f"--package-index=npm={npm_index}"]
    prefix = network + (beside_the_tests() if start_server.backend == "confined" else [])
    with serve(prefix, *flags, env=start_server.env) as server:
        yield server.client


def run(client, body, grants, input=None, **options):
    source = f"{HELPERS}\ndef main(x):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    return client.execute("python", source, input, network=grants, **options)


def value(*arguments, **options):
    result = run(*arguments, **options)
    assert result.ok, (result.error, result.stderr)
    return result.value


def test_names_and_addresses_lead_to_their_own_hosts(client):
    reached = ADDRESSES | {"localhost": "127.0.0.1", "::1": "::1"}
    reached |= {address: address for address in reached.values()}
    targets = [(port, host) for host in reached for port in GREETING_PORTS]
    grants = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for port, host in targets]
    said = value(client, "return [attempt(*target) for target in x]", grants, targets)
    for (port, host), greeting in zip(targets, said, strict=True):
        either = ["::1"] * (host == "localhost")
        assert greeting in [f"{address} {port}" for address in (reached[host], *either)]


def test_a_resolver_that_reads_the_hosts_file_itself_finds_the_name(client):
    """As c-ares does for gRPC, `grep` opens it without O_CLOEXEC."""
    result = client.run("shell", "grep db.test /etc/hosts", network=db(7000))
    assert result.stdout.split() == ["127.77.0.1", "db.test"]


def test_no_other_name_or_port_leads_anywhere(client):
    body = """
        stand_in = socket.gethostbyname("db.test")
        others = [(25, "db.test"), (25, stand_in), (7000, "10.99.0.8"), (7000, "127.0.0.1")]
        return [attempt(*target) for target in [*others, (7000, "other.test"), (7000, "a.db.test")]]
    """
    refused, unreachable = "ConnectionRefusedError", "OSError"
    assert value(client, body, db(7000)) == [
        refused,
        refused,
        unreachable,
        refused,
        *["gaierror"] * 2,
    ]


def test_the_guard_checks_each_connection(client):
    result = run(client, "return line(dial(7000))", ["db.test:7000"])
    assert result.error.type == "ConnectionRefusedError"
    assert 'not a public address. Add "10.99.0.7:7000"' in result.error.message


@pytest.mark.parametrize(
    ("call", "grants", "hint"),
    [
        (f"dial({DOWN})", db(DOWN), f"cannot connect to db.test:{DOWN}: Connection refused"),
        ("dial(25)", db(DOWN), 'Add "db.test:25" to `network`'),
        ("dial(25, '10.99.0.8')", db(DOWN), 'Add "10.99.0.8:25" to `network`'),
        ("dial(25, 'localhost')", db(DOWN), 'Add "127.0.0.1:25" to `network`'),
        ("dial(25)", ["*.test:25"], 'A wildcard such as "*.test" works only through'),
        ("dial(25, 'localhost')", [], "This tool has no network"),
    ],
)
def test_a_failure_says_why(client, call, grants, hint):
    assert hint in run(client, call, grants).error.message


@pytest.mark.hosts("native")  # A confined tool cannot listen.
def test_a_connection_to_the_tools_own_server_is_not_blamed(client):
    body = 'own = socket.create_server(("", 9000)); dial(9000, "127.0.0.1"); raise ValueError("no")'
    assert run(client, body, db(7000)).error.message == "no"


def test_a_port_that_the_cell_needs_itself_is_named(client):
    body = "assert call_tool('f', 1) == 1 and attempt(3129) == '10.99.0.7 3129'; raise OSError"
    result = run(client, body, ["127.0.0.1:3129", *db(3129)], tools={"f": lambda n: n})
    assert result.error.type == "OSError" and "toolcell's own port" in result.error.message


def test_http_clients_work_with_and_without_the_proxy(client):
    body = """
        import http.client, urllib.request
        direct = http.client.HTTPConnection("db.test")
        direct.request("GET", "/")
        return (direct.getresponse().read() + urllib.request.urlopen("http://db.test").read()).decode()
    """
    assert value(client, body, [*db(WEB), "127.0.0.1:3128"]) == "hellohello"


def test_half_closes_and_large_transfers_leave_the_cell_reusable(client):
    body = f"""
        data, s = os.urandom(x), dial({ECHO})
        threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
        assert s.makefile("rb").read() == data
        s = dial({FAREWELL})
        assert read(s) == "bye"
        s.sendall(b"still here"); s.close()
        left_open = dial({ECHO}); left_open.sendall(b"unread")
        return [control(b"digest"), {CELL}]
    """
    sizes = [20 << 20, *[10] * 9]
    results = [value(client, body, db(ECHO, FAREWELL, CONTROL), size) for size in sizes]
    assert {digest for digest, _ in results} == {hashlib.md5(b"still here").hexdigest()}
    assert len({cell for _, cell in results}) <= 4


@pytest.mark.parametrize("size", [5, 8 << 20])
def test_what_a_tool_sent_just_before_its_end_arrives(client, size):
    value(client, f"dial({SINK}).sendall(bytes(x))", db(SINK, CONTROL), size)
    digest = value(client, "return control(b'digest')", db(SINK, CONTROL))
    assert digest == hashlib.md5(bytes(size)).hexdigest()


def test_a_pool_has_a_bound_and_gets_its_places_back(client):
    body = f"""
        pool = [dial(7000) for _ in range({MAX_TCP})]
        assert all(map(line, pool)) and attempt(7000) == "ConnectionRefusedError"
        assert call_tool("f", 1) == 1
        pool.clear()
        while attempt(7000) != "10.99.0.7 7000": pass
        assert all(line(dial(7000)) for _ in range({2 * MAX_TCP}))
        raise OSError("done")
    """
    message = run(client, body, db(7000), tools={"f": lambda n: n}).error.message
    assert message.startswith("done") and "too many were open" in message


def test_a_slow_host_is_waited_for_as_usual(client):
    body = f"""
        outcomes = []
        for command in (b"open", b"shut"):
            control(b"hold")
            s = socket.socket(); s.setblocking(False)
            outcomes.append(s.connect_ex(("db.test", {GATED})))
            outcomes.append(select.select([], [s], [], 0.1)[1] == [])
            control(command)
            select.select([], [s], [])
            outcomes.append(s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
            s.setblocking(True)
            outcomes += [line(s)] if command == b"open" else []
        control(b"hold")
        threading.Timer(0.3, control, [b"open"]).start()
        outcomes.append(attempt({GATED}))
        return [errno.errorcode.get(each, each) if each is not True else each for each in outcomes]
    """
    greeting, waits = f"10.99.0.7 {GATED}", ["EINPROGRESS", True]
    expected = [*waits, 0, greeting, *waits, "ECONNREFUSED", greeting]
    assert value(client, body, db(GATED, CONTROL)) == expected


def test_a_session_keeps_its_connections_until_it_ends(client):
    grants = db(7000, SINK, CONTROL)
    for _ in range(2):
        with client.session("python", network=grants) as session:
            assert session.run(f"{HELPERS}s, sink = dial(7000), dial({SINK})").ok
            assert session.run("sink.sendall(b'a'); line(s)").value == "10.99.0.7 7000"
            assert session.run("sink.sendall(b'b'); s.sendall(b'hi\\n'); line(s)").value == "hi"
        digest = value(client, "return control(b'digest')", grants)
        assert digest == hashlib.md5(b"ab").hexdigest()


def test_a_calls_connections_end_with_it(client):
    grants = db(SINK, CONTROL)
    value(client, f"global s; s = dial({SINK}); s.sendall(b'a')", grants)
    assert value(client, "return control(b'digest')", grants) == hashlib.md5(b"a").hexdigest()


def test_each_call_of_a_tool_with_setup_has_connections_of_its_own(client):
    source = f"""{HELPERS}
def load():
    global early, greeting
    early = dial(7000); greeting = line(early)
def main(x):
    s = dial({ECHO}); s.sendall(b"%d" % x); s.shutdown(socket.SHUT_WR)
    try: early.sendall(b"still open\\n"); inherited = line(early)
    except OSError: inherited = ""
    return [greeting, read(s), inherited]
"""
    options = {"network": db(7000, ECHO), "limits": Limits(timeout=10)}
    client.register_tool("pooled", "python", source, setup="load", **options)
    with ThreadPoolExecutor(4) as threads:
        values = list(threads.map(lambda n: client.call("pooled", n).value, range(12)))
    assert values == [["10.99.0.7 7000", str(n), ""] for n in range(12)]


@pytest.mark.parametrize("oci_runtime", ["gvisor"])
def test_gvisor_has_names_and_loopback_and_says_what_it_lacks(network, engine, oci_runtime):
    if not shutil.which("runsc"):
        cannot_run("gVisor is not installed: apt-get install runsc")
    body = f"""
        s = dial({ECHO}); s.sendall(b"half"); s.shutdown(socket.SHUT_WR)
        print(read(s), attempt(25), attempt(7000, "localhost"), sep=",")
        dial(25, "10.99.0.7")
    """
    with serve(network, "--backend=docker", "--oci-runtime=runsc", env=engine.env) as server:
        result = run(server.client, body, [*db(25, ECHO), "127.0.0.1:7000"])
        source = f"{HELPERS}\ndef load(): pass\ndef main(x): return attempt(25)"
        server.client.register_tool("loaded", "python", source, setup="load", network=db(25))
        assert server.client.call("loaded").value == "10.99.0.7 25"
    assert result.stdout == "half,10.99.0.7 25,127.0.0.1 7000\n"
    assert "only clients that use `http_proxy` can reach 10.99.0.7:25" in result.error.message


class OnTheNetwork:
    """A database that also listens on every address of the namespace, as db.test with TLS."""

    def __init__(self, enter, authority):
        super().__init__()
        self._enter, self.pem = enter, self.folder / "server.pem"
        authority.issue_cert("db.test").private_key_and_cert_chain_pem.write_to_path(self.pem)
        self.pem.chmod(0o600)
        os.chown(self.pem, self.folder.stat().st_uid, -1)


class TlsPostgres(OnTheNetwork, Postgres):
    def _command(self):
        (self.folder / "data/pg_hba.conf").write_text("host all all all trust\n")
        options = [
            "listen_addresses=*",
            "ssl=on",
            f"ssl_cert_file={self.pem}",
            f"ssl_key_file={self.pem}",
        ]
        return [*super()._command(), *(f"--{option}" for option in options)]


class TlsRedis(OnTheNetwork, Redis):
    def _command(self):
        options = ["--port", REDIS, "--tls-port", REDIS_TLS, "--protected-mode", "no"]
        tls = ["--tls-cert-file", self.pem, "--tls-key-file", self.pem, "--tls-auth-clients", "no"]
        return [*super()._command(), *options, *tls]


@pytest.fixture(scope="module")
def ca(network):
    """Starts the databases, and gives the certificate of their authority as a call's files."""
    authority = trustme.CA()
    with TlsPostgres(network, authority), TlsRedis(network, authority):
        yield {"ca.pem": authority.cert_pem.bytes()}


PSYCOPG = """
import psycopg
def main(x):
    url = f"postgresql://toolcell@{x[0]}/postgres?sslmode={x[1]}&sslrootcert=ca.pem"
    with psycopg.connect(url) as db:
        return db.execute("select ssl from pg_stat_ssl where pid = pg_backend_pid()").fetchone()[0]
"""
PDO = """<?php
function main($x) {
    $db = new PDO("pgsql:host=$x[0];dbname=postgres;sslmode=$x[1];sslrootcert=ca.pem", "toolcell");
    return $db->query("select ssl from pg_stat_ssl where pid = pg_backend_pid()")->fetchColumn();
}
"""
PG = """
const [{ Pool }, fs] = [require("pg"), require("fs")];
async function main([host, mode]) {
  const ssl = mode !== "disable" && { ca: fs.readFileSync("ca.pem", "utf8") };
  const pool = new Pool({ host, ssl, user: "toolcell", database: "postgres", max: 40 });
  const query = () => pool.query("select ssl from pg_stat_ssl where pid = pg_backend_pid()");
  const answers = await Promise.all(Array.from({ length: 40 }, query));
  await pool.end();
  return answers.every(({ rows }) => rows[0].ssl);
}
"""
REDIS_PY = f"""
import redis
def main(x):
    tls = dict(port={REDIS_TLS}, ssl=True, ssl_ca_certs="ca.pem", retry=None)
    db = redis.Redis(x[0], **({{}} if x[1] == "disable" else tls))
    assert db.set("key", bytes(1 << 20)) and db.get("key") == bytes(1 << 20)
    return db.client_info()["laddr"].endswith(":{REDIS_TLS}")
"""
RUBY_SOCKET = f"""
require "socket"
require "openssl"
def main(x)
  socket = TCPSocket.new(x[0], x[1] == "disable" ? {REDIS} : {REDIS_TLS}, connect_timeout: 20)
  unless x[1] == "disable"
    context = OpenSSL::SSL::SSLContext.new.tap {{ _1.set_params(ca_file: "ca.pem") }}
    socket = OpenSSL::SSL::SSLSocket.new(socket, context).tap {{ _1.hostname = x[0] }}.connect
  end
  socket.write("CLIENT INFO\\r\\n")
  socket.gets && socket.gets.include?(":{REDIS_TLS} ")
end
"""
CLIENTS = {
    "psycopg": ("python", PSYCOPG),
    "PDO": ("php", PDO),
    "pg": ("javascript", PG),
    "redis-py": ("python", REDIS_PY),
    "Ruby": ("ruby", RUBY_SOCKET),
}


def check_client(client, ca, name):
    language, source = CLIENTS[name]
    grants = db(POSTGRES, REDIS, REDIS_TLS)
    grants += [entry.replace("db.test", "other.test").replace(".7", ".8") for entry in grants]
    options = {"network": grants, "files": ca, "dependencies": ["pg@8"] * (name == "pg")}
    uses_tls = lambda *x: client.execute(language, source, x, **options)
    assert uses_tls("10.99.0.7", "disable").value is False
    assert uses_tls("db.test", "verify-full").value is True
    message = uses_tls("other.test", "verify-full").error.message
    assert "match" in message or "not valid for" in message


@pytest.mark.parametrize("name", ["pg", "Ruby"])
def test_a_database_client_works_and_verifies_the_name(client, ca, name):
    check_client(client, ca, name)


@pytest.mark.hosts("native", "confined")  # The test image lacks these.
@pytest.mark.parametrize("name", ["psycopg", "redis-py", "PDO"])
def test_an_installed_client_works_and_verifies_the_name(client, ca, name):
    check_client(client, ca, name)
