"""From Ruby 3.3, the warm parent has a new thread after each fork. Debian 12's Ruby is older."""

import os
import shutil
import subprocess
import tempfile

import pytest
from seccomp_policy import POLICY, number_of
from servers import Server, cannot_run

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

# With no other arguments, none of these calls changes anything.
TRY_EACH_THREAD = """
def main(calls)
  syscall = Toolcell::Libc.function("syscall", *[:long] * 5)
  sleep 0.1
  Dir.children("/proc/#{Process.ppid}/task").map do |id|
    calls.reject do |name, (number, position)|
      arguments = [0, 0, 0, 0]
      arguments[position] = id.to_i
      arguments[0, 2] = Process.ppid, id.to_i if name.include?("tg")
      syscall.call(number, *arguments) == -1 && Fiddle.last_error == Errno::EPERM::Errno
    end.keys
  end
end
"""


@pytest.fixture(scope="module")
def client():
    if not shutil.which("micromamba"):
        cannot_run("micromamba is not installed, so there is no new Ruby")
    with tempfile.TemporaryDirectory(prefix="tc-ruby-") as folder:
        os.chmod(folder, 0o755)
        create = ["micromamba", "create", "-qy", "-p", f"{folder}/ruby", "-c", "conda-forge"]
        subprocess.run([*create, "ruby=3.4"], check=True, umask=0o022)
        path = f"{folder}/ruby/bin:{os.environ['PATH']}"
        with Server("--backend=native", "--prewarm=false", env={"PATH": path}) as server:
            yield server.client


def test_no_thread_of_the_parent_is_in_reach(client):
    calls = {name: (number_of(name), position) for name, position in POLICY["shielded"].items()}
    for _ in range(3):
        assert client.execute("ruby", TRY_EACH_THREAD, calls).raise_for_status().value == [[], []]


def test_a_tool_still_reaches_its_own_processes(client):
    source = """
        child = fork { sleep }
        limited = system("prlimit --pid #{child} --nofile=9:9")
        Process.kill("KILL", child)
        p [RUBY_VERSION[0, 3], limited, Process.wait2(child).last.termsig]
    """
    assert client.run("ruby", source).stdout == '["3.4", true, 9]\n'
