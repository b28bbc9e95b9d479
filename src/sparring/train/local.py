"""Batched generation in this process, from the very weights that are trained."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from sparring.agent.model import Tokens
from sparring.errors import MachineError
from sparring.train.policy import Policy
from sparring.train.sampling import Request
from sparring.train.settings import SamplerSettings

_PREFILL = 1024
_LEAST_TOKENS, _MOST_TOKENS = 64, 1024
"""For one batch. Replies that are not finished then go on in the next, with the requests that have waited."""


class Device:
    """The one thread that runs torch, so that sampling and updating take turns."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    async def run[*Arguments, Answer](self, job: Callable[[*Arguments], Answer], *arguments: *Arguments) -> Answer:
        try:
            return await asyncio.wrap_future(self._thread.submit(job, *arguments))
        except torch.OutOfMemoryError as error:
            raise MachineError(
                "The device is out of memory. Lower `sampler.batch_tokens`, `update.batch_tokens` or "
                "`policy.context_tokens`, or set `policy.gradient_checkpointing` or `policy.lora_rank`."
            ) from error

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


@dataclass(eq=False)
class _Row:
    request: Request
    answer: asyncio.Future[Tokens]
    version: int | None = None
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    is_done: bool = False

    @property
    def longest(self) -> int:
        return len(self.request.prompt) + min(self.request.max_tokens, len(self.ids) + _MOST_TOKENS)

    def deliver(self) -> None:
        if not self.answer.done():
            self.answer.set_result(Tokens(self.request.prompt, self.ids, self.logprobs, self.version))


class LocalSampler:
    """Implements `Sampler`."""

    def __init__(self, policy: Policy, stops: set[int], device: Device, settings: SamplerSettings, seed: int) -> None:
        self._policy, self._stops, self._device, self._settings = policy, stops, device, settings
        self._random = torch.Generator(policy.device).manual_seed(seed % 2**63)
        self._waiting: list[_Row] = []
        self._server: asyncio.Task[None] | None = None
        self._version = 0

    async def generate(self, request: Request) -> Tokens:
        self._waiting.append(row := _Row(request, asyncio.get_running_loop().create_future()))
        if not self._server or self._server.done():
            self._server = asyncio.create_task(self._serve())
        return await row.answer

    async def publish(self, version: int) -> None:
        self._version = version

    async def close(self) -> None:
        if self._server:
            self._server.cancel()

    async def _serve(self) -> None:
        while self._waiting:
            await asyncio.sleep(self._settings.gather_s)
            rows = self._take()
            try:
                await self._device.run(self._sample, rows, asyncio.get_running_loop())
            except Exception as error:
                for row in rows:
                    if not row.answer.done():
                        row.answer.set_exception(error)
            self._waiting[:0] = [row for row in rows if not (row.is_done or row.answer.done())]

    def _take(self) -> list[_Row]:
        """The oldest requests that share an adapter and fit in one batch."""
        rows, left, longest = list[_Row](), list[_Row](), 0
        adapter = self._policy.adapter_of(self._waiting[0].request.role)
        for row in self._waiting:
            fits = (len(rows) + 1) * max(longest, row.longest) <= self._settings.batch_tokens
            if not rows or (fits and self._policy.adapter_of(row.request.role) == adapter):
                rows.append(row)
                longest = max(longest, row.longest)
            else:
                left.append(row)
        self._waiting = left
        return rows

    def _sample(self, rows: list[_Row], loop: asyncio.AbstractEventLoop) -> None:
        device, began = self._policy.device, len(rows)
        with self._policy.sampling(rows[0].request.role) as model:
            logits, cache, mask = _prefill(model, [(*row.request.prompt, *row.ids) for row in rows], device)
            knobs = torch.tensor([(row.request.temperature, row.request.top_p) for row in rows], device=device)
            is_nucleus = any(row.request.top_p < 1 for row in rows)
            for made in range(1, _MOST_TOKENS + 1):
                tokens, logprobs = _draw(logits, knobs[:, :1], knobs[:, 1:] if is_nucleus else None, self._random)
                for row, token, logprob in zip(rows, tokens.tolist(), logprobs.tolist(), strict=True):
                    self._add(row, token, logprob, loop)
                live = [at for at, row in enumerate(rows) if not (row.is_done or row.answer.cancelled())]
                is_straggling = made >= _LEAST_TOKENS and 4 * len(live) <= began and len(self._waiting) >= len(live)
                if not live or is_straggling:
                    return
                if 4 * len(live) <= 3 * len(rows):  # Dropping rows copies the cache, so they go several at a time.
                    cache.reorder_cache(kept := torch.tensor(live, device=device))
                    rows, tokens, mask, knobs = [rows[at] for at in live], tokens[kept], mask[kept], knobs[kept]
                positions, mask = mask.sum(1, keepdim=True), torch.nn.functional.pad(mask, (0, 1), value=1)
                inputs = {"input_ids": tokens[:, None], "attention_mask": mask, "position_ids": positions}
                logits = model(**inputs, cache=cache, use_cache=True).logits[:, -1]

    def _add(self, row: _Row, token: int, logprob: float, loop: asyncio.AbstractEventLoop) -> None:
        if not row.is_done:
            row.version = self._version if row.version is None else row.version
            row.ids.append(token)
            row.logprobs.append(logprob)
            if token in self._stops or len(row.ids) >= row.request.max_tokens:
                row.is_done = True
                loop.call_soon_threadsafe(row.deliver)


def _prefill(model: Any, prompts: list[tuple[int, ...]], device: torch.device) -> tuple[Tensor, Any, Tensor]:
    """The last logits, the cache and the mask of prompts that are padded on the left. Equal ones are read once."""
    places = {prompt: at for at, prompt in enumerate(dict.fromkeys(prompts))}
    width, cache = max(map(len, places)), None
    ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in places], device=device)
    mask = (torch.arange(width) >= torch.tensor([[width - len(prompt)] for prompt in places])).long().to(device)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    for start in range(0, width, _PREFILL):
        part = slice(start, start + _PREFILL)
        inputs = {"input_ids": ids[:, part], "attention_mask": mask[:, : part.stop], "position_ids": positions[:, part]}
        output = model(**inputs, cache=cache, use_cache=True, logits_to_keep=1)
        cache = output.cache
    output.cache.reorder_cache(rows := torch.tensor([places[prompt] for prompt in prompts], device=device))
    return output.logits[rows, -1], cache, mask[rows]


def _draw(logits: Tensor, temperature: Tensor, top_p: Tensor | None, random: torch.Generator) -> tuple[Tensor, Tensor]:
    logprobs = (logits.float() / temperature.clamp(min=1e-5)).log_softmax(-1)
    chances = logprobs.exp()
    if top_p is not None:
        ranked, order = chances.sort(descending=True)
        chances = chances.scatter(1, order, ranked * (ranked.cumsum(1) - ranked < top_p))
    tokens = torch.multinomial(chances, 1, generator=random)
    return tokens[:, 0], logprobs.gather(1, tokens)[:, 0]
