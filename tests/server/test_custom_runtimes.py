import shutil

import pytest
from servers import ROOT, Server, cannot_run, run_command

import toolcell
from toolcell import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)

PERL = 'name = "perl"\nextensions = [".pl"]\ncommand = ["perl", "{source}"]\n'
ECHO = "print scalar <STDIN>;"
EXAMPLES = {
    "perl": "perl",
    "c": "cc",
    "cpp": "g++",
    "java": "javac",
    "node": "node",
    "tcl": "tclsh",
}


def runtime_folder(tmp_path, manifest, name="perl"):
    (tmp_path / name).mkdir()
    (tmp_path / name / "runtime.toml").write_text(manifest)
    return tmp_path


def test_three_lines_add_a_language(tmp_path):
    runtime_folder(tmp_path, "name = ", name="broken")
    with toolcell.local(runtimes=runtime_folder(tmp_path, PERL), prewarm=False) as client:
        assert client.execute("perl", ECHO, {"a": [1]}).value == {"a": [1]}
        assert client.run(".PL", "print scalar reverse <STDIN>", stdin="abc").stdout == "cba"
        assert client.execute("perl", "\n\ndie 'boom';").error.line == 3


def test_env_and_mounts(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "word").write_text("mounted")
    manifest = f'{PERL}aliases = ["pl5"]\nmounts = ["{data}"]\nenv = {{ DATA = "{data}" }}'
    source = 'chdir $ENV{DATA}; open my $f, "word"; print <$f>, open(my $g, ">x") ? "!" : "";'
    with toolcell.local(runtimes=runtime_folder(tmp_path, manifest), prewarm=False) as client:
        assert [client.execute("pl5", source).value for _ in range(3)] == ["mounted"] * 3


def test_compile_runs_once_for_each_source(tmp_path):
    manifest = """
        name = "stamped"
        extensions = [".st"]
        compile = ["sh", "-c", '''
            grep -q ok {source} || { echo {source}:2: no >&2; exit 1; }
            date +%s%N > {output}''']
        command = ["cat", "{output}"]
    """
    with toolcell.local(runtimes=runtime_folder(tmp_path, manifest), prewarm=False) as client:
        first, again, other = (client.execute("stamped", s).value for s in ("ok", "ok", "ok too"))
        assert first == again != other
        error = client.execute("stamped", "wrong").error
        assert (error.type, error.line) == ("CompileError", 2)


def test_a_built_in_runtime_can_be_replaced(tmp_path):
    manifest = """
        name = "python"
        extensions = [".py"]
        harness = ["{python}", "-u", "-O", "{builtin}/python/harness.py"]
    """
    with toolcell.local(runtimes=runtime_folder(tmp_path, manifest), prewarm=False) as client:
        assert client.execute("python", "def main(x): return __debug__").value is False


def test_a_harness_that_skips_its_duties_is_refused(tmp_path):
    manifest = (
        'name = "lax"\nextensions = [".x"]\nharness = ["bash", "-c", "echo ready >&3; read <&3"]'
    )
    client = toolcell.local(runtimes=runtime_folder(tmp_path, manifest), prewarm=False)
    with client, pytest.raises(FailedPreconditionError, match="PR_SET_DUMPABLE"):
        client.run("lax", "")


def test_an_entry_point_adds_a_language(tmp_path):
    runtime_folder(tmp_path, PERL, name="toolcell_perl")
    info = tmp_path / "toolcell_perl-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: toolcell-perl\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[toolcell.runtimes]\nperl = toolcell_perl\nbad = absent\n"
    )
    with Server("--prewarm=false", env={"PYTHONPATH": str(tmp_path)}) as server:
        assert server.client.execute("perl", ECHO, 1).value == 1
        assert "entry point bad" in server.log


def test_registering_is_off_by_default(client):
    with pytest.raises(PermissionDeniedError, match="allow_runtimes"):
        client.register_runtime({"runtime.toml": PERL})


def test_a_registered_runtime_is_kept_until_it_is_deleted(tmp_path):
    flags = (f"--database={tmp_path}/db", "--prewarm=false")
    with Server(*flags, "--allow-runtimes") as server:
        assert server.client.register_runtime(ROOT / "examples/runtimes/perl").available
        server.client.register_tool("twice", "perl", "sub main { 2 * $_[0] }")
    with Server(*flags) as server, pytest.raises(FailedPreconditionError, match="no runtime"):
        server.client.call("twice", 2)
    with Server(*flags, "--allow-runtimes") as server:
        client = server.client
        assert client.call("twice", 2).value == 4
        with pytest.raises(AlreadyExistsError):
            client.register_runtime({"runtime.toml": PERL})
        client.register_runtime({"runtime.toml": PERL}, replace=True)
        assert client.call("twice", 2).text == "null"
        client.delete_runtime("perl")
        with pytest.raises(FailedPreconditionError, match="no runtime"):
            client.call("twice", 2)
        with pytest.raises(NotFoundError):
            client.delete_runtime("python")


def test_what_a_registered_runtime_may_not_do():
    with Server("--allow-runtimes", "--prewarm=false") as server:
        for manifest, error, cause in [
            (PERL + 'mounts = ["/etc"]', PermissionDeniedError, "mounts"),
            (PERL.replace('["perl"', '["/root/bin/x"'), PermissionDeniedError, "path"),
            (
                PERL.replace('["perl"', '["no-such-program"'),
                FailedPreconditionError,
                "not installed",
            ),
            (PERL.replace("command", "comand"), InvalidArgumentError, 'Did you mean "command"'),
            (PERL + 'image = "x\\nRUN id"', InvalidArgumentError, "image"),
        ]:
            with pytest.raises(error, match=cause):
                server.client.register_runtime({"runtime.toml": manifest})
        assert "perl" not in [runtime.name for runtime in server.client.list_runtimes()]


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.full
@pytest.mark.timeout(600)  # Each of Java's programs takes a second to compile.
def test_an_example_passes_its_checks(name):
    if not shutil.which(EXAMPLES[name]):
        cannot_run(f"{EXAMPLES[name]} is not installed")
    folder = ROOT / "examples/runtimes" / name
    outcome = run_command("runtimes", "check", "--runtimes", folder, seconds=540)
    assert outcome.returncode == 0, outcome.stdout
    assert outcome.stdout.count(" passed") > 30 and "no program" not in outcome.stdout


def test_check_reports_a_failure(tmp_path):
    runtime_folder(tmp_path, PERL)
    (tmp_path / "perl/checks.toml").write_text("[programs]\nreturns_nothing = 'print 1'")
    outcome = run_command("runtimes", "check", "--runtimes", tmp_path)
    assert outcome.returncode == 1 and "1 passed, 1 failed" in outcome.stdout
