"""npm dependencies of JavaScript and TypeScript tools, from the registry in npm_index.py."""

import shutil
import time
import uuid
from pathlib import Path

import pytest
from servers import eventually

from toolcell import FailedPreconditionError, InvalidArgumentError

# Installs are slow, so the other back ends run only the tests that name them.
pytestmark = [pytest.mark.full, pytest.mark.hosts("native")]

# Most tests share one environment, which spares an install for each.
MANY = [
    "@tc/scoped@1.0.0",
    "tc-clock",
    "tc-common",
    "tc-dual",
    "tc-exits",
    "tc-module@latest",
    "tc-outer",
    "tc-scripted",
    "tc-versioned@>=2 <3",
]


def register(server, source, dependencies=MANY, language="javascript"):
    name = f"npm_{uuid.uuid4().hex}"
    server.client.register_tool(name, language, source, dependencies=dependencies)
    return name


def call(server, *arguments, **options):
    return server.client.call(register(server, *arguments, **options), {})


def evaluate(server, expression, *arguments):
    return call(server, f"const main = async () => ({expression});", *arguments)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ('require("tc-common")("you")', "hello, you"),
        ('(await import("tc-common")).double(2)', 4),
        ('require("tc-common/extra")', "extra"),
        ('(await import("tc-common/extra")).default', "extra"),
        ('(await import("@tc/scoped")).scope', "tc"),
        ('require("tc-common/package.json").version', "1.0.0"),
        ('require("tc-module").triple(2)', 6),
        ('require("tc-common/data")', "Not code."),
        ('(await import("tc-module/units/metre")).symbol', "m"),
        ('require("@tc/scoped").scope', "tc"),
        ('(await import("npm:tc-common@1")).default("you")', "hello, you"),
        ('require("tc-dual").state === (await import("tc-dual")).state', True),
        ('[require("tc-versioned").version, require("tc-outer").inner]', ["2.0.0", "1.2.0"]),
    ],
)
def test_package_shapes(packaged, expression, value):
    result = evaluate(packaged, expression)
    assert (result.error, result.value, result.stdout) == (None, value, "")


@pytest.mark.parametrize(("language", "typed"), [("javascript", ""), ("typescript", ": unknown")])
@pytest.mark.hosts("native", "docker")
def test_static_imports(packaged, language, typed):
    source = f"""
        import greet, {{ double }} from "tc-common";
        import kind, {{ triple }} from "tc-module";
        export const main = (input{typed}) =>
          [greet(kind), double(triple(1)), require("@tc/scoped").scope];
    """
    assert call(packaged, source, language=language).value == ["hello, module", 6, "tc"]


@pytest.mark.hosts("native", "docker")
def test_install_scripts_do_not_run(packaged):
    assert evaluate(packaged, 'require("tc-scripted")').value is False


@pytest.mark.hosts("native", "docker", "confined")
def test_two_tools_have_different_versions(packaged):
    source = 'const main = () => require("tc-versioned").version;'
    wanted = {"tc-versioned@1.0.0": "1.0.0", "tc-versioned@^1": "1.2.0", "tc-versioned": "2.0.0"}
    tools = {register(packaged, source, [spec]): version for spec, version in wanted.items()}
    for name, version in tools.items():
        assert packaged.client.call(name, {}).value == version
        assert packaged.client.get_tool(name).packages == {"tc-versioned": version}


def test_of_two_versions_the_tool_s_own_is_listed(packaged):
    tool = packaged.client.get_tool(register(packaged, "const main = () => 1;"))
    assert tool.packages["tc-versioned"] == "2.0.0"


def test_a_transitive_dependency_is_listed_but_not_importable(packaged):
    name = register(packaged, 'const main = () => require("tc-versioned");', ["tc-outer"])
    assert packaged.client.get_tool(name).packages == {"tc-outer": "1.0.0", "tc-versioned": "1.2.0"}
    assert "`dependencies`" in packaged.client.call(name, {}).error.message


def test_packages_load_before_the_call_and_afresh_for_each(packaged):
    name = register(packaged, 'const c = require("tc-clock"); const main = () => (c.calls++, c);')

    def loaded_ahead():
        sent = time.time() * 1000
        clock = packaged.client.call(name, {}).value
        assert clock["calls"] == 1
        time.sleep(0.2)
        return clock["loaded"] < sent - 1

    eventually(loaded_ahead)
    eventually(loaded_ahead)


def test_a_package_that_exits_does_so_only_when_imported(packaged):
    result = evaluate(packaged, 'require("tc-exits")')
    assert (result.exit_code, result.stdout) == (3, "leaving\n")


