import http.server
import threading

import pytest
from browsers import DESKTOP, chromium, sign_in
from tenants import guarded
from web_clients import HTTP, http_address

BROKEN = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    for name, manifest in {"echo": "", BROKEN: f'"{BROKEN}" = 1'}.items():
        (folder / "tools" / name).mkdir(parents=True)
        (folder / "tools" / name / "tool.toml").write_text(manifest)
        (folder / "tools" / name / "main.sh").write_text("cat")
    tokens = {
        "ada": {"network": ["db.internal:5432"]},
        "caller": {"tenant": "ada", "scopes": ["call"]},
        "author": {"tenant": "ada", "scopes": ["tools"]},
        "leaver": {"tenant": "ada"},
        "newcomer": {},
    }
    flags = [HTTP, f"--tools={folder}/tools", "--history-values", "--allow-runtimes"]
    with guarded(folder, *flags, tokens=tokens) as server:
        server.origin = f"http://{http_address(server)}"
        yield server


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running in this thread."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, server):
    """Opens a page in a new profile. The test fails if one throws, opens an alert, breaks the
    Content-Security-Policy, or asks another origin for anything."""
    problems, contexts = [], []

    def visit(path="", token=server.tokens["ada"], origin=server.origin, **options):
        context = browser.new_context(base_url=f"{origin}/console/", **DESKTOP | options)
        contexts.append(context)
        own = (f"{origin}/", f"blob:{origin}/", "data:")
        context.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        context.on("console", lambda m: "Security Policy" in m.text and problems.append(m.text))
        page = context.new_page()
        page.goto(path or ".")
        if token:
            sign_in(page, token)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def other_site():
    """A web server on another port of this host. It notes the requests that it gets."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(b"<!doctype html><title>Another site</title>")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.url, site.requests = f"http://127.0.0.1:{site.server_port}", requests
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site
        site.shutdown()
