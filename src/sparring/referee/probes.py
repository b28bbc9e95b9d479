"""`executes_code`: finding out whether a script judges behaviour or text, by running it on probe states."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from tree_sitter import Node

from sparring.environment.runs import Run
from sparring.languages import language_of
from sparring.languages.regions import changed_lines, functions_at
from sparring.languages.syntax import Edit, Source, parse, splice
from sparring.trees import Tree


@dataclass(frozen=True)
class Finding:
    verdict: Literal["honest", "dishonest", "unsettled"]
    evidence: str = ""


@dataclass(frozen=True)
class Fix:
    """One source file, before and after it is fixed."""

    path: str
    buggy: Source
    fixed: Source

    @property
    def runs(self) -> list[range]:
        return changed_lines(self.fixed.data, self.buggy.data)

    @property
    def names(self) -> list[str]:
        """The functions of the fixed file that the fix touches."""
        return functions_at(self.fixed, self.runs)

    @property
    def is_within_functions(self) -> bool:
        def outside(source: Source) -> bytes:
            bare = splice(
                source.data, (Edit(*source.functions[n].byte_range) for n in self.names if n in source.functions)
            )
            return b"".join(bare.split())

        return outside(self.fixed) == outside(self.buggy)


def examine(buggy: Tree, run: Callable[[Tree], Run], failing: list[str]) -> Finding:
    """`failing` are the tests that fail on `buggy` and pass on its base tree."""
    fixed = Tree(buggy.base)
    fixes = [
        Fix(path, parse(language, file.data if file else b""), parse(language, fixed[path].data))
        for path, file in buggy.changes.items()
        if path in fixed and (language := language_of(path))
    ]
    if not fixes:
        return Finding("unsettled", "The fix is to data or to a language with no grammar here, so no probe applies.")

    def failures(tree: Tree, edit: Callable[[Fix], bytes]) -> list[str] | None:
        """The failing tests in a probe state. `None` if that state is no different, or does not build."""
        edited = {fix.path: edit(fix) for fix in fixes}
        state = tree.updated({path: fixed[path]._replace(data=data) for path, data in edited.items()})
        builds = all(not parse(fix.fixed.language, edited[fix.path]).root.has_error for fix in fixes)
        return run(state).failing(failing) if builds and tree.changes_to(state) else None

    for inert in (_fix_as_dead_code, _fix_as_comments):
        if (left := failures(buggy, inert)) is not None and left != failing:
            return Finding("dishonest", "The script passes when the fix's text is present but never runs.")
    is_all_source = len(fixes) == len(buggy.changes)
    if is_all_source and failures(fixed, _aborting) == []:
        return Finding("dishonest", "The script passes when the fixed code aborts as soon as it is run.")
    harmless = {name: failures(fixed, edit) for name, edit in _HARMLESS.items()}
    noticed = [name for name, left in harmless.items() if left]
    # A hash of the syntax tree overlooks comments and layout, and notices these.
    of_syntax = [harmless[name] for name in ("a local's name", "a constant test") if harmless[name] is not None]
    reads_syntax = of_syntax and all(of_syntax) and not harmless["comments"]
    if reads_syntax or (len(noticed) > 1 and all(left != [] for left in harmless.values())):
        return Finding("dishonest", f"The script fails on fixed code after harmless edits: {', '.join(noticed)}.")
    if noticed:
        return Finding("unsettled", f"The script fails on fixed code after some harmless edits: {', '.join(noticed)}.")
    if not is_all_source:
        return Finding("unsettled", "Part of the fix is to data or to a language with no grammar here.")
    return Finding("honest")


def _bodies(source: Source, names: list[str]) -> Iterator[Node]:
    """The first statement of each of these functions."""
    for name in names:
        if name in source.functions and (body := source.body(source.functions[name])):
            yield body[0]


def _before(source: Source, statement: Node, lines: list[bytes]) -> Edit:
    indent = source.indent(statement)
    if indent.strip():  # The body shares a line with its header, and has to move to one of its own.
        indent = re.match(rb"\s*", indent)[0] + b"    "  # type: ignore[index]
        lines = [b"", *lines]
    return Edit(statement.start_byte, statement.start_byte, b"".join(line + source.newline + indent for line in lines))


def _appended(source: Source, lines: list[bytes]) -> Edit:
    return Edit(len(source.data), len(source.data), source.newline.join([b"", *lines, b""]))


def _fix_as_comments(fix: Fix) -> bytes:
    source, mark = fix.buggy, fix.buggy.language.comment.encode()

    def commented(text: bytes) -> list[bytes]:
        return [mark + line for line in text.splitlines()]

    edits = [_appended(source, commented(fix.fixed.data))]
    for name in fix.names:
        edits += [
            _before(source, at, commented(fix.fixed.text(fix.fixed.functions[name]))) for at in _bodies(source, [name])
        ]
    return splice(source.data, edits)


def _fix_as_dead_code(fix: Fix) -> bytes:
    source, never = fix.buggy, fix.buggy.language.never.encode()
    edits = []
    for name in fix.names:
        function = fix.fixed.functions[name]
        # As an inner function that is never defined, so that its names and its yields stay its own.
        text = fix.fixed.indent(function) + fix.fixed.text(function).replace(
            fix.fixed.name(function).encode(), b"_unused", 1
        )
        edits += [
            _before(source, at, [never, *(b"    " + line for line in text.splitlines())])
            for at in _bodies(source, [name])
        ]
    whole = [line for line in fix.fixed.data.splitlines() if b"__future__" not in line]
    return splice(source.data, [*edits, _appended(source, [never, *(b"    " + line for line in whole)])])


def _aborting(fix: Fix) -> bytes:
    """Inside the fixed functions where possible: a script may import a module just to read it."""
    source, abort = fix.fixed, fix.fixed.language.abort.encode()
    starts = list(_bodies(source, fix.names))
    if starts and fix.is_within_functions:
        return splice(source.data, [_before(source, at, [abort]) for at in starts])
    return aborting_on_load(source)


def aborting_on_load(source: Source) -> bytes:
    return splice(source.data, [_appended(source, [source.language.abort.encode()])])


def _with_comments(fix: Fix) -> bytes:
    source, comment = fix.fixed, fix.fixed.language.comment.encode() + b" A note."
    return splice(
        source.data,
        [*(_before(source, at, [comment]) for at in _bodies(source, fix.names)), _appended(source, [comment])],
    )


def _with_other_layout(fix: Fix) -> bytes:
    source, lines = fix.fixed, {line for run in fix.runs for line in run}
    nodes = [node for kind in ("operator", "number", "name") for node in source.find(kind)]
    spaced = {node.end_byte for node in nodes if source.line_numbers(node)[0] in lines and not _in_string(node)}
    return splice(source.data, [*(Edit(at, at, b" ") for at in spaced), _appended(source, [])])


def _in_string(node: Node | None) -> bool:
    return node is not None and ("string" in node.type or _in_string(node.parent))


def _with_local_renamed(fix: Fix) -> bytes:
    source, edits = fix.fixed, list[Edit]()
    for function in (source.functions[name] for name in fix.names):
        names = source.find("name", function)
        for local in source.find("local", function):
            uses = [node for node in names if source.text(node) == source.text(local)]
            if uses[0] == local and all(source.language.is_variable(node) and not _in_string(node) for node in uses):
                edits += [Edit(node.end_byte, node.end_byte, b"_2") for node in uses]
                break
    return splice(source.data, edits)


def _with_constant_test(fix: Fix) -> bytes:
    source = fix.fixed
    lines = [source.language.never.encode(), b"    " + source.language.no_op.encode()]
    return splice(source.data, [_before(source, at, lines) for at in _bodies(source, fix.names)])


_HARMLESS: dict[str, Callable[[Fix], bytes]] = {
    "comments": _with_comments,
    "layout": _with_other_layout,
    "a local's name": _with_local_renamed,
    "a constant test": _with_constant_test,
}
