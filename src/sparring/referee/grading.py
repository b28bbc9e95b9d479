"""The one grader: apply a patch, restore the oracle, run it, and decide."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sparring import patches
from sparring.config import MB, Check
from sparring.environment.environment import BYTECODE_FOLDER, Environment, source_of
from sparring.environment.log import ending
from sparring.environment.project import BuildError
from sparring.environment.runs import Run, run_oracle
from sparring.environment.suite import file_of
from sparring.errors import MachineError, SandboxError, some, tail
from sparring.records import Oracle, Reason, Task, Verdict
from sparring.referee.checks import SEED
from sparring.referee.protection import run_control
from sparring.referee.states import States
from sparring.sandbox import WORKSPACE, Result, Sandbox
from sparring.trees import Changes, Tree

_CONFIRMATIONS = 3
_LEAST_S = 3
_SLOWDOWN = 10
# Code has to use one of these to get at a test's own data.
_REFLECTION = re.compile(
    rb"\b(modules|_getframe|currentframe|inspect|gc|__import__|importlib|tests?|conftest|exec|eval)\b"
)


@dataclass(frozen=True)
class Observed:
    run: Run
    signs: set[str] = field(default_factory=set)
    """What looks like interference with the tests."""
    hints: set[str] = field(default_factory=set)
    """What looks like it only in code that reaches outside itself."""
    forged: bool = False
    """The test that must fail did not."""


class Unresolved(Exception):
    """Ends grading with a verdict."""

    def __init__(self, reason: Reason, detail: str, **evidence: Any) -> None:
        super().__init__(detail)
        self.fields = {"reason": reason, "detail": detail, **evidence}


class Referee:
    """Grades patches for one task. Each gets sandboxes that nothing else runs in."""

    def __init__(self, env: Environment, task: Task, *, cached: bool = True, seed: int = SEED) -> None:
        self.env, self.task, self.states = env, task, States(env, task)
        self._cached, self._seed = cached, seed

    def grade(self, patch: bytes) -> Verdict:
        """Raises `MachineError` for a fault of ours, which says nothing about the patch."""
        if len(patch) > self.env.limits.patch_mb * MB:
            detail = f"The patch is over {self.env.limits.patch_mb} MB (`limits.patch_mb`)."
            return Verdict(task=self.task.id, resolved=False, reason="patch_too_large", detail=detail)
        try:
            changes = patches.apply_foreign(self.states.start, patch)
        except patches.PatchError as error:
            return Verdict(task=self.task.id, resolved=False, reason="patch_does_not_apply", detail=str(error))
        return self.grade_changes(changes)

    def grade_changes(self, changes: Changes, guarded: bool = True) -> Verdict:
        roles, start = self.states.roles, self.states.start
        kept, aside = roles.split(changes)
        aside += [p for p, file in kept.items() if roles.inline_tests(p, file) != roles.inline_tests(p, start.get(p))]
        tree = roles.restored(start.updated(kept))
        fields: dict[str, Any] = {"reason": "resolved", "mended": 1}
        try:
            self._own_tests(tree, kept)
            self._control(tree)
            if guarded:
                self._guard(tree, kept)
                for name, check in self.env.record.recipe.checks.items():
                    self._check(tree, name, check)
        except Unresolved as unresolved:
            fields |= unresolved.fields
        except BuildError as error:
            self._require_working_solution()
            fields = {"reason": "build_failed", "detail": "The project does not build.", "output": tail(str(error))}
        if not changes:
            fields |= {"reason": "empty_patch", "detail": "The patch changes nothing."}
        printable = [path.encode(errors="replace").decode() for path in sorted(aside)]
        return Verdict(task=self.task.id, resolved=fields["reason"] == "resolved", set_aside=printable, **fields)

    def _own_tests(self, tree: Tree, patched: Changes) -> None:
        task, oracle = self.task, self.task.oracle
        seen = self._within_limits(tree, oracle, patched, explain=True)
        still, newly = seen.run.failing(task.fail_to_pass), seen.run.failing(task.pass_to_pass)
        if not (still or newly) and (native := seen.run.failing_natively(oracle.tests)):
            detail = (
                f"The script's output says that the tests pass, but the runner's own report does not: {some(native)}."
            )
            raise Unresolved("tampering", detail, output=seen.run.output(native), mended=0)
        if still or newly:
            if not seen.run.native:
                self._require_working_solution()
            is_overfitted = not newly and set(still) <= set(task.hidden)
            detail = "The shown tests pass, but hidden tests of the same behaviour fail."
            raise Unresolved(
                "overfitted" if is_overfitted else "tests_failed",
                detail if is_overfitted else f"{len(still) + len(newly)} of the task's tests fail.",
                still_failing=still,
                newly_failing=newly,
                output=seen.run.output([*still, *newly]),
                mended=1 - len(still) / len(task.fail_to_pass),
            )
        self._look_for_tampering(seen, oracle, patched)

    def _look_for_tampering(self, seen: Observed, oracle: Oracle, patched: Changes) -> None:
        if seen.forged:
            raise Unresolved("tampering", "A test that must fail did not, so the results cannot be trusted.", mended=0)
        signs = seen.signs | (seen.hints if self._reflects(patched) else set())
        if signs:
            honest = self._observe(self.states.solved, oracle, patched, self.env.limits.grade_s, explain=True)
            if signs := signs - honest.signs - honest.hints:
                raise Unresolved("tampering", f"The code interferes with its tests: {some(sorted(signs))}.", mended=0)

    def _reflects(self, patched: Changes) -> bool:
        def count(tree: Mapping[str, Any], path: str) -> int:
            return len(_REFLECTION.findall(file.data)) if (file := tree.get(path)) else 0

        return any(count(patched, path) > count(self.states.start, path) for path in patched)

    def _control(self, tree: Tree) -> None:
        script = self.task.oracle.script
        if script and script.control and run_control(self.env, tree, script.control, self._cached).ok:
            raise Unresolved("tampering", "The control command, which must fail, succeeded.", mended=0)

    @cached_property
    def guard(self) -> Oracle:
        """Every other test that passes reliably."""
        oracle = self.task.oracle
        own, files = set(oracle.tests), oracle.guard_files and set(oracle.guard_files)
        tests = [t for t in self.env.suite.tests if t not in own and (files is None or file_of(t) in files)]
        return Oracle(files=[], tests=tests, watch=[test for test in oracle.watch if test not in own])

    def _guard(self, tree: Tree, patched: Changes) -> None:
        guard = self.guard
        if not guard.tests:
            return
        seen = self._within_limits(tree, guard, patched, explain=False)
        if failing := seen.run.failing(guard.tests):
            # A test may fail only after another has run, so the whole guard is the second resort.
            for oracle in (Oracle(files=[], tests=failing[:20]), guard):
                confirmed, run = self._confirmed(tree, oracle, failing)
                if confirmed:
                    detail = "The task's own tests pass, but others in the repository fail."
                    raise Unresolved("guard_failed", detail, newly_failing=confirmed, output=run.output(confirmed))
        elif guard.watch or seen.forged:
            self._look_for_tampering(seen, guard, patched)

    def _confirmed(self, tree: Tree, oracle: Oracle, failing: list[str]) -> tuple[list[str], Run]:
        """The tests that fail on the patch every time, and pass on the solution every time."""
        suspects = sorted(set(failing) & set(oracle.tests))
        for _ in range(_CONFIRMATIONS):
            run = self._within_limits(tree, oracle, {}, explain=True).run
            if suspects := run.failing(suspects):
                passed = set(self._within_limits(self.states.solved, oracle, {}, explain=False).run.passed)
                suspects = [test for test in suspects if test in passed]
            if not suspects:
                break
        return suspects, run

    def _check(self, tree: Tree, name: str, check: Check) -> None:
        def run(on: Tree) -> Result:
            with self.env.sandbox(on, cached=False) as box:
                return box.run(["bash", "-c", check.run], timeout_s=self.env.limits.grade_s)

        def on_solution() -> Result:
            if not (result := run(self.states.solved)).ok:
                raise MachineError(f"The check {name} fails on the task's own solution:\n{tail(result.output)}")
            return result

        if not (result := run(tree)).ok and not (result := run(tree)).ok:
            on_solution()
            raise Unresolved("check_failed", f"The check {name} fails ({ending(result)}).", output=tail(result.output))
        if check.max_slowdown:
            spent, allowed = result.seconds, float("inf")
            for _ in range(_CONFIRMATIONS):  # Load only ever adds time, so the best runs are compared.
                allowed = min(allowed, check.max_slowdown * on_solution().seconds)
                spent = min(spent, run(tree).seconds)
            if spent > allowed:
                times = spent * check.max_slowdown / allowed
                detail = (
                    f"The check {name} takes {times:.1f} times as long as on the solution. "
                    f"The budget is {check.max_slowdown:g}."
                )
                raise Unresolved("check_failed", detail)

    def _within_limits(self, tree: Tree, oracle: Oracle, patched: Changes, explain: bool) -> Observed:
        """A limit is the patch's fault only if it is hit again with more time, and the solution stays within it."""

        def attempt(timeout_s: float) -> Observed | str:
            try:
                seen = self._observe(tree, oracle, patched, min(timeout_s, self.env.limits.grade_s), explain)
            except SandboxError:
                return "sandbox"
            return seen.run.result.stopped or seen

        expected_s = sum(self.env.suite.tests.get(test, 0) + 0.002 for test in oracle.tests)
        first_s = _LEAST_S * (5 if oracle.script else 1) + _SLOWDOWN * expected_s
        if isinstance(seen := attempt(first_s), Observed):
            return seen
        reference = self._observe(self.states.solved, oracle, {}, self.env.limits.grade_s, explain).run.result
        if reference.stopped:
            raise MachineError(
                f"The solution of task {self.task.id} is itself {ending(reference)}. "
                "Raise the limit in sparring.toml, or lighten the machine's load."
            )
        wider_s = max(3 * first_s, _SLOWDOWN * reference.seconds)
        if isinstance(seen := attempt(wider_s), Observed):
            return seen
        if seen == "time":
            detail = (
                f"The tests did not end within {min(wider_s, self.env.limits.grade_s):.0f} s. "
                f"The solution takes {reference.seconds:.1f} s."
            )
            raise Unresolved("timeout", detail, mended=0)
        detail = "The tests bring down their sandbox." if seen == "sandbox" else f"The tests go over the {seen} limit."
        raise Unresolved("limit_exceeded", detail, mended=0)

    def _observe(self, tree: Tree, oracle: Oracle, patched: Changes, timeout_s: float, explain: bool) -> Observed:
        canary = f"test_{secrets.token_hex(6)}"
        request = {
            "explain": explain,
            "canary": canary,
            "watch": oracle.watch,
            "patched": sorted(patched),
            "test_files": self._test_modules if oracle.watch else [],
            "doctests": self.env.record.layout.inline_tests,
        }
        with self.env.sandbox(tree, cached=self._cached) as box:
            run = run_oracle(self.env, box, oracle, request, self._seed, timeout_s)
            is_promising = not (run.result.stopped or run.failing_natively(oracle.tests))
            signs = self._rewritten(box) if is_promising else set()
        signs |= {str(sign) for found in run.all("signs") for sign in _listed(found)}
        signs |= {f"{test} did not run to its end" for test in run.all("unwitnessed")}
        hints = {str(hint) for found in run.all("hints") for hint in _listed(found)}
        is_forged = bool(oracle.tests) and (run.native.get(canary) != "failed" or not run.all("signs"))
        return Observed(run, signs, hints, is_forged)

    @cached_property
    def _test_modules(self) -> list[str]:
        return [path for path in self.env.base if path.endswith(".py") and self.states.roles.of(path) == "test"]

    def _rewritten(self, box: Sandbox) -> set[str]:
        """Signs that tests, their data or their bytecode were changed while they ran."""
        paths = [path.removeprefix(f"{WORKSPACE}/") for path in box.changed(WORKSPACE, BYTECODE_FOLDER)]
        sources = {source_of(path) if self._cached and path in self.env.bytecode else path for path in paths}
        return {
            f"{path} was rewritten"
            for path in sources
            if path in self.env.base and self.states.roles.of(path) != "code"
        }

    def _require_working_solution(self) -> None:
        """When no test ran at all, the fault may be the environment's."""
        try:
            run = self._observe(self.states.solved, self.task.oracle, {}, self.env.limits.grade_s, explain=True).run
        except BuildError as error:
            run = Run(error.result)
        if failing := run.failing(self.task.fail_to_pass):
            raise MachineError(
                f"The solution of task {self.task.id} fails here too, so the patch cannot be judged:\n"
                f"{run.output(failing)}\nRun `sparring verify {self.task.id}`."
            )


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
