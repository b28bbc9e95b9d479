"""What the injectors, the weakening, the probes and the grader need to know of a language's syntax."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import tree_sitter

if TYPE_CHECKING:
    from sparring.languages.syntax import Source


@dataclass(frozen=True, eq=False)
class Language:
    name: str
    suffixes: tuple[str, ...]
    grammar: Callable[[], object]
    query: str
    """Captures `function`, `class`, `block`, `branch` (a clause that can go), `condition`, `operator`, `number`,
    `argument` (one that can go), `local`, `name`, `export` (a name other than a definition's that other files can use)
    and `inert` (text with no effect, such as documentation)."""
    wrappers: frozenset[str]
    """Nodes that belong to the definition inside them, such as decorators."""
    swaps: Mapping[str, tuple[str, ...]]
    """For an operator or a constant, those with a nearby meaning."""
    negation: str
    comment: str
    no_op: str
    never: str
    """Opens a block that never runs."""
    abort: str
    """A statement that ends the process."""
    is_variable: Callable[[tree_sitter.Node], bool]
    """Whether a name stands for a variable that only its own function can see."""
    mend: Callable[[Source, bytes], bytes]
    """Tidies a file after code was taken out of it, given the file as it was."""
    is_sound: Callable[[bytes, bytes], bool]
    """Whether an edit leaves a file that compiles and names nothing undefined, given the file as it was."""
    inline_tests: Callable[[Source], Mapping[str, bytes]]
    """The tests that stand inside a source file, by the name of their definition."""
    graft: Callable[[Source, Mapping[str, bytes]], bytes]
    """The file with exactly these inline tests."""

    @cached_property
    def compiled(self) -> tuple[tree_sitter.Language, tree_sitter.Query]:
        language = tree_sitter.Language(self.grammar())
        return language, tree_sitter.Query(language, self.query)
