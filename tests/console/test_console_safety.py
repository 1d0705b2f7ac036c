"""What the console does with a token, and with what a tool wrote, in a real browser."""

import re

import pytest
import trustme
from balancers import HOSTS, HAProxy, free_ports
from browsers import launch, shown, sign_in
from playwright.sync_api import Error, expect
from servers import Server, eventually
from web_clients import HTTP, http_address, http_client

from toolcell import Limits

pytestmark = pytest.mark.full

FETCH = "url => fetch(url, {mode: 'no-cors', credentials: 'include'}).then(() => 1, () => 0)"
LOAD_PICTURE = "src => Object.assign(new Image(), {src}).decode().catch(() => 0)"


def markup(site):
    return (
        f'"\'></pre></textarea></title><img id=planted src="{site.url}/img" onerror=alert(1)>'
        "<script>alert(2)</script>{{7*7}}"
    )


def test_what_a_tool_wrote_stays_text(visit, server, other_site):
    client, text = server.clients["ada"], markup(other_site)
    name = "<img id=planted src=x onerror=alert(3)>.txt"
    source = f"""import sys
def main(input):
    text = {text!r}
    print(text); print(text, file=sys.stderr)
    open({name!r}, "w").write(text)
    if not input:
        raise type(text, (Exception,), {{}})(text)
    return {{text: text}}"""
    part = {"type": "string", "description": text, "default": text}
    schema = {"properties": {text: part, "choice": {"enum": [text]}}}
    client.register_tool("hostile", "python", "def main(input): pass")
    options = {"description": text, "input_schema": schema, "files": {f"a{name}": text}}
    client.register_tool("hostile", "python", source, replace=True, **options)
    failed, passed = client.call("hostile", {}), client.call("hostile", {text: text})
    paths = ["./", "calls", f"calls/{failed.call_id}", f"calls/{passed.call_id}"]
    paths += [f"tools/hostile{tab}" for tab in ("/source", "/versions", f"?call={passed.call_id}")]
    page = visit()
    for path in paths:
        page.goto(path)
        expect(page.locator("main")).to_contain_text("<img id=planted")
        expect(page.locator("#planted, main script, main img")).to_have_count(0)
    launch(page)
    expect(page.get_by_role("log")).to_contain_text(text)
    expect(page.get_by_role("link", name=name)).to_be_visible()
    expect(page.locator("#planted")).to_have_count(0)
    page.locator("#input textarea").fill("")
    launch(page, "error")
    expect(page.locator(".failure p")).to_have_text(text)
    expect(page.locator("#planted")).to_have_count(0)
    page.goto(".")
    page.locator(".broken a").click()
    expect(page.locator("h1")).to_have_text("<img src=x onerror=alert(1)>")
    assert other_site.requests == []


def test_a_tools_html_and_svg_never_become_pages(visit, other_site):
    script = f"<script>alert(1)</script><image href='{other_site.url}/svg'/>"
    svg = f"<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9'>{script}</svg>"
    page = visit("run?language=python")
    page.get_by_label("Code").fill(f"for n in 'a.svg', 'a.html': open(n, 'w').write({svg!r})")
    launch(page)
    picture = page.get_by_alt_text("a.svg")
    expect(picture).to_have_js_property("naturalWidth", 9)
    assert picture.get_attribute("src").startswith("data:")
    for name in ("a.svg", "a.html"):
        # As "Open in a new tab" does, which ignores the link's `download`.
        link = page.get_by_role("link", name=name)
        link.evaluate("link => link.removeAttribute('download')")
        with page.expect_download(timeout=15_000) as download:
            link.click()
        assert download.value.path().read_text() == svg
    assert other_site.requests == []


def test_markup_that_got_in_could_neither_run_nor_load(browser, server, other_site):
    with browser.new_page() as page:
        page.goto(f"{server.origin}/console/")
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")
        assert not page.evaluate(FETCH, other_site.url)
        page.evaluate(LOAD_PICTURE, other_site.url)
    assert other_site.requests == []


def test_another_site_cannot_frame_the_console(browser, server, other_site):
    with browser.new_page() as page:
        page.goto(other_site.url)
        page.set_content(f"<iframe src='{server.origin}/console/'></iframe>")
        assert page.frames[1].url.startswith("chrome-error:")


