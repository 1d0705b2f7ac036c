import asyncio
import threading
from dataclasses import dataclass
from datetime import date, timedelta

import pydantic
import pytest
from scripting import is_paired, scripted

from toolcell import (
    Agent,
    Executor,
    FailedPreconditionError,
    InvalidArgumentError,
    Message,
    ModelError,
    NotFoundError,
    PausedRun,
    RunContext,
    SaveError,
    ScriptedModel,
    TokenUsage,
    ToolCall,
    UnavailableError,
    tool,
)
from toolcell.interceptors import InjectModel
from toolcell.stores import DamagedRecordError, Store
from toolcell.threads import ThreadKey, Threads


def keeping(threads, **options):
    return Executor(**options).with_interceptors(threads)


def texts(messages):
    return [message.content for message in messages]


def seen(agent):
    return texts(agent.model.requests[-1].messages)


def ping() -> str:
    return "pong"


def test_a_conversation_goes_on_after_a_restart(url):
    question = Message.user("héllo \0", metadata={"sent": [1, 2.0]})
    signed = Message("assistant", "hi", provider_data={"anthropic": [{"signature": "x"}]})
    agent = scripted(ToolCall("ping"), signed, "again", "still", tools=[ping])
    first = keeping(Threads(url)).run_sync(agent, question, user="ann")
    restarted = keeping(Threads(url))
    second = restarted.run_sync(agent, "and?", user="ann")
    assert second.messages[:4] == first.messages
    assert [each.id for each in second.messages[:4]] == [each.id for each in first.messages]
    asyncio.run(restarted.run(agent, "more", user="ann"))
    assert seen(agent) == ["héllo \0", "", "pong", "hi", "and?", "again", "more"]


async def test_each_agent_user_and_thread_has_its_own():
    executor = keeping(threads := Threads(Store()))
    places = [("a", "b/c", "d"), ("a", "b", "c/d"), ("a/b", "c", "d"), ("a", "*", None)]
    places += [("a", None, "*"), ("a", "%2A", None), ("a", "None", "*")]
    for name, user, thread in places:
        run = await executor.run(scripted("hi", name=name), "go", user=user, thread=thread)
        assert len(run.messages) == 2
    assert {*await threads.keys(kind="messages")} == {ThreadKey(*p, "messages") for p in places}
    assert await threads.keys(user="*", kind="usage") == [ThreadKey("a", "*", None, "usage")]
    assert await threads.count(user=None, kind="usage") == 1


async def test_queries(store):
    executor = keeping(threads := Threads(store))
    for name, user in [("a", "ann"), ("a", "bob"), ("b", "ann")]:
        await executor.run(scripted("hi", name=name), f"{user} to {name}", user=user)
    assert (await threads.count(), await threads.count(agent="a", kind="messages")) == (6, 2)
    found = [
        (await each.read(0)).content async for each in threads.each(user="ann", kind="messages")
    ]
    assert found == ["ann to a", "ann to b"]

    assert await threads.clear(agent="a", user="ann", kind="messages") == 1
    assert await threads.count() == 6
    assert await threads.collection("a", user="ann").all() == []
    assert await threads.remove(user="ann") == 4
    assert {key.user for key in await threads.keys()} == {"bob"}
    assert await threads.collection("a", user="bob").count() == 2
    assert await threads.clean(timedelta(0)) == 2


