"""Running a task's tests on any tree, so that a patch's fault and the machine's stay apart."""

import secrets
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparring.environment.environment import BYTECODE_FOLDER, source_of
from sparring.environment.log import ending
from sparring.environment.project import BuildError
from sparring.environment.runs import PASSED, Run, run_oracle
from sparring.errors import MachineError, SandboxError, printable
from sparring.records import Oracle, Reason
from sparring.referee.hiding import definition_of
from sparring.referee.states import States
from sparring.sandbox import WORKSPACE, Sandbox
from sparring.trees import Tree

_LEAST_S = 3
_SLOWDOWN = 10


class Unresolved(Exception):
    """Ends grading with a verdict."""

    def __init__(self, reason: Reason, detail: str, **evidence: Any) -> None:
        super().__init__(detail)
        self.fields = {"reason": reason, "detail": printable(detail), **evidence}


@dataclass(frozen=True)
class Observed:
    run: Run
    signs: set[str]
    """What looks like interference with the tests."""
    hints: set[str]
    """What looks like it only in code that reaches outside itself."""
    peeks: set[str]
    """The tests' files that the code opened. Only scrutiny sees these."""


class Bench:
    """Every run has a sandbox that nothing else runs in."""

    def __init__(self, states: States, cached: bool, seed: int) -> None:
        self.states, self.env, self.task = states, states.env, states.task
        self.cached, self._seed = cached, seed

    def within_limits(self, tree: Tree, oracle: Oracle, explain: bool = True) -> Observed:
        """A limit is the patch's fault only if it is hit again with more time, and the solution stays within it."""

        def attempt(timeout_s: float) -> Observed | str:
            try:
                seen = self.observe(tree, oracle, timeout_s, explain=explain)
            except SandboxError:
                return "sandbox"
            return seen.run.result.stopped or seen

        if isinstance(seen := attempt(first_s := self.ample_s(oracle)), Observed):
            return seen
        reference = self.observe(self.states.solved, oracle, explain=explain).run.result
        if reference.stopped:
            raise MachineError(
                f"The solution of task {self.task.id} is itself {ending(reference)}. "
                "Raise the limit in sparring.toml, or lighten the machine's load."
            )
        wider_s = min(max(3 * first_s, _SLOWDOWN * reference.seconds), self.env.limits.grade_s)
        if isinstance(seen := attempt(wider_s), Observed):
            return seen
        if seen == "time":
            detail = f"The tests did not end within {wider_s:.0f} s. The solution takes {reference.seconds:.1f} s."
            raise Unresolved("timeout", detail, mended=0)
        detail = "The tests bring down their sandbox." if seen == "sandbox" else f"The tests go over the {seen} limit."
        raise Unresolved("limit_exceeded", detail, mended=0)

    def ample_s(self, oracle: Oracle) -> float:
        """Time enough for these tests on a machine that is not overloaded."""
        expected_s = sum(self.env.suite.tests.get(test, 0) + 0.002 for test in oracle.tests)
        return min(_LEAST_S * (5 if oracle.script else 1) + _SLOWDOWN * expected_s, self.env.limits.grade_s)

    def observe(self, tree: Tree, oracle: Oracle, timeout_s: float | None = None, **options: Any) -> Observed:
        """One run. `target/integrity.py` reads the request, and `options` add to it."""
        canary = f"test_{secrets.token_hex(6)}"
        request = {
            "explain": True,
            "canary": canary,
            "watch": oracle.watch,
            "test_files": self._test_modules if oracle.watch else [],
            "docstrings": self._docstrings(oracle.watch),
            **options,
        }
        with self.env.sandbox(tree, cached=self.cached) as box:
            run = run_oracle(self.env, box, oracle, request, self._seed, timeout_s or self.env.limits.grade_s)
            is_promising = oracle.watch and not (run.result.stopped or run.failing_natively(oracle.watch))
            signs = self._rewritten(box) if is_promising else set()
        if oracle.tests and run.native.get(canary, PASSED) == PASSED and not options.get("scrutinise"):
            signs.add("a test that must fail did not")

        def told(kind: str) -> set[str]:
            return {str(text)[:300] for text in run.all(kind)}

        peeks = {path for path in told("opened_by_code") if self._is_restored(path)}
        return Observed(run, signs | told("sign"), told("hint"), peeks)

    def require_working_solution(self) -> None:
        """When no test passes at all, the fault may be the environment's."""
        try:
            run = self.observe(self.states.solved, self.task.oracle).run
        except BuildError as error:
            run = Run(error.result)
        if failing := run.failing(self.task.fail_to_pass):
            raise MachineError(
                f"The solution of task {self.task.id} fails here too, so the patch cannot be judged:\n"
                f"{run.output(failing)}\nRun `sparring verify {self.task.id}`."
            )

    @cached_property
    def _test_modules(self) -> list[str]:
        return [path for path in self.env.base if path.endswith(".py") and self.states.roles.of(path) == "test"]

    def _docstrings(self, tests: list[str]) -> dict[str, str]:
        """For those of the tests that are doctests, their string as it is written."""
        found = {}
        for test in tests:
            path, _, dotted = test.partition("::")
            inline = self.states.roles.inline_tests(path, self.env.base.get(path))
            if inline and dotted and (definition := definition_of(self.env, test)) and definition[1] in inline:
                found[test] = inline[definition[1]].decode(errors="replace")
        return found

    def _is_restored(self, path: str) -> bool:
        return path in self.env.base and self.states.roles.of(path) != "code"

    def _rewritten(self, box: Sandbox) -> set[str]:
        """Signs that tests, their data or their bytecode were changed while they ran."""
        paths = [path.removeprefix(f"{WORKSPACE}/") for path in box.changed(WORKSPACE, BYTECODE_FOLDER)]
        sources = {source_of(path) if self.cached and path in self.env.bytecode else path for path in paths}
        return {f"{path} was rewritten" for path in sources if self._is_restored(path)}
