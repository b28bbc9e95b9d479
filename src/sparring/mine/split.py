"""Parting a change into its tests and its fix, and the filters that need nothing run."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import PurePosixPath

from sparring import patches
from sparring.config import Recipe
from sparring.environment import layout
from sparring.environment.layout import Roles
from sparring.errors import printable
from sparring.mine.changes import Change
from sparring.mine.funnel import Dropped
from sparring.mine.history import CommitTree, History
from sparring.records import Layout, Outline
from sparring.trees import Changes, parents, short_hash

_NOT_PROGRAM = re.compile(
    r"(?i)(docs?|examples?|benchmarks?|requirements|changelog\.d|news\w*|\.[^/]*)(/.*)?|.*\.(md|rst|lock|png|svg)"
    r"|(change|history|news|readme|authors|contribut|licen[cs]e|makefile|manifest|todo|noxfile|setup\.)[^/]*(?<!\.py)"
    r"|(setup|noxfile)\.py|[^/]*\.txt"
)


def is_program(path: str) -> bool:
    """False for documentation and the project's housekeeping, which go with a fix but do not make one."""
    return not _NOT_PROGRAM.fullmatch(path)


@dataclass(frozen=True)
class Filters:
    since: datetime | None = None
    until: datetime | None = None
    paths: tuple[str, ...] = ()
    max_lines: int = 1000
    max_files: int = 30

    def is_in_time(self, date: datetime | None) -> bool:
        return date is not None and (self.since or date) <= date and (not self.until or date < self.until)

    def require(self, outline: Outline) -> None:
        places = [PurePosixPath(place) for path in outline.code for place in (path, *parents(path))]
        globs = [glob.removeprefix("./").rstrip("/") for glob in self.paths]
        if globs and not any(place.full_match(glob) for place in places for glob in globs):
            raise Dropped("other_paths")
        if len(outline.code) > self.max_files or outline.lines > self.max_lines:
            raise Dropped("too_large", f"{outline.lines} lines of code in {len(outline.code)} files.")


@dataclass(frozen=True)
class Candidate:
    """A change to both code and tests."""

    change: Change
    before: CommitTree
    after: CommitTree
    layout: Layout
    """Of `after`, as far as names tell."""
    code: list[str]
    release: str | None

    @cached_property
    def undoing(self) -> Changes:
        return self.after.changes_to(self.before)

    @cached_property
    def fix(self) -> str:
        return patches.diff(self.before, dict.fromkeys(self.code) | self.after.read(self.code))

    @property
    def outline(self) -> Outline:
        essence = short_hash(*re.findall(r"^[-+].*", self.fix, re.M))
        return Outline(code=list(map(printable, self.code)), lines=patches.changed_lines(self.fix), essence=essence)


def split(history: History, change: Change, recipe: Recipe) -> Candidate:
    """Raises `Dropped`."""
    if change.commit not in history.commits:
        raise Dropped("not_in_history")
    if not change.base:
        raise Dropped("no_parent")
    before, after = history.tree(change.base), history.tree(change.commit)
    paths = before.differing(after)
    for tree in (before, after):
        tree.read(path for path in tree if path.endswith(".py"))
    old, new = (layout.first_guess(tree, [], [], recipe) for tree in (before, after))
    inline = {"inline_tests": recipe.doctests is not False}
    was, now = Roles(old.model_copy(update=inline), before), Roles(new.model_copy(update=inline), after)
    roles = {path: (now if path in after else was).of(path) for path in paths}
    code = [path for path in paths if roles[path] == "code" and is_program(path)]
    has_tests = any(roles[path] == "test" and path in after for path in paths) or any(
        now.inline_tests(path, after.get(path)).items() - now.inline_tests(path, before.get(path)).items()
        for path in code
    )
    if not has_tests:
        raise Dropped("no_test")
    code = [path for path in code if now.with_tests_of(path, after.get(path), before.get(path)) != before.get(path)]
    if not code:
        raise Dropped("no_code")
    return Candidate(change, before, after, new, code, history.release_at(change.base))
