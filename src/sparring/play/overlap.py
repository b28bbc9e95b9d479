"""Whether tasks are really held out from what a model was trained on."""

import re
from collections.abc import Iterable, Iterator
from typing import Self

from packaging.utils import canonicalize_name

from sparring.environment.environment import Environment
from sparring.environment.shelf import Shelf
from sparring.errors import InputError, some
from sparring.languages import language_of
from sparring.languages.syntax import parse
from sparring.records import Record, Task
from sparring.trees import short_hash

_LEAST_BYTES = 40
"""Shorter bodies, such as `return self._name`, are everywhere."""


class Exposure(Record):
    repositories: set[str] = set()
    functions: set[str] = set()
    """Hashes of their bodies, which find a fork, a copy or a vendored module under any name."""

    @classmethod
    def of(cls, shelf: Shelf, environments: Iterable[str]) -> Self:
        repositories, functions, seen = set[str](), set[str](), set[int]()
        for env in (shelf.get(name, installed=False) for name in environments):
            repositories |= _names(env)
            for path in env.record.layout.code:
                if path in env.base and (version := hash(env.base[path].data)) not in seen:
                    seen.add(version)
                    functions.update(body for _, body in _bodies(env, path))
        return cls(repositories=repositories, functions=functions)

    def __or__(self, other: Exposure) -> Exposure:
        return Exposure(repositories=self.repositories | other.repositories, functions=self.functions | other.functions)

    def refuse(self, shelf: Shelf, tasks: Iterable[Task]) -> None:
        """Raises `InputError`, which names the tasks that overlap."""
        found: dict[str, list[str]] = {}
        for task in tasks if self.repositories else ():
            env = shelf.get(task.environment, installed=False)
            bodies = {f"{path}::{name}": body for path in task.files for name, body in _bodies(env, path)}
            if not self.repositories.isdisjoint(_names(env)):
                found.setdefault(f"the repository {task.source}", []).append(task.id)
            elif copied := [name for name in task.functions if bodies.get(name) in self.functions]:
                found.setdefault(f"a copy of {copied[0]} of {task.source}", []).append(task.id)
        if found:
            lines = "".join(f"\n  {what}: {some(names, 20)}" for what, names in found.items())
            raise InputError(
                f"{sum(map(len, found.values()))} tasks are not held out. The training set has{lines}\n"
                "Choose tasks of other sources, or set these aside with `sparring mark`."
            )


def _names(env: Environment) -> set[str]:
    """A project has one name as a folder, a URL and a package."""
    label = re.sub(r"(\.git)?/*([#=].*)?$", "", env.record.source, count=1)
    return {canonicalize_name(name) for name in (re.split(r"[/:]", label)[-1], env.record.project) if name}


def _bodies(env: Environment, path: str) -> Iterator[tuple[str, str]]:
    if path in env.base and (language := language_of(path)):
        source = parse(language, env.base[path].data)
        for name, function in source.functions.items():
            if (
                len(text := b"".join(word for node in source.body(function) for word in source.text(node).split()))
                >= _LEAST_BYTES
            ):
                yield name, short_hash(text.decode(errors="replace"))
