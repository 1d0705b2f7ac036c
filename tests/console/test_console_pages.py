"""What a person does in the console, in a real browser."""

import json
import re

import pytest
from browsers import PHONE, launch, shown
from playwright.sync_api import expect
from servers import eventually

from toolcell import Limits

pytestmark = pytest.mark.full

BIG = 2**70 + 1
ORDER = {
    "type": "object",
    "required": ["id", "size", "address", "lines", "coupon"],
    "properties": {
        "id": {"type": "integer", "description": "The order's number"},
        "size": {"enum": ["small", "large", BIG]},
        "rate": {"type": "number", "default": 0.5},
        "account": {"type": "integer", "default": BIG},
        "gift": {"type": "boolean"},
        "note": {"type": "string"},
        "coupon": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "address": {"$ref": "#/$defs/address"},
        "lines": {"type": "array", "items": {"type": "integer"}},
        "tags": {"type": "object", "additionalProperties": {"type": "string"}},
        "extra": {},
    },
    "$defs": {
        "address": {
            "type": "object",
            "required": ["city"],
            "properties": {"city": {"type": "string"}, "forward": {"$ref": "#/$defs/address"}},
        }
    },
}
ECHO = "def main(input): return input"


@pytest.fixture(scope="module")
def client(server):
    client = server.clients["ada"]
    client.register_tool("order", "python", ECHO, input_schema=ORDER)
    return client


def field(page, name):
    return page.get_by_label(re.compile(rf"^{name}\b"))


def value(page):
    return json.loads(shown(page, "Value").inner_text())


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_tools_are_listed_with_their_source_grants_and_limits(visit, client):
    options = {"network": ["db.internal:5432"], "limits": Limits(memory="64MiB")}
    files = {"query.sql": "select 1", "model.bin": b"\xff\0"}
    client.register_tool("report", "python", ECHO, description="Sums up", files=files, **options)
    page = visit()
    expect(page.locator(".broken")).to_contain_text("unknown key")
    page.get_by_label("Filter the tools").fill("SUMS")
    expect(page.locator(".tiles li:visible")).to_have_count(1)
    page.get_by_role("link", name="report").click()
    page.get_by_role("link", name="Source").click()
    for text in (ECHO, "select 1", "is not text", "db.internal:5432", "memory64 MiB", "by ada"):
        expect(page.locator("main")).to_contain_text(text)
    page.goto("tools/echo/versions")
    expect(page.locator("main")).to_contain_text("This tool has no versions")


def test_a_form_gives_exact_typed_values(visit, client):
    page = visit("tools/order")
    button(page, "Call").click()
    expect(page.get_by_role("alert")).to_have_text("This needs a value.")
    expect(field(page, "id")).to_be_focused()
    field(page, "id").fill("1,5")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Give a number")
    field(page, "id").fill(str(-BIG))
    field(page, "size").select_option(str(BIG))
    field(page, "gift").select_option("false")
    field(page, "city").fill("Zürich")
    field(page, "forward").check()
    field(page, "city").nth(1).fill("12")
    for number in ("007", "8", "9"):
        field(page, "Item").last.fill(number)
        button(page, "Add an item").click()
    button(page, "Remove").last.click()
    button(page, "Remove").nth(1).click()
    field(page, "tags").check()
    field(page, "Key").fill("__proto__")
    field(page, "Value").fill("x")
    field(page, "extra").fill(f"[{BIG}, null]")
    wanted = {
        "id": -BIG,
        "size": BIG,
        "rate": 0.5,
        "account": BIG,
        "gift": False,
        "coupon": None,
        "address": {"city": "Zürich", "forward": {"city": "12"}},
        "lines": [7, 9],
        "tags": {"__proto__": "x"},
        "extra": [BIG, None],
    }
    launch(page)
    assert value(page) == wanted
    button(page, "JSON").click()
    assert json.loads(field(page, "Input as JSON").input_value()) == wanted


def test_json_survives_the_form_even_if_the_form_cannot_show_it(visit, client):
    page = visit("tools/order")
    base = {"id": 1, "size": "small", "address": {"city": ""}, "lines": [], "coupon": ""}
    for sent in (base | {"note": "a\r\nb", "tags": {}}, base | {"unlisted": 1.0}):
        button(page, "JSON").click()
        field(page, "Input as JSON").fill(json.dumps(sent))
        button(page, "Form").click()
        launch(page)
        assert repr(sorted(value(page).items())) == repr(sorted(sent.items()))
    button(page, "JSON").click()
    field(page, "Input as JSON").fill('{"id": ')
    button(page, "Call").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    field(page, "Input as JSON").fill('{"id": "one"}')
    launch(page, "invalid input")


def test_a_schema_that_multiplies_makes_a_bounded_form(visit, client):
    names = [f"p{n}" for n in range(30)]
    schema = {"required": names, "properties": {name: {"$ref": "#"} for name in names}}
    client.register_tool("endless", "python", ECHO, input_schema=schema)
    assert 30 <= visit("tools/endless").locator("#input textarea").count() < 1000