def test_signing_in_gives_other_sites_nothing(browser, server, other_site):
    token, sent = server.tokens["ada"], []
    with browser.new_context() as context:
        context.on("request", lambda request: sent.append(request.url))
        page = context.new_page()
        page.goto(f"{server.origin}/console/")
        sign_in(page, token)
        assert context.cookies() == []
        # The same host, so a cookie would go to this site, and with its requests to the server.
        page.goto(f"{other_site.url}/console/")
        for path in ("/v1/tools", "/console/"):
            with page.expect_request(server.origin + path) as request:
                page.evaluate(FETCH, server.origin + path)
            assert token not in str(request.value.all_headers())
        page.set_content(f"<form method=post action={server.origin}/v1/run><button></form>")
        with page.expect_response(f"{server.origin}/v1/run") as response:
            page.get_by_role("button").click()
        assert response.value.status == 403
        assert page.goto(f"{server.origin}/v1/tools").status == 401
    assert token not in f"{sent} {other_site.requests} {server.log}"


def test_a_new_tab_shares_the_sign_in_and_the_sign_out(visit, server):
    page = visit("languages", token=None)
    page.get_by_label("Token").fill("tc_wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    sign_in(page, f" {server.tokens['ada']} ")
    expect(page.locator("tbody")).to_contain_text("python")
    tab = page.context.new_page()
    tab.goto("calls")
    tab.get_by_role("button", name="Sign out").click()
    for each in (page, tab):
        expect(each.get_by_label("Token")).to_be_visible()
        assert each.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_sign_in_ends_with_its_token(visit, server):
    token = server.tokens["leaver"]
    page = visit("tools/echo", token)
    launch(page)
    server.file.write_text(re.sub(r'\[tokens."leaver"\]\n(.+\n)+', "", server.file.read_text()))
    with http_client(server, token) as http:
        eventually(lambda: http.get("/console/").status_code == 401)
    launch(page, "failed")
    expect(page.get_by_role("alert")).to_contain_text("no longer takes your token")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("may have been revoked")
    assert page.evaluate("sessionStorage.length") == 0


def test_a_page_says_which_scope_the_token_lacks(visit, server):
    for source in ("echo 1", "echo 2"):
        server.clients["ada"].register_tool("scoped", "shell", source, replace=True)
    page = visit(token=server.tokens["caller"])
    lacking = {"run": "run", "calls": "history", "load": "metrics"}
    for path, scope in (lacking | {"tools/scoped/versions": "tools"}).items():
        page.goto(path)
        expect(page.locator("main")).to_contain_text(f'lacks the scope "{scope}"')
    expect(page.locator("[data-rollback]")).to_have_count(0)
    page = visit("tools/scoped", server.tokens["author"])
    expect(page.locator("main")).to_contain_text('lacks the scope "call"')
    expect(page.locator("#start")).to_be_disabled()


def test_it_works_on_two_replicas_behind_a_tls_proxy(visit, server, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "pem"
    )
    grpc, http = free_ports(2)
    flags = [f"--tokens={server.file}", "--prewarm=false", "--drain-delay=0"]
    places = [(f"--listen={host}:{grpc}", f"--http={host}:{http}") for host in HOSTS]
    with (
        Server(*flags, *places[0]) as first,
        Server(*flags, *places[1], "--workers=2") as second,
        HAProxy(
            REPLICA_1=HOSTS[0],
            REPLICA_2=HOSTS[1],
            GRPC_PORT=grpc,
            HTTP_PORT=http,
            CERTIFICATE=tmp_path / "pem",
        ) as proxy,
    ):
        proxy.wait_for(*HOSTS)
        origin = f"https://{proxy.http_address}"
        page = visit("run?language=shell", origin=origin, ignore_https_errors=True)
        page.get_by_label("Code").fill("echo hello")

        def both_have_served():
            launch(page)
            expect(shown(page, "Logs")).to_have_text("hello")
            return all('"event":"call"' in each.log for each in (first, second))

        eventually(both_have_served, 120)
        page.goto("load")
        expect(page.locator("tbody")).to_contain_text("shell")


def test_a_broken_tool_shows_what_is_known_and_can_be_rolled_back(visit, tmp_path):
    flags = [HTTP, f"--database={tmp_path}/registry.db", "--prewarm=false"]
    with Server(*flags, "--max-memory=2GiB") as before:
        before.client.register_tool("grown", "shell", "echo 1")
        limits = Limits(memory="2GiB")
        before.client.register_tool("grown", "shell", "echo 2", limits=limits, replace=True)
    with Server(*flags, "--max-memory=1GiB") as after:
        page = visit(token=None, origin=f"http://{http_address(after)}")
        page.locator(".broken").get_by_role("link", name="grown").click()
        expect(page.locator(".notice")).to_contain_text("above this server's ceiling")
        expect(page.locator("main")).to_contain_text("memory2 GiB")
        page.get_by_role("link", name="Versions").click()
        page.wait_for_url("**/versions")
        page.get_by_role("button", name="Roll back").click()
        page.get_by_role("button", name="Make it current").click()
        expect(page.get_by_role("button", name="Roll forward")).to_be_visible()
        assert after.client.call("grown").value == 1
