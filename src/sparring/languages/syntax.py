"""A parsed source file, and edits to it that leave the rest of its bytes alone."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import tree_sitter
from tree_sitter import Node

from sparring.languages.language import Language


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes = b""


def splice(data: bytes, edits: Iterable[Edit]) -> bytes:
    """Make the edits. Where two overlap, the later one loses what the earlier one covers."""
    parts, position = [], 0
    for start, end, text in sorted(edits):
        parts += [data[position:start], text]
        position = max(position, end)
    return b"".join([*parts, data[position:]])


@lru_cache(maxsize=64)
def parse(language: Language, data: bytes) -> Source:
    return Source(language, data)


class Source:
    def __init__(self, language: Language, data: bytes) -> None:
        self.language, self.data = language, data
        self.root = tree_sitter.Parser(language.compiled[0]).parse(data).root_node
        self.lines = re.findall(rb"[^\n]*\n|[^\n]+", data)
        self.offsets = [0, *accumulate(map(len, self.lines))]
        self.newline = b"\r\n" if self.lines and self.lines[0].endswith(b"\r\n") else b"\n"

    @cached_property
    def _captures(self) -> dict[str, list[Node]]:
        found = tree_sitter.QueryCursor(self.language.compiled[1]).captures(self.root)
        return {name: sorted(nodes, key=lambda n: (n.start_byte, -n.end_byte)) for name, nodes in found.items()}

    def find(self, capture: str, within: Node | None = None) -> list[Node]:
        nodes = self._captures.get(capture, [])
        if within is None:
            return nodes
        first, last = (bisect_left(nodes, at, key=lambda n: n.start_byte) for at in within.byte_range)
        return [node for node in nodes[first:last] if node.end_byte <= within.end_byte]

    def text(self, node: Node) -> bytes:
        return self.data[node.start_byte : node.end_byte]

    def row(self, offset: int) -> int:
        return min(bisect_right(self.offsets, offset), len(self.lines)) - 1

    def line_numbers(self, first: Node, last: Node | None = None) -> range:
        """The lines that nodes cover, counted from 1."""
        return range(self.row(first.start_byte) + 1, self.row((last or first).end_byte - 1) + 2)

    def indent(self, node: Node) -> bytes:
        return self.data[self.offsets[self.row(node.start_byte)] : node.start_byte]

    def has_own_lines(self, node: Node) -> bool:
        after = self.data[node.end_byte : self.offsets[self.row(node.end_byte - 1) + 1]].strip()
        return not self.indent(node).strip() and (not after or self._is_comment(after))

    @cached_property
    def definitions(self) -> dict[str, Node]:
        """Functions and classes by dotted name. Of two with one name, the later counts."""
        found: dict[str, Node] = {}
        outer: list[tuple[Node, str]] = []
        for node in sorted([*self.find("function"), *self.find("class")], key=lambda n: n.start_byte):
            while outer and outer[-1][0].end_byte <= node.start_byte:
                outer.pop()
            name = (outer[-1][1] + "." if outer else "") + self.name(node)
            found[name] = node
            outer.append((node, name))
        return found

    @cached_property
    def functions(self) -> dict[str, Node]:
        """The functions that are not inside another."""
        ids = {node.id for node in self.find("function")}
        named = {name: node for name, node in self.definitions.items() if node.id in ids}
        return {n: node for n, node in named.items() if not any(n[:i] in named for i, c in enumerate(n) if c == ".")}

    @cached_property
    def function_lines(self) -> dict[str, range]:
        return {name: self.line_numbers(self.whole(node)) for name, node in self.functions.items()}

    def name(self, definition: Node) -> str:
        node = definition.child_by_field_name("name")
        return self.text(node).decode(errors="replace") if node else ""

    def header(self, definition: Node) -> str:
        """A definition's signature, on one line."""
        body = definition.child_by_field_name("body")
        parts = [node for node in definition.children if not node.is_extra and node != body]
        comments = [node for node in self.find("inert", definition) if node.is_extra]
        cuts = [Edit(n.start_byte - definition.start_byte, n.end_byte - definition.start_byte) for n in comments]
        text = splice(self.data[definition.start_byte : parts[-1].end_byte], cuts).decode(errors="replace")
        return re.sub(r"(?<=\() |,? (?=\))", "", " ".join(text.split())).removesuffix(":")

    def whole(self, definition: Node) -> Node:
        parent = definition.parent
        return parent if parent and parent.type in self.language.wrappers else definition

    def statements(self, block: Node | None) -> list[Node]:
        """The statements of a block that do something."""
        children = block.named_children if block else []
        return [node for node in children if not node.is_extra and node.id not in self._inert]

    def body(self, definition: Node) -> list[Node]:
        return self.statements(definition.child_by_field_name("body"))

    @cached_property
    def _inert(self) -> set[int]:
        return {node.id for node in self.find("inert")}

    def meaning(self, node: Node) -> bytes:
        """A node's text without its layout and whatever is inert."""
        cuts = [Edit(n.start_byte - node.start_byte, n.end_byte - node.start_byte) for n in self.find("inert", node)]
        return re.sub(rb"[\s,():]+|->", b"", splice(self.text(node), cuts)).replace(b"'", b'"')

    def without(self, nodes: Sequence[Node]) -> bytes:
        """The file as if these statements, clauses or definitions had never been written."""
        gone = [False] * len(self.lines)
        for node in nodes:
            first, last = self.row(node.start_byte), self.row(node.end_byte - 1)
            while first and self._belongs_below(first - 1, self.indent(node)):
                first -= 1
            gone[first : last + 1] = [True] * (last + 1 - first)
        for run in re.finditer(
            "x[x ]*x|x", "".join("x" if g else " ."[bool(s.strip())] for g, s in zip(gone, self.lines, strict=True))
        ):
            first, end = self._with_spacing(run.start(), run.end())
            gone[first:end] = [True] * (end - first)
        return b"".join(line for line, is_gone in zip(self.lines, gone, strict=True) if not is_gone)

    def _is_comment(self, text: bytes) -> bool:
        return text.lstrip().startswith(self.language.comment.encode())

    def _belongs_below(self, row: int, indent: bytes) -> bool:
        """Whether a line is a comment on what follows it. One that opens the file is about the file."""
        if not self.lines[row].startswith(indent + self.language.comment.encode()):
            return False
        node = self.root.descendant_for_byte_range(self.offsets[row] + len(indent), self.offsets[row] + len(indent) + 1)
        return bool(node and node.is_extra) and not all(map(self._is_comment, self.lines[: row + 1]))

    def _with_spacing(self, first: int, end: int) -> tuple[int, int]:
        """Widen a run of lines by the blank lines that would be left doubled or stranded."""
        above, below = first, end
        while above and not self.lines[above - 1].strip():
            above -= 1
        while below < len(self.lines) and not self.lines[below].strip():
            below += 1
        if not above or below == len(self.lines):
            return above, below
        previous, own, following = (len(self.lines[n]) - len(self.lines[n].lstrip()) for n in (above - 1, first, below))
        opens_block, ends_block = previous < own, following < own
        return (above, end) if ends_block or (below - end > first - above and not opens_block) else (first, below)
