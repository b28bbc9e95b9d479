"""Trains a tiny model from nothing, first on demonstrations and then by self-play, and scores it on held-out tasks.

The same command goes on where it stopped. The last line on stdout is the result, as JSON.
"""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import batched
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any

from demonstrations import PROMPTS, write_demonstrations
from programs import write_repositories

import sparring

WARM_STEPS, MORE_STEPS, LEVEL = 2000, 500, 0.01
ATTEMPTS, WINDOW = 4, 8
SELF_PLAY = {"sources": ["repositories/play-*"], "strategy": "direct"}
ARMS: dict[str, dict[str, Any]] = {
    "self-play": {"data": SELF_PLAY},
    "second-seed": {"data": SELF_PLAY, "seed": 1},
    "shuffled-rewards": {"data": SELF_PLAY, "update": {"shuffle_rewards": True}},
    "injection-only": {"data": SELF_PLAY | {"roles": ["injector"]}},
    # As many episodes as a step of self-play can have: 8 injections, and 8 attempts at each.
    "repair-only": {"data": {"tasks": [{"source": "play-", "groups": 9}]}},
    "more-supervised": {"supervised": {"stored": False, "files": ["more.jsonl"], "episodes": 72}},
}
CONFIG = sparring.Config.load(Path(__file__).with_name("shared.toml")).overridden(play={"prompts": PROMPTS})


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def forge(name: str, part: str, count: int, tasks: int) -> None:
    say(f"forging {tasks} tasks in each of {count} {name} repositories")
    sources = write_repositories(Path("repositories"), name, part, count)
    for report in sparring.forge(sources, tasks, strategy="direct", config=CONFIG):
        if not report.tasks:
            raise report.error or SystemExit(1)


def train(name: str, **settings: Any) -> sparring.Trained:
    def report(step: sparring.Step) -> None:
        shown = ("injector/valid", "injector/solve_rate", "solver/resolved", "update/cross_entropy", "eval/resolved")
        if step.step % 100 == 0 or "supervised" not in settings:
            found = ", ".join(f"{key} {step.metrics[key]:.3f}" for key in shown if key in step.metrics)
            say(f"{name}, step {step.step}: {found}")

    settings["sampler"] = {"gather_s": 0.2}
    done = sparring.train(sparring.Training(output=Path("runs", name), **settings), on_step=report, config=CONFIG)
    if done.stopped:
        say(f"{name} was stopped, because {done.stopped}")
    return done


def warm_start() -> Path:
    """Trains until the tuning score has failed to rise twice in a row. Returns the checkpoint with the best."""
    if not Path("newborn/model.safetensors").exists():
        from newborn import write_model

        write_demonstrations(Path("warm.jsonl"), 32 * (WARM_STEPS + 2 * MORE_STEPS))
        rows = map(json.loads, Path("warm.jsonl").read_text().splitlines()[:4000])
        write_model(Path("newborn"), (message["content"] for row in rows for message in row["messages"]))
    scores = dict[Path, float]()
    while len(rates := list(scores.values())) < 3 or max(rates[-2:]) > max(rates[:-2]) + LEVEL:
        done = train(
            "warm-start",
            steps=WARM_STEPS + MORE_STEPS * len(scores),
            policy={"model": "newborn"},
            supervised={"stored": False, "files": ["warm.jsonl"]},
            update={"learning_rate": 2e-3, "warmup_steps": 50, "decay_steps": WARM_STEPS},
            checkpoints={"every": MORE_STEPS, "keep": 100},
        )
        checkpoint = done.settings.output / f"step-{done.settings.steps:06}"
        scores[checkpoint] = score(checkpoint, "tune-").resolved.rate
        say(f"warm start, step {done.settings.steps}: {scores[checkpoint]:.1%} of the tuning tasks")
    return max(scores, key=scores.__getitem__)


def score(model: Path, source: str = "final-", attempts: int = ATTEMPTS, **player: Any) -> sparring.Evaluation:
    tasks = list(sparring.tasks(source=source))
    return sparring.eval(tasks, model, attempts=attempts, config=CONFIG.overridden(solver=player))


