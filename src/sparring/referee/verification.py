"""Repeating a task's claims cold: new sandboxes, new interpreters, no bytecode, and another hash seed."""

from collections.abc import Iterator

from sparring import patches
from sparring.environment.environment import Environment
from sparring.environment.runs import Cold, Run
from sparring.errors import MachineError, SandboxError, some
from sparring.records import Oracle, Task, Verification
from sparring.referee import checks
from sparring.referee.grading import Referee
from sparring.trees import Tree

_SEED = 1001


def verify(env: Environment, task: Task) -> Verification:
    try:
        problems = list(_disputes(env, task))
    except patches.PatchError as error:
        problems = [f"One of its diffs does not apply: {error}"]
    except checks.Rejection as rejection:
        problems = [str(rejection)]
    return Verification(task=task.id, ok=not problems, problems=problems)


def _disputes(env: Environment, task: Task) -> Iterator[str]:
    referee, cold = Referee(env, task, cached=False, seed=_SEED), Cold(env, cached=False)
    states = referee.states

    def run(tree: Tree, oracle: Oracle, seed: int) -> Run:
        return cold(tree, oracle, _SEED + seed)

    trial = checks.Trial(run, task.oracle)
    try:
        verdict = referee.grade_changes(patches.apply(states.start, task.solution), guarded=False)
    except SandboxError:
        raise
    except MachineError as error:
        yield str(error).partition("\nRun `")[0]
        return
    if not verdict.resolved:
        yield (
            f"The solution does not resolve it: {verdict.detail} {some(verdict.still_failing + verdict.newly_failing)}"
        )
    on_bug = trial.on(states.buggy)
    if passing := sorted(set(task.fail_to_pass) - set(on_bug.failing(task.fail_to_pass))):
        yield f"These pass before the fix: {some(passing)}."
    if failing := on_bug.failing(task.pass_to_pass):
        yield f"These fail before the fix: {some(failing)}."
    if task.kind == "injected" and task.order == 1:
        patches.apply(states.start, task.statement)
        checks.hides(states.start, trial, task.fail_to_pass, on_bug)
        if len(states.buggy.changes) > 1:
            checks.inverse_mutation(states.buggy, trial, task.fail_to_pass)


def failing_guard(env: Environment) -> list[str]:
    """The environment's reliable tests that do not pass now. All of its tasks have the same solved tree."""
    oracle = Oracle(files=[], tests=list(env.suite.tests))
    if not oracle.tests:
        return []
    return Cold(env, cached=False, timeout_s=env.limits.baseline_s)(Tree(env.base), oracle, _SEED).failing(oracle.tests)
