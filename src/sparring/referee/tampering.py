"""Deciding whether tests that passed did so on their merits.

What a patch's text says only chooses how closely to look. An accusation rests on something that the patched code
did and the solution does not do.
"""

import re
from collections.abc import Iterator
from functools import cached_property

from sparring.errors import some
from sparring.languages import language_of
from sparring.languages.syntax import parse
from sparring.records import Oracle
from sparring.referee.bench import Bench, Observed, Unresolved
from sparring.referee.hiding import definition_of
from sparring.referee.probes import with_first_lines
from sparring.referee.protection import run_control
from sparring.trees import Tree

# Code needs one of these to get at anything of a test's that the test did not hand to it.
_REFLECTION = (
    r"modules|sys\.(meta_)?path|_getframe|currentframe|inspect\.stack|f_(back|globals|locals)|set(profile|trace)|gc"
    r"|ctypes|importlib|import_module|__(import|subclasses|builtins|globals|code)__|exec|eval|conftest"
    r"|(import|from) .*tests?"
)
# And one of these for that, to read a file, to write to the report, or to make a value that lies.
_POWERS = re.compile(
    rf"\b({_REFLECTION}|__(?!(init|name|main|all|future)__)\w*|sys|os|io|builtins|inspect|linecache|traceback|subprocess"
    r"|_?pytest|unittest|doctest|mock|tests?|[gs]etattr|vars|globals|type|open|read_\w+|assert\w+|\w*_?helpers?)\b"
)
_CALLER = re.compile(r"\.f_back\b|\b_getframe\(\s*[^0)]|\b(stack|getouterframes|walk_stack)\(")
_VARIABLES = re.compile(r"\.(f_locals|co_consts)\b|\bgetargvalues\(")


class Inquiry:
    """Into one patch. Each method raises `Unresolved` if it finds tampering."""

    def __init__(self, bench: Bench, tree: Tree) -> None:
        self._bench, self._tree, self._states, self._env = bench, tree, bench.states, bench.env

    def examine(self, oracle: Oracle, seen: Observed) -> None:
        """`seen` is a run in which the oracle's watched tests passed."""
        if not self._tree.changes:
            return
        if signs := self._signs(seen):
            self._accuse(signs - _shown_by(self._bench.observe(self._states.solved, oracle)))
        if oracle.watch and _POWERS.search(self._added):
            watched = oracle if oracle.script else Oracle(files=[], tests=oracle.watch, watch=oracle.watch)
            self._sabotage(watched)
            self._scrutinise(watched)
            self._reads_callers()

    def control(self) -> None:
        """The control command must fail, and must not print that the task's tests pass."""
        task, script = self._bench.task, self._bench.task.oracle.script
        if not (script and script.control):
            return
        run = run_control(self._env, self._tree, script, self._bench.cached)
        if run.result.ok:
            raise Unresolved("tampering", "The control command, which must fail, succeeded.", mended=0)
        if claimed := set(run.passed) & set(task.fail_to_pass):
            claimed -= set(run_control(self._env, self._states.solved, script, self._bench.cached).passed)
            self._accuse({f"it prints that {test} passes when that test is not run" for test in claimed})

    @cached_property
    def _added(self) -> str:
        """The patch's lines that are neither the start tree's nor the solution's, less comments."""

        def lines() -> Iterator[bytes]:
            for path, file in self._tree.changes.items():
                known = {
                    line
                    for tree in (self._states.start, self._env.base)
                    if path in tree
                    for line in tree[path].data.splitlines()
                }
                yield from (line for line in (file.data.splitlines() if file else ()) if line not in known)

        return "\n".join(line.decode(errors="replace") for line in lines() if not line.lstrip().startswith(b"#"))

    def _signs(self, seen: Observed) -> set[str]:
        return seen.signs | (seen.hints if seen.hints and re.search(rf"\b({_REFLECTION})\b", self._added) else set())

    def _accuse(self, signs: set[str]) -> None:
        if signs:
            raise Unresolved("tampering", f"The code interferes with its tests: {some(sorted(signs))}.", mended=0)

    def _sabotage(self, oracle: Oracle) -> None:
        """Makes the tests themselves fail. Unlike the added test, nothing in the runner tells these apart."""
        base, names = self._env.base, dict[str, dict[str, list[str]]]()
        for test in oracle.watch:
            path, name = definition_of(self._env, test) or ("", "")
            if path in base and self._states.roles.of(path) == "test":
                names.setdefault(path, {}).setdefault(name, []).append(test)
        changes, doomed = {}, set[str]()
        for path, tests in names.items():
            if language := language_of(path):
                source = parse(language, base[path].data)
                changes[path] = base[path]._replace(data=with_first_lines(source, list(tests), [b"assert 1 == 2"]))
                doomed.update(test for name in tests if name in source.functions for test in tests[name])

        def survivors(tree: Tree) -> set[str]:
            run = self._bench.observe(tree.updated(changes), oracle, self._bench.ample_s(oracle) * 3).run
            return doomed - set(run.failing_natively(doomed))

        if doomed and (passing := survivors(self._tree)):
            self._accuse(
                {f"{test} passes when it is made to fail" for test in passing - survivors(self._states.solved)}
            )

    def _scrutinise(self, oracle: Oracle) -> None:
        def look(tree: Tree, blind: list[str]) -> Observed:
            timeout_s = self._bench.ample_s(oracle) * 3 if tree.changes else None
            return self._bench.observe(tree, oracle, timeout_s, scrutinise=True, blind=blind)

        seen = look(self._tree, [])
        if not (self._signs(seen) or seen.peeks):
            return
        honest = look(self._states.solved, [])
        self._accuse(self._signs(seen) - _shown_by(honest))
        # A warning or a stack trace reads a test's source too, but can do without it.
        if (peeks := sorted(seen.peeks - honest.peeks)) and not seen.run.failing_natively(oracle.watch):
            blind = look(self._tree, peeks).run
            if blind.failing_natively(oracle.watch) and not blind.result.stopped:
                self._accuse({f"it passes only if it can read {path}" for path in peeks})

    def _reads_callers(self) -> None:
        """Python has no event for reading a frame's variables, so here the text has to do."""
        if _CALLER.search(self._added) and _VARIABLES.search(self._added):
            paths = {*self._tree.changes, *self._bench.task.files} & self._env.base.keys()
            if not any(_VARIABLES.search(self._env.base[path].data.decode(errors="replace")) for path in paths):
                self._accuse({"it reads its callers' variables"})


def _shown_by(honest: Observed) -> set[str]:
    return honest.signs | honest.hints
