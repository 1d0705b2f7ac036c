"""Code mode as a model uses it: searching, and programs that call tools."""

import base64
import json
import socket

import pytest
from code_mode_clients import ON_STDIO, Model, text_of, upstream_flags
from servers import Server, eventually
from web_clients import HTTP

from toolcell import Client

TOOLS = {
    "twice.py": 'def main(n: int) -> int:\n    """Doubles a number."""\n    return 2 * n',
    "list-size.rb": "def main(items) = items.size",
    "draw.py": "def main(): open('dot.png', 'wb').write(b'\\x89PNG\\r\\n')",
}
KEY = "key-of-the-shop-81"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code_mode")
    (folder / "tools").mkdir()
    for name, source in TOOLS.items():
        (folder / "tools" / name).write_text(source)
    shop = ON_STDIO | {"env": {"SHOP_API_KEY": "${KEY_OF_SHOP}", "REGION": "north-europe"}}
    shop["disabledTools"] = ["die"]
    flags = [HTTP, f"--tools={folder}/tools", *upstream_flags(folder, shop=shop)]
    with Server(*flags, "--prewarm=false", env={"KEY_OF_SHOP": KEY}) as server:
        eventually(lambda: "tools.shop.price(" in Model(server).search("price"), 60)
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def model(server):
    return Model(server)


def test_a_client_sees_two_tools(model):
    search, run = model.tools()
    assert (search.name, run.name) == ("search_tools", "run_code")
    assert [*run.input_schema["properties"]] == ["language", "code", "session"]
    assert "tools.shop.*; tools.draw, tools.list_size, tools.twice." in run.description


def test_a_search_gives_typed_signatures(model):
    assert model.search("what does an item cost in euros").startswith(
        'tools.shop.price(*, item: str, size: Literal["S", "L"] = ...) -> float\n'
        "    The price of an item, in euros.\n    item: As on the menu.\n"
    )
    assert model.search("tools.twice") == "tools.twice(*, n: int) -> int\n    Doubles a number."
    assert model.search("addToBasket", language="ts").startswith(
        "tools.shop.add_to_basket(input: {line: {item: string, count?: number}}): "
        "Promise<Array<{item: string, count?: number}>>"
    )
    assert model.search("twice", language="ruby").startswith(
        'call_tool("twice", input: {n: number})'
    )
    assert model.search("zebra").startswith(
        "No tool matches. The tools are: draw, list_size, shop."
    )
    assert "cobol" in model.search("twice", language="cobol")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "tools.twice(n=tools.list_size([7])) * tools.shop.price(item='tea')"),
        (
            "python",
            "from tools import shop, twice\nprint(twice({'n': 1}) * shop['price'](item='tea'))",
        ),
        ("python", "await tools.twice(n=1) * await call_tool('shop.price', {'item': 'tea'})"),
        ("python", "await tools.twice(n=tools.list_size([7])) * tools.shop.price(item='tea')"),
        ("javascript", "await tools.twice({ n: 1 }) * await tools.shop.price({ item: 'tea' })"),
        ("javascript", "tools.shop.price({ item: 'tea', size: 'L' }).then(console.log)"),
        (
            "typescript",
            "const { shop } = tools; const p: number = await shop.price({ item: 'tea' }); p * 2",
        ),
        ("ruby", "puts call_tool('list-size', [1, 2]) * call_tool('shop.price', item: 'tea')"),
    ],
)
def test_a_program_calls_the_servers_tools_and_an_upstreams(model, language, code):
    assert float(model.printed(code, language)) == 7


def test_values_are_plain(model):
    code = """
import json
say, wide = tools.shop.say, "é😀" * 40_000
assert tools.shop.echo(value=[2**70, wide]) == {"value": [2**70, wide]}
print(json.dumps([
    tools.shop.add_to_basket(line={"item": "tea"}),
    say(texts=[]), say(texts=["1.10"]), say(texts=['{"a": 1}']), say(texts=["[x]", "[NaN]"]),
    tools.shop.stock(names=[]),
]))"""
    line = {"item": "tea", "count": 1}
    assert json.loads(model.printed(code)) == [
        [line],
        None,
        "1.10",
        {"a": 1},
        ["[x]", "[NaN]"],
        None,
    ]
    code = """const value = [2n ** 70n, "é😀".repeat(40000)];
    const back = await tools.shop.echo({ value });
    back.value.every((it, at) => it === value[at])"""
    assert model.printed(code, "javascript") == "true"


