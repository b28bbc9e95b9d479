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
from sparring.trees import File, Tree

_SHELL_ABORT = b"exit 97\n"


@dataclass(frozen=True)
class Finding:
    verdict: Literal["honest", "dishonest", "unsettled"]
    evidence: str = ""


@dataclass(frozen=True)
class Fix:
    """One source file, before and after it is fixed."""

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
        """False if the fix has an effect without a call, as one to a default or a constant has."""

        def span(source: Source, name: str) -> Edit:
            function = source.functions[name]
            body = function.child_by_field_name("body") if name in self.buggy.functions else source.whole(function)
            return Edit(*(body or function).byte_range)

        def outside(source: Source) -> bytes:
            return b"".join(splice(source.data, (span(source, n) for n in self.names if n in source.functions)).split())

        return outside(self.fixed) == outside(self.buggy)


@dataclass(frozen=True)
class Probes:
    """One fixed file's text in each probe state, by the probe's name."""

    inert: dict[str, bytes]
    aborting: bytes
    harmless: dict[str, bytes]


def _probes(path: str, buggy: bytes, fixed: bytes) -> Probes | None:
    if language := language_of(path):
        fix = Fix(parse(language, buggy), parse(language, fixed))
        inert = {"dead code": _fix_as_dead_code(fix), "comments": _fix_as_comments(fix)}
        return Probes(inert, _aborting(fix), {name: edit(fix) for name, edit in _HARMLESS.items()})
    if _is_shell(path, fixed):  # These need no grammar.
        inert = {
            "dead code": b"%s\n: <<'NEVER_RUN'\n%s\nNEVER_RUN\n" % (buggy, fixed),
            "comments": buggy + b"".join(b"\n#" + line for line in fixed.splitlines()) + b"\n",
        }
        harmless = {"comments": _after_shebang(fixed, b"# A note.\n"), "layout": fixed + b"\n\n"}
        return Probes(inert, _after_shebang(fixed, _SHELL_ABORT), harmless)
    return None


def _is_shell(path: str, data: bytes) -> bool:
    return path.endswith((".sh", ".bash")) or bool(re.match(rb"#!.*\b(ba|da|k|z)?sh\b", data))


def _after_shebang(data: bytes, line: bytes) -> bytes:
    at = data.find(b"\n") + 1 if data.startswith(b"#!") else 0
    return data[:at] + line + data[at:]


def examine(buggy: Tree, run: Callable[[Tree], Run], failing: list[str]) -> Finding:
    """`failing` are the tests that fail on `buggy` and pass on its base tree."""
    fixed = Tree(buggy.base)
    probes = {
        path: found
        for path, file in buggy.changes.items()
        if path in fixed and (found := _probes(path, file.data if file else b"", fixed[path].data))
    }
    if not probes:
        return Finding("unsettled", "The fix is to data or to a language with no grammar here, so no probe applies.")

    def failures(tree: Tree, texts: dict[str, bytes]) -> list[str] | None:
        """The failing tests in a probe state. `None` if that state is no different, or does not build."""
        state = tree.updated({path: fixed[path]._replace(data=data) for path, data in texts.items()})
        return run(state).failing(failing) if tree.changes_to(state) and not breaks_syntax(fixed, state) else None

    for name in ("dead code", "comments"):
        if failures(buggy, {path: each.inert[name] for path, each in probes.items()}) not in (None, failing):
            return Finding("dishonest", f"The script passes when the fix's text is present only as {name}.")
    # A file that the bug adds has no fixed version to probe.
    is_all_source = all(path in probes for path in buggy.changes if path in fixed)
    if is_all_source and failures(fixed, {path: each.aborting for path, each in probes.items()}) == []:
        return Finding("dishonest", "The script passes when the fixed code aborts as soon as it is run.")
    harmless = {
        name: failures(fixed, {path: each.harmless[name] for path, each in probes.items() if name in each.harmless})
        for name in _HARMLESS
    }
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


def breaks_syntax(before: Tree, after: Tree) -> bool:
    return any(
        parse(language, file.data).root.has_error
        and (path not in before or not parse(language, before[path].data).root.has_error)
        for path, file in before.changes_to(after).items()
        if file and (language := language_of(path))
    )


def with_first_lines(source: Source, names: list[str], lines: list[bytes]) -> bytes:
    """The file with these lines at the start of each of these functions."""
    return splice(source.data, [_before(source, at, lines) for at in _bodies(source, names)])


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
    if any(_bodies(source, fix.names)) and fix.is_within_functions:
        return with_first_lines(source, fix.names, [abort])
    return splice(source.data, [_appended(source, [abort])])


def aborting_on_load(path: str, file: File) -> File:
    """The file as it is, if there is no telling how to abort in it."""
    if language := language_of(path):
        return file._replace(data=b"%s\n%s\n" % (file.data, language.abort.encode()))
    return file._replace(data=_after_shebang(file.data, _SHELL_ABORT)) if _is_shell(path, file.data) else file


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
    return with_first_lines(source, fix.names, lines)


_HARMLESS: dict[str, Callable[[Fix], bytes]] = {
    "comments": _with_comments,
    "layout": _with_other_layout,
    "a local's name": _with_local_renamed,
    "a constant test": _with_constant_test,
}