async def test_mistakes_are_refused():
    threads = Threads(Store())
    for call, message in [
        (threads.remove(), "no threads were selected"),
        (threads.clear(usr="ann"), 'Did you mean "user"'),
        (threads.remove(user=""), "user must be text"),
        (threads.remove(agent=None), "agent must be text"),
        (threads.usage("day"), "agent, model, user"),
        (threads.collection("a").add("hello"), "Message objects"),
        (keeping(threads).run(scripted("hi"), "go"), "user= or thread="),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            await call


@pytest.mark.parametrize(("each_step", "expected"), [(True, 3), (False, 0)])
async def test_saving_after_each_step_or_at_the_end(each_step, expected):
    threads, counts = Threads(Store(), each_step=each_step), []
    stored = threads.collection("helper", thread="t")

    async def count_then_fail(_):
        counts.append(await stored.count())
        return ModelError("overloaded")

    agent = scripted(ToolCall("ping"), count_then_fail, tools=[ping])
    with pytest.raises(ModelError):
        await keeping(threads).run(agent, "go", thread="t")
    assert (counts, texts(await stored.all())) == ([expected], ["go", "", "pong"])
    assert (await threads.usage("agent"))["helper"].requests == 1


@pytest.mark.parametrize("reread", [True, False])
async def test_rereading_shows_what_another_writer_added(reread):
    threads = Threads(Store(), reread=reread)

    async def interrupt(context: RunContext):
        await threads.collection(context).add(Message.user("from elsewhere"))

    agent = scripted(ToolCall("interrupt"), "done", tools=[interrupt])
    await keeping(threads).run(agent, "go", thread="t")
    assert seen(agent).count("from elsewhere") == reread
    assert seen(agent).count("go") == 1
    assert await threads.collection(agent, thread="t").count() == 5


async def test_runs_at_once_lose_no_message(store):
    executor = keeping(threads := Threads(store))
    agents = [scripted(ToolCall("ping"), f"a{n}", tools=[ping]) for n in range(8)]
    runs = await asyncio.gather(*(executor.run(agent, "q", thread="t") for agent in agents))
    stored = await threads.collection("helper", thread="t").all()
    assert sorted(m.id for m in stored) == sorted(m.id for run in runs for m in run.new_messages)
    assert is_paired(stored)


async def test_a_cancelled_run_leaves_each_call_with_a_result():
    threads, started = Threads(Store()), asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    agent = scripted(ToolCall("hang"), tools=[hang])
    task = asyncio.create_task(keeping(threads).run(agent, "go", thread="t"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    stored = await threads.collection(agent, thread="t").all()
    assert [message.role for message in stored] == ["user", "assistant", "tool"]


async def test_a_run_that_is_cancelled_while_it_waits_for_the_store_is_saved():
    threads, free, answered = Threads(store := Store()), threading.Event(), asyncio.Event()
    others = []

    async def occupy_the_store(_):
        for n in range(20):
            others.append(asyncio.create_task(store.update("n", f"{n}", lambda _: free.wait())))
        await asyncio.sleep(0)
        answered.set()
        return "done"

    run = asyncio.create_task(keeping(threads).run(scripted(occupy_the_store), "go", thread="t"))
    await answered.wait()
    run.cancel()
    await asyncio.wait([run], timeout=0.1)
    free.set()
    await asyncio.wait([run, *others])
    assert run.cancelled()
    assert texts(await threads.collection("helper", thread="t").all()) == ["go", "done"]


async def test_a_paused_run_is_saved_and_counted_once(tmp_path):
    executor = keeping(threads := Threads(Store()), approvals=tmp_path)
    agent = scripted(ToolCall("ping"), "done", tools=[tool(ping, needs_approval=True)])
    paused = (await executor.run(agent, "go", user="ann")).paused
    run = await executor.run(agent, PausedRun.from_json(paused.approve().to_json()))
    assert texts(await threads.collection(agent, user="ann").all()) == ["go", "", "pong", "done"]
    assert await threads.usage("user") == {"ann": run.usage}


async def test_usage_totals_count_a_sub_agent_once():
    executor = keeping(threads := Threads(Store()))
    expert = Agent("expert", ScriptedModel("forty two", name="big"))
    ask = ToolCall("ask_agent", {"name": "expert", "question": "why?"})
    lead = Agent("lead", ScriptedModel(ask, "done", name="small"), sub_agents=[expert])
    ann = await executor.run(lead, "go", user="ann")
    overridden = executor.with_interceptors(InjectModel(ScriptedModel("hi", name="other")))
    bob = await overridden.run(lead, "go", user="bob")

    assert await threads.usage("user") == {"ann": ann.usage, "bob": bob.usage}
    by_model = await threads.usage("model")
    assert {name: each.requests for name, each in by_model.items()} == {
        "big": 1,
        "small": 2,
        "other": 1,
    }
    assert (await threads.usage("agent", user="ann"))["expert"] == TokenUsage(1, 2, 1)
    assert await threads.count(agent="expert", kind="messages") == 0


class Order(pydantic.BaseModel):
    item: str = pydantic.Field(alias="Item")
    due: date


@dataclass
class Visit:
    page: str


async def test_an_agent_has_typed_collections_of_its_own(store):
    threads = Threads(store)
    tea, jam = (Order(Item=item, due=date(2030, 1, 2)) for item in ("tea", "jam"))

    async def order(context: RunContext):
        await threads.collection(context, "orders").add(tea, {"Item": "jam", "due": "2030-01-02"})

    agent = scripted(ToolCall("order"), "ok", tools=[order], collections={"orders": Order})
    await keeping(threads).run(agent, "go", user="ann")
    orders = threads.collection(agent, "orders", user="ann")
    assert await orders.all() == [tea, jam]
    assert [await orders.read(), await orders.read(0), await orders.read(2)] == [jam, tea, None]
    assert await threads.collection(agent, "orders", user="bob").all() == []
    await orders.save([jam])
    assert [await each.all() async for each in threads.each(agent=agent, kind="orders")] == [[jam]]
    plain = [await each.read() async for each in threads.each(kind="orders")]
    assert plain == [{"Item": "jam", "due": "2030-01-02"}]


async def test_a_collection_holds_only_its_type():
    threads = Threads(Store())
    visits = threads.collection(scripted(collections={"log": Visit}), "log")
    for wrong in ["text", {"pge": "/"}, Visit(page=None)]:
        with pytest.raises(InvalidArgumentError, match="not a Visit"):
            await visits.add(Visit("/"), wrong)
    assert await visits.count() == 0
    await visits.add(Visit("/"))
    with pytest.raises(DamagedRecordError, match=r"item 0 of .* not a Order"):
        await threads.collection(scripted(collections={"log": Order}), "log").all()
    with pytest.raises(NotFoundError, match='Did you mean "log"'):
        threads.collection(scripted(collections={"log": Visit}), "logs")
    with pytest.raises(InvalidArgumentError, match="cannot be stored"):
        threads.collection(scripted(collections={"log": Store}), "log")
    with pytest.raises(InvalidArgumentError, match="Rename yours"):
        scripted(collections={"usage": int})


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"not": "a list"}, "not a list"),
        (["bare"], "has no version and value"),
        ([{"version": 1, "value": {"role": "robot"}}], "not a message"),
        ([{"version": 3, "value": {}}], "Upgrade toolcell"),
    ],
)
async def test_a_thread_that_cannot_be_read_stops_the_run_and_stays(stored, message):
    store, agent = Store(), scripted("hi")
    await store.save("toolcell.threads", "helper/ann//messages", stored)
    with pytest.raises(FailedPreconditionError, match=message):
        await keeping(Threads(store)).run(agent, "go", user="ann")
    assert agent.model.requests == []
    assert await store.load("toolcell.threads", "helper/ann//messages") == stored


