"""What a model is shown of a user's and a tool's images."""

import io

import pytest
from fake_providers import Failure, Reply
from PIL import Image
from provider_rules import images_in
from scripting import scripted
from vendors import only

from toolcell import (
    Agent,
    Executor,
    Message,
    Messages,
    ModelError,
    ScriptedModel,
    ToolCall,
    ToolResult,
    tool,
)
from toolcell.condensing import Condense
from toolcell.interceptors import Cache
from toolcell.models import AnthropicModel, OpenAIModel

pytestmark = pytest.mark.full

each_api = only("openai", "responses", "anthropic")


def picture(kind="png", size=(30, 20), shade=0, mode="RGB", **options):
    Image.new(mode, size, (shade, 0, 0)).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


PNG, JPEG = picture(), picture("jpeg")
DAMAGED = PNG[:41] + bytes(20) + PNG[-12:]


def draws(files, ok=True, name="draw"):
    return tool(lambda: ToolResult("drawn", files=files, ok=ok), name=name)


def shown(model):
    return [name for message in model.requests[-1].messages for name in message.images]


@each_api
@pytest.mark.parametrize("ok", [True, False])
def test_the_users_images_and_the_tools_reach_the_provider(vendor, ok):
    tools = [draws({"a.png": PNG, "a.csv": b"1"}, ok), draws({}, name="other")]
    calls = Reply(calls=[("draw", "{}"), ("other", "{}")])
    model = vendor.model(accepts_images=True)
    vendor.run(calls, Reply("Nice."), model=model, tools=tools, files={"misnamed.png": JPEG})
    assert images_in(vendor.requests[-1]) == [("image/jpeg", JPEG), ("image/png", PNG)]
    assert not vendor.server.refusals


@each_api
def test_an_unknown_model_gets_a_line_of_text(vendor):
    run = vendor.run(Reply("Hm."), files={"a.png": PNG})
    assert not images_in(vendor.requests)
    assert "(you cannot see images): a.png" in str(vendor.requests)
    assert run.messages[0].images == {"a.png": PNG}


def test_which_models_accept_images():
    def accepts(name, url="http://localhost"):
        return OpenAIModel(name, base_url=url).accepts_images

    assert all(map(accepts, ["gpt-6-sol", "gpt-4.1", "o3", "openai/gpt-5.5", "Qwen2.5-VL-7B"]))
    assert not any(map(accepts, ["gpt-4", "o3-mini", "gpt-oss-20b", "gpt-4o-audio-preview", "m"]))
    assert AnthropicModel("claude-opus-5", api_key="k").accepts_images
    assert not accepts("claude-opus-5", "https://api.deepseek.com/anthropic")


@each_api
def test_an_image_that_the_provider_refuses_costs_one_request_and_no_other_image(vendor):
    options = {"model": vendor.model(accepts_images=True), "tools": [draws({"a.png": DAMAGED})]}
    run = vendor.run(Reply(calls=[("draw", "{}")]), Reply("Hm."), files={"a.jpg": JPEG}, **options)
    assert "refused the request): a.png" in str(vendor.requests[-1])
    history = Messages.from_json(run.messages.to_json())
    vendor.run(Reply("Nice."), history=history, files={"b.png": PNG}, **options)
    assert [data for _, data in images_in(vendor.requests[-1])] == [JPEG, PNG]
    assert len(vendor.server.refusals) == 1


@only("openai")
def test_an_older_image_can_be_refused_too_and_other_errors_still_come(vendor):
    history = [Message("user", "See", images={"a.png": DAMAGED}), Message.assistant("Yes")]
    options = {"model": vendor.model(accepts_images=True), "files": {"b.png": PNG}}
    assert vendor.run(Reply("Hm."), history=history, **options).output == "Hm."
    with pytest.raises(ModelError, match="wrong"):
        vendor.run(*[Failure(400, "wrong")] * 2, **options)
    with pytest.raises(ModelError, match="busy"):
        vendor.run(Failure(429, "busy"), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "png"},
        {"kind": "gif"},
        {"kind": "jpeg", "progressive": True, "comment": "x" * 999},
        {"kind": "webp"},
        {"kind": "webp", "lossless": True},
        {"kind": "webp", "xmp": b"x"},
    ],
)
def test_the_size_of_each_type_is_read(options):
    sizes = {"fits.png": (8000, 1), "wide.png": (8001, 1), "tall.png": (1, 8001)}
    files = {name: picture(size=size, **options) for name, size in sizes.items()}
    agent = scripted("done")
    run = Executor().run_sync(agent, "go", files=files)
    assert shown(agent.model) == ["fits.png"]
    assert "pixels a side): wide.png, tall.png]" in run.messages[0].content


def test_what_no_provider_takes_is_named_and_not_stored():
    moving = picture("gif", save_all=True, append_images=[Image.new("L", (30, 20), 99)], loop=0)
    bad = {"a.svg": b"<svg/>", "b.png": PNG[:30], "c.jpg": JPEG[:9], "d.gif": moving, "e.png": b""}
    files = bad | {"big.png": PNG + bytes(4 << 20)} | {f"{n}.png": PNG for n in range(11)}
    run = Executor().run_sync(scripted(ToolCall("draw"), "done", tools=[draws(files)]), "go")
    result = run.messages[2]
    assert [*result.images] == [f"{n}.png" for n in range(10)]
    for names in (", ".join(bad), "big.png", "10.png"):
        assert f"): {names}]" in result.content
    assert run.files == files


@only("anthropic")
def test_a_long_conversation_sends_the_newest_images_and_no_thinking_that_would_be_refused(vendor):
    model, history = vendor.model("claude-opus-5"), []
    for turn in range(9):
        files = {f"{n}.png": picture(shade=turn * 4 + n) for n in range(4)}
        run = vendor.run(Reply("Yes", thinks=True), model=model, history=history, files=files)
        history = run.messages
    counts = [len(images_in(request)) for request in vendor.requests]
    assert counts == [4, 8, 12, 16, 20, 8, 12, 16, 20]
    assert images_in(vendor.requests[-1])[-1][1] == files["3.png"]
    assert "sealed:" in str(vendor.requests[-1]) and not vendor.server.refusals


def test_a_request_holds_a_bounded_number_of_bytes():
    history = [Message("user", "See", images={f"{n}.png": PNG + bytes(3 << 20)}) for n in range(6)]
    Executor().run_sync(agent := scripted("done"), "go", history=history)
    assert shown(agent.model) == ["4.png", "5.png"]


@pytest.mark.parametrize(
    ("accepts", "window", "expected"), [(True, 4000, 2), (True, 1000, 0), (False, 1000, 0)]
)
def test_condensing_counts_the_images_that_are_sent(accepts, window, expected):
    chart, model = picture(size=(1000, 1000)), ScriptedModel("done", accepts_images=accepts)
    turn = [Message("user", "See", images={"old.png": chart}), Message.assistant("Yes")]
    Executor().with_interceptors(Condense("truncate")).run_sync(
        Agent("a", model, context_window=window), "go", history=turn * 4, files={"new.png": chart}
    )
    assert len(shown(model)) == expected
    assert "new.png" in model.requests[0].messages[-1].content
    assert accepts or len(model.requests[0].messages) == 9


def test_the_cache_tells_images_apart():
    executor, agent = Executor().with_interceptors(Cache()), scripted("one", "two")
    prompts = [Message("user", "See", images={"a.png": picture(shade=n)}) for n in (1, 2, 1)]
    assert [executor.run_sync(agent, each).output for each in prompts] == ["one", "two", "one"]
