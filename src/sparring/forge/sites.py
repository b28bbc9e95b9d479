"""What every injector produces: places where the code can be broken, and the tests most likely to notice."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node

from sparring.environment.environment import Environment
from sparring.forge.scope import Scopes
from sparring.languages import language_of
from sparring.languages.syntax import Source


@dataclass(frozen=True)
class Site:
    """A change to one file, not yet made."""

    path: str
    functions: tuple[str, ...]
    line: int
    tests: tuple[int, ...]
    """Sets of tests that reach it, the most telling first."""
    make: Callable[[], bytes | None]
    """The changed file, or `None` if the change turns out to be unsound."""


@dataclass(frozen=True)
class Idea:
    strategy: str
    sites: Sequence[Site]
    reverts: str | None = None


class Code:
    """The files that bugs may be made in."""

    def __init__(self, env: Environment) -> None:
        self.env, self.scopes = env, Scopes(env)
        self.paths = [path for path in env.record.layout.code if path not in env.record.exposed]

    def source(self, path: str) -> Source | None:
        language = language_of(path)
        source = Source(language, self.env.base[path].data) if language else None
        return source if source and not source.root.has_error else None

    @cached_property
    def reached(self) -> dict[str, Source]:
        sources = ((path, self.source(path)) for path in self.paths if path in self.env.reach.lines)
        return {path: source for path, source in sources if source}

    def functions(self) -> Iterator[tuple[str, Source, str, Node]]:
        for path, source in self.reached.items():
            for name, node in source.functions.items():
                if (body := source.body(node)) and self.reaching(path, source.line_numbers(body[0], body[-1])):
                    yield path, source, name, node

    def reaching(self, path: str, lines: Sequence[int]) -> int:
        return self.env.reach.of(path, lines) & self.scopes.usable

    def telling(self, path: str, lines: Sequence[int]) -> tuple[int, ...]:
        """The tests that reach the least travelled of these lines, then those that reach any."""
        masks = [mask for line in lines if (mask := self.reaching(path, [line]))]
        return (min(masks, key=int.bit_count), self.reaching(path, lines)) if masks else ()


def weighted_order[T](items: Sequence[tuple[T, float]], rng: random.Random) -> list[T]:
    """A shuffle in which heavier items tend to come first."""
    keys = [rng.expovariate(weight) for _, weight in items]
    return [items[index][0] for index in sorted(range(len(items)), key=keys.__getitem__)]


def still_sound(source: Source, function: Node, after: bytes) -> bool:
    """Whether one function, edited, uses no name that it has ceased to define. Checking it alone is quick."""
    start = source.offsets[source.row(function.start_byte)]
    rest = len(source.data) - source.offsets[source.row(function.end_byte - 1) + 1]
    wrap = source.language.never.encode() + b"\n" if re.match(rb"\s", source.data[start:]) else b""
    return source.language.is_sound(*(wrap + data[start : len(data) - rest] for data in (source.data, after)))
