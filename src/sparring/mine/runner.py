"""Running a mined commit's tests, in a sandbox that stays warm from commit to commit."""

import threading
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from sparring.environment.passes import Pass, run_through
from sparring.environment.project import BuildError
from sparring.environment.revisions import Revision
from sparring.environment.runs import Run, run_pytest
from sparring.environment.suite import Suite
from sparring.environment.warm import Refused, Warm
from sparring.trees import Tree

FIRST_SEED, SECOND_SEED = 201, 202


class Runner:
    """Threads may share it. Each keeps a sandbox for the set-up that it last worked in."""

    def __init__(self) -> None:
        self._warm: dict[int, Warm] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for warm in self._warm.values():
            warm.close()

    def through(self, env: Revision, tree: Tree, request: Mapping[str, Any]) -> Pass:
        return run_through(env, partial(self.run, env, tree, FIRST_SEED), request)

    def run(self, env: Revision, tree: Tree, seed: int, request: Mapping[str, Any], timeout_s: float = 0) -> Run:
        timeout_s, recipe = timeout_s or env.limits.grade_s, env.record.recipe
        if env.record.compiled or recipe.build or recipe.services:  # These have state that a tree does not hold.
            try:
                with env.sandbox(tree) as box:
                    return run_pytest(env, box, request, seed, timeout_s)
            except BuildError as error:
                return Run(error.result)
        thread = threading.get_ident()
        if (warm := self._warm.get(thread)) is None or warm.env is not env.setup:
            if warm:
                warm.close()
            warm = self._warm[thread] = Warm(env.setup, Suite(warm=True))
        try:
            return warm.run(env.on_setup(tree), request, seed, timeout_s)
        except Refused:  # pytest imports the project.
            warm.suite = Suite()
            return warm.run(env.on_setup(tree), request, seed, timeout_s)
