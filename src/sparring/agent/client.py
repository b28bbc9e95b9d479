"""A model behind any server that speaks OpenAI's chat completions."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx2
import openai

from sparring.agent.connection import Connection, is_context_full
from sparring.agent.model import ContextFull, ModelError, Reply, ToolSchema
from sparring.agent.wire import Completion, encode
from sparring.config import Player
from sparring.errors import InputError
from sparring.records import Message

_BLAMES_THE_REPLY = re.compile(r"(for|in) the completion|max_(completion_|new_)?tokens")
_PROBE_TOKENS = 16


class ChatModel(Connection):
    """Implements `Model`."""

    def __init__(self, settings: Player) -> None:
        super().__init__(settings)
        # What this server is found not to accept is dropped or renamed, once for all episodes.
        self._optional: dict[str, Any] = {"logprobs": True, "return_token_ids": True} if settings.token_ids else {}
        self._optional |= {"temperature": settings.temperature, "top_p": settings.top_p}
        self._length_field = "max_tokens"
        self._reasoning_field: str | None = None

    async def check(self, tools: Sequence[ToolSchema]) -> None:
        """Ask for a few tokens, to learn of a wrong URL, key, name or setting before any work is done.

        The list of models would not do: servers show it to anyone, and answer to names that are not on it.
        """
        try:
            body = (await self._post([Message(role="user", content="Say OK.")], tools, _PROBE_TOKENS, 1)).content
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, (httpx2.ConnectError, httpx2.ConnectTimeout)):
                raise await self._explained(error) from None
        except openai.APIStatusError as error:
            problem, is_busy = await self._explained(error), error.status_code in (408, 409, 429)
            if isinstance(problem, InputError):
                raise problem from None
            # A busy or failing server may recover, and a model that thinks needs more tokens than these.
            if not (is_busy or error.status_code >= 500 or "output limit" in error.response.text):
                raise InputError(
                    f"{problem} Change its settings under [model] in sparring.toml. "
                    "For a server without tool calls, give --tool-format text."
                ) from None
        else:
            if body.lstrip().startswith(b"<"):
                raise InputError(f"{self._where} answers with a web page. An API's URL usually ends in /v1.")

    async def complete(self, messages: Sequence[Message], tools: Sequence[ToolSchema], max_tokens: int) -> Reply:
        retries = self._settings.retries
        async with self._slots:
            for attempt in range(retries + 1):
                await asyncio.sleep(min(attempt, 8) / 2)
                try:
                    response = await self._post(messages, tools, max_tokens, retries)
                except (openai.APIConnectionError, openai.APIStatusError) as error:
                    if isinstance(error, openai.APIStatusError) and is_context_full(error):
                        raise ContextFull(self._quoted(error.response.text)) from None
                    raise await self._explained(error) from None
                with suppress(ValueError):
                    completion = Completion.read(response.content)
                    self._reasoning_field = completion.reasoning_field or self._reasoning_field
                    return completion.reply(messages, self._settings, response.elapsed.total_seconds())
        raise ModelError(f"{self._where} keeps answering with no finished completion: {self._quoted(response.text)}")

    async def _post(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema], max_tokens: int | None, retries: int
    ) -> httpx2.Response:
        fixed: dict[str, Any] = {"model": self.name, "messages": [encode(m, self._reasoning_field) for m in messages]}
        fixed |= {"tools": [{"type": "function", "function": tool} for tool in tools]} if tools else {}
        while True:
            length = {self._length_field: max_tokens} if max_tokens else {}
            body = self._optional | length | self._settings.extra_body | fixed
            try:
                # `chat.completions.create` walks the whole conversation to check its types, at every turn.
                return await self._client.post(
                    "/chat/completions", body=body, cast_to=httpx2.Response, options={"max_retries": retries}
                )
            except openai.APIStatusError as error:
                if is_context_full(error):
                    # The prompt may still fit, if the reply is left whatever room there is.
                    if not (max_tokens and _BLAMES_THE_REPLY.search(error.response.text)):
                        raise
                    max_tokens = None
                elif error.status_code not in (400, 403, 422) or not self._adapt(body, error.response.text):
                    raise

    def _adapt(self, sent: dict[str, Any], complaint: str) -> bool:
        """Stop sending what the server complains of, unless the user asked for it. Says whether that is a change."""
        asked = {*self._settings.model_fields_set, *self._settings.extra_body}
        if "max_tokens" in sent.keys() - self._settings.extra_body.keys() and "max_completion_tokens" in complaint:
            self._length_field = "max_completion_tokens"
            return True
        optional = ("logprobs", "return_token_ids", "temperature", "top_p")
        refused = [name for name in optional if name in sent and name in complaint and name not in asked]
        self._optional = {name: value for name, value in self._optional.items() if name not in refused}
        return bool(refused)
