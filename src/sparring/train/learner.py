"""The optimiser's side of a run. The first process leads, and any others repeat its calls on their share."""

import contextlib
import math
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, DistributedType, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list, gather_object, set_seed
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sparring.errors import InputError
from sparring.records import Role, Segment
from sparring.train import loss
from sparring.train.algorithm import Sample, batches
from sparring.train.policy import Policy, is_adapter
from sparring.train.settings import Training

STATE = "state"
_FILLER = Sample("solver", Segment(ids=[0, 0], mask=[0, 1], logprobs=None), 0)


def start_accelerator(settings: Training) -> Accelerator:
    handlers = [
        InitProcessGroupKwargs(timeout=timedelta(days=1)),  # The others wait for as long as episodes take.
        DistributedDataParallelKwargs(find_unused_parameters=settings.policy.adapter_per_role),
    ]
    try:
        return Accelerator(log_with=settings.trackers or None, project_dir=settings.output, kwargs_handlers=handlers)
    except ValueError as error:
        raise InputError(
            f"accelerate cannot start: {error}. Check `trackers`, and the options of its launch."
        ) from error


def tell(accelerator: Accelerator, message: Any = None) -> Any:
    """The first process's message, in every process."""
    return broadcast_object_list([message])[0] if accelerator.num_processes > 1 else message


class Learner:
    def __init__(self, settings: Training, accelerator: Accelerator, resumed: Path | None) -> None:
        self._settings, self._accelerator, start = settings, accelerator, settings.policy.model
        self._is_sharded = accelerator.distributed_type in (DistributedType.FSDP, DistributedType.DEEPSPEED)
        if self._is_sharded and settings.sampler.kind == "local":
            raise InputError('No process holds the whole of a sharded model to sample from. Set kind = "vllm".')
        set_seed(settings.seed % 2**32)
        device = torch.device("cpu") if self._is_sharded else accelerator.device
        self.policy = Policy(settings.policy, str(resumed or start), device)
        self.policy.device = accelerator.device
        self._reference: Policy | None = None
        if settings.update.kl and (is_adapter(start) or not self.policy.is_lora):
            self._reference = Policy(settings.policy, start, accelerator.device, trained=False)
        weights = [weight for weight in self.policy.parameters() if weight.requires_grad]
        optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.95), weight_decay=settings.update.weight_decay)
        self._module, self._optimiser = accelerator.prepare(self.policy, optimiser)
        # The weights are saved once, in the form that `transformers` loads.
        accelerator.register_save_state_pre_hook(lambda models, weights, folder: weights.clear())
        accelerator.register_load_state_pre_hook(lambda models, folder: models.clear())
        if resumed:
            accelerator.load_state(str(resumed / STATE))

    def follow(self) -> None:
        """The life of every process but the first."""
        while call := tell(self._accelerator):
            getattr(self, call[0])(*call[1:])

    def update(self, samples: Sequence[Sample], step: int) -> dict[str, float]:
        """One step of the optimiser. Returns its metrics."""
        return self._update(*tell(self._accelerator, ("_update", samples, step))[1:])

    def save(self, folder: Path, with_state: bool = True) -> None:
        self._save(*tell(self._accelerator, ("_save", folder, with_state))[1:])

    def _save(self, folder: Path, with_state: bool) -> None:
        state = self._accelerator.get_state_dict(self._module)
        if self._accelerator.is_main_process:
            self.policy.save(folder, state)
        if with_state:
            self._accelerator.save_state(str(folder / STATE))
        self._accelerator.wait_for_everyone()

    def _update(self, samples: Sequence[Sample], step: int) -> dict[str, float]:
        settings, rate = self._settings.update, self._settings.update.rate_at(step)
        if not samples:
            return {"update/tokens": 0}
        totals = self.accumulate(samples)
        norm = float(self._accelerator.clip_grad_norm_(self._module.parameters(), settings.max_grad_norm))
        if math.isfinite(norm):
            for group in self._optimiser.param_groups:
                group["lr"] = rate
            self._optimiser.step()
        self._optimiser.zero_grad()
        tokens = totals.pop("tokens")
        means = {name: total / tokens for name, total in totals.items()}
        found = means | {"tokens": tokens, "grad_norm": norm, "learning_rate": rate}
        return {f"update/{name}": value for name, value in found.items()}

    def accumulate(self, samples: Sequence[Sample]) -> dict[str, float]:
        """Leaves the gradient of the whole step in every process. Returns sums over its tokens."""
        accelerator, settings, totals = self._accelerator, self._settings.update, Counter[str]()
        every, processes = batches(samples, settings.batch_tokens), accelerator.num_processes
        every += [[_FILLER]] * (-len(every) % processes)
        own = every[accelerator.process_index :: processes]
        for number, batch in enumerate(own, 1):
            is_quiet = number < len(own) and not self._is_sharded
            with accelerator.no_sync(self._module) if is_quiet else contextlib.nullcontext():
                losses, measures = self._losses(batch)
                # Gradients are averaged over the processes, and the loss is a sum.
                accelerator.backward(losses.sum() * (batch[0] is not _FILLER) * processes / settings.loss_tokens)
            if batch[0] is not _FILLER:
                totals.update({name: each.sum().item() for name, each in measures.items()})
        parts = gather_object([totals])
        return {name: sum(part[name] for part in parts) for name in parts[0]}

    def _losses(self, batch: Sequence[Sample]) -> tuple[Tensor, dict[str, Tensor]]:
        settings, role, segments = self._settings.update, batch[0].role, [sample.segment for sample in batch]

        def padded(rows: Sequence[Sequence[float]]) -> Tensor:
            return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(self._accelerator.device)

        ids, is_generated = padded([each.ids for each in segments]), padded([each.mask for each in segments]).bool()
        temperature = 1 if self._settings.supervised else self._settings.player(role).temperature
        self.policy.play(role)
        reference = self._referred(role, ids, is_generated, temperature) if settings.kl else None
        logprobs = self._module.train()(ids, is_generated, temperature)
        # A demonstration has no sampler. With a ratio of 1, the gradient is that of its cross-entropy.
        is_sampled = segments[0].logprobs is not None
        sampled = padded([each.logprobs or () for each in segments])[is_generated] if is_sampled else logprobs.detach()
        advantages = logprobs.new_tensor([each.advantage for each in batch]).repeat_interleave(is_generated.sum(1))
        losses = loss.clipped(logprobs, sampled, advantages, *settings.clip)
        gap, (low, high) = (logprobs - sampled).detach(), settings.clip
        measures = {"tokens": torch.ones_like(gap), "cross_entropy": -logprobs.detach()}
        if is_sampled:
            is_clipped = torch.where(advantages > 0, gap.exp() > high, gap.exp() < low)
            measures |= {"logprob_gap": gap.abs(), "clipped": is_clipped}
        if reference is not None:
            losses = losses + settings.kl * (divergence := loss.divergence(logprobs, reference))
            measures["kl"] = divergence.detach()
        return losses, measures

    @torch.no_grad()
    def _referred(self, role: Role, *inputs: Any) -> Any:
        """The log-probabilities under the weights that the run started from."""
        if self._reference:
            self._reference.play(role)
            return self._reference(*inputs)
        with self.policy.without_adapters():
            return (self._module if self._is_sharded else self.policy)(*inputs)
