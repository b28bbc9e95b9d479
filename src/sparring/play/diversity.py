"""How alike two bugs are, and how widely a set of them is spread."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sparring.records import Record, Task

NEAR = 0.35
"""The similarity from which two bugs are near-duplicates. docs/self-play.md says how it was chosen."""


class Shape(NamedTuple):
    """Where a bug is, what it does to the code, and what it breaks."""

    places: frozenset[str]
    edit: frozenset[tuple[str, ...]]
    failing: frozenset[str]

    @classmethod
    def of(cls, task: Task) -> Shape:
        edit: set[tuple[str, ...]] = set()
        for sign, line in re.findall(r"^(?!\+\+\+ |--- )([+-])(.*)", task.solution, re.M):
            tokens = ["", *re.findall(r"\w+|\S", line), ""]
            edit.update((sign, *three) for three in zip(tokens, tokens[1:], tokens[2:], strict=False))
        # Parsers name one test in different ways, but agree on its last part.
        failing = (re.split(r"::|\.", re.split(r"\[| \(", test)[0])[-1] for test in task.fail_to_pass)
        return cls(frozenset(task.functions or task.files), frozenset(edit), frozenset(failing))

    def similarity(self, other: Shape) -> float:
        """From 0 to 1: the mean of the three parts' Jaccard indices."""
        return sum(map(_jaccard, self, other, strict=True)) / len(self)


def _jaccard(one: frozenset[object], other: frozenset[object]) -> float:
    return len(one & other) / (len(one | other) or 1)


class Known:
    """The first-order bugs of one source. A bug is compared only with those that share a place with it."""

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self._by_place: defaultdict[str, dict[str, Shape]] = defaultdict(dict)
        for task in tasks:
            if task.order == 1:
                self._keep(task.id, Shape.of(task))

    def add(self, task: Task) -> str | None:
        """Returns the earlier bug that this one nearly repeats, if there is one."""
        shape = Shape.of(task)
        others = {name: other for place in sorted(shape.places) for name, other in self._by_place[place].items()}
        self._keep(task.id, shape)
        scores = {name: shape.similarity(other) for name, other in others.items()}
        return max((name for name in scores if scores[name] >= NEAR), key=scores.__getitem__, default=None)

    def _keep(self, name: str, shape: Shape) -> None:
        for place in shape.places:
            self._by_place[place][name] = shape


class Spread(Record):
    source: str
    bugs: int
    near_duplicates: int
    files: int
    effective_files: float
    """How many files, evenly hit, would be as varied: the exponential of the entropy."""
    functions: int
    one_liners: int


def spread(source: str, tasks: Sequence[Task]) -> Spread:
    known, files = Known(), Counter(path for task in tasks for path in task.files)
    shares = [count / files.total() for count in files.values()]
    return Spread(
        source=source,
        bugs=len(tasks),
        near_duplicates=sum(known.add(task) is not None for task in tasks),
        files=len(files),
        effective_files=math.exp(-sum(share * math.log(share) for share in shares)),
        functions=len({name for task in tasks for name in task.functions}),
        one_liners=sum(_is_one_liner(task.solution) for task in tasks),
    )


def _is_one_liner(patch: str) -> bool:
    return max(Counter(re.findall(r"^(?!\+\+\+ |--- )[+-]", patch, re.M)).values(), default=0) <= 1