def test_a_store_that_is_down_stops_the_run_before_the_model_is_asked(tmp_path):
    agent = scripted("hi")
    with pytest.raises(UnavailableError, match="is unavailable"):
        keeping(Threads(f"redis+unix://{tmp_path}/none")).run_sync(agent, "go", user="ann")
    assert agent.model.requests == []


@pytest.mark.parametrize(
    ("lost", "each_step", "saved"),
    [("messages", True, 3), ("messages", False, 4), ("usage", True, 4)],
)
async def test_a_save_that_fails_hands_over_the_messages(lost, each_step, saved):
    store = Store()

    async def pay() -> str:
        await store.save("toolcell.threads", f"helper/ann//{lost}", "not a list")
        return "paid"

    agent = scripted(ToolCall("pay"), "Done.", tools=[pay])
    with pytest.raises(SaveError, match=f"cannot save the {lost}.*not a list") as raised:
        await keeping(Threads(store, each_step=each_step)).run(agent, "go", user="ann")
    assert [each.content for each in raised.value.messages] == ["go", "", "paid", "Done."][:saved]
    assert isinstance(raised.value.__cause__, InvalidArgumentError)


async def test_usage_that_cannot_be_saved_does_not_hide_why_the_run_failed(caplog):
    store = Store()
    await store.save("toolcell.threads", "helper/ann//usage", "not a list")
    agent = scripted(ToolCall("absent"), ModelError("it is down"))
    with pytest.raises(ModelError, match="it is down"):
        await keeping(Threads(store)).run(agent, "go", user="ann")
    assert "cannot save the usage" in caplog.text


@pytest.mark.parametrize("user", ["ann", None])
async def test_a_delegated_run_that_is_resumed_stays_out_of_the_agents_own_thread(tmp_path, user):
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    payer = scripted(ToolCall("pay"), "Paid.", name="payer", tools=[pay])
    executor = keeping(threads := Threads(Store()), approvals=tmp_path)
    paused = (await executor.delegate(scripted(), payer, "Pay the rent.", user=user)).paused
    run = await executor.run(payer, PausedRun.from_json(paused.to_json()).approve())
    assert [each.content for each in run.messages] == ["Pay the rent.", "", "paid", "Paid."]
    assert await threads.keys(kind="messages") == []
    assert (await threads.usage(by="agent"))["payer"].requests == 2
