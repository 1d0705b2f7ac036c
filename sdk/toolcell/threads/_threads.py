"""The interceptor that saves conversations, and queries over the saved ones."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypedDict, Unpack

from .._agents.loop.pipeline import Next
from .._agents.types.core import Agent, ModelRequest, RunContext, run_services, run_state
from .._agents.types.errors import SaveError
from .._agents.types.languages import language_key
from .._agents.types.messages import Message, Messages
from .._agents.types.results import ModelReply, Run
from .._agents.types.runners import Runners
from .._agents.types.usage import EXTRA_USAGE, TokenUsage
from .._client.client import AnyClient
from .._interceptors.persist import Persist, saving
from .._shared.errors import InvalidArgumentError, NotFoundError
from .._shared.suggestions import unknown
from ..stores._names import check_name, escape
from ..stores._store import StoreLike, as_store
from ._collection import NAMESPACE, Collection, RunUsage, ThreadKey, parse_key
from ._sessions import ThreadSessions

_BUILT_IN = {"messages": Message, "usage": RunUsage}
_FIELDS = ("agent", "user", "thread", "kind")


class Where(TypedDict, total=False):
    """A field that is left out matches anything. None matches runs that were given none."""

    agent: Agent | str
    user: str | None
    thread: str | None
    kind: str


def _name(field: str, value: object) -> str | None:
    if value is None and field in ("user", "thread"):
        return None
    return value.name if isinstance(value, Agent) else check_name(field, value)


def _pattern(where: Mapping[str, object]) -> str:
    for field in where:
        if field not in _FIELDS:
            raise InvalidArgumentError(unknown("keyword", field, _FIELDS))
    return "/".join(escape(_name(each, where[each])) if each in where else "*" for each in _FIELDS)


def _types(agent: object) -> dict[str, Any]:
    return {**(agent.collections if isinstance(agent, Agent) else {}), **_BUILT_IN}


async def _save_usage(
    context: RunContext, runs: Collection[RunUsage], spent: defaultdict[str, TokenUsage]
) -> None:
    for model, usage in run_state(context).slots.get(EXTRA_USAGE, ()):
        spent[model] += usage
    if spent:
        now = datetime.now(UTC)
        with saving(context, "usage"):
            await runs.add(*(RunUsage(context.id, *each, now) for each in spent.items()))


class Threads(Persist):
    """Saves the messages and usage of each run by agent, user and thread, and loads the messages
    for the next. A sub-agent's messages are not kept: its answer is in its parent's.

    `reread` loads them again before each step, for threads with several writers.
    `each_step=False` saves only when the run ends, however it ends.

    Deleting a thread deletes its interpreter's sessions, through `client` or else that of the last
    run. With neither, they expire.
    """

    def __init__(
        self,
        store: StoreLike,
        *,
        reread: bool = False,
        each_step: bool = True,
        client: AnyClient | None = None,
    ) -> None:
        super().__init__(reread=reread, each_step=each_step)
        self.store = as_store(store)
        self._has_client = client is not None
        self._sessions = ThreadSessions(self.store, Runners(client, {}) if client else None)

    def collection(
        self,
        of: RunContext | Agent | str,
        kind: str = "messages",
        *,
        user: str | None = None,
        thread: str | None = None,
    ) -> Collection[Any]:
        """One of the lists of a run's thread, or of an agent's with that user and thread."""
        if isinstance(of, RunContext):
            return self.collection(of.agent, kind, user=user or of.user, thread=thread or of.thread)
        name, types = of.name if isinstance(of, Agent) else check_name("agent", of), _types(of)
        if kind not in types:
            raise NotFoundError(
                f'agent "{name}": {unknown("collection", kind, types)} '
                "Others come from an Agent that declares them in `collections`."
            )
        key = ThreadKey(name, _name("user", user), _name("thread", thread), kind)
        return Collection(self.store, key, types[kind], self._sessions)

    async def session_name(
        self,
        of: RunContext | Agent | str,
        *,
        user: str | None = None,
        thread: str | None = None,
        language: str = "",
        tool: str = "",
    ) -> str | None:
        """The name of a thread's session, for `client.session(name=...)`, or None if it has none.

        If it has several, `language` and the interpreter's name, `tool`, choose among them.
        """
        key = self.collection(of, user=user, thread=thread).key
        names = {
            (each.tool, each.language): each.name
            for each in await self._sessions.entries(str(key))
            if tool in ("", each.tool) and (not language or language_key(language) == each.language)
        }
        if len(names) > 1:
            listed = ", ".join(f"{name} in {language}" for name, language in names)
            raise InvalidArgumentError(
                f"this thread has several sessions: {listed}. Choose with `language` or `tool`."
            )
        return next(iter(names.values()), None)

    async def __name_session__(
        self, context: RunContext, tool: str, language: str, grants: list[list[str]]
    ) -> str:
        """For `CodeInterpreter`, which is in a lower layer and finds this by its name."""
        return await self._sessions.name(str(self.collection(context).key), tool, language, grants)

    async def keys(self, **where: Unpack[Where]) -> list[ThreadKey]:
        return [parse_key(key) for key in await self.store.keys(NAMESPACE, _pattern(where))]

    async def count(self, **where: Unpack[Where]) -> int:
        """How many keys match."""
        return len(await self.keys(**where))

    async def each(self, **where: Unpack[Where]) -> AsyncIterator[Collection[Any]]:
        """An agent's own collections give plain JSON, unless `agent` is the Agent itself."""
        types = _types(where.get("agent"))
        for key in await self.keys(**where):
            yield Collection(self.store, key, types.get(key.kind, Any), self._sessions)

    async def clear(self, **where: Unpack[Where]) -> int:
        """Empty what matches, and keep its keys. Return how many there were."""
        keys = await self._end_threads(where)
        for key in keys:
            await Collection(self.store, key, Any).save([])
        return len(keys)

    async def remove(self, **where: Unpack[Where]) -> int:
        """Delete the matching lists, and return how many there were."""
        keys = await self._end_threads(where)
        return sum([await self.store.delete(NAMESPACE, str(key)) for key in keys])

    async def clean(self, older_than: timedelta) -> int:
        """Delete the lists that have not been written to for that long."""
        # A thread whose first run is under way has a session, and no messages yet.
        stored = {*await self.store.keys(NAMESPACE)} & {*await self._sessions.keys()}
        try:
            return await self.store.clean(NAMESPACE, older_than=older_than)
        finally:
            for key in stored and stored - {*await self.store.keys(NAMESPACE)}:
                await self._sessions.forget(key)

    async def usage(
        self, by: Literal["agent", "user", "model"], **where: Unpack[Where]
    ) -> dict[str | None, TokenUsage]:
        """Totals over the runs that match."""
        if by not in (groups := ("agent", "user", "model")):
            raise InvalidArgumentError(unknown("total by", str(by), groups))
        totals: defaultdict[str | None, TokenUsage] = defaultdict(TokenUsage)
        where["kind"] = "usage"
        async for runs in self.each(**where):
            for run in await runs.all():
                totals[run.model if by == "model" else getattr(runs.key, by)] += run.usage
        return dict(totals)

    async def _end_threads(self, where: Where) -> list[ThreadKey]:
        """Delete the sessions of the threads that match, and return the keys that do."""
        if not where:
            raise InvalidArgumentError(
                "no threads were selected. Give at least one of agent, user, thread and kind."
            )
        for key in await self._sessions.keys(_pattern(where)):
            await self._sessions.forget(key)
        return await self.keys(**where)

    async def load(self, context: RunContext) -> Sequence[Message]:
        return () if run_state(context).delegated else await self.collection(context).all()

    async def save(self, context: RunContext, messages: Messages) -> None:
        if run_state(context).delegated:
            return
        # `Persist` never passes these messages again, so finish the write even if the run is
        # cancelled.
        adding = asyncio.create_task(self.collection(context).add(*messages))
        try:
            await asyncio.shield(adding)
        finally:
            await adding

    async def run(self, context: RunContext, next: Next[RunContext, Run[Any]]) -> Run[Any]:
        if context.user is None and context.thread is None and not run_state(context).delegated:
            raise InvalidArgumentError(
                f'this executor keeps threads, so a run of agent "{context.agent.name}" needs '
                "user= or thread=. With neither, all callers would share one conversation."
            )
        if not run_state(context).delegated:
            # Fail now if the prompt cannot be stored, and not at the first save, after tools have
            # run.
            Messages(context.messages[:1]).to_json()
        if not self._has_client and run_services(context).runners.has_client:
            self._sessions.runners = run_services(context).runners
        runs = self.collection(context, "usage")
        spent = context.scratch[self, "usage"] = defaultdict[str, TokenUsage](TokenUsage)
        try:
            run = await super().run(context, next)
        except BaseException:
            try:
                await _save_usage(context, runs, spent)
            except SaveError as error:  # Why the run failed matters more.
                logging.getLogger("toolcell.threads").warning("%s", error)
            raise
        await _save_usage(context, runs, spent)
        return run

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        reply = await next(request)
        request.context.scratch[self, "usage"][reply.model] += reply.usage
        return reply
