"""The training loop: play a step's episodes, update, publish the weights, evaluate, and save."""

import asyncio
import random
import shutil
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from accelerate import Accelerator

from sparring.agent.lanes import together
from sparring.config import Endpoint, Player
from sparring.errors import MachineError
from sparring.play.evaluation import evaluated
from sparring.play.game import Game
from sparring.records import Episode, Step
from sparring.train import algorithm, metrics
from sparring.train.algorithm import Sample
from sparring.train.checkpoints import PROMPTS, Card
from sparring.train.learner import Learner
from sparring.train.local import Device
from sparring.train.outline import Outline
from sparring.train.rollouts import Rollouts
from sparring.train.sampling import Clock, Sampler


@dataclass
class Driver:
    outline: Outline
    game: Game
    accelerator: Accelerator
    learner: Learner
    device: Device
    sampler: Sampler
    clock: Clock
    on_step: Callable[[Step], None]
    history: list[Step] = field(default_factory=list)
    stopped: str | None = None

    async def run(self) -> None:
        """Each step is learnt from by the weights of the step before, whose number is their version."""
        outline, settings, progress = self.outline, self.outline.settings, self.game.shelf.progress
        start = max(outline.folder.steps, default=0)
        self.game.store.forget_steps(outline.folder.run, after=start)
        self.history = self.game.store.steps(outline.folder.run)
        await self.sampler.publish(start)
        if not self.history and outline.held_out:
            self._record(Step(run=outline.folder.run, step=0, metrics=await self._evaluation(0)))
        rollouts, playing = (
            Rollouts(self.game, settings, outline.envs, outline.pools),
            deque[asyncio.Task[list[Episode]]](),
        )
        for step in range(start + 1, settings.steps + 1):
            progress.step("training", step - 1, settings.steps)
            if outline.demonstrations:
                samples, found = outline.demonstrations.batch(step)
            else:
                last = min(step + settings.sampler.ahead, settings.steps)
                playing += [asyncio.create_task(rollouts.play(each)) for each in range(step + len(playing), last + 1)]
                samples, found = self._samples(await playing.popleft(), step)
            with self.clock.during("updating"):
                found |= await self.device.run(self.learner.update, samples, step)
                if not outline.demonstrations or self._is_trial(step):
                    await self.sampler.publish(step)
            found |= {f"seconds/{kind}": seconds for kind, seconds in self.clock.lap().items()}
            found |= await self._evaluation(step) if self._is_trial(step) else {}
            trouble = metrics.trouble(found, self.history, settings.guard)
            self._record(Step(run=outline.folder.run, step=step, metrics=found, trouble=trouble))
            if self._has_run_away():
                return
            if step % settings.checkpoints.every == 0 or step == settings.steps:
                await self.device.run(self._save, step)

    def _samples(self, episodes: list[Episode], step: int) -> tuple[list[Sample], dict[str, float]]:
        if episodes and all(episode.error for episode in episodes):
            raise MachineError(f"{episodes[0].error}\nEvery episode of step {step} failed. The same command goes on.")
        settings, vocabulary = self.outline.settings, self.outline.chat.vocabulary
        trained, rng = [e for e in episodes if e.role in settings.data.roles], random.Random(f"{settings.seed} {step}")
        samples, dropped = algorithm.samples_of(trained, step - 1, vocabulary, settings.update, rng)
        return samples, metrics.of_episodes(episodes, dropped, step - 1)

    def _is_trial(self, step: int) -> bool:
        settings = self.outline.settings
        return bool(settings.eval and (step % settings.eval.every == 0 or step == settings.steps))

    async def _evaluation(self, step: int) -> dict[str, float]:
        """No update is made meanwhile, so that one version plays it all."""
        trial, game = self.outline.settings.eval, self.game.branch(f"eval {step}", self.game.agents)
        assert trial
        game.shelf.progress.step(f"evaluating step {step}")
        await together((game.solve(task, trial.attempts) for task in self.outline.held_out), 4 * game.rules.episodes)
        found = evaluated(game.agents["solver"].model.name, game.ledger.episodes)
        rates = {"resolved": found.resolved.rate, "low": found.resolved.low, "high": found.resolved.high}
        rates |= {f"pass@{k}": each.rate for k, each in found.pass_at.items()} if found.tasks else {}
        values = (rates if found.tasks else {}) | {"errors": found.errors, "seconds": sum(self.clock.lap().values())}
        return {f"eval/{name}": value for name, value in values.items()}

    def _record(self, step: Step) -> None:
        self.game.store.add_step(step)
        self.history.append(step)
        self.accelerator.log(step.metrics, step=step.step)
        self.on_step(step)

    def _last_good(self) -> list[int]:
        """The checkpoints up to the newest weights that are known to have sampled a sound step."""
        lag = 0 if self.outline.demonstrations else 1 + self.outline.settings.sampler.ahead
        sound = max((step.step - lag for step in self.history if not step.trouble), default=0)
        return [step for step in self.outline.folder.steps if step <= sound]

    def _has_run_away(self) -> bool:
        recent = self.history[-(patience := self.outline.settings.guard.patience) :]
        if len(recent) < patience or not all(step.trouble for step in recent):
            return False
        self.outline.folder.keep_only(self._last_good())
        self.stopped = recent[-1].trouble
        return True

    def _save(self, step: int) -> None:
        outline, settings, folder = self.outline, self.outline.settings, self.outline.folder
        solver = settings.player("solver").model_dump(exclude={*Endpoint.model_fields, "name"}, exclude_unset=True)
        told = {"trained_on": outline.exposure, "solver": Player(**solver), "context_tokens": outline.chat.context}
        with folder.saving(Card(run=folder.run, step=step, **told)) as place:
            self.learner.save(place)
            outline.chat.tokenizer.save_pretrained(place)
            if settings.play.prompts:
                _copy_templates(settings.play.prompts, place / PROMPTS)
        folder.keep_only([*self._last_good()[-1:], *folder.steps[-settings.checkpoints.keep :]])


def _copy_templates(source: Path, folder: Path) -> None:
    folder.mkdir()
    for template in source.glob("*.jinja"):
        shutil.copyfile(template, folder / template.name)