def arm(name: str, start: Path, steps: int, rate: float) -> dict[str, Any]:
    if name in ("before", "before-greedy"):
        options: dict[str, Any] = {"attempts": 1, "temperature": 0} if name == "before-greedy" else {}
        return {"evaluation": score(start, **options), "steps": []}
    settings = ARMS[name] | {"update": {"learning_rate": rate, "warmup_steps": 3} | ARMS[name].get("update", {})}
    done = train(name, steps=steps, policy={"model": str(start)}, **settings)
    return {"evaluation": score(done.checkpoint or start), "steps": done.steps}


def malformed(model: str) -> float:
    """The share of a model's scored attempts that failed with a reply that was no sound call."""

    def has_slipped(episode: sparring.Episode) -> bool:
        said = [message.content for message in sparring.episode(episode.id).messages[2:] if message.role == "user"]
        return any("<result>" not in text or "<result>\nError:" in text for text in said)

    attempts = [each for each in sparring.episodes(model=model, source="final-") if each.verdict]
    sizes = Counter(each.group for each in attempts)  # A greedy attempt is a group of one.
    return fmean(each.reward != 1 and has_slipped(each) for each in attempts if sizes[each.group] > 1)


def curves(name: str, steps: list[sparring.Step]) -> None:
    for key in ("injector/valid", "injector/solve_rate") if "sources" in ARMS[name]["data"] else ("solver/resolved",):
        windows = [[s.metrics[key] for s in part if key in s.metrics] for part in batched(steps, WINDOW, strict=False)]
        say(f"| {name} | `{key}` | {' | '.join(f'{fmean(values):.0%}' if values else '' for values in windows)} |")


def conclude(results: dict[str, dict[str, Any]]) -> None:
    say(f"The means of every {WINDOW} steps:")
    for name in (name for name in results if "data" in ARMS.get(name, {})):
        curves(name, results[name]["steps"])
    before, after = results["before"]["evaluation"], results["self-play"]["evaluation"]
    say("| Model | Resolved | Gain | 95% paired interval | Failed with a malformed call |\n|---|---|---|---|---|")
    for name, result in results.items():
        gain, rate = (found := result["evaluation"]).gain_over(before), found.resolved.rate
        slips = "" if name == "before-greedy" else f"{malformed(found.model):.1%}"
        points = f"{100 * gain.rate:+.1f} | {100 * gain.low:+.1f} to {100 * gain.high:+.1f}"
        say(f"| {name} | {rate:.1%} | {points} | {slips} |")
    Path("results.json").write_text(json.dumps(results, default=lambda record: record.model_dump()))
    say(f"Each task's verdicts and each step's metrics are in {Path('results.json').absolute()}")
    gain, rates = after.gain_over(before), {"before": before.resolved.rate, "after": after.resolved.rate}
    print(json.dumps({"tasks": after.tasks, **rates, "interval": [gain.low, gain.high]}))


def run_arms(names: Iterable[str], start: Path, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    with ProcessPoolExecutor(options.at_once, get_context("spawn")) as pool:
        job = partial(arm, start=start, steps=options.steps, rate=options.rate)
        return dict(zip(names, pool.map(job, names), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("runs/learn"), help="for all that is made")
    parser.add_argument("--steps", type=int, default=32, help="of self-play")
    parser.add_argument("--rate", type=float, default=1e-4, help="the learning rate of self-play")
    parser.add_argument("--controls", nargs="*", choices=list(ARMS)[1:], help="also run these, or with no name, all")
    parser.add_argument("--at-once", type=int, default=1, help="how many of these run side by side")
    options = parser.parse_args()
    controls = [] if options.controls is None else options.controls or list(ARMS)[1:]
    options.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(options.folder)
    os.environ["SPARRING_HOME"] = "store"

    forge("tune", "tune", 6, 16)
    with ThreadPoolExecutor(1) as beside:  # The warm start has use for only one core.
        forging = [
            beside.submit(forge, "play", "train", 16, 12 if "repair-only" in controls else 1),
            beside.submit(forge, "final", "final", 15, 16),
        ]
        start = warm_start()
    for each in forging:
        each.result()
    write_demonstrations(Path("more.jsonl"), 72 * options.steps)
    conclude(run_arms(["before", "self-play", *controls, "before-greedy"], start, options))


if __name__ == "__main__":
    try:
        main()
    except sparring.SparringError as error:
        sys.exit(f"error: {error}")
