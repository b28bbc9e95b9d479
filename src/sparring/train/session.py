"""Putting a model's parts together, to train it or to evaluate it."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from accelerate import Accelerator, PartialState

from sparring.agent.model import Model
from sparring.config import Config
from sparring.environment.shelf import Shelf
from sparring.play.game import Game
from sparring.play.table import seated
from sparring.records import Role, Step
from sparring.train.chat import Chat
from sparring.train.checkpoints import PROMPTS, Card
from sparring.train.driver import Driver
from sparring.train.learner import Learner, tell
from sparring.train.local import Device, LocalSampler
from sparring.train.outline import Outline, with_format
from sparring.train.policy import Policy
from sparring.train.sampling import Clock, Sampler, TokenModel
from sparring.train.settings import SIDES, PolicySettings, SamplerSettings, Training
from sparring.train.vllm import VllmSampler
from sparring.trees import short_hash


def follow(settings: Training, accelerator: Accelerator) -> None:
    """What every process but the first does."""
    if start := tell(accelerator):
        Learner(settings, accelerator, *start).follow()


def lead(
    shelf: Shelf, outline: Outline, accelerator: Accelerator, jobs: int, on_step: Callable[[Step], None], dry_run: bool
) -> Driver | None:
    settings, folder, chat = outline.settings, outline.folder, outline.chat
    with closing(Device()) as device:
        clock, server = Clock(), None

        async def save(place: Path) -> None:
            await device.run(learner.save, place, False)

        if settings.sampler.kind == "vllm":
            server = VllmSampler(settings, f"{folder.run}-{secrets.token_hex(2)}", chat.stops, save)
        models: dict[Role, TokenModel] = {
            role: TokenModel(folder.run, role, settings.player(role), chat, clock) for role in SIDES
        }
        with seated(shelf.config, dict[Role, Model](models), shelf.progress) as (run, agents):
            game = Game(shelf, agents, shelf.config.play, folder.run, jobs)
            for env in [] if settings.supervised else outline.envs:
                game.prepare(env, settings.data.strategy)
            if server:
                run(server.check())
            if dry_run:
                return None
            shelf.progress.step(f"loading {settings.policy.model}")
            start = max(folder.steps, default=0)
            learner = Learner(settings, accelerator, *tell(accelerator, (folder.checkpoint(start) if start else None,)))
            seed = int(short_hash(str(settings.seed), str(start)), 16)
            sampler: Sampler = server or LocalSampler(learner.policy, chat.stops, device, settings.sampler, seed)
            for model in models.values():
                model.sampler = sampler
            folder.begin(settings)
            accelerator.init_trackers("metrics")
            driver = Driver(outline, game, accelerator, learner, device, sampler, clock, on_step)
            try:
                run(driver.run())
            finally:
                run(sampler.close())
            return driver


@contextmanager
def local_model(folder: Path, config: Config, seed: int) -> Iterator[tuple[Model, Config]]:
    """A saved model as the solver, with the settings and prompts that it was trained with beneath the user's."""
    card = Card.of(folder)
    chat = Chat(str(folder), card.context_tokens if card else None)
    if card:
        own = config.player("solver").model_dump(exclude_unset=True)
        prompts = config.play.prompts or (folder / PROMPTS if (folder / PROMPTS).is_dir() else None)
        trained = card.solver.model_dump(exclude_unset=True)
        config = config.overridden(solver=trained | own, play={"prompts": prompts})
    config = with_format(config, chat)
    policy = Policy(PolicySettings(model=str(folder)), str(folder), PartialState().device, trained=False)
    # Other weights in the same place are another model, and must not be given this one's episodes.
    files = sorted(f"{each.resolve()} {each.stat().st_mtime_ns}" for each in folder.iterdir())
    name = f"{card.run}@{card.step}" if card else f"{folder.resolve().name}@{short_hash(*files)[:6]}"
    with closing(Device()) as device:
        model = TokenModel(name, "solver", config.player("solver"), chat, Clock())
        model.sampler = LocalSampler(policy, chat.stops, device, SamplerSettings(), seed)
        yield model, config
