import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from servers import Server, command_line, descendants, eventually, run_command

from toolcell import Client, FailedPreconditionError, UnavailableError


def test_health_and_reflection(server):
    with grpc.insecure_channel(server.address) as channel:
        for name in ("", "toolcell.v1.ToolService"):
            reply = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(service=name)
            )
            assert reply.status == reply.SERVING
        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        assert "Execute" in pool.FindServiceByName("toolcell.v1.ToolService").methods_by_name


def test_sigterm_drains_running_calls():
    with Server("--prewarm=false") as server, ThreadPoolExecutor() as threads:
        call = threads.submit(server.client.execute, "shell", "sleep 2; echo 1")
        eventually(lambda: server.running("sleep 2"))
        server.process.terminate()
        eventually(lambda: "stopping" in server.log)
        with Client(server.address) as late, pytest.raises(UnavailableError):
            eventually(lambda: not late.list_tools() and False)
        assert call.result().value == 1
        assert server.process.wait(30) == 0


def test_sigterm_first_fails_health_checks_and_goes_on_serving():
    with Server("--prewarm=false", "--drain-delay=200") as server:
        server.process.terminate()
        eventually(lambda: "failing health checks" in server.log)
        with grpc.insecure_channel(server.address) as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == reply.NOT_SERVING
        assert server.client.execute("shell", "echo 1").value == 1
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_call_that_outlasts_the_drain_is_cancelled():
    with Server("--prewarm=false", "--drain=0.2") as server, ThreadPoolExecutor() as threads:
        call = threads.submit(server.client.run, "shell", "echo begun; sleep 7005")
        eventually(lambda: server.running("sleep 7005"))
        server.process.terminate()
        assert (call.result().status, call.result().stdout) == ("cancelled", "begun\n")


def cgroup_folders(pid):
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    rows = [line.split(":", 2) for line in lines if "toolcell-" in line]
    return [Path(f"/sys/fs/cgroup/{controller}{path}").parent for _, controller, path in rows]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.full
def test_nothing_outlives_the_server(tmp_path, killed):
    env = {"TMPDIR": str(tmp_path)}
    with Server("--drain=0.1", env=env) as server, ThreadPoolExecutor() as threads:
        threads.submit(server.client.run, "shell", "sleep 7006")
        (tool,) = eventually(lambda: server.running("sleep 7006"))
        processes = descendants(server.pid)
        leftovers = [*cgroup_folders(tool), *tmp_path.iterdir()]
        assert leftovers and all(path.exists() for path in leftovers)
        server.process.send_signal(9 if killed else 15)
        server.process.wait(30)
        eventually(lambda: not any(map(command_line, processes)))

    def is_clean():
        if killed:
            Server("--prewarm=false", env=env).stop()
        return not any(path.exists() for path in leftovers)

    eventually(is_clean)


def test_a_new_server_leaves_a_running_one_alone(server):
    Server("--prewarm=false").stop()
    assert server.client.execute("python", "def main(x): return x", 1, preload=["csv"]).value == 1


def test_a_taken_address(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        for address in (f"127.0.0.1:{taken.getsockname()[1]}", server.address):
            outcome = run_command("serve", f"--listen={address}", f"--database={tmp_path}/db")
            assert outcome.returncode == 2 and "in use" in outcome.stderr
    assert server.client.list_tools()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--listen=0.0.0.0:0", "non-loopback"),
        ("--listen=[::]:0", "non-loopback"),
        ("--listen=50051", "HOST:PORT"),
        ("--token=x", "--tokens"),
        ("--backend=jail", "native, docker, confined or auto"),
        ("--database=mysql://user:hunter2@127.0.0.1/db", "database must be a path"),
        ("--tools=/no/such/folder", "does not exist"),
        ("--tools=/etc/hosts", "is not a folder"),
        ("--memory=lots", "--memory must be"),
    ],
)
def test_refusals_at_start(tmp_path, flag, cause):
    outcome = run_command("serve", "--listen=127.0.0.1:0", f"--database={tmp_path}/db", flag)
    assert outcome.returncode == 2 and cause in outcome.stderr
    assert "Traceback" not in outcome.stderr and "hunter2" not in outcome.stderr


def path_with(tmp_path, *programs):
    for program in programs:
        (tmp_path / program).symlink_to(shutil.which(program))
    return {"PATH": str(tmp_path)}


def test_a_missing_interpreter_leaves_the_others_working(tmp_path):
    env = path_with(tmp_path, "bwrap", "setpriv", "sh")
    with Server("--backend=native", env=env) as server:
        ruby = next(each for each in server.client.list_runtimes() if each.name == "ruby")
        assert not ruby.available and "apt-get install ruby" in ruby.problem
        with pytest.raises(FailedPreconditionError, match="apt-get install ruby"):
            server.client.run("ruby", "1")
        assert server.client.run("python", "print(1)").stdout == "1\n"


def test_without_bubblewrap_nothing_runs(tmp_path):
    outcome = run_command(
        "serve", "--listen=127.0.0.1:0", f"--database={tmp_path}/db", env=path_with(tmp_path)
    )
    assert outcome.returncode == 2 and "apt-get install bubblewrap" in outcome.stderr


def test_blocked_user_namespaces_are_found_at_start():
    blocked = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-user",
        "--disable-userns",
        "--uid",
        "1000",
    ]
    outcome = run_command(
        "doctor", "--backend=native", prefix=blocked, env={"TOOLCELL_CGROUPS": "false"}
    )
    assert outcome.returncode == 1 and "user.max_user_namespaces" in outcome.stdout


@pytest.mark.full
def test_the_watchdog_is_announced():
    with Server("--cgroups=false", "--prewarm=false") as server:
        assert "watchdog" in server.log
    assert "watchdog" in run_command("doctor", env={"TOOLCELL_CGROUPS": "false"}).stdout
