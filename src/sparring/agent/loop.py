"""The agent loop, the same for every role."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from sparring.agent.formats import FORMATS
from sparring.agent.lanes import Lane
from sparring.agent.model import ContextFull, Model, ModelError, extend
from sparring.agent.prompts import Prompts
from sparring.agent.tools import Action, Malformed, Tools
from sparring.config import Player
from sparring.errors import MachineError
from sparring.records import Conversation, Message, Segment, StopReason, ToolCall, Usage

type Review = Callable[[], Awaitable[str | None]]
"""Looks at submitted work, and returns an objection to send it back."""

_MOST_MALFORMED = 3
_LAST_TURNS = 5
_CUT = "Your reply was cut off at the length limit. Write less at a time. "


@dataclass(frozen=True)
class Agent:
    model: Model
    settings: Player = field(default_factory=Player)
    prompts: Prompts = field(default_factory=Prompts)

    async def converse(self, prompt: str, tools: Tools, lane: Lane, review: Review | None = None) -> Conversation:
        """Work in a sandbox until there is a reason to stop. A fault is one such reason, and is not raised."""
        loop, error = _Loop(self, prompt, tools, lane, review), ""
        try:
            stop = await loop.run()
        except MachineError as fault:
            stop, error = "model_error" if isinstance(fault, ModelError) else "sandbox_error", str(fault)
        return Conversation(
            stop=stop,
            error=error,
            turns=loop.turns,
            usage=loop.usage,
            seconds=loop.seconds,
            messages=loop.messages,
            segments=loop.segments,
        )


class _Loop:
    def __init__(self, agent: Agent, prompt: str, tools: Tools, lane: Lane, review: Review | None) -> None:
        self.model, self.budget, self.format = agent.model, agent.settings, FORMATS[agent.settings.tool_format]
        self.tools, self.lane, self.review = tools, lane, review
        self.offered = tools.schemas if self.format.is_native else ()
        system = agent.prompts.system(agent.settings, tools.schemas)
        self.messages = [Message(role="system", content=system), Message(role="user", content=prompt)]
        self.segments: list[Segment] = []
        self.turns, self.usage, self.seconds = 0, Usage(), 0.0
        self.malformed, self.is_submitted = 0, False

    async def run(self) -> StopReason:
        while not (stop := self._reason_to_stop()):
            most = min(self.budget.reply_tokens, self.budget.max_tokens - self.usage.completion_tokens)
            try:
                reply = await self.model.complete(self.messages, self.offered, most)
            except ContextFull as full:
                if not self.turns:  # The model has done nothing that it could be paid for.
                    raise ModelError(f"The first prompt is too long for {self.model.name}: {full}") from full
                return "context_full"
            self.turns += 1
            self.usage += reply.usage
            self.seconds += reply.seconds
            self.messages.append(reply.message)
            if reply.tokens:
                extend(self.segments, reply.tokens)

            self.malformed += 1  # Until one of the calls turns out to be sound.
            preface = _CUT if reply.is_cut else ""
            if results := [(call, await self._answer(call, preface)) for call in self.format.calls(reply.message)]:
                self.messages += self.format.answers(results)
            else:
                self.messages.append(Message(role="user", content=preface + self.format.reminder))
            if self.budget.max_turns - self.turns == _LAST_TURNS and not self.is_submitted:
                last = self.messages[-1]
                self.messages[-1] = last.model_copy(update={"content": f"{last.content}\n[{_LAST_TURNS} turns left]"})
        return stop

    def _reason_to_stop(self) -> StopReason | None:
        budget = self.budget
        reasons: dict[StopReason, bool] = {
            "submitted": self.is_submitted,
            "malformed_calls": self.malformed >= _MOST_MALFORMED,
            "turn_limit": self.turns >= budget.max_turns,
            "token_limit": self.usage.completion_tokens >= budget.max_tokens,
            "time_limit": self.seconds >= budget.max_seconds,
            "cost_limit": budget.max_cost is not None and self.usage.cost >= budget.max_cost,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    async def _answer(self, call: ToolCall, preface: str) -> str:
        try:
            action = Action.read(call, self.tools.schemas)
        except Malformed as problem:
            return f"Error: {preface}{problem}"
        self.malformed = 0
        left_s = self.budget.max_seconds - self.seconds
        if self.is_submitted or left_s <= 0:
            return "Not run: the episode is over."
        if action.tool == "submit":
            objection = await self.review() if self.review else None
            self.is_submitted = objection is None
            return objection or "Submitted."
        started = time.monotonic()
        answer = await self.lane.run(self.tools.use, action, min(self.budget.command_s, left_s))
        self.seconds += time.monotonic() - started
        return answer
