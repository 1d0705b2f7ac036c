"""The calls that the soak sends, each with the reply that it must get."""

import asyncio
import contextlib
import json

from toolcell import (
    DeadlineExceededError,
    ErrorInfo,
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    Result,
    Status,
    ToolcellError,
    UnavailableError,
)

from .ledger import Call
from .loads import LOADS, Loads
from .programs import LANGUAGES
from .replies import error, reply_to, result

_SCHEMA = {"type": "object", "required": ["token", "act"]}
_HTTP_ERRORS = {"unavailable": UnavailableError, "failed_precondition": FailedPreconditionError}
_BATCH, _STEPS = 10, 40

# In each 1,000 turns of its sort. Those that cost a cell are rare, as a start is worth 50 calls.
WORK = {"execute": 380, "script": 150, "call": 250, "files": 100, "stream": 70, "ask": 30}
WORK |= {"batch": 15, "session": 3, "register": 2, "http": 100, "limits": 50} | LOADS
MISCHIEF = {"raise": 300, "exit": 150, "crash": 100, "logs": 100, "bad_input": 280}
MISCHIEF |= {"sleep": 10, "spin": 10, "memory": 10, "fork": 10, "cancel": 20, "deadline": 10}

# The quickest languages get more of the calls.
_SHARES = dict.fromkeys(LANGUAGES, 1) | {"python": 4, "lua": 3}

_LIMITS = {"sleep": Limits(timeout=0.2), "spin": Limits(cpu=0.05), "logs": Limits(logs="16KiB")}


def _expectation(act, language, token):
    def worked(result):
        logged = "" if language == "shell" else f"{token}\n"
        files = {"out.txt": token.encode()} if act == "files" else {}
        return (result.value, result.stdout, result.files) == (token, logged, files)

    status, holds = {
        "raise": ("error", lambda result: token in result.error.message),
        "exit": ("error", lambda result: result.exit_code == 3 and token in result.stdout),
        "crash": ("crashed", lambda result: token in result.stdout),
        "sleep": ("timeout", bool),
        "spin": ("cpu_limit", bool),
        "memory": ("memory_limit", bool),
        "fork": ("error", lambda result: result.error.type == "BlockingIOError"),
        "logs": ("ok", lambda result: worked(result) and "bytes cut" in result.stderr),
    }.get(act, ("ok", worked))
    return result(status, holds)