def test_a_file_that_a_package_lacks_fails_on_its_line(packaged):
    result = call(packaged, '\nimport "tc-common/absent";\nexport const main = () => 1;')
    assert "tc-common/absent" in result.error.message
    assert result.error.line == 2


@pytest.mark.parametrize(
    ("name", "reason"),
    [("tc-throws", "broken"), ("tc-addon", "addon.node"), ("tc-unbuilt", "install script")],
)
@pytest.mark.parametrize("source", ['const main = () => require("NAME");', "const main = () => 1;"])
def test_a_package_that_cannot_load_is_refused(packaged, source, name, reason):
    with pytest.raises(InvalidArgumentError, match=f'"{name}" cannot load: .*{reason}'):
        register(packaged, source.replace("NAME", name), [name])


def test_a_tool_may_use_the_part_of_a_package_that_loads(packaged):
    assert evaluate(packaged, 'require("tc-throws/part").n', ["tc-throws"]).value == 1


def test_a_package_sees_a_secret_while_it_loads(start_server, index):
    flags = (index.flag, "--allow-secrets=API_KEY")
    with start_server(*flags, env={"API_KEY": "twelve chars"}) as server:
        source = 'import length from "tc-secret"; export const main = () => length;'
        grants = {"dependencies": ["tc-secret"], "secrets": ["API_KEY"]}
        server.client.register_tool("secret", "javascript", source, **grants)
        assert [server.client.call("secret").value for _ in range(2)] == [12, 12]
    with start_server(*flags) as server:  # The fault is the missing secret, and not the package.
        server.client.register_tool("secret", "javascript", source, **grants)
        with pytest.raises(FailedPreconditionError, match="API_KEY"):
            server.client.call("secret")


def test_required_modules_and_workers_import_packages(packaged):
    files = {
        "lib.mjs": 'export { triple } from "tc-module";',
        "worker.mjs": 'import { parentPort } from "node:worker_threads";\n'
        'import { triple } from "tc-module"; parentPort.postMessage(triple(3));',
    }
    source = """
    const { Worker } = require("worker_threads");
    const work = (done) => new Worker(`${__dirname}/worker.mjs`).on("message", done);
    const main = async () => [require("./lib.mjs").triple(2), await new Promise(work)];
    """
    packaged.client.register_tool("working", "javascript", source, dependencies=MANY, files=files)
    assert packaged.client.call("working").value == [6, 9]


def test_a_lock_in_format_1_is_honoured(start_server, index, tmp_path):
    """It was made when 1.0.0 was the newest version that matched."""
    shutil.copytree(Path(__file__).with_name("npm_environments_format_1"), tmp_path / "packages")
    with start_server(index.flag, f"--packages={tmp_path}/packages") as server:
        result = evaluate(server, 'require("tc-versioned").version', ["tc-versioned@^1"])
        assert result.value == "1.0.0"


def test_an_error_in_a_package_shows_its_frames_and_the_tool_s_line(packaged):
    error = evaluate(packaged, 'require("tc-common/fails")()').error
    assert (error.type, error.message, error.line) == ("RangeError", "too far", 1)
    assert "tc-common/fails.js:2:" in error.traceback


@pytest.mark.parametrize(
    ("dependencies", "message"),
    [
        (["tc-absent"], 'no npm package "tc-absent"'),
        (["tc-versioned@9"], 'no version of "tc-versioned" matches "9"'),
        (["tc-versioned@1", "tc-versioned@2"], "listed twice"),
    ],
)
def test_failed_installs(packaged, dependencies, message):
    with pytest.raises(FailedPreconditionError, match=message):
        register(packaged, "const main = () => 1;", dependencies)


@pytest.mark.parametrize("language", ["javascript", "typescript"])
@pytest.mark.parametrize(
    "dependency",
    [
        "--allow-scripts",
        "./tc-common",
        "/tmp/tc-common",
        "tc-common.tgz",
        "tc-common@..",
        "tc-common@other.tar.gz",
        "tc-common@file:../other",
        "tc-common/extra",
        "https://example.invalid/tc-common.tgz",
        "git+ssh://example.invalid/tc-common.git",
        "tc-common@owner/repository",
        "alias@npm:tc-common",
        "jsr:@tc/scoped",
        "@tc",
    ],
)
def test_flags_paths_and_urls_are_refused(packaged, language, dependency):
    with pytest.raises(InvalidArgumentError, match="dependencies"):
        register(packaged, "const main = () => 1;", [dependency], language)
