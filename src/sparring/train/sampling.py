"""A sampler takes ids and gives ids. This makes a `Model` of one."""

import time
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from sparring.agent.model import ContextFull, Reply, Tokens, ToolSchema
from sparring.config import Player
from sparring.records import Message, Role, Usage
from sparring.train.chat import Chat, Transcript


@dataclass(frozen=True)
class Request:
    role: Role
    prompt: list[int]
    max_tokens: int
    temperature: float
    top_p: float


class Sampler(Protocol):
    async def generate(self, request: Request) -> Tokens:
        """With log-probabilities at the request's temperature, and the oldest version that had a part in them."""

    async def publish(self, version: int) -> None:
        """Sample from the learner's present weights from now on."""

    async def close(self) -> None: ...


class Clock:
    """Books each moment to the first of `KINDS` that is going on. With none, all are waiting for sandboxes."""

    KINDS = ("updating", "sampling")

    def __init__(self) -> None:
        self._going, self._since = Counter[str](), time.monotonic()
        self._seconds = dict.fromkeys([*self.KINDS, "waiting"], 0.0)

    @contextmanager
    def during(self, kind: str) -> Iterator[None]:
        self._book(kind, 1)
        try:
            yield
        finally:
            self._book(kind, -1)

    def lap(self) -> dict[str, float]:
        self._book("waiting", 0)
        seconds, self._seconds = self._seconds, dict.fromkeys(self._seconds, 0.0)
        return seconds

    def _book(self, kind: str, change: int) -> None:
        now = time.monotonic()
        self._seconds[next((each for each in self.KINDS if self._going[each]), "waiting")] += now - self._since
        self._going[kind] += change
        self._since = now


class TokenModel:
    """Implements `Model` for one role."""

    sampler: Sampler
    """Set once the weights are loaded, which is after everything else has been checked."""

    def __init__(self, name: str, role: Role, settings: Player, chat: Chat, clock: Clock) -> None:
        self.name, self._role, self._settings = name, role, settings
        self._chat, self._clock = chat, clock
        self._transcripts: dict[int, Transcript] = {}
        """By the identity of a conversation's last reply."""

    async def complete(self, messages: Sequence[Message], tools: Sequence[ToolSchema], max_tokens: int) -> Reply:
        last = next((message for message in reversed(messages) if message.role == "assistant"), None)
        prompt = self._chat.prompt(messages, tools, self._transcripts.pop(id(last), None))
        if (room := self._chat.context - len(prompt.ids)) < 1:
            raise ContextFull(f"it has {len(prompt.ids)} tokens, and the context holds {self._chat.context}.")
        sampling = self._settings.temperature, self._settings.top_p
        with self._clock.during("sampling"):
            tokens = await self.sampler.generate(Request(self._role, prompt.ids, min(max_tokens, room), *sampling))
        message, after = self._chat.reply(prompt, tokens.generated, tools)
        self._transcripts[id(message)] = after
        weakref.finalize(message, self._transcripts.pop, id(message), None)
        usage = Usage(requests=1, prompt_tokens=len(prompt.ids), completion_tokens=len(tokens.generated))
        # No seconds are charged: a batch or an update that holds a reply up is not the policy's doing.
        return Reply(message, usage, 0, tokens.generated[-1] not in self._chat.stops, tokens)
