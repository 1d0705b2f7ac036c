import pytest

BYTES = bytes(range(256)) * 5
COPIES = {
    "python": "import os, shutil; os.makedirs('out'); shutil.copy('in/a.bin', 'out/b.bin')",
    "php": "mkdir('out'); copy('in/a.bin', 'out/b.bin');",
    "ruby": "Dir.mkdir 'out'; File.binwrite 'out/b.bin', File.binread('in/a.bin')",
    "shell": "mkdir out; cp in/a.bin out/b.bin",
    "lua": """
        require("lfs").mkdir("out")
        io.open("out/b.bin", "wb"):write(io.open("in/a.bin", "rb"):read("a")):close()
    """,
}
JAVASCRIPT = """
import fs from "node:fs";
fs.mkdirSync("out");
fs.writeFileSync("out/b.bin", fs.readFileSync("in/a.bin"));
"""


def test_binary_files_in_subfolders(generous, language):
    name, _ = language
    result = generous.run(name, COPIES.get(name, JAVASCRIPT), files={"in/a.bin": BYTES})
    assert result.files == {"out/b.bin": BYTES}, result.error


def test_media_types(client):
    source = r"""
        printf x >a.CSV; printf x >b.md; printf x >c.csv.gz; printf x >d.xlsx
        printf '\211PNG\r\n' >chart; printf é >notes; printf '\377\0' >blob
    """
    assert client.run("shell", source).media_types == {
        "a.CSV": "text/csv",
        "b.md": "text/markdown",
        "c.csv.gz": "application/gzip",
        "d.xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        "chart": "image/png",
        "notes": "text/plain",
        "blob": "application/octet-stream",
    }


@pytest.mark.parametrize("in_session", [False, True])
def test_links_and_fifos_are_never_followed(generous, in_session):
    source = "ln -s /etc/passwd a; ln -s /etc b; ln -s /proc/self/environ c; mkfifo d; echo >e"
    if not in_session:
        assert generous.run("shell", source).files == {"e": b"\n"}
        return
    with generous.session("shell") as session:
        assert session.run(source).files == {"e": b"\n"}
        assert session.run("cat c d", files={"c": "1", "d": "2"}).value == 12


@pytest.mark.hosts("native", "docker")
def test_mnt_data_is_the_working_directory(generous):
    source, files = "tr a b </mnt/data/in >/mnt/data/out; ! touch /mnt/x", {"in": "a"}
    result = generous.run("shell", source, files=files)
    assert (result.ok, result.files) == (True, {"out": b"b"})
    with generous.session("shell") as session:
        assert session.run(source, files=files).files == {"out": b"b"}
