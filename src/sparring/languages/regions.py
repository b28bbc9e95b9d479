"""Where two versions of a file differ, and taking whole tests out of one."""

from collections.abc import Collection
from difflib import SequenceMatcher

from sparring.languages.syntax import Edit, Source, parse, splice


def changed_lines(before: bytes, after: bytes) -> list[range]:
    """The runs of lines in `before` that differ, counted from 1. An insertion gives the lines on both sides."""
    old, new = before.split(b"\n"), after.split(b"\n")
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    foot = next((n for n in range(shortest - head) if old[-1 - n] != new[-1 - n]), shortest - head)
    matcher = SequenceMatcher(None, old[head : len(old) - foot], new[head : len(new) - foot])
    spans = [(head + start, head + end) for kind, start, end, _, _ in matcher.get_opcodes() if kind != "equal"]
    return [range(start + 1, end + 1) if end > start else range(start, start + 2) for start, end in spans]


def functions_at(source: Source, runs: list[range]) -> list[str]:
    """The outermost functions that hold any of these lines."""
    lines = {n for run in runs for n in run if 0 < n <= len(source.lines) and source.lines[n - 1].strip()}
    return [name for name, span in source.function_lines.items() if not lines.isdisjoint(span)]


def without_definitions(source: Source, names: Collection[str]) -> bytes:
    """The file without these functions or classes, and still well-formed."""
    gone = [source.whole(source.definitions[name]) for name in names]
    ids, fillers = {node.id for node in gone}, []
    for block in {node.parent.id: node.parent for node in gone if node.parent and node.parent.parent}.values():
        children = [child for child in block.named_children if not child.is_extra]
        if all(child.id in ids for child in children):
            assert block.parent
            owner = source.name(block.parent).encode()
            if owner and source.data.count(owner) == 1 and block.parent.parent == source.root:
                gone.append(source.whole(block.parent))
            else:
                fillers.append(children[0])
    if fillers:
        kept = [name for name in names if source.whole(source.definitions[name]) not in fillers]
        edits = [Edit(node.start_byte, node.end_byte, source.language.no_op.encode()) for node in fillers]
        data = without_definitions(parse(source.language, splice(source.data, edits)), kept)
    else:
        data = source.without(gone)
    return source.language.mend(source, data)
