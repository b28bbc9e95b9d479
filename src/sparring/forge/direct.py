"""The `direct` injector: small changes of meaning, alone or a few to a function."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from tree_sitter import Node

from sparring.forge.sites import Code, Idea, Site, weighted_order
from sparring.languages.syntax import Edit, Source, splice


def ideas(code: Code, rng: random.Random) -> Iterator[Idea]:
    options = []
    for path, source, name, function in code.functions():
        reached = [edit for edit in edits(source, function) if code.reaching(path, [source.row(edit.start) + 1])]
        for rank, group in enumerate(groups(reached, rng)):
            if all(earlier.end < later.start for earlier, later in pairwise(group)):
                lines = [source.row(edit.start) + 1 for edit in group]
                site = Site(path, (name,), lines[0], code.telling(path, lines), partial(splice, source.data, group))
                options.append((Idea("direct", [site]), 1 / (1 + rank) ** 2))
    return iter(weighted_order(options, rng))


def groups(some: list[Edit], rng: random.Random) -> list[list[Edit]]:
    """Each edit alone, and half as many pairs and triples, in a random order."""
    found = [[edit] for edit in some]
    found += [sorted(rng.sample(some, rng.randint(2, min(3, len(some))))) for _ in range(len(some) // 2)]
    rng.shuffle(found)
    return found


def edits(source: Source, function: Node) -> Iterator[Edit]:
    body, negation = function.child_by_field_name("body"), source.language.negation.encode()
    inert = [range(*node.byte_range) for node in source.find("inert", body)]

    def active(capture: str) -> Iterator[Node]:
        return (node for node in source.find(capture, body) if not any(node.start_byte in span for span in inert))

    for node in active("operator"):
        for other in source.language.swaps.get(source.text(node).decode(errors="replace"), ()):
            yield Edit(*node.byte_range, other.encode())
    for node in active("number"):
        if (text := source.text(node)).isdigit():
            yield Edit(*node.byte_range, b"%d" % (int(text) - 1 if text == b"1" else int(text) + 1))
    for node in active("condition"):
        if (text := source.text(node)).startswith(negation):
            yield Edit(node.start_byte, node.start_byte + len(negation))
        elif b" " not in text:  # A comparison is turned by its operator, as a person would write it.
            yield Edit(node.start_byte, node.start_byte, negation)
    for node in active("argument"):
        if (previous := node.prev_named_sibling) and not previous.is_extra:
            after = source.data[node.end_byte : source.offsets[source.row(node.end_byte - 1) + 1]]
            if source.language.comment.encode() not in after:
                yield Edit(previous.end_byte, node.end_byte)