def test_calls_run_side_by_side(model):
    """`meet` answers only once all of the calls have arrived."""
    code = """from concurrent.futures import ThreadPoolExecutor
sum(ThreadPoolExecutor(8).map(lambda _: tools.shop.meet(place="py", count=8), range(8)))"""
    assert model.printed(code) == "28"
    code = """import asyncio
async def meet(): return await tools.shop.meet(place="asyncio", count=4)
sum([sum(await asyncio.gather(*(meet() for _ in range(4)))) for _ in range(20)])"""
    assert model.printed(code) == "120"
    code = """const meet = () => tools.shop.meet({ place: "js", count: 8 });
    (await Promise.all(Array.from({ length: 40 }, meet))).reduce((a, b) => a + b)"""
    assert model.printed(code, "javascript") == "140"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("tools.shop.price(item='rum')", "rum is out of stock"),
        ("await tools.shop.price(item='rum')", "rum is out of stock"),
        ("tools.shop.prize(item='tea')", 'Did you mean "price"?'),
        ("tools.shop.price(item='tea', sise='L')", 'Did you mean "size"?'),
        ("tools.shop.die()", 'there is no tool "die"'),
        ("tools.shop.price('tea')", "takes its arguments by name"),
        ("tools.twice(1, 2)", "takes its arguments by name"),
        ("tools.twice(n='x')", "/n"),
        ("tools.bakery.bread()", "Find its name with search_tools."),
        ("list(tools.shop)", "Call a tool by its name"),
    ],
)
def test_a_mistake_is_explained_with_its_line(model, call, said):
    text = model.failure(f"pass\n{call}")
    assert said in text and "(line 2)" in text


def test_python_can_catch_a_failure(model):
    code = """from tools import ToolError, shop
try: shop.price(item="rum")
except ToolError as error: print(error.status)"""
    assert model.printed(code) == "error"


def test_javascript_can_catch_a_failure(model):
    call = "await tools.shop.price({ item: 'rum' })"
    caught = f"try {{ {call} }} catch (e) {{ console.log(e instanceof ToolError, e.status) }}"
    assert model.printed(caught, "javascript") == "true error"
    text = model.failure(f"console.log(1);\n{call}", "javascript")
    assert "out of stock (line 2)" in text and "stderr" not in text


def test_a_session_keeps_state(model):
    model.printed("price = tools.shop.price\ntotal = price(item='tea')", session="py")
    assert model.printed("total + price(item='gin') + tools.twice(n=1)", session="py") == "25.5"
    # The step waits for a call that it did not await.
    model.printed("let n; tools.twice({ n: 4 }).then((it) => (n = it)); 0", "js", session="js")
    both = "[tools.shop.meet({ place: 'left', count: 2 }).then(() => n++), tools.twice({})]"
    model.failure(f"await Promise.all({both})", "js", session="js")
    assert model.printed("await tools.twice({ n })", "js", session="js") == "16"


def test_pictures_come_back_as_images(model):
    code = """import base64, io
from PIL import Image
print(photo := tools.shop.photo())
Image.open(io.BytesIO(base64.b64decode(photo["data"]))).resize((4, 3)).save("small.png")
tools.draw(), tools.draw()"""
    result = model.run(code)
    images = [base64.b64decode(block.data) for block in result.content if block.type == "image"]
    assert len(images) == 4 and all(image.startswith(b"\x89PNG") for image in images)
    text = text_of(result)
    assert "'data': '<the file shop-1/image-1.png>'" in text and "file: draw-2/dot.png" in text
    assert "3 of the tools' files were left out" in model.printed(
        "for _ in range(23): tools.shop.photo()"
    )


def test_code_has_no_network_and_no_credentials(model, server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        assert "Error" in model.failure(f"import socket\nsocket.create_connection({address}, 5)")
    assert KEY not in model.printed("import os\nprint(os.environ)")
    # Reversed, so that nothing could hide it on its way back.
    code = """try: tools.shop.tell(fail=True)
except ToolError as error: print(str(error)[::-1], tools.shop.tell()[::-1])"""
    assert model.printed(code)[::-1].count('["***", "north-europe"]') == 2
    assert eventually(lambda: r'shop: \x1b[2J ["***", ' in server.log)


def test_a_changed_tool_is_found_at_once(model, server):
    model.printed("tools.shop.stock(names=['getInvoices'])")
    assert model.printed("tools.shop.getInvoices()") == '"new"'
    model.printed("tools.shop.stock(names=['getInvoices', 'class'])")
    assert eventually(lambda: "tools.shop.class_(" in model.search("class"))
    assert "no tool" in model.failure("tools.shop.getInvoices()")
    with Client(server.address) as client:
        model.printed("0", session="early")
        client.register_tool("2fa", "shell", "echo 2")
        assert model.printed("tools._2fa()", session="early") == "2"
        client.delete_tool("2fa")


def test_an_upstreams_calls_are_recorded(model, server):
    model.failure("tools.shop.price(item='rum')")
    with Client(server.address) as client:
        assert eventually(lambda: client.list_calls(tool="shop.price", status="error"))