def test_code_takes_files_and_gives_files_and_pictures(visit, tmp_path):
    page = visit("run?language=python")
    (tmp_path / "in.bin").write_bytes(bytes(range(256)))
    page.get_by_label("Code").fill(
        "from PIL import Image\nImage.new('RGB', (31, 7)).save('dot.png')\n"
        "open('out.bin', 'wb').write(open('in.bin', 'rb').read()[::-1])\nint(input()) + 1"
    )
    page.get_by_label("Standard input").fill(str(BIG))
    page.get_by_text("Files and limits").click()
    page.get_by_label("Files for").set_input_files(tmp_path / "in.bin")
    launch(page)
    assert value(page) == BIG + 1
    expect(page.get_by_alt_text("dot.png")).to_have_js_property("naturalWidth", 31)
    with page.expect_download() as download:
        page.get_by_role("link", name="out.bin").click()
    assert download.value.path().read_bytes() == bytes(range(256))[::-1]
    page.get_by_label("Timeout").fill("9d")
    launch(page, "failed")
    expect(page.get_by_role("alert")).to_contain_text("above this server's ceiling")


def test_logs_are_live_and_stop_kills_the_code(visit, server):
    page = visit("run?language=shell")
    page.get_by_label("Code").fill("echo early; sleep 7411")
    page.get_by_text("Files and limits").click()
    page.get_by_label("Timeout").fill("200s")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("log")).to_have_text("early")
    eventually(lambda: server.running("sleep 7411"))
    button(page, "Stop").click()
    expect(page.locator("#state")).to_have_text("stopped")
    eventually(lambda: not server.running("sleep 7411"))
    expect(button(page, "Run")).to_be_focused()


def test_the_editor_indents_keeps_its_draft_and_can_be_left_by_keyboard(visit):
    page = visit("run?language=python")
    page.get_by_label("Run as").select_option("execute")
    page.get_by_label("Code").focus()
    page.keyboard.type("def main(x):\n")
    page.keyboard.press("Tab")
    page.keyboard.type("x += 1\nreturn x")
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    page.keyboard.type("41")
    page.reload()
    launch(page)
    assert value(page) == 42


def test_a_failed_call_is_found_read_and_tried_again(visit, client):
    source = "def main(input):\n    print('dividing')\n    return 1 / input['by']"
    client.register_tool("divide", "python", source)
    failed = client.call("divide", {"by": 0})
    client.register_tool("divide", "python", "\n\ndef main(input): return input", replace=True)
    for _ in range(51):
        client.call("divide")
    page = visit("calls?tool=divide")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Status").select_option("Any failure")
    button(page, "Filter").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="divide").click()
    expect(page.get_by_label("Traceback")).to_have_text(failed.error.traceback)
    expect(page.locator(".code .removed code")).to_have_text("return 1 / input['by']")
    page.get_by_role("link", name="Try with this input").click()
    launch(page)
    assert value(page) == {"by": 0}
    page.goto("calls")
    page.get_by_label("Open a call by its id").fill(f" {failed.call_id}")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Whole source").click()
    expect(page.locator(":target")).to_contain_text("return 1 /")


def test_versions_are_compared_and_rolled_back(visit, client):
    client.register_tool("price", "shell", "# in cents\necho 1", files={"old.txt": "gone"})
    options = {"files": {"new.txt": "here"}, "limits": Limits(timeout=7), "replace": True}
    client.register_tool("price", "shell", "# in cents\necho 2", **options)
    page = visit("tools/price/versions")
    expect(page.locator(".removed code")).to_have_text(["echo 1", "gone"])
    expect(page.locator(".added code")).to_have_text(["echo 2", "here"])
    expect(page.locator(".facts")).to_have_text("limits.timeoutnot set → 7 s")
    page.get_by_label("From").select_option("2")
    button(page, "Compare").click()
    expect(page.locator("main")).to_contain_text("No differences")
    button(page, "Roll back to version 1").click()
    button(page, "Cancel").click()
    assert client.call("price").version == 2
    button(page, "Roll back to version 1").click()
    button(page, "Make it current").click()
    expect(button(page, "Roll forward to version 2")).to_be_visible()
    assert client.call("price").value == 1
    page.goto("tools/price?version=2")
    launch(page)
    assert value(page) == 2


def test_sessions_and_load_keep_themselves_up_to_date(visit, server):
    token = server.tokens["newcomer"]
    sessions, load = visit("sessions", token), visit("load", token)
    expect(sessions.locator("main")).to_contain_text("No named sessions")
    expect(load.locator("main")).to_contain_text("No calls yet")
    server.clients["newcomer"].session("shell", name="chat-1").run("false")
    expect(sessions.locator("tbody td").first).to_have_text("chat-1")
    expect(load.locator("[data-label=Failed]")).to_have_text("1")
    expect(load.locator(".cells")).to_contain_text(re.compile("[1-9] in sessions"))


def test_every_page_fits_a_phone_and_labels_its_controls(visit, client):
    name, word = "w" * 128, "w" * 500
    for number in range(2):
        source = f"def main(input): raise ValueError('{word}{number}')"
        schema = {"properties": {word: {"enum": [word], "description": word}}}
        options = {"description": word, "input_schema": schema, "replace": True}
        client.register_tool(name, "python", source, files={word[:200]: word}, **options)
    client.session("shell", name=name)
    paths = ["./", "tools/order", *(f"tools/{name}{tab}" for tab in ("", "/source", "/versions"))]
    paths += ["calls", f"calls/{client.call(name, {}).call_id}"]
    page = visit(**PHONE)
    for path in (*paths, "run", "sessions", "load", "languages", word):
        page.goto(path)
        expect(button(page, "Sign out")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        unlabelled = "all => all.filter(c => !c.labels.length && !c.ariaLabel).length"
        assert page.locator("input, select, textarea").evaluate_all(unlabelled) == 0, path
