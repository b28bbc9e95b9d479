"""The model that is trained: loading it, its adapters, and the log-probabilities of its own tokens."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sparring.errors import InputError
from sparring.records import Role
from sparring.train.chat import loading
from sparring.train.settings import PolicySettings

SHARED, OWN = "default", "injector"
"""The adapters. The solver's is at the top of a checkpoint, where `transformers` finds it."""
_LOGITS_AT_ONCE = 1 << 26


class Policy(nn.Module):
    def __init__(self, settings: PolicySettings, source: str, device: torch.device, trained: bool = True) -> None:
        """`source` is the run's model, or a checkpoint to go on from."""
        super().__init__()
        self.device, self.has_own_adapter = device, settings.adapter_per_role
        is_quick = device.type == "cuda" and torch.cuda.is_bf16_supported()
        self.is_mixed = settings.precision == "bf16" or (settings.precision == "auto" and is_quick)
        # Weights that are updated stay in 32 bits: a step of 3e-6 would be lost in 16.
        is_frozen = bool(settings.lora_rank) or not trained
        self.model = _load(settings, source, torch.bfloat16 if self.is_mixed and is_frozen else torch.float32).to(
            device
        )
        self.is_lora = isinstance(self.model, peft.PeftModel)
        self._no_split_modules = self._causal._no_split_modules  # accelerate shards by these.
        self._adapters = [weight for name, weight in self.model.named_parameters() if "lora_" in name]
        self._active = ""
        for module in self.modules():  # The trainer must see the probabilities that the sampler saw.
            for name in ("p",) if isinstance(module, nn.Dropout) else ("attention_dropout", "dropout"):
                if isinstance(getattr(module, name, None), float):
                    setattr(module, name, 0.0)
        if trained and settings.gradient_checkpointing:
            self._causal.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
        self.play("solver")
        self._check_head(source)

    @property
    def _causal(self) -> Any:
        return self.model.get_base_model() if self.is_lora else self.model

    def adapter_of(self, role: Role) -> str:
        return OWN if role == "injector" and self.has_own_adapter else SHARED

    def play(self, role: Role) -> None:
        if self.is_lora and self._active != (name := self.adapter_of(role)):
            self._active = name
            self.model.set_adapter(name)
            self._thaw()

    @contextlib.contextmanager
    def without_adapters(self) -> Iterator[None]:
        with self.model.disable_adapter():
            yield
        self._thaw()

    def _thaw(self) -> None:
        """PEFT freezes the adapters that are not in use, but the optimiser holds them all."""
        for weight in self._adapters:
            weight.requires_grad_(True)

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.is_mixed)

    @contextlib.contextmanager
    def sampling(self, role: Role) -> Iterator[Any]:
        self.play(role)
        with torch.no_grad(), self.autocast():
            yield self.eval()._causal

    def forward(self, ids: Tensor, is_generated: Tensor, temperature: float) -> Tensor:
        """The log-probabilities of the generated tokens, row after row. Rows are padded on the right.

        Logits are made for a few tokens at a time, and made again in the backward pass.
        """
        chosen = is_generated[:, 1:]
        with self.autocast():
            hidden = self._causal.base_model(input_ids=ids, use_cache=False).last_hidden_state[:, :-1][chosen]
            rows = max(1, _LOGITS_AT_ONCE // self._causal.config.get_text_config().vocab_size)
            parts = zip(hidden.split(rows), torch.split(ids[:, 1:][chosen], rows), strict=True)
            return torch.cat([checkpoint(self._logprobs, *part, temperature, use_reentrant=False) for part in parts])

    def _logprobs(self, hidden: Tensor, targets: Tensor, temperature: float) -> Tensor:
        return -nn.functional.cross_entropy(self._logits(hidden).float() / temperature, targets, reduction="none")

    def _logits(self, hidden: Tensor) -> Tensor:
        config = self._causal.config.get_text_config()
        logits: Tensor = self._causal.get_output_embeddings()(hidden)
        if (scale := (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)) != 1:
            logits = logits * scale
        return (logits / cap).tanh() * cap if (cap := getattr(config, "final_logit_softcapping", None)) else logits

    def _check_head(self, source: str) -> None:
        ids = torch.arange(4, device=self.device)[None]
        with self.sampling("solver") as model:
            ours, theirs = self._logits(model.base_model(input_ids=ids).last_hidden_state), model(input_ids=ids).logits
        if not torch.allclose(ours.float(), theirs.float(), rtol=0.02, atol=0.02):
            raise InputError(
                f"{source} changes its logits after its last layer in a way that sparring does not know, "
                "so its loss would be wrong. Choose a model of another architecture."
            )

    def save(self, folder: Path, state: Mapping[str, Tensor]) -> None:
        """`state` is this module's, gathered from all processes."""
        self.model.save_pretrained(folder, state_dict={key.removeprefix("model."): each for key, each in state.items()})


def is_adapter(source: str) -> bool:
    return Path(source, "adapter_config.json").exists()


def _load(settings: PolicySettings, source: str, dtype: torch.dtype) -> Any:
    with loading(source):
        base = peft.PeftConfig.from_pretrained(source).base_model_name_or_path if is_adapter(source) else source
        assert base
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype)
        if is_adapter(source):
            model = peft.PeftModel.from_pretrained(model, source, is_trainable=True)
            if not settings.lora_rank:
                return model.merge_and_unload().requires_grad_(True)
            if (rank := model.peft_config[SHARED].r) != settings.lora_rank:
                raise InputError(f"{source} is an adapter of rank {rank}. Set `policy.lora_rank` to that, or to 0.")
            if settings.adapter_per_role:
                own = Path(source, OWN)
                model.load_adapter(str(own) if own.exists() else source, OWN, is_trainable=True)
        elif rank := settings.lora_rank:
            lora = {"r": rank, "lora_alpha": 2 * rank, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
            model = peft.get_peft_model(model, peft.LoraConfig(**lora))  # type: ignore[arg-type]
            if settings.adapter_per_role:
                model.add_adapter(OWN, model.peft_config[SHARED])
    return model
