"""Sampling on a vLLM server, which goes on during an update. It reads new weights from the run's folder."""

import asyncio
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx2
import openai

from sparring.agent.connection import Connection, is_context_full
from sparring.agent.model import ContextFull, ModelError, Tokens
from sparring.errors import InputError
from sparring.train.policy import OWN
from sparring.train.sampling import Request
from sparring.train.settings import Training

_NEUTRAL = {"top_k": 0, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
"""vLLM would take these from the model's generation config."""
_START = "Start vLLM as docs/training.md says, with VLLM_SERVER_DEV_MODE=1."


class VllmSampler(Connection):
    """Implements `Sampler`. `save` writes the learner's weights into a folder."""

    def __init__(self, settings: Training, run: str, stops: set[int], save: Callable[[Path], Awaitable[None]]) -> None:
        player = settings.player("solver")
        super().__init__(player.model_copy(update={"name": player.name or settings.policy.model}))
        self._training, self._run, self._stops, self._save = settings, run, sorted(stops), save
        self._root = str(self._client.base_url).rstrip("/").removesuffix("/v1")
        self._folder = settings.output.absolute() / "sampled"
        self._version, self._loaded, self._users = 0, list[int](), Counter[int]()

    async def check(self) -> None:
        """Raises `InputError` for a server that would give a wrong signal."""
        config = (await self._call("get", "/server_info?config_format=json")).json()["vllm_config"]
        is_tempered = any(self._training.player(role).temperature != 1 for role in self._training.data.roles)
        mode = config["model_config"]["logprobs_mode"]
        if mode != "processed_logprobs" and (is_tempered or mode != "raw_logprobs"):
            raise InputError(f"{self._where} gives {mode}. Start it with --logprobs-mode processed_logprobs.")
        if self._training.policy.lora_rank and not config["lora_config"]:
            raise InputError(f"{self._where} takes no adapters. Start it with --enable-lora.")

    async def generate(self, request: Request) -> Tokens:
        async with self._slots:
            version, policy = self._version, self._training.policy
            is_own = request.role == "injector" and policy.adapter_per_role
            body = _NEUTRAL | {
                "model": self._adapter(version, OWN if is_own else "") if policy.lora_rank else self.name,
                "prompt": request.prompt,
                "max_tokens": request.max_tokens,
                "temperature": request.temperature,
                "top_p": request.top_p,
                "stop_token_ids": self._stops,
                "logprobs": 0,
                "return_token_ids": True,
            }
            self._users[version] += 1
            try:
                response = await self._call("post", "/v1/completions", body)
            finally:
                self._users[version] -= 1
        with suppress(ValueError, LookupError, TypeError):
            (choice,) = response.json()["choices"]
            ids, logprobs = choice["token_ids"], list(map(float, choice["logprobs"]["token_logprobs"]))
            is_whole = choice["finish_reason"] in ("stop", "length") and 0 < len(ids) == len(logprobs)
            if is_whole and choice["prompt_token_ids"] == request.prompt:
                return Tokens(request.prompt, ids, logprobs, version)
        raise ModelError(f"{self._where} gave no finished reply with its token ids: {self._quoted(response.text)}")

    async def publish(self, version: int) -> None:
        if not self._loaded:
            shutil.rmtree(self._folder, ignore_errors=True)
        await self._save(folder := self._folder / str(version))
        if self._training.policy.lora_rank:
            # A new name for each version: under an old one, the prefix cache would keep the old weights' blocks.
            for part in self._parts:
                body = {"lora_name": self._adapter(version, part), "lora_path": str(folder / part)}
                await self._call("post", "/v1/load_lora_adapter", body)
        else:
            # Replies under way go on with the new weights. Each token's log-probability is that of its own.
            await self._call("post", "/pause?mode=keep")
            try:
                reload = {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}}
                await self._call("post", "/collective_rpc", reload)
                reset = await self._call("post", "/reset_prefix_cache?reset_running_requests=true")
                if not reset.json()["success"]:
                    raise ModelError(f"{self._where} keeps a cache of the old weights. Restart it, and then the run.")
            finally:
                await asyncio.shield(self._call("post", "/resume"))
        self._version = version
        await self._retire([old for old in self._loaded if not self._users[old]])
        self._loaded.append(version)

    async def close(self) -> None:
        with suppress(ModelError, InputError):
            await self._retire(list(self._loaded))
        await super().close()

    async def _retire(self, versions: list[int]) -> None:
        for version in versions:
            for part in self._parts if self._training.policy.lora_rank else ():
                await self._call("post", "/v1/unload_lora_adapter", {"lora_name": self._adapter(version, part)})
            self._loaded.remove(version)
            shutil.rmtree(self._folder / str(version))

    @property
    def _parts(self) -> list[str]:
        return ["", OWN] if self._training.policy.adapter_per_role else [""]

    def _adapter(self, version: int, part: str) -> str:
        return f"{self._run}-{version}{part}"

    async def _call(self, method: str, path: str, body: dict[str, Any] | None = None) -> httpx2.Response:
        try:
            if method == "get":
                return await self._client.get(self._root + path, cast_to=httpx2.Response)
            return await self._client.post(self._root + path, body=body or {}, cast_to=httpx2.Response)
        except (openai.APIConnectionError, openai.APIStatusError) as error:
            if isinstance(error, openai.APIStatusError):
                if is_context_full(error):
                    raise ContextFull(self._quoted(error.response.text)) from None
                if error.status_code == 404 and path != "/v1/completions":
                    said = self._quoted(error.response.text)
                    raise InputError(f"{self._where} answers 404 to {path}: {said} {_START}") from None
            raise await self._explained(error) from None
