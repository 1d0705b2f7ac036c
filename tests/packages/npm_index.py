"""A static npm registry of small packages, each of one shape that real ones have."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

SCRIPT = "echo 'module.exports = true' > ran.js; exit 1"


def package(name, files, version="1.0.0", **fields):
    return {"name": name, "version": version, **fields}, files


def versioned(version):
    return package("tc-versioned", {"index.js": f'exports.version = "{version}";'}, version)


PACKAGES = [
    versioned("1.0.0"),
    versioned("1.2.0"),
    versioned("2.0.0"),
    package(
        "tc-common",
        {
            "lib/main.js": """
                module.exports = (text) => `${require("./words").hello}, ${text}`;
                module.exports["dou" + "ble"] = (n) => 2 * n;
            """,
            "lib/words.json": '{"hello": "hello"}',
            "extra.js": 'module.exports = "extra";',
            "fails.js": '\nmodule.exports = () => { throw new RangeError("too far"); };',
            "data.js": 'module.exports = require("fs").readFileSync(__dirname + "/a.txt", "utf8");',
            "a.txt": "Not code.",
        },
        main="lib/main",
    ),
    package(
        "tc-module",
        {
            "src/index.js": 'export { triple } from "#math"; export default "module";',
            "src/math.js": 'import "path"; export const triple = (n) => 3 * n;',
            "src/units/metre.js": 'export const symbol = "m";',
        },
        type="module",
        exports={".": "./src/index.js", "./units/*": "./src/units/*.js"},
        imports={"#math": "./src/math.js"},
    ),
    package(
        "tc-dual",
        {
            "index.cjs": "exports.state = {};",
            "index.mjs": "export const state = {};",
        },
        exports={
            "types": "./index.d.ts",
            "import": "./index.mjs",
            "require": "./index.cjs",
        },
    ),
    package("@tc/scoped", {"es.js": 'export const scope = "tc";'}, module="es.js"),
    package(
        "tc-outer",
        {"index.js": 'exports.inner = require("tc-versioned").version;'},
        dependencies={"tc-versioned": "^1"},
    ),
    package(
        "tc-scripted",
        {"index.js": 'module.exports = require("./ran.js");', "ran.js": "module.exports = false;"},
        scripts=dict.fromkeys(("preinstall", "install", "postinstall", "prepare"), SCRIPT),
    ),
    package("tc-clock", {"index.js": "exports.loaded = Date.now(); exports.calls = 0;"}),
    package("tc-exits", {"index.js": 'console.log("leaving"); process.exit(3);'}),
    package("tc-secret", {"index.js": "module.exports = process.env.API_KEY.length;"}),
    package("tc-throws", {"index.js": 'throw new Error("broken");', "part.js": "exports.n = 1;"}),
    package("tc-addon", {"index.js": 'require("./addon.node");', "addon.node": "\x7fELF"}),
    package("prebuild-install", {"index.js": ""}),
    package(
        "tc-unbuilt",
        {"index.js": 'exports.open = () => require("./built.node");', "binding.gyp": "{}"},
        dependencies={"prebuild-install": "*"},
    ),
]


def tarball(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    # A stored lock has the digest of these bytes, so they must be the same in every run.
    return gzip.compress(buffer.getvalue(), compresslevel=0, mtime=0)


def write_index(folder: Path, url: str) -> None:
    listings: dict[str, dict] = {}
    for manifest, files in PACKAGES:
        name, version = manifest["name"], manifest["version"]
        data = tarball(files | {"package.json": json.dumps(manifest)})
        path = f"{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
        digest = base64.b64encode(hashlib.sha512(data).digest()).decode()
        dist = {"tarball": f"{url}/{path}", "integrity": f"sha512-{digest}"}
        listing = listings.setdefault(name, {"name": name, "versions": {}})
        listing["versions"][version] = manifest | {"dist": dist}
        listing["dist-tags"] = {"latest": version}
    for name, listing in listings.items():
        (folder / name / "index.json").write_text(json.dumps(listing))
