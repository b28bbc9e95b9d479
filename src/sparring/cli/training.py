"""Commands that train a model, and score one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import sparring
from sparring.cli.options import AgentOptions, Jobs, Json, PlaySeed, TaskFilters, TaskIds
from sparring.errors import MachineError

if TYPE_CHECKING:
    from sparring.cli.terminal import Terminal

_SHOWN = {
    "injector/valid": "valid bugs {:.0%}",
    "injector/reward": "injector {:+.2f}",
    "solver/resolved": "resolved {:.0%}",
    "solver/entropy": "entropy {:.2f}",
    "supervised/passes": "{:.1f} passes",
    "update/cross_entropy": "cross-entropy {:.3f}",
    "eval/resolved": "held out {:.1%}",
}


def train(
    config: Annotated[Path, Parameter(help="A TOML file. docs/training.md has the settings, and configs/ examples.")],
    /,
    *,
    dry_run: Annotated[bool, Parameter(help="Check everything, and print the settings.", show_default=False)] = False,
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Train one model as both injector and solver. The same command goes on from the last checkpoint.

    Example: sparring train configs/cpu.toml
    """
    from sparring.cli.terminal import Terminal, count

    with Terminal(json) as out:
        done = sparring.train(
            config, dry_run=dry_run, jobs=jobs, on_step=lambda step: _announce(out, step), progress=out
        )
        if dry_run:
            out.record(done.settings)
            if not json:
                out.say(done.settings.model_dump_json(indent=2))
            sizes = {"source": done.sources, "stored task": done.tasks, "demonstration": done.demonstrations}
            listed = [count(size, noun) for noun, size in (sizes | {"held-out task": done.held_out}).items() if size]
            out.say(f"Ready for {count(done.settings.steps, 'step')}, with {', '.join(listed)}.")
        elif done.stopped:
            good = f"The last good checkpoint is {done.checkpoint}." if done.checkpoint else "No checkpoint was good."
            out.error(
                f"Stopped after step {done.steps[-1].step}: {done.stopped}. {good} Start a new run, with a lower "
                "`update.learning_rate` or with `update.kl`, or loosen [guard]."
            )
        elif done.checkpoint:
            out.say(f"Trained for {count(done.steps[-1].step if done.steps else done.settings.steps, 'step')}.", "bold")
            out.say(f"Next: sparring eval --model {done.checkpoint} --source HELD_OUT")
    return int(bool(done.stopped))


def _announce(out: Terminal, step: sparring.Step) -> None:
    out.record(step)
    found = step.metrics
    parts = [text.format(found[key]) for key, text in _SHOWN.items() if key in found]
    lost = {key: value for key, value in found.items() if value and ("/dropped/" in key or key.endswith("too_long"))}
    parts += [f"{value:g} {key.replace('/', ' ').replace('_', ' ')}" for key, value in lost.items()]
    if share := found.get("injector/unprotected"):
        parts.append(f"{share:.0%} of the bugs unprotected")
    if seconds := sum(value for key, value in found.items() if key.startswith("seconds/")):
        parts.append(f"{seconds:.1f} s")
    out.note(f"step {step.step}: {', '.join(parts)}" + (f"; {step.trouble}" if step.trouble else ""))


def eval(
    *tasks: TaskIds,
    model: Annotated[str | None, Parameter(help="A checkpoint's folder, or a model on the server.")] = None,
    attempts: Annotated[int, Parameter(help="Attempts at each task, and the largest k of pass@k.")] = 1,
    trained_on: Annotated[Path | None, Parameter(help="The checkpoint that the server's model came from.")] = None,
    seed: PlaySeed = 0,
    filters: TaskFilters = TaskFilters(),
    agent: AgentOptions = AgentOptions(),
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Give a model's resolve rate and pass@k on held-out tasks, with 95% intervals.

    Example: sparring eval --model runs/first --source jinja --attempts 4
    """
    from sparring.cli.terminal import Terminal, count

    with Terminal(json) as out:
        found = sparring.eval(
            filters.choose(tasks),
            model,
            attempts=attempts,
            trained_on=trained_on,
            seed=seed,
            jobs=jobs,
            progress=out,
            config=agent.config(),
        )
        out.record(found)
        out.say(f"{found.model} on {count(found.tasks, 'task')}", "bold")
        for k, each in found.pass_at.items():
            name = "resolved" if k == 1 else f"pass@{k}"
            out.say(f"  {name:9}{each.rate:6.1%}  (95% interval {each.low:.1%} to {each.high:.1%})")
        if found.errors:
            out.error(f"{count(found.errors, 'attempt')} met a fault, and count in no rate. Run it again to retry.")
    return MachineError.exit_status if found.errors else 0
