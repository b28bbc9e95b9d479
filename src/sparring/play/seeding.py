"""Pointing each injection at a file or a commit that earlier bugs have not covered."""

import os
import random
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from sparring.environment.environment import Environment
from sparring.git import git
from sparring.play.injector import usable_history
from sparring.records import Episode, Task
from sparring.trees import LINK

_NOT_SOURCE = re.compile(
    r"(.*/)?(\.[^/]*(/.*)?|(docs?|examples?|vendor|node_modules)/.*|[^./]*|[^/]*([._](test|spec)|Tests?)\.\w+)"
    r"|.*\.(md|rst|txt|json|ya?ml|toml|ini|cfg|lock|sum|mod|xml|csv|svg|html|css|in)"
)
_MOST_FILES = 4


class Seeds:
    def __init__(self, env: Environment, tasks: Iterable[Task], episodes: Iterable[Episode]) -> None:
        self._env = env
        self._uses = Counter(episode.seeded_with for episode in episodes if episode.seeded_with and not episode.error)
        for task in tasks:
            self.cover(task)

    def cover(self, task: Task) -> None:
        if task.order == 1:
            self._uses.update([*task.files, *filter(None, [task.reverts])])

    def draw(self, strategy: str, rng: random.Random) -> str | None:
        """One of the least used. Drawing it is a use, so that injections that run side by side get different ones."""
        weights = self.commits if strategy == "history" else self.files
        if not weights:
            return None
        least = min(self._uses[seed] for seed in weights)
        fresh = [seed for seed in weights if self._uses[seed] == least]
        (seed,) = rng.choices(fresh, [weights[seed] for seed in fresh])
        self._uses[seed] += 1
        return seed

    @cached_property
    def files(self) -> dict[str, float]:
        """The code that tests are known to reach, or else whatever looks like code. Larger files weigh more."""
        env = self._env
        paths = [path for path in env.record.layout.code if env.reach.lines.get(path)] or [
            path for path in env.base if env.roles.of(path) == "code" and not _NOT_SOURCE.fullmatch(path)
        ]
        files = ((path, env.base[path]) for path in paths if path.isprintable() and path not in env.record.exposed)
        return {p: len(f.data) ** 0.5 for p, f in files if f.data and f.mode != LINK and b"\0" not in f.data}

    @cached_property
    def commits(self) -> dict[str, float]:
        """Those that changed a few of today's code files. Recent ones, and those that came with tests, weigh more."""
        if not (history := usable_history(self._env)):
            return {}
        options = ("-z", "--min-parents=1", "--max-parents=1", "--no-renames", "--name-only", "--format=%x01%H")
        prefix, weights = self._env.record.history_prefix or "", {}
        for age, entry in enumerate(os.fsdecode(git("log", *options, cwd=history)).split("\x01")[1:]):
            commit, *names = (name.strip("\n") for name in entry.split("\0"))
            paths = [name.removeprefix(prefix) for name in names if name and name.startswith(prefix)]
            if 0 < sum(path in self.files for path in paths) <= _MOST_FILES:
                has_tests = any(self._env.roles.of(path) == "test" for path in paths)
                weights[commit] = (10 if has_tests else 1) / (100 + age)
        return weights
