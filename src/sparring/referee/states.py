"""The trees of one task."""

import re
from collections.abc import Iterable
from functools import cached_property

from sparring import patches
from sparring.environment.environment import Environment
from sparring.environment.layout import Roles
from sparring.records import Oracle, Task
from sparring.sandbox import WORKSPACE
from sparring.trees import Tree, parents


def is_surely_code(env: Environment, path: str) -> bool:
    """A wheel ships it or the tests run it, so that no artifact can pass it off as a test."""
    return path in env.record.layout.code and (env.record.layout.from_wheel or path in env.reach.lines)


def files_named(env: Environment, commands: Iterable[str | None]) -> list[str]:
    """The files that commands name by path, as a module or by their folder, unless they are surely code."""
    words = re.findall(r"[\w./-]+", " ".join(filter(None, commands)))
    if not words:
        return []
    named = {word.removeprefix(f"{WORKSPACE}/").removeprefix("./").rstrip("/") for word in words}
    named |= {f"{word.replace('.', '/')}.py" for word in named} | ({"Makefile"} if "make" in named else set())
    # Without a list of the code, a folder may as well be the project's as a check's.
    code = env.record.layout.code
    folders = named - {folder for path in code for folder in parents(path)} if code else set()
    found = (path for path in env.base if path in named or not folders.isdisjoint(parents(path)))
    return [path for path in found if not is_surely_code(env, path)]


def roles_for(env: Environment, oracle: Oracle, code: Iterable[str] = ()) -> Roles:
    """Besides the oracle's own files, those that its commands name are protected from a patch."""
    recipe, script = env.record.recipe, oracle.script
    commands = [recipe.control, *(check.run for check in recipe.checks.values())]
    commands += [script.run, script.control] if script else []
    return Roles(env.record.layout, env.base, [*oracle.files, *files_named(env, commands)], code)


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
