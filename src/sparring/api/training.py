"""Verbs that train a model, and score one."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from sparring.api import browsing
from sparring.api.opening import Place, Settings, TaskRef, config_of, opened
from sparring.api.playing import ModelRef, solve, tasks_to_solve
from sparring.config import Config
from sparring.errors import InputError, MachineError
from sparring.locks import locked
from sparring.play.evaluation import Evaluation, evaluated
from sparring.progress import SILENT, Progress
from sparring.records import Episode, Step
from sparring.train.checkpoints import CARD, Card, RunFolder
from sparring.train.settings import Training
from sparring.trees import short_hash
from sparring.workers import worker_count


@dataclass(frozen=True)
class Trained:
    """What `train` did. In any process but the first, it is empty."""

    settings: Training
    """With `sparring.toml` and the defaults."""
    sources: int = 0
    tasks: int = 0
    demonstrations: int = 0
    held_out: int = 0
    steps: list[Step] = field(default_factory=list)
    """With those of earlier commands."""
    checkpoint: Path | None = None
    stopped: str | None = None
    """Why the guard ended the run early."""


def _require_torch() -> None:
    if missing := [name for name in ("torch", "transformers", "accelerate", "peft") if not find_spec(name)]:
        raise MachineError(f"This needs {', '.join(missing)}. In sparring's folder, run: uv tool install '.[train]'")


def train(
    settings: Training | Place,
    *,
    dry_run: bool = False,
    jobs: int | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> Trained:
    """Train as a TOML file says. The same call again goes on from the last checkpoint.

    A dry run sets the sources up and checks all that needs no weights, and writes nothing to `output`.
    """
    run = (settings if isinstance(settings, Training) else Training.load(Path(settings))).over(config_of(config))
    workers = worker_count(jobs)
    if Path(run.policy.model).exists():  # An adapter names its base, which must be found from anywhere.
        run = run.overridden(policy={"model": os.path.abspath(run.policy.model)})
    _require_torch()
    progress.step("loading torch")
    from sparring.train import session
    from sparring.train.chat import Chat
    from sparring.train.learner import start_accelerator, tell
    from sparring.train.outline import outline, with_format

    run = with_format(run, chat := Chat(run.policy.model, run.policy.context_tokens))
    accelerator = start_accelerator(run)
    with ExitStack() as stack:
        if not accelerator.is_main_process:
            session.follow(run, accelerator)
            accelerator.end_training()
            return Trained(run)
        shelf = stack.enter_context(opened(home, run.base, progress, create=True))
        stack.enter_context(locked(shelf.store.home, f"train-{short_hash(str(run.output.resolve()))}", progress))
        found = outline(shelf, run, chat, lambda each: list(browsing.tasks(**each.filters, home=home)), workers)
        driver = session.lead(shelf, found, accelerator, workers, on_step, dry_run)
        tell(accelerator, None)
        accelerator.end_training()
    sizes = len(found.envs), sum(len(pool) for _, pool in found.pools), len(found.demonstrations or ())
    last = found.folder.checkpoint(found.folder.steps[-1]) if found.folder.steps else None
    history, stopped = (driver.history, driver.stopped) if driver else ([], None)
    return Trained(run, *sizes, len(found.held_out), history, last, stopped)


def metrics(output: Place, *, home: Place | None = None) -> list[Step]:
    """The stored steps of the run in this folder."""
    if (folder := RunFolder(Path(output))).is_new:
        raise InputError(f"{output} holds no run. Give the `output` of one.")
    with opened(home, Config()) as shelf:
        return shelf.store.steps(folder.run)


def eval(
    tasks: TaskRef | Iterable[TaskRef] | None = None,
    model: ModelRef | Path = None,
    *,
    attempts: int = 1,
    trained_on: Place | None = None,
    seed: int = 0,
    jobs: int | None = None,
    on_episode: Callable[[Episode], None] = lambda episode: None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> Evaluation:
    """A model's resolve rate and pass@k on these tasks, or on all. `model` may be the folder of a saved one.

    Tasks that overlap a checkpoint's training set are refused. For one on a server, `trained_on` is its folder.
    """
    folder = _saved_model(model)
    if trained_on and not Card.of(_saved_model(Path(trained_on)) or Path(trained_on)):
        raise InputError(f"{trained_on} has no {CARD}. Give a checkpoint that `sparring train` has saved.")
    with opened(home, config, progress) as shelf:
        chosen = tasks_to_solve(shelf, tasks)
        for place in (folder, _saved_model(Path(trained_on)) if trained_on else None):
            if card := place and Card.of(place):
                card.trained_on.refuse(shelf, chosen)
    with _solver(folder, model, config_of(config), seed, progress) as (solver, settings):
        options = {"attempts": attempts, "seed": seed, "jobs": jobs, "on_episode": on_episode, "progress": progress}
        played = solve(chosen, solver, home=home, config=settings, **options)  # type: ignore[arg-type]
    if not any(episode.verdict for episode in played.episodes):
        reason = played.episodes[0].error if played.episodes else "The run's money is spent."
        raise MachineError(f"{reason}\nNo attempt was graded, so there is no rate.")
    return evaluated(played.episodes[0].model, played.episodes)


def _saved_model(model: ModelRef | Path) -> Path | None:
    """A run's folder stands for its latest checkpoint."""
    if not isinstance(model, (str, Path)):
        return None
    for folder in (Path(model, "latest"), Path(model)):
        if any(folder.glob("*.safetensors")):
            return folder
    if isinstance(model, Path):
        raise InputError(f"{model} holds no saved model. Give a checkpoint, or the `output` of a run.")
    return None


@contextmanager
def _solver(
    folder: Path | None, model: ModelRef | Path, config: Config, seed: int, progress: Progress
) -> Iterator[tuple[ModelRef, Config]]:
    if not folder:
        assert not isinstance(model, Path)
        yield model, config
        return
    _require_torch()
    progress.step(f"loading {folder}")
    from sparring.train.session import local_model

    with local_model(folder, config, seed) as found:
        yield found
