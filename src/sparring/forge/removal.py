"""The `removal` injector: takes out statements, branches, functions, methods and classes, in one file or in two."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from tree_sitter import Node

from sparring.forge.sites import Code, Idea, Site, still_sound, weighted_order
from sparring.languages import language_of
from sparring.languages.regions import without_definitions
from sparring.languages.syntax import Source

_LONGEST_RUN = 4
_MOST_LINES = 80
_COMMON = 12
"""A name in more functions than this says nothing about two of them being related."""


class Removal:
    def __init__(self, code: Code, rng: random.Random) -> None:
        self.code, self.rng = code, rng
        self._names: dict[str, set[bytes]] = {}
        self._sites: dict[str, list[tuple[Site, float]]] = {}
        for path, source, name, node in code.functions():
            options = [*self._within(path, source, name, node), *self._definition(path, source, name, [name])]
            self._add(f"{path}::{name}", options)
            self._names[f"{path}::{name}"] = {source.text(each) for each in source.find("name", node)}
        for path, source in code.reached.items():
            for name, node in source.definitions.items():
                if "." not in name and node in source.find("class"):
                    methods = [method for method in source.functions if method.startswith(f"{name}.")]
                    self._add(f"{path}::{name}", list(self._definition(path, source, name, methods)))

    def _add(self, owner: str, options: list[tuple[Site, float]]) -> None:
        """A function's later sites weigh less, which spreads bugs over the code."""
        ordered = weighted_order([(option, option[1]) for option in options], self.rng)
        if ordered:
            self._sites[owner] = [(site, weight / (1 + rank) ** 2) for rank, (site, weight) in enumerate(ordered)]

    def single(self) -> Iterator[Idea]:
        everything = [option for options in self._sites.values() for option in options]
        return (Idea("removal", [site]) for site in weighted_order(everything, self.rng))

    def across_files(self) -> Iterator[Idea]:
        """Two functions that share an uncommon name. Each needs a test that does not reach the other."""
        users: dict[bytes, list[str]] = {}
        for owner, names in self._names.items():
            for name in names if owner in self._sites else ():
                users.setdefault(name, []).append(owner)
        closeness: dict[tuple[str, str], float] = defaultdict(float)
        for owners in (owners for _, owners in sorted(users.items()) if len(owners) <= _COMMON):
            for pair in ((a, b) for a in owners for b in owners if a.partition("::")[0] < b.partition("::")[0]):
                closeness[pair] += 1 / len(owners)
        rng = random.Random(self.rng.random())

        def ideas() -> Iterator[Idea]:
            for pair in weighted_order(list(closeness.items()), rng):
                first, second = (weighted_order(self._sites[owner], rng)[0] for owner in pair)
                if first.tests[0] & ~second.tests[-1] and second.tests[0] & ~first.tests[-1]:
                    yield Idea("removal", [first, second])

        return ideas()

    def _within(self, path: str, source: Source, name: str, function: Node) -> Iterator[tuple[Site, float]]:
        groups = [[branch] for branch in source.find("branch", function)]
        for block in source.find("block", function):
            statements = source.statements(block)
            lengths = range(1, min(_LONGEST_RUN, len(statements) - 1) + 1)
            groups += [statements[at : at + n] for n in lengths for at in range(len(statements) - n + 1)]
        headers = {line for node in source.find("condition", function) for line in source.line_numbers(node)}
        headers |= {source.line_numbers(block.parent or block)[0] for block in source.find("block", function)}
        for nodes in groups:
            lines = source.line_numbers(nodes[0], nodes[-1])
            # A test that only evaluates a condition would not miss the branch.
            tests = self.code.telling(path, [line for line in lines if line not in headers])
            if tests and len(lines) <= _MOST_LINES and all(map(source.has_own_lines, nodes)):
                make = partial(self._without, path, source, function, nodes)
                yield Site(path, (name,), lines[0], tests, make), _weight(len(lines))

    def _without(self, path: str, source: Source, function: Node, nodes: Sequence[Node]) -> bytes | None:
        data = source.without(nodes)
        return self._mended(path, source, data) if still_sound(source, function, data) else None

    def _mended(self, path: str, source: Source, data: bytes) -> bytes:
        """A package's own imports are its interface, whether or not it uses them."""
        return data if path.endswith("__init__.py") else source.language.mend(source, data)

    def _definition(self, path: str, source: Source, name: str, functions: list[str]) -> Iterator[tuple[Site, float]]:
        node = source.whole(source.definitions[name])
        lines = source.line_numbers(node)
        bodies = [body for function in functions if (body := source.body(source.functions[function]))]
        tests = self.code.telling(path, [line for body in bodies for line in source.line_numbers(body[0], body[-1])])
        if tests and len(lines) <= _MOST_LINES and source.has_own_lines(node):
            make = partial(self._without_definition, path, source, name)
            size = sum(len(source.line_numbers(body[0], body[-1])) + 1 for body in bodies)
            yield Site(path, tuple(functions), lines[0], tests[-1:], make), _weight(size)

    def _without_definition(self, path: str, source: Source, name: str) -> bytes | None:
        word = name.rpartition(".")[2].encode()
        # The project must still import, and a file that only had to be mended would fail `inverse_mutation`.
        return None if "." not in name and word in self._imported else without_definitions(source, [name])

    @cached_property
    def _imported(self) -> set[bytes]:
        base = self.code.env.base
        texts = (base[path].data for path in base if language_of(path))
        lines = (line for text in texts for line in re.findall(rb"^from \S+ import (\([^)]*\)|.*)", text, re.M))
        return {word for line in lines for word in re.findall(rb"\w+", line)}


def _weight(lines: int) -> float:
    """Bugs of a line or two are quick to check and teach little."""
    return 0.02 if lines < 3 else 0.25 if lines < 5 else 1 if lines <= 30 else 0.3
