"""Fast runs of a repository's own trees and our injectors': forks of a process with pytest and dependencies loaded.

No submitted patch and no foreign script ever runs here.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from sparring.environment.environment import Environment
from sparring.environment.runs import RUNNER, Run, pytest_args, run_pytest, seeded, selection
from sparring.environment.suite import Suite
from sparring.errors import SandboxError
from sparring.records import Oracle
from sparring.sandbox import HOME, WORKSPACE, Sandbox
from sparring.trees import Tree, parents

_DONE = b"sparring-run-ended"
_RUNS_PER_SANDBOX = 5000  # Each leaves a little bytecode behind.
_LEAST_CPU_S = 0.4
_CPU_FACTOR = 6


class Refused(SandboxError):
    """Preloading a module fails, imports the project or starts a thread."""

    def __init__(self, module: str) -> None:
        super().__init__(f"{module} could not be loaded ahead of the tests. Remove the environment and forge again.")
        self.module = module


class Warm:
    """One thread's sandbox, which moves from tree to tree."""

    def __init__(self, env: Environment, suite: Suite) -> None:
        self.env, self.suite = env, suite
        self._stack = ExitStack()
        self._box: Sandbox | None = None
        self._cpu_s, self._runs = _LEAST_CPU_S, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._box = None
        self._stack.close()

    def __call__(self, tree: Tree, oracle: Oracle, seed: int) -> Run:
        """Run with a tight limit, so that an endless loop costs little. The original shows whether it was too tight."""
        request, limit_s = selection(oracle.tests), self.env.limits.test_s
        if not tree.changes or not self.suite.warm:
            return self.run(tree, request | {"cpu_s": tree.changes and 20 * _LEAST_CPU_S}, seed, limit_s)
        run = self.run(tree, request | {"cpu_s": self._cpu_s}, seed, min(limit_s, 20 * self._cpu_s))
        if run.result.stopped == "time":
            original = self.run(Tree(self.env.base), request, seed, limit_s).result
            if (fair_s := _CPU_FACTOR * original.cpu_seconds) > self._cpu_s:
                self._cpu_s = fair_s
                return self.run(tree, request | {"cpu_s": fair_s}, seed, min(limit_s, 20 * fair_s))
        return run

    def run(self, tree: Tree, request: Mapping[str, Any], seed: int, timeout_s: float) -> Run:
        try:
            box = self._holding(tree)
            if not self.suite.warm:
                return run_pytest(self.env, box, request, seed, timeout_s)
            line = json.dumps(request).encode() + b"\n"
            result = box.talk(self._server(box, seed), line, until=_DONE, timeout_s=timeout_s, sweep=True)
        except SandboxError:
            self.close()
            raise
        output, found, status = result.stdout.rpartition(_DONE)
        if result.stopped or not found:
            self.close()
            return Run.read(result)
        code, cpu_s = status.split()[:2]
        return Run.read(replace(result, status=int(code), stdout=output, cpu_seconds=float(cpu_s)))

    def start(self, seed: int) -> None:
        """Raises `Refused` if the suite cannot be preloaded as it says."""
        self._server(self._holding(Tree(self.env.base)), seed)

    def _holding(self, tree: Tree) -> Sandbox:
        """The sandbox, with this tree and with nothing that the last run left."""
        if self._box is None or self._runs >= _RUNS_PER_SANDBOX:
            self.close()
            self._tree, self._runs, self._servers = Tree(self.env.base), 0, dict[int, int]()
            self._box = self._stack.enter_context(self.env.sandbox(self._tree))
        dirty = [path.removeprefix(f"{WORKSPACE}/") for path in self._box.changed(WORKSPACE, "/tmp", HOME, "/dev/shm")]
        repairs = {path: tree.get(path) or self.env.outputs.get(path) for path in dirty}
        changes = self._tree.changes_to(tree)
        # An empty folder could still be imported, as a namespace package.
        if emptied := {folder for path, file in changes.items() if not file for folder in parents(path)}:
            emptied -= {folder for path in (*tree, *self.env.outputs) for folder in parents(path)}
        self._box.write({**dict.fromkeys(sorted(emptied)), **repairs, **changes}.items())
        self._tree, self._runs = tree, self._runs + 1
        return self._box

    def _server(self, box: Sandbox, seed: int) -> int:
        """Forks share their parent's hash seed, so each seed has a parent."""
        if seed not in self._servers:
            process = box.spawn(RUNNER, seeded(seed))
            settings = {
                "args": pytest_args(self.env, False),
                "preload": self.suite.preload,
                "patterns": self.suite.patterns,
                "late": self.suite.late,
            }
            line = json.dumps(settings).encode() + b"\n"
            result = box.talk(process, line, until=_DONE, timeout_s=self.env.limits.grade_s)
            _, found, answer = result.stdout.rpartition(_DONE)
            if not found or answer.split()[0] == b"refused":
                raise Refused(answer.split()[1].decode() if found else "pytest")
            self._servers[seed] = process
        return self._servers[seed]
