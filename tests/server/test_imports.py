"""The rules on the server's imports that .importlinter cannot state in full."""

import subprocess
import sys

import grimp


def test_the_only_private_part_of_the_sdk_that_the_server_imports_is_shared():
    graph = grimp.build_graph("executor_server", "toolcell", cache_dir=None)
    private = {
        f"{module} -> {imported}"
        for module in graph.find_descendants("executor_server")
        for imported in graph.find_modules_directly_imported_by(module)
        if imported.startswith("toolcell.") and "._" in imported.replace("toolcell._shared", "")
    }
    assert not private


def test_the_server_loads_no_agents():
    code = "import sys, executor_server.server; sys.exit('toolcell._agents' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_server_without_http_loads_no_console():
    code = "import sys, executor_server.server; sys.exit('jinja2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
