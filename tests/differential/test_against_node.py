"""Each program here must print in toolcell just what it prints in real Node.js."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from toolcell import Limits

HERE = Path(__file__).parent
VERSIONS = json.loads((HERE / "package.json").read_text())["dependencies"]
PACKAGES = [f"{name}@{version}" for name, version in VERSIONS.items()]
STDIN = "1\n2\r\n39"

pytestmark = pytest.mark.full


def programs(folder):
    return pytest.mark.parametrize("path", sorted(HERE.glob(f"{folder}/*")), ids=lambda p: p.stem)


@pytest.fixture(scope="module")
def compare(start_server, node, npm_index, sites, database_url):
    variables = sites | {"DATABASE": database_url}
    urls = (sites["SITE"], sites["TLS_SITE"], database_url)
    hosts = [f"127.0.0.1:{urlsplit(url).port}" for url in urls]
    flags = (f"--package-index=npm={npm_index}", f"--allow-network={','.join(hosts)}")

    def run(path, **options):
        source = path.read_text()
        if re.search("SITE|DATABASE", source):
            source = f"Object.assign(process.env, {json.dumps(variables)}); {source}"
            options["network"] = hosts
        expected = node(source, path.suffix, STDIN)
        assert expected.stdout, expected.stderr
        assert expected.returncode in (0, 3), expected.stderr
        limits = Limits(timeout=60)
        result = server.client.run("javascript", source, stdin=STDIN, limits=limits, **options)
        # A tool's file is always named main.js.
        printed = expected.stdout.replace(path.suffix, ".js")
        assert (result.stdout, result.exit_code) == (printed, expected.returncode), result.stderr

    with start_server("--allow-packages=true", *flags) as server:
        yield run


@programs("modules")
def test_a_module_of_node(compare, path):
    compare(path)


@programs("packages")
@pytest.mark.hosts("native")
def test_a_popular_package(compare, path):
    used = [each for each in PACKAGES if f'"{each.rpartition("@")[0]}"' in path.read_text()]
    compare(path, dependencies=used)


@pytest.mark.parametrize("name", ["xxhash.mjs", "stripe.cjs"])
@pytest.mark.hosts("docker", "confined")
def test_an_add_on_and_a_client_on_the_other_back_ends(compare, name):
    test_a_popular_package(compare, HERE / "packages" / name)
