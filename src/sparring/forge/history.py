"""The `history` injector: undoes the code part of a real commit on today's tree."""

import os
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import batched

from sparring.forge.sites import Code, Idea, Site, weighted_order
from sparring.git import git
from sparring.languages.regions import changed_lines, functions_at
from sparring.languages.syntax import Source, parse

_BATCH = 100
_CONTEXT = 2
_MOST_LINES = 150
_MOST_FILES = 4


@dataclass
class Hunk:
    """A run of lines that a commit changed, with those around it."""

    above: list[bytes]
    old: list[bytes] = field(default_factory=list)
    new: list[bytes] = field(default_factory=list)
    below: list[bytes] = field(default_factory=list)

    def undone(self, data: bytes) -> bytes | None:
        """`data` with the old lines back, if it still has the new ones in exactly one place."""
        for context in range(_CONTEXT, -1 if len(b"".join(self.new)) > 30 else 0, -1):
            above, below = (
                b"".join(self.above[len(self.above) - context :]) if context else b"",
                b"".join(self.below[:context]),
            )
            now = b"\n" + above + b"".join(self.new) + below
            if now.strip() and (b"\n" + data).count(now) == 1:
                return (b"\n" + data).replace(now, b"\n" + above + b"".join(self.old) + below)[1:]
        return None


def ideas(code: Code, rng: random.Random) -> Iterator[Idea]:
    if not (repository := code.env.history):
        return
    commits = git("rev-list", "--no-merges", "--min-parents=1", "HEAD", cwd=repository).decode().split()
    # Recent commits are likelier to come off cleanly.
    order = weighted_order([(commit, 1 / (100 + age) ** 2) for age, commit in enumerate(commits)], rng)
    options = ("--stdin", "-p", "-r", f"-U{_CONTEXT}", "--no-prefix", "--diff-filter=AM", "--no-renames")
    suffixes = sorted({"*" + os.path.splitext(path)[1] for path in code.paths})
    parts: list[Idea] = []
    for batch in batched(order, _BATCH, strict=False):
        log = git(
            "-c",
            "core.quotePath=false",
            "diff-tree",
            *options,
            "--",
            *suffixes,
            cwd=repository,
            stdin="\n".join([*batch, ""]).encode(),
        )
        pieces = re.split(rb"^([0-9a-f]{40,64})\n", log, flags=re.M)
        for commit, text in zip(pieces[1::2], pieces[2::2], strict=True):
            sites = _sites(code, text)
            if 0 < len(sites) <= _MOST_FILES and (len(sites) == 1 or _are_separable(sites)):
                yield Idea("history", sites, commit.decode())
            elif len(sites) <= _MOST_FILES:
                parts += [Idea("history", [site], commit.decode()) for site in sites]
    yield from parts


def _are_separable(sites: list[Site]) -> bool:
    """`inverse_mutation` needs a test for each file that the others leave alone."""
    return all(site.tests[-1] & ~other.tests[-1] for site in sites for other in sites if other is not site)


def _sites(code: Code, commit: bytes) -> list[Site]:
    files = dict(_files(commit, code.env.record.history_prefix or ""))
    # The commit's own tests are the likeliest to miss it.
    names = re.findall(rb"^(?:\+|@@ .* @@ )\s*(?:async )?def (test\w*)", commit, re.M)
    sites = []
    for name, hunks in files.items():
        path = _todays_path(code, name)
        source = code.reached.get(path) if path else None
        if not (path and source) or sum(len(hunk.old) + len(hunk.new) for hunk in hunks) > _MOST_LINES:
            continue
        data, undone = source.data, 0
        for hunk in hunks:
            if (changed := hunk.undone(data)) is not None:
                data, undone = changed, undone + 1
        if 2 * undone <= len(hunks):
            continue
        runs = changed_lines(source.data, data)
        tests = code.telling(path, [line for run in runs for line in run])
        if tests and (functions := _changed_in_meaning(source, data, runs)):
            own = code.scopes.named({each.decode() for each in names}) & tests[-1]
            make = partial(_checked, code, path, source, data)
            sites.append(Site(path, functions, runs[0].start, (own, *tests) if own else tests, make))
    return sites


def _changed_in_meaning(source: Source, data: bytes, runs: list[range]) -> tuple[str, ...]:
    """The functions that the change touches, unless it is only to layout, comments and types."""
    after, names = parse(source.language, data), functions_at(source, runs)
    differs = (
        n not in after.functions or source.meaning(source.functions[n]) != after.meaning(after.functions[n])
        for n in names
    )
    return tuple(names) if not after.root.has_error and any(differs) else ()


def _checked(code: Code, path: str, source: Source, data: bytes) -> bytes | None:
    if not source.language.is_sound(source.data, data):
        return None
    today = code.env.base[path]
    file = code.env.roles.with_tests_of(path, today._replace(data=data), today)
    return file.data if file else None


def _todays_path(code: Code, path: str) -> str | None:
    """Follows a move into or out of `src`."""
    moves = (path, f"src/{path}", path.removeprefix("src/"))
    return next((move for move in moves if move in code.reached), None)


def _files(commit: bytes, prefix: str) -> Iterator[tuple[str, list[Hunk]]]:
    for section in re.split(rb"^diff --git ", commit, flags=re.M)[1:]:
        header, *blocks = re.split(rb"^@@ .*\n", section, flags=re.M)
        name = re.search(rb"^\+\+\+ ([^\t\n]+)", header, re.M)
        if name and b"\n--- /dev/null" not in header and (path := os.fsdecode(name[1])).startswith(prefix):
            yield path.removeprefix(prefix), [hunk for block in blocks for hunk in _hunks(block)]


def _hunks(block: bytes) -> Iterator[Hunk]:
    hunk = Hunk([])
    for line in re.findall(rb"[^\n]*\n", block):
        if line.startswith(b" "):
            (hunk.below if hunk.old or hunk.new else hunk.above).append(line[1:])
        elif line.startswith((b"+", b"-")):
            if hunk.below:
                yield hunk
                hunk = Hunk(hunk.below[-_CONTEXT:])
            (hunk.new if line.startswith(b"+") else hunk.old).append(line[1:])
    yield hunk
