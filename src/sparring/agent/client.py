"""A model behind any server that speaks OpenAI's chat completions."""

import asyncio
import difflib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx2
import openai

from sparring.agent.model import ContextFull, ModelError, Reply, ToolSchema
from sparring.agent.wire import Completion, encode
from sparring.config import Player
from sparring.environment.index import without_credentials
from sparring.errors import InputError, some
from sparring.records import Message

_CONTEXT_FULL = re.compile(
    r"maximum (context|model) length|exceed_context_size|context[_ ](length|size|window).{0,20}exceeded"
    r"|(exceeds?|longer than) the .{0,20}context (size|length|window)|(prompt|input) is too long",
    re.I,
)
_BLAMES_THE_REPLY = re.compile(r"(for|in) the completion|max_(completion_|new_)?tokens")
_CONNECT_S = 10
_PROBE_TOKENS = 16


class ChatModel:
    """Implements `Model`. The `openai` package retries, with backoff or as long after as the server asks."""

    def __init__(self, settings: Player) -> None:
        assert settings.name
        self.name, self._settings = settings.name, settings
        url = _base_url(settings)
        self._where = without_credentials(url)
        self._key_source, self._key = _key(settings)
        self._client = openai.AsyncOpenAI(
            base_url=url,
            api_key=self._key or "none",
            max_retries=settings.retries,
            timeout=httpx2.Timeout(settings.timeout_s, connect=min(settings.timeout_s, _CONNECT_S)),
        )
        self._slots = asyncio.Semaphore(settings.requests)
        # What this server is found not to accept is dropped or renamed, once for all episodes.
        self._optional: dict[str, Any] = {"logprobs": True, "return_token_ids": True} if settings.token_ids else {}
        self._optional |= {"temperature": settings.temperature, "top_p": settings.top_p}
        self._length_field = "max_tokens"
        self._reasoning_field: str | None = None

    async def close(self) -> None:
        await self._client.close()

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
                    if isinstance(error, openai.APIStatusError) and _is_context_full(error):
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
                if _is_context_full(error):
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

    async def _explained(self, error: openai.APIConnectionError | openai.APIStatusError) -> InputError | ModelError:
        if isinstance(error, openai.APITimeoutError) and not isinstance(error.__cause__, httpx2.ConnectTimeout):
            return ModelError(
                f"{self._where} did not answer within {self._settings.timeout_s:g} s. "
                "Raise `timeout_s` or lower `requests` under [model] in sparring.toml."
            )
        if isinstance(error, openai.APIConnectionError):
            return ModelError(
                f"Cannot reach a model at {self._where}: {self._quoted(str(error.__cause__ or error))} "
                "Start the server, or correct OPENAI_BASE_URL or `base_url` in sparring.toml."
            )
        status, said = error.status_code, self._quoted(error.response.text)
        if status in (401, 403):
            fix = f"Correct {self._key_source}" if self._key else f"Give it a key with {self._key_source}"
            return InputError(f"{self._where} refuses the key ({status}): {said} {fix}.")
        if status in (404, 405) or (status == 400 and re.search(r"(?i)model_not_found|(invalid|unknown) model", said)):
            if (names := await self._served()) and self.name not in names:
                names = difflib.get_close_matches(self.name, names, len(names), 0)
                return InputError(f"{self._where} has no model named {self.name!r}. It serves {some(names)}.")
            return InputError(
                f"{self._where} does not know the model {self.name!r}, or is no chat API ({status}): {said} "
                "Check the name, and the URL, which usually ends in /v1."
            )
        return ModelError(f"{self._where} answered {status} for {self.name}: {said}")

    async def _served(self) -> list[str]:
        try:
            response = await self._client.get("/models", cast_to=httpx2.Response, options={"max_retries": 0})
            return [str(model["id"]) for model in response.json()["data"]]
        except openai.OpenAIError, ValueError, LookupError, TypeError:
            return []

    def _quoted(self, text: str) -> str:
        """A server's words, which may repeat the key."""
        text = " ".join(without_credentials(text.replace(self._key, "[key]") if self._key else text).split())
        return text[:400].removesuffix(".") + "."


def _is_context_full(error: openai.APIStatusError) -> bool:
    return error.status_code == 413 or bool(error.status_code != 429 and _CONTEXT_FULL.search(error.response.text))


def _base_url(settings: Player) -> str:
    """There is no default: a repository's code goes only where its owner has said."""
    url = (settings.base_url or os.environ.get("OPENAI_BASE_URL") or "").strip()
    if not url:
        raise InputError(
            "No model server is set. Set OPENAI_BASE_URL, for example to http://localhost:8000/v1 "
            "or https://api.openai.com/v1, or `base_url` under [model] in sparring.toml."
        )
    with suppress(httpx2.InvalidURL, ValueError):
        parsed = httpx2.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 1 << 16:
            return url
    raise InputError(f"{without_credentials(url)!r} is not a server's URL. It should be like http://localhost:8000/v1.")


def _key(settings: Player) -> tuple[str, str]:
    """Where the key is set, and the key. OPENAI_API_KEY goes to no other server than its own unless it is named."""
    own_server = os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    if not settings.api_key_env and settings.base_url and settings.base_url.rstrip("/") != own_server:
        return "`api_key_env` in sparring.toml", ""
    variable = settings.api_key_env or "OPENAI_API_KEY"
    key = os.environ.get(variable, "").strip()
    if settings.api_key_env and not key:
        raise InputError("The variable that `api_key_env` names is not set. It takes a variable's name, not a key.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no key has. Set it again.")
    return variable, key
