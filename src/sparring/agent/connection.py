"""Reaching a model's server: its address, its key, and its errors in words."""

import asyncio
import difflib
import os
import re
from contextlib import suppress

import httpx2
import openai

from sparring.agent.model import ModelError
from sparring.config import Player
from sparring.environment.index import without_credentials
from sparring.errors import InputError, some

_CONTEXT_FULL = re.compile(
    r"maximum (context|model) length|exceed_context_size|context[_ ](length|size|window).{0,20}exceeded"
    r"|(exceeds?|longer than) the .{0,20}context (size|length|window)|(prompt|input) is too long",
    re.I,
)
_CONNECT_S = 10


class Connection:
    """The `openai` package retries, with backoff or as long after as the server asks."""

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

    async def close(self) -> None:
        await self._client.close()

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


def is_context_full(error: openai.APIStatusError) -> bool:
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
