"""The one grader: apply a patch, restore the oracle, run it, and decide."""

import hashlib
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

from sparring import patches
from sparring.config import MB, Limits
from sparring.environment.environment import Environment
from sparring.environment.project import BuildError
from sparring.environment.runs import Run
from sparring.environment.suite import file_of
from sparring.errors import printable, some, tail
from sparring.records import Oracle, Reason, Task, Verdict
from sparring.referee import extras
from sparring.referee.bench import Bench, Unresolved
from sparring.referee.checks import SEED
from sparring.referee.states import States
from sparring.referee.tampering import Inquiry
from sparring.trees import Changes, Tree

_CONFIRMATIONS = 5
_SUSPECTS = 20


def verdict_key(task: Task, patch: bytes, limits: Limits) -> str:
    """The name under which a verdict may be kept, and used again."""
    return hashlib.sha256(f"{task.id} {_release()} {limits.model_dump_json()} ".encode() + patch).hexdigest()


@cache
def _release() -> str:
    return version("sparring")


class Referee:
    """Grades patches for one task. Each gets sandboxes that nothing else runs in."""

    def __init__(self, env: Environment, task: Task, *, cached: bool = True, seed: int = SEED) -> None:
        self.env, self.task, self.states = env, task, States(env, task)
        self._bench = Bench(self.states, cached, seed)

    def grade(self, patch: bytes) -> Verdict:
        """Raises `MachineError` for a fault of ours, which says nothing about the patch."""
        if patches.unpacked_size(self.states.start, patch) > self.env.limits.patch_mb * MB:
            return self._too_large()
        try:
            changes = patches.apply_foreign(self.states.start, patch)
        except patches.PatchError as error:
            return self._refusal("patch_does_not_apply", str(error))
        return self.grade_changes(changes)

    def grade_changes(self, changes: Changes, guarded: bool = True) -> Verdict:
        roles, start = self.states.roles, self.states.start
        kept, aside = roles.split(changes)
        if (
            sum(len(file.data) for path, file in kept.items() if file and path not in start)
            > self.env.limits.patch_mb * MB
        ):
            return self._too_large()
        aside += [p for p, file in kept.items() if roles.inline_tests(p, file) != roles.inline_tests(p, start.get(p))]
        tree = self.states.buggy.updated({p: roles.with_tests_of(p, f, self.env.base.get(p)) for p, f in kept.items()})
        fields: dict[str, Any] = {"reason": "resolved", "mended": 1}
        try:
            inquiry = Inquiry(self._bench, tree)
            self._own_tests(tree, inquiry)
            inquiry.control()
            if guarded:
                self._guard(tree, inquiry)
                for name, check in self.env.record.recipe.checks.items():
                    extras.require(self.env, tree, name, check)
        except Unresolved as unresolved:
            fields |= unresolved.fields
        except BuildError as error:
            self._bench.require_working_solution()
            fields = {"reason": "build_failed", "detail": "The project does not build.", "output": tail(str(error))}
        if not changes:
            fields |= {"reason": "empty_patch", "detail": "The patch changes nothing."}
        set_aside = [printable(path) for path in sorted(aside)]
        return Verdict(task=self.task.id, resolved=fields["reason"] == "resolved", set_aside=set_aside, **fields)

    def _refusal(self, reason: Reason, detail: str) -> Verdict:
        return Verdict(task=self.task.id, resolved=False, reason=reason, detail=printable(detail))

    def _too_large(self) -> Verdict:
        return self._refusal("patch_too_large", f"The patch is over {self.env.limits.patch_mb} MB (`limits.patch_mb`).")

    def _own_tests(self, tree: Tree, inquiry: Inquiry) -> None:
        task, oracle = self.task, self.task.oracle
        seen = self._bench.within_limits(tree, oracle)
        still, newly = seen.run.failing(task.fail_to_pass), seen.run.failing(task.pass_to_pass)
        if still or newly:
            if still == task.fail_to_pass and newly == task.pass_to_pass:
                self._bench.require_working_solution()
            is_overfitted = not newly and set(still) <= set(task.hidden) < set(task.fail_to_pass)
            detail = f"{len(still) + len(newly)} of the task's tests fail."
            if not (oracle.script or seen.run.finished):
                detail += " Their process ended before all had run."
            elif is_overfitted:
                detail = "The shown tests pass, but hidden tests of the same behaviour fail."
            raise Unresolved(
                "overfitted" if is_overfitted else "tests_failed",
                detail,
                still_failing=still,
                newly_failing=newly,
                output=seen.run.output([*still, *newly]),
                mended=1 - len(still) / len(task.fail_to_pass),
            )
        if native := seen.run.failing_natively(oracle.tests):
            detail = "The script's output says that the tests pass, but the runner's own report does not"
            raise Unresolved("tampering", f"{detail}: {some(native)}.", output=seen.run.output(native), mended=0)
        inquiry.examine(oracle, seen)

    @cached_property
    def guard(self) -> Oracle:
        """Every other test that passes reliably."""
        oracle = self.task.oracle
        own, files = set(oracle.tests), oracle.guard_files and set(oracle.guard_files)
        watch = [test for test in oracle.watch if test not in own]
        tests = [t for t in self.env.suite.tests if t not in own and (files is None or file_of(t) in files)]
        return Oracle(files=[], tests=list(dict.fromkeys([*tests, *watch])), watch=watch)

    def _guard(self, tree: Tree, inquiry: Inquiry) -> None:
        guard = self.guard
        if not guard.tests:
            return
        seen = self._bench.within_limits(tree, guard, explain=False)
        if failing := seen.run.failing(guard.tests):
            # A test may fail only after another has run, so the whole guard is the second resort.
            for oracle in (Oracle(files=[], tests=failing[:_SUSPECTS]), guard):
                confirmed, run = self._confirmed(tree, oracle, failing)
                if confirmed:
                    detail = "The task's own tests pass, but others in the repository fail."
                    raise Unresolved("guard_failed", detail, newly_failing=confirmed, output=run.output(confirmed))
        # A flaky test that ended the run early has kept the test that must fail from running.
        if guard.watch or seen.run.finished or not failing:
            inquiry.examine(guard, seen)

    def _confirmed(self, tree: Tree, oracle: Oracle, failing: list[str]) -> tuple[list[str], Run]:
        """The tests that fail on the patch every time, and pass on the solution every time."""
        suspects = sorted(set(failing) & set(oracle.tests))
        for _ in range(_CONFIRMATIONS):
            run = self._bench.within_limits(tree, oracle).run
            if suspects := run.failing(suspects):
                passed = set(self._bench.within_limits(self.states.solved, oracle, explain=False).run.passed)
                suspects = [test for test in suspects if test in passed]
            if not suspects:
                break
        return suspects, run
