"""The console without a browser: its headers, its refusals and its comparison of versions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Server
from web_clients import HTTP, http_client

from executor_server.transports.http.console.comparison import compare
from toolcell.v1 import toolcell_pb2 as pb


@pytest.fixture
def http(server):
    with http_client(server, server.tokens["ada"]) as http:
        yield http


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/console/", 200, "echo"),
        ("/console/static/console.js", 200, "import"),
        ("/console/<b>", 404, "no page &#34;&lt;b&gt;"),
        ("/console/tools/ecko", 404, "Did you mean"),
        ("/console/tools/echo?version=-1", 400, "not the number of a version"),
        ("/console/tools/echo/source?version=99999999999", 400, "not the number of a version"),
        ("/console/calls?status=odd", 400, "no status"),
        ("/console/calls?before=%ff", 400, "must be a call"),
        ("/console/calls/none", 404, "no call"),
    ],
)
def test_every_answer_is_confined_and_says_what_is_wrong(http, path, status, text):
    response = http.get(path)
    assert response.status_code == status and text in response.text
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and "set-cookie" not in response.headers


def test_only_the_static_files_are_public(server):
    with http_client(server) as http:
        assert http.get("/console").headers["location"] == "/console/"
        assert http.get("/console/elsewhere").status_code == 401
        assert http.get("/console/static/site.py").status_code == 404
        tag = http.get("/console/static/console.css").raise_for_status().headers["etag"]
        again = http.get("/console/static/console.css", headers={"if-none-match": tag})
        assert again.status_code == 304


@pytest.mark.parametrize("header", [{"host": "evil.test"}, {"origin": "https://evil.test"}])
def test_hosts_and_origins_are_checked(http, header):
    assert http.get("/console/", headers=header).status_code == 403


def test_it_can_be_turned_off():
    with Server(HTTP, "--console=false", "--prewarm=false") as server, http_client(server) as http:
        assert http.get("/console/").status_code == 404


LINES = st.lists(st.sampled_from("abc"), min_size=1, max_size=20)


@given(LINES, LINES)
def test_a_diff_leads_from_the_old_source_to_the_new(old, new):
    changes = compare(pb.Tool(source="\n".join(old)), pb.Tool(source="\n".join(new)))
    rows = [row for file in changes.files for row in file.rows]
    removed = {row.old for row in rows if row.kind == "removed"}
    patched = [line for number, line in enumerate(old, 1) if number not in removed]
    for row in rows:
        if row.kind == "added":
            patched.insert(row.new - 1, row.text)
        elif row.kind == "same":
            assert old[row.old - 1] == new[row.new - 1] == row.text
    assert patched == new


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        (b"a\n", b"a\r\n", "line ends"),
        (b"\xff", b"\xfe", "not text"),
        (b"a", b"\n" * 30_000, "too large"),
    ],
    ids=["line ends", "binary", "large"],
)
def test_a_change_that_has_no_diff_is_still_reported(old, new, note):
    tools = (pb.Tool(files=[pb.File(name="data", content=each)]) for each in (old, new))
    (change,) = compare(*tools).files
    assert note in change.note
