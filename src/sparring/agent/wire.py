"""The chat completions format, with the ways in which vLLM, SGLang and llama.cpp depart from it."""

import json
import math
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from sparring.agent.model import Reply, Tokens
from sparring.config import Endpoint
from sparring.records import Message, ToolCall, Usage

_CHARS_A_TOKEN = 4


class _Function(BaseModel):
    name: str | None = None
    arguments: Any = None


class _Call(BaseModel):
    id: str | None = None
    function: _Function = _Function()


class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


class _Token(BaseModel):
    id: int | None = None  # llama.cpp
    logprob: float | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    token_ids: list[int] | None = None  # vLLM
    response_token_ids: list[int] | None = None  # SGLang
    prompt_token_ids: list[int] | None = None  # SGLang


class _Details(BaseModel):
    cached_tokens: NonNegativeInt | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _Details | None = None


class Completion(BaseModel):
    choices: list[_Choice]
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None  # vLLM

    @classmethod
    def read(cls, body: bytes) -> Completion:
        """Raises `ValueError` unless the body holds a finished turn."""
        try:
            data = json.loads(body.decode(errors="replace"))
            if b"\\ud" in body or b"\\uD" in body:  # Half of a surrogate pair could be neither stored nor sent back.
                data = json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
        except RecursionError as error:
            raise ValueError("it is nested too deeply") from error
        found = cls.model_validate(data)
        if not found.choices or found.choices[0].finish_reason in ("abort", "error"):
            raise ValueError("the server gave up on the request")
        return found

    @property
    def reasoning_field(self) -> str | None:
        message = self.choices[0].message
        return "reasoning_content" if message.reasoning_content else "reasoning" if message.reasoning else None

    def reply(self, asked: Sequence[Message], prices: Endpoint, seconds: float) -> Reply:
        choice = self.choices[0]
        said = choice.message
        calls: dict[str, ToolCall] = {}
        for number, call in enumerate(said.tool_calls or ()):
            given = call.function.arguments
            arguments = given if isinstance(given, str) else json.dumps({} if given is None else given)
            key = call.id if call.id and call.id not in calls else f"call_{len(asked)}_{number}"
            calls[key] = ToolCall(id=key, name=call.function.name or "unnamed", arguments=arguments)
        content = "".join(part.text for part in said.content) if isinstance(said.content, list) else said.content
        message = Message(
            role="assistant",
            content=content or said.refusal or "",
            reasoning=said.reasoning_content or said.reasoning or "",
            tool_calls=list(calls.values()),
        )
        usage = self._usage(asked, message, prices)
        return Reply(message, usage, seconds, choice.finish_reason == "length", self._tokens())

    def _usage(self, asked: Sequence[Message], answer: Message, prices: Endpoint) -> Usage:
        """Where the server counts nothing, an estimate keeps the budgets working."""
        told = self.usage or _Usage()
        prompt = _estimate(asked) if told.prompt_tokens is None else told.prompt_tokens
        completion = _estimate([answer]) if told.completion_tokens is None else told.completion_tokens
        cached = min(prompt, (told.prompt_tokens_details or _Details()).cached_tokens or 0)
        cached_price = prices.input_price if prices.cached_price is None else prices.cached_price
        cost = ((prompt - cached) * prices.input_price + cached * cached_price + completion * prices.output_price) / 1e6
        return Usage(requests=1, prompt_tokens=prompt, cached_tokens=cached, completion_tokens=completion, cost=cost)

    def _tokens(self) -> Tokens | None:
        choice = self.choices[0]
        listed = (choice.logprobs.content if choice.logprobs else None) or []
        own_ids = [token.id for token in listed if token.id is not None]
        ids = choice.token_ids or choice.response_token_ids or (own_ids if len(own_ids) == len(listed) else [])
        logprobs = [token.logprob for token in listed if token.logprob is not None and math.isfinite(token.logprob)]
        prompt = self.prompt_token_ids or choice.prompt_token_ids
        return Tokens(prompt, ids, logprobs if len(logprobs) == len(listed) == len(ids) else None) if ids else None


def _estimate(messages: Sequence[Message]) -> int:
    chars = sum(len(m.content) + len(m.reasoning) + sum(len(c.arguments) for c in m.tool_calls) for m in messages)
    return 1 + chars // _CHARS_A_TOKEN


def encode(message: Message, reasoning_field: str | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.reasoning and reasoning_field:
        fields[reasoning_field] = message.reasoning
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": sendable(call.arguments)}}
            for call in message.tool_calls
        ]
    return fields


def sendable(arguments: str) -> str:
    """Servers parse earlier calls for their chat templates, and refuse the whole request over a malformed one."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except ValueError, RecursionError:
        return "{}"