class Traffic:
    def __init__(self, clients, ledger, random, patience):
        """A turn that outlasts `patience` has hung."""
        self._clients, self._loads = clients, Loads(clients, ledger, self._new)
        self._ledger, self._random, self._patience = ledger, random, patience
        self._contained = set()
        # So that even a short run has every kind of turn.
        self._untried = {False: list(WORK), True: list(MISCHIEF)}
        self.engine_is_up = True

    @property
    def _client(self):
        return self._clients.any()

    async def prepare(self):
        runtimes = await self._client.list_runtimes()
        self._contained = {each.name for each in runtimes if each.backend == "docker"}
        for name, language in LANGUAGES.items():
            await self._client.register_tool(
                f"soak_{name}", name, language.tool, description=name, input_schema=_SCHEMA
            )

    async def roll_call(self):
        for language in LANGUAGES:
            await self._in_time("call", language)

    async def send_until(self, calls):
        ledger, random = self._ledger, self._random
        while ledger.calls < calls:
            misbehave = ledger.misbehaving * 10 < ledger.calls
            weights, untried = MISCHIEF if misbehave else WORK, self._untried[misbehave]
            kind = untried.pop() if untried else random.choices([*weights], weights.values())[0]
            act = "sleep" if kind in ("cancel", "deadline") else kind
            able = [name for name, language in LANGUAGES.items() if act not in language.lacks]
            able = ["python"] if kind in LOADS else able
            # Refusals are quick, and would otherwise use up the run while the engine is away.
            if not self.engine_is_up and random.random() < 0.9:
                able = [name for name in able if name not in self._contained]
            await self._in_time(kind, random.choices(able, [_SHARES[n] for n in able])[0])

    async def _in_time(self, kind, language):
        call = self._new(kind, language)
        try:
            async with asyncio.timeout(self._patience):
                turn = getattr(self._loads, kind, None) or getattr(self, f"_{kind}", self._execute)
                await turn(call)
        except TimeoutError:
            self._ledger.breach("hang", f"{call} had no reply after {self._patience} s")
            self._ledger.count(call, "hung")

    def _new(self, kind, language):
        token = self._ledger.token()
        return Call(kind, language, token, kind in MISCHIEF, language in self._contained)

    def _start(self, call, act, client=None, **options):
        source, input = LANGUAGES[call.language].tool, {"token": call.token, "act": act}
        return (client or self._client).execute(call.language, source, input, **options)

    def _judge(self, call, reply):
        return self._ledger.judge(call, reply, _expectation(call.kind, call.language, call.token))

    async def _execute(self, call):
        options = {
            "limits": _LIMITS.get(call.kind),
            "files": {"in.txt": call.token} if call.kind == "files" else None,
            "tools": {"mirror": lambda token: token} if call.kind == "ask" else (),
        }
        self._judge(call, await reply_to(self._start(call, call.kind, **options)))

    async def _limits(self, call):
        limits = Limits(
            memory=self._random.randint(100, 400) << 20, processes=self._random.randint(30, 60)
        )
        self._judge(call, await reply_to(self._start(call, "", limits=limits)))

    async def _http(self, call):
        body = {"input": {"token": call.token, "act": ""}}
        said = (
            await self._clients.http.post(f"/v1/tools/soak_{call.language}/call", json=body)
        ).json()
        failure = said.get("error") or {}
        if "status" in said:
            problem = failure and ErrorInfo(type=failure["type"], message=failure["message"])
            reply = Result(
                status=Status(said["status"]),
                text=json.dumps(said.get("value")),
                stdout=said["stdout"],
                error=problem or None,
            )
        else:
            reply = _HTTP_ERRORS.get(failure["code"], ToolcellError)(failure["message"])
        self._judge(call, reply)

    async def _script(self, call):
        line = f"{call.token}\n"
        reply = await reply_to(
            self._client.run(call.language, LANGUAGES[call.language].script, line)
        )
        self._ledger.judge(call, reply, result("ok", lambda result: result.stdout == line))

    async def _call(self, call, name=None):
        input = {"token": call.token, "act": ""}
        reply = await reply_to(self._client.call(name or f"soak_{call.language}", input))
        self._judge(call, reply)

    async def _register(self, call):
        # Not the token itself, since the error for an unknown tool may suggest this name.
        name, source = f"passing_{call.token.strip('kt')}", LANGUAGES[call.language].tool
        made = await reply_to(self._client.register_tool(name, call.language, source))
        if isinstance(made, ToolcellError):
            self._judge(call, made)
        else:
            await self._call(call, name)
            await self._client.delete_tool(name)

    async def _stream(self, call):
        logs = []
        reply = await reply_to(self._start(call, "", on_log=lambda _, text: logs.append(text)))
        if self._judge(call, reply) and "".join(logs) != reply.stdout:
            self._ledger.breach("wrong reply", f"{call} had the live logs {logs}")

    async def _batch(self, first):
        calls = [first, *(self._new("batch", first.language) for _ in range(_BATCH - 1))]
        inputs = [{"token": call.token, "act": ""} for call in calls]
        replies = await reply_to(self._client.call_batch(f"soak_{first.language}", inputs))
        if isinstance(replies, ToolcellError):
            calls, replies = [first], [replies]
        for call, reply in zip(calls, replies, strict=True):
            self._judge(call, reply)

    async def _session(self, call):
        language = LANGUAGES[call.language]
        # A `with` block would raise a failure to open, where the first step returns it here.
        session = self._client.session(call.language)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(session.close)
            reply = await reply_to(session.run(language.first_step.replace("TOKEN", call.token)))
            going = self._ledger.judge(call, reply, result("ok", bool))
            # Each step in TypeScript is a compilation.
            for _ in range(2 if call.language == "typescript" else _STEPS):
                if not going:
                    break
                kept, call = call.token, self._new("session", call.language)
                reply = await reply_to(session.run(language.step.replace("TOKEN", call.token)))
                expected = result("ok", lambda result, kept=kept: result.value == kept)
                going = self._ledger.judge(call, reply, expected, [kept])

    async def _bad_input(self, call):
        client, token = self._client, call.token
        send, expected = self._random.choice(
            [
                (lambda: client.call(token), error(NotFoundError, token)),
                (lambda: client.run(token, ""), error(NotFoundError, token)),
                (
                    lambda: self._start(call, "", files={f"../{token}": ""}),
                    error(InvalidArgumentError, token),
                ),
                (
                    lambda: client.call(f"soak_{call.language}", {"token": token}),
                    result("invalid_input", lambda result: "act" in result.error.message),
                ),
            ]
        )
        self._ledger.judge(call, await reply_to(send()), expected)

    async def _cancel(self, call):
        """At any point from before the request has left to when the tool is running."""
        options = self._random.choice([{}, {"on_log": lambda *_: None}])
        pending = asyncio.create_task(reply_to(self._start(call, "sleep", **options)))
        await asyncio.sleep(self._random.choice([0, 0.001, 0.005, 0.02, 0.2]))
        if pending.cancel():
            await asyncio.wait([pending])
            self._ledger.count(call, "cancelled by its caller")
        else:
            self._ledger.judge(call, pending.result(), lambda _: False)

    async def _deadline(self, call):
        reply = await reply_to(self._start(call, "sleep", self._clients.hasty))
        self._ledger.judge(call, reply, error(DeadlineExceededError))
