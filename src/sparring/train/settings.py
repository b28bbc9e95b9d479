"""A training run's file. It may also hold whatever `sparring.toml` does, and overrides that."""

import glob
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sparring.config import Config, Endpoint, Section
from sparring.errors import InputError

type Side = Literal["injector", "solver"]
SIDES: tuple[Side, ...] = ("injector", "solver")
Share = Annotated[float, Field(ge=0, le=1)]


class PolicySettings(Section):
    model: str = Field(min_length=1)
    """A name on the Hugging Face hub, or a folder, which may be another run's checkpoint."""
    context_tokens: PositiveInt | None = None
    lora_rank: NonNegativeInt = 0
    adapter_per_role: bool = False
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    gradient_checkpointing: bool = False


class Selection(Section):
    """The filters of `sparring tasks`."""

    source: str | None = None
    kind: Literal["injected", "mined", "imported"] | None = None
    strategy: str | None = None
    order: Literal[1, 2] | None = None
    min_words: int | None = None
    min_agreement: int | None = None
    fair: bool = False

    @property
    def filters(self) -> dict[str, Any]:
        return self.model_dump(include=set(Selection.model_fields))


class Stored(Selection):
    groups: PositiveInt = 1
    frontier: bool = False


class Data(Section):
    """What each step plays."""

    sources: list[str] = []
    groups: PositiveInt = 1
    """Of injections."""
    group_size: int = Field(8, ge=2)
    strategy: Literal["mixed", "removal", "history", "direct"] = "mixed"
    roles: list[Side] = Field(list(SIDES), min_length=1)
    """Those whose episodes are trained on."""
    tasks: list[Stored] = []
    unprotected: bool = False
    first_turns: PositiveInt | None = None
    growth_steps: PositiveInt = 100

    @property
    def expanded_sources(self) -> list[str]:
        return [found for spec in self.sources for found in sorted(glob.glob(spec)) or [spec]]

    def turns(self, step: int, most: int) -> int:
        """The turn budget grows in a straight line, from `first_turns` at step 1."""
        first = min(self.first_turns or most, most)
        return first + (most - first) * min(step - 1, self.growth_steps) // self.growth_steps


class Supervised(Section):
    """Imitation, in place of reinforcement."""

    stored: bool = True
    model: str | None = None
    source: str | None = None
    files: list[Path] = []
    episodes: PositiveInt = 32
    """In a step."""


class Update(Section):
    learning_rate: PositiveFloat = 3e-6
    warmup_steps: NonNegativeInt = 30
    decay_steps: PositiveInt | None = None
    weight_decay: NonNegativeFloat = 0
    max_grad_norm: PositiveFloat = 1
    batch_tokens: PositiveInt = 8192
    loss_tokens: PositiveInt = 32768
    """The constant that the summed loss is divided by."""
    clip: tuple[Annotated[float, Field(gt=0, le=1)], Annotated[float, Field(ge=1)]] = (0.8, 1.25)
    kl: NonNegativeFloat = 0
    max_staleness: NonNegativeInt = 8
    rare_tokens: Share = 0.22
    normalise_roles: bool = False
    shuffle_rewards: bool = False

    def rate_at(self, step: int) -> float:
        """It rises in a straight line, and with `decay_steps` falls in one to a tenth."""
        falling = max(0.1, 1 - 0.9 * step / self.decay_steps) if self.decay_steps else 1
        return self.learning_rate * min(falling, step / max(1, self.warmup_steps))


class SamplerSettings(Section):
    kind: Literal["local", "vllm"] = "local"
    ahead: NonNegativeInt = 1
    """How many later steps' episodes are played while one is finished and learnt from."""
    batch_tokens: PositiveInt = 131072
    gather_s: NonNegativeFloat = 0.01


class Guard(Section):
    max_gibberish: Share = 0.2
    max_entropy_growth: float = Field(3, gt=1)
    min_entropy: NonNegativeFloat = 0
    patience: PositiveInt = 3


class Trial(Selection):
    every: PositiveInt = 10
    attempts: PositiveInt = 1
    n: PositiveInt | None = None


class Checkpoints(Section):
    every: PositiveInt = 10
    keep: PositiveInt = 2


class Training(Config):
    manual: ClassVar[str] = "docs/training.md"

    output: Path
    steps: PositiveInt = 150
    seed: int = 0
    trackers: list[str] = ["tensorboard"]
    policy: PolicySettings
    data: Data = Data()
    supervised: Supervised | None = None
    update: Update = Update()
    sampler: SamplerSettings = SamplerSettings()
    guard: Guard = Guard()
    eval: Trial | None = None
    checkpoints: Checkpoints = Checkpoints()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        data, is_reinforced = self.data, not self.supervised
        players = [self.player(role) for role in data.roles if is_reinforced]
        problems = {
            "there is nothing to train on. Give `data.sources`, [[data.tasks]] or [supervised]": is_reinforced
            and not (data.sources or data.tasks),
            "the injector alone needs `data.sources`, and cannot use [[data.tasks]]": is_reinforced
            and "solver" not in data.roles
            and (data.tasks or not data.sources),
            "[supervised] plays nothing, so it cannot use [[data.tasks]]": self.supervised and data.tasks,
            "`policy.adapter_per_role` needs a `policy.lora_rank`": self.policy.adapter_per_role
            and not self.policy.lora_rank,
            "`sampler.ahead` is over `update.max_staleness`, so episodes would be dropped": self.sampler.ahead
            > self.update.max_staleness,
            "training needs a `temperature` above 0 and a `top_p` of 1, or its samples are not the policy's": any(
                not each.temperature or each.top_p < 1 for each in players
            ),
            "`extra_body` could change the sampling, and the loss would not know. Leave it out": any(
                each.extra_body for each in players
            ),
            "`play.max_run_cost` does not apply to training. Limit `steps`": self.play.max_run_cost,
        }
        if problem := next((text for text, holds in problems.items() if holds), None):
            raise ValueError(problem)
        return self

    @property
    def base(self) -> Config:
        return Config.model_validate(self.model_dump(include=set(Config.model_fields), exclude_unset=True))

    def over(self, config: Config) -> Self:
        """With `sparring.toml` beneath it."""
        below, above = (each.model_dump(exclude_unset=True) for each in (config, self))
        tables = {key: value | above[key] for key, value in below.items() if isinstance(value, dict) and key in above}
        return self.checked(below | above | tables, "The run's settings, with sparring.toml")

    def require_same_run(self, saved: dict[str, Any]) -> None:
        """A run may go on for longer, elsewhere or with other reports, but must learn in the same way."""
        free = {"steps", "trackers", "eval", "checkpoints", "guard", "sampler", "output", "limits", "mounts", "builder"}
        free_keys = {*Endpoint.model_fields, "episodes", "batch_tokens", "gradient_checkpointing"}

        def flat(settings: dict[str, Any]) -> dict[str, Any]:
            kept = {name: value for name, value in settings.items() if name not in free}
            tables = {name: table for name, table in kept.items() if isinstance(table, dict)}
            nested = {f"{name}.{key}": v for name, t in tables.items() for key, v in t.items() if key not in free_keys}
            return {name: value for name, value in kept.items() if name not in tables} | nested

        now, then = flat(self.model_dump(mode="json")), flat(saved)
        if changed := [f"`{key}`" for key in now if key in then and now[key] != then[key]]:
            raise InputError(
                f"{self.output} holds a run with another {', '.join(changed)}. Give another `output`; to start from "
                f'that run\'s weights, set model = "{self.output / "latest"}" under [policy].'
            )
