"""The `[checks.NAME]` commands of `sparring.toml`, which a patch must pass besides the tests."""

from sparring.config import Check
from sparring.environment.environment import Environment
from sparring.environment.log import ending
from sparring.errors import MachineError, tail
from sparring.referee.bench import Unresolved
from sparring.sandbox import Result
from sparring.trees import Tree

_TIMINGS = 3
_FIRST_S = 30


def require(env: Environment, tree: Tree, name: str, check: Check) -> None:
    """Raises `Unresolved` if the check fails twice on the tree and passes on the solution, or is over its budget."""

    def run(on: Tree, timeout_s: float) -> Result:
        with env.sandbox(on, cached=False) as box:
            return box.run(["bash", "-c", check.run], timeout_s=min(timeout_s, env.limits.grade_s))

    def solution_s() -> float:
        if not (result := run(Tree(env.base), env.limits.grade_s)).ok:
            raise MachineError(f"The check {name} fails on the task's own solution:\n{tail(result.output)}")
        return result.seconds

    limit_s: float = _FIRST_S
    if not (result := run(tree, limit_s)).ok:
        limit_s = max(2 * _FIRST_S, 10 * (check.max_slowdown or 1) * solution_s())
        if not (result := run(tree, limit_s)).ok:
            raise Unresolved("check_failed", f"The check {name} fails ({ending(result)}).", output=tail(result.output))
    if check.max_slowdown and tree.changes:
        # Load only ever adds time, so the best runs are compared.
        timings = [(solution_s(), run(tree, limit_s)) for _ in range(_TIMINGS)]
        spent_s = min([result.seconds, *(again.seconds for _, again in timings if again.ok)])
        if (times := spent_s / min(seconds for seconds, _ in timings)) > check.max_slowdown:
            detail = f"The check {name} takes {times:.1f} times as long as on the solution."
            raise Unresolved("check_failed", f"{detail} The budget is {check.max_slowdown:g}.")
