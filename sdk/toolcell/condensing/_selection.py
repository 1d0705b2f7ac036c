"""Chooses the messages to keep. A tool call and its results are kept or dropped together."""

from collections.abc import Iterable
from dataclasses import replace

from .._agents.types.images import image_tokens, without
from .._agents.types.messages import Message, Messages
from .._shared.errors import InvalidArgumentError
from .._shared.text_search import relevance
from ._tokens import Count, largest_that_fits, shortened, text_of, tokens_of


def _is_question(message: Message) -> bool:
    """Whether the user wrote this message, as opposed to a summary or a retry prompt."""
    ours = message.metadata.keys() & {"toolcell.summary", "toolcell.retry"}
    return message.role == "user" and not ours


class Selection:
    """Starts with what is always kept: system and developer messages, the last question, and the
    last group. These are truncated in the middle if they alone exceed the budget."""

    def __init__(self, messages: Messages, budget: int, count: Count) -> None:
        self._count = count
        self._groups: list[list[Message]] = []
        # For each group, the question that it follows.
        self._questions: list[int | None] = []
        question = None
        for message in messages:
            if message.role == "tool":
                self._groups[-1].append(message)
                continue
            question = len(self._groups) if _is_question(message) else question
            self._groups.append([message])
            self._questions.append(question)
        last = len(self._groups) - 1
        self._kept = {last, last if question is None else question} | {
            index
            for index, group in enumerate(self._groups)
            if group[0].role in ("system", "developer")
        }
        if tokens_of(self.kept, count) > budget:
            self._shorten(budget)
        self.tokens = tokens_of(self.kept, count)

    @property
    def kept(self) -> Messages:
        return Messages(each for index in sorted(self._kept) for each in self._groups[index])

    @property
    def dropped(self) -> Messages:
        groups = (group for index, group in enumerate(self._groups) if index not in self._kept)
        return Messages(each for group in groups for each in group)

    def _shorten(self, budget: int) -> None:
        def cut(messages: Iterable[Message], maximum: int) -> list[Message]:
            return [replace(each, content=shortened(each.content, maximum)) for each in messages]

        def fits(maximum: int) -> bool:
            return tokens_of(cut(self.kept, maximum), self._count) <= budget

        for index in sorted(self._kept):  # An image cannot be cut, so the oldest go whole.
            if sum(map(image_tokens, self.kept)) > budget // 2:
                group = self._groups[index]
                self._groups[index] = [without(each, each.images, "no room") for each in group]
        last = len(self._groups) - 1
        if not fits(0) and self._groups[last][0].tool_calls and len(self._kept) > 1:
            self._kept.remove(last)  # Its arguments are too long, and cannot be cut.
        if not fits(0):
            raise InvalidArgumentError(
                "there are too few tokens for even the last message. Raise max_tokens, or the "
                "agent's context_window."
            )
        maximum = largest_that_fits(max(len(each.content) for each in self.kept), fits)
        for index in self._kept:
            self._groups[index] = cut(self._groups[index], maximum)

    def _take(self, index: int, budget: int, *, with_question: bool = True) -> bool:
        question = self._questions[index] if with_question else None
        new = {index, index if question is None else question} - self._kept
        cost = sum(tokens_of(self._groups[each], self._count) for each in new)
        if self.tokens + cost > budget:
            return False
        self._kept |= new
        self.tokens += cost
        return True

    def take_newest(self, budget: int) -> None:
        for index in reversed(range(len(self._groups))):
            if not self._take(index, budget):
                break

    def take_last(self, messages: int, budget: int) -> None:
        """Keep the last messages without their questions, which the summary covers."""
        for index in reversed(range(len(self._groups))):
            if messages <= 0:
                break
            self._take(index, budget, with_question=False)
            messages -= len(self._groups[index])

    def take_relevant(self, task: str, budget: int) -> None:
        """Keep the groups most relevant to the task.

        An answer gains from its question's score, and ties go to the newest.
        """
        question = self._questions[-1]
        task = task or self._groups[-1 if question is None else question][0].content
        own = relevance(task, [" ".join(map(text_of, group)) for group in self._groups])
        scores = [
            score + (0 if asked is None else own[asked] / 2)
            for score, asked in zip(own, self._questions, strict=True)
        ]
        for index in sorted(range(len(scores)), key=lambda each: (-scores[each], -each)):
            self._take(index, budget)
