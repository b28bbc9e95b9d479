"""The trees of one task."""

import re
from collections.abc import Iterable
from functools import cached_property

from sparring import patches
from sparring.environment.environment import Environment
from sparring.environment.layout import Roles
from sparring.records import Oracle, Task
from sparring.sandbox import WORKSPACE
from sparring.trees import Tree


def is_surely_code(env: Environment, path: str) -> bool:
    """A wheel ships it or the tests run it, so that no artifact can pass it off as a test."""
    return path in env.record.layout.code and (env.record.layout.from_wheel or path in env.reach.lines)


def roles_for(env: Environment, oracle: Oracle, code: Iterable[str] = ()) -> Roles:
    """Besides the oracle's own files, those that its commands name are protected from a patch."""
    recipe, script = env.record.recipe, oracle.script
    commands = [recipe.control, *(check.run for check in recipe.checks.values())]
    commands += [script.run, script.control] if script else []
    words = re.findall(r"[\w./-]+", " ".join(filter(None, commands)))
    named = {word.removeprefix(f"{WORKSPACE}/").removeprefix("./") for word in words}
    named |= {"Makefile"} if "make" in named else set()
    scripts = [path for path in named if path in env.base and not is_surely_code(env, path)]
    return Roles(env.record.layout, env.base, [*oracle.files, *scripts], code)


class States:
    """An environment's base tree is the solved tree with all of the tests."""

    def __init__(self, env: Environment, task: Task) -> None:
        self.env, self.task = env, task
        self.solved = Tree(env.base)

    @cached_property
    def roles(self) -> Roles:
        return roles_for(self.env, self.task.oracle, self.task.files)

    @cached_property
    def start(self) -> Tree:
        """What a solver gets."""
        return Tree(self.env.base, patches.apply(self.env.base, self.task.start))

    @cached_property
    def buggy(self) -> Tree:
        """The start tree's code, with all of the tests."""
        return self.roles.restored(self.start)
