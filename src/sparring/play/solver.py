"""The solver: its conversation, and the grading of what it leaves in the workspace."""

import re
from pathlib import PurePosixPath
from typing import Any

from sparring import patches
from sparring.agent.lanes import Lane
from sparring.agent.loop import Agent
from sparring.agent.tools import Tools
from sparring.environment.environment import Environment
from sparring.errors import SandboxError
from sparring.play.rewards import Attempt, solver_reward
from sparring.records import Episode, Task, Verdict
from sparring.referee.grading import Referee
from sparring.referee.states import States
from sparring.referee.workspace import open_workspace
from sparring.trees import Tree
from sparring.workers import retried


async def attempt(env: Environment, agent: Agent, task: Task, blank: Episode) -> Episode:
    """Play the episode that `blank` describes. However it stops, short of a fault, the workspace is its patch."""
    prompt = agent.prompts.render("solver", statement=task.statement)
    fields: dict[str, Any] = {}
    try:
        async with Lane() as lane:
            start = await lane.run(lambda: States(env, task).start)
            space = await lane.enter(open_workspace(env, start))
            fields |= await agent.converse(prompt, Tools(space.box, agent.settings.output_chars), lane)
            if not fields["error"]:
                fields["patch"] = await lane.run(space.patch)
    except SandboxError as error:
        fields |= {"stop": "sandbox_error", "error": str(error)}
    return blank.model_copy(update=fields)


def judge(env: Environment, task: Task, episode: Episode, known: Verdict | None) -> Episode:
    """The episode with its verdict, its distance from the solution and its reward."""
    referee = Referee(env, task)
    verdict = known or retried(referee.grade, episode.patch.encode())
    states, distance = referee.states, task.changed_lines
    if verdict.reason not in ("empty_patch", "patch_too_large", "patch_does_not_apply"):
        code = states.roles.restored(left_by(states, episode.patch))
        distance = patches.changed_lines(patches.diff(env.base, code.changes)) if code.changes else 0
    fields = {"verdict": verdict, "distance": distance, "reward": solver_reward(verdict.resolved), "error": ""}
    return episode.model_copy(update=fields)


def left_by(states: States, patch: str) -> Tree:
    """The start tree with an attempt's changes to code, less the new files that no code names, such as its notes."""
    start, roles = states.start, states.roles
    changes, _ = roles.split(patches.apply_foreign(start, patch.encode()))
    kept = {path: file for path, file in changes.items() if path in start or path in start.base}
    while True:
        words = {word for file in kept.values() if file for word in re.findall(rb"[\w-]+", file.data)}
        named = {path: file for path, file in changes.items() if path not in kept and _import_name(path) in words}
        if not named:
            return start.updated(
                {path: roles.with_tests_of(path, file, start.get(path)) for path, file in kept.items()}
            )
        kept |= named


def _import_name(path: str) -> bytes:
    file = PurePosixPath(path)
    return (file.parent.name if file.stem in ("__init__", "index", "mod") else file.stem).encode(errors="replace")


def signal(episode: Episode, task: Task, max_turns: int) -> Attempt:
    assert episode.verdict and episode.distance is not None
    closeness = max(0, 1 - episode.distance / task.changed_lines) if task.changed_lines else 0
    return Attempt(episode.verdict.resolved, episode.verdict.mended, closeness, episode.turns / max_turns)
