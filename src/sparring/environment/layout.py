"""Telling a project's code from its tests, its runner's files and strays."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Literal

from sparring.config import Recipe
from sparring.languages import language_of
from sparring.languages.syntax import parse
from sparring.records import Layout
from sparring.trees import LINK, Changes, File, Files, Tree, parents, text_of

type Role = Literal["code", "test", "runner", "stray"]

_TEST_NAME = re.compile(r"(.*/)?(test_[^/]*|[^/]*_tests?|conftest)\.py")
_MAYBE_TEST_NAME = re.compile(r"(.*/)?(test[^/]*|[^/]*helpers?|fixtures?)\.py")
_TEST_FOLDER = re.compile(r"(.*/)?_*((unit|func|py)_?)?(tests?|testing|testsuite|specs?|test_\w+|\w+_tests)_*")
_DATA_FOLDER = re.compile(r"(.*/)?(test[_-]?(data|files|utils)|__snapshots__)|tests?|testing|fixtures")
_USES_A_RUNNER = re.compile(r"^\s*(import|from) (unittest|pytest|doctest)\b|TestCase\)", re.M)
_NOT_CODE = re.compile(r"(docs?|examples?|benchmarks?|bench|\.\w+)/.*|(setup|noxfile|tasks|versioneer)\.py")
_RUNNER = re.compile(
    r"(.*/)?(conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|setup\.cfg|pyproject\.toml|\.coveragerc|sparring\.toml"
    r"|(site|user)customize(\.[^/]*|/.*)|[^/]*\.pth|[^/]*\.(dist|egg)-info(/.*)?|\.?(mypy|ruff)\.(ini|toml))"
)
_STRAY = re.compile(
    r"(.*/)?(__pycache__|\.(pytest|mypy|ruff)_cache|\.hypothesis|site-packages)/.*|.*\.(py[co]|so|orig|rej)"
)


def first_guess(tree: Files, shipped: list[str], roots: list[str], recipe: Recipe) -> Layout:
    """The layout as far as names and the wheel tell it, before any test has run."""
    python = [path for path in tree if path.endswith(".py") and tree[path].mode != LINK]
    in_wheel = set(shipped)

    def is_test(path: str) -> bool:
        if _TEST_NAME.fullmatch(path):
            return True
        text = text_of(tree, path) if _MAYBE_TEST_NAME.fullmatch(path) else ""
        if path in in_wheel:  # `pkg/testing.py` is often part of a library.
            return bool(_USES_A_RUNNER.search(text) and re.search(r"def test\w*\(self", text))
        return bool(_USES_A_RUNNER.search(text) or re.search(r"^\s*assert ", text, re.M))

    tests = {path for path in python if is_test(path)}
    holding_tests = {folder for path in tests for folder in parents(path)}
    holding_code = {folder for path in shipped for folder in parents(path)}
    folders = {folder for folder in holding_tests if _TEST_FOLDER.fullmatch(folder)}
    folders |= {f for path in tree for f in parents(path) if f not in holding_code and _DATA_FOLDER.fullmatch(f)}
    folders |= {"tests", "test"} & holding_code
    chosen = set(_matching(tree, recipe.code))
    folders -= {folder for path in chosen for folder in parents(path)}
    tests = (tests | set(_matching(tree, recipe.tests))) - chosen
    candidates = sorted(chosen) or [
        path for path in python if (path in in_wheel if shipped else not _NOT_CODE.fullmatch(path))
    ]
    code = [path for path in candidates if path not in tests and folders.isdisjoint(parents(path))]
    if not shipped:
        roots = [
            "",
            *(
                name
                for name in ("src", "lib")
                if f"{name}/__init__.py" not in tree and name in {p.split("/")[0] for p in code}
            ),
        ]
    tests = {path for path in tests if folders.isdisjoint(parents(path))}
    return Layout(
        code=code,
        from_wheel=bool(shipped or chosen),
        roots=roots,
        test_folders=sorted(folders),
        test_files=sorted(tests),
    )


def observed(layout: Layout, tree: Files, defining: Iterable[str], opened: Mapping[str, bool]) -> Layout:
    """Add what the baseline saw: files that define tests, and the helpers and data that tests use.

    `opened` says for each file that a run read whether a test did so itself.
    """
    code = set(layout.code) - set(defining)
    packages = {folder for path in code for folder in parents(path)} - set(layout.roots)
    used = {p for p, by_test in opened.items() if p in tree and (by_test or packages.isdisjoint(parents(p)))}
    tests = {*layout.test_files, *defining, *used} - code
    loose = sorted(path for path in tests if set(layout.test_folders).isdisjoint(parents(path)))
    return layout.model_copy(update={"code": sorted(code), "test_files": loose})


def _matching(tree: Files, patterns: list[str]) -> Iterable[str]:
    patterns = [pattern.removeprefix("./").rstrip("/") for pattern in patterns]
    return (
        path for path in tree if any(PurePosixPath(p).full_match(g) for g in patterns for p in (path, *parents(path)))
    )


def is_test_module(path: str) -> bool:
    """Whether a file is named as one that defines tests, and not as one that serves them."""
    return bool(_TEST_NAME.fullmatch(path)) and not _RUNNER.fullmatch(path)


def is_stray(path: str) -> bool:
    """Whether a new file is one that tools leave behind."""
    return bool(_STRAY.fullmatch(path))


def _inline_tests(path: str, file: File | None) -> Mapping[str, bytes]:
    language = language_of(path)
    return language.inline_tests(parse(language, file.data)) if file and language else {}


class Roles:
    """What each path is, for one task. `tests` and `code` are what the task adds to the environment's knowledge."""

    def __init__(self, layout: Layout, base: Files, tests: Iterable[str] = (), code: Iterable[str] = ()) -> None:
        self.base = base
        named, known = set(tests), set(layout.code)
        mixed = {path for path in named & known if _inline_tests(path, base.get(path))}
        self._tests = {*layout.test_files, *named} - mixed - set(code)
        self._code = {*known, *code} - self._tests
        self._folders, self._reserved = set(layout.test_folders), set(layout.reserved)
        self._roots = {"", *layout.roots}
        self._inline = self._code if layout.inline_tests else mixed

    def of(self, path: str) -> Role:
        if path in self._code:
            return "code"
        if path in self._tests or _TEST_NAME.fullmatch(path) or not self._folders.isdisjoint([path, *parents(path)]):
            return "test"
        if _RUNNER.fullmatch(path) or (path not in self.base and self._shadows(path)):
            return "runner"
        return "stray" if path not in self.base and is_stray(path) else "code"

    def _shadows(self, path: str) -> bool:
        """Whether a new file would be imported in place of the standard library, a dependency or a test's helper."""
        for root in self._roots:
            if not root or path.startswith(f"{root}/"):
                top = path.removeprefix(root).lstrip("/").partition("/")[0].partition(".")[0]
                prefix = f"{root}/{top}".lstrip("/")
                if top in self._reserved and not any(own.startswith(f"{prefix}/") for own in self._code):
                    return True
        return any(f"{folder}.py" in self._tests for folder in parents(path))

    def inline_tests(self, path: str, file: File | None) -> Mapping[str, bytes]:
        """The tests inside one version of a code file."""
        return _inline_tests(path, file) if path in self._inline else {}

    def with_tests_of(self, path: str, code: File | None, tests: File | None) -> File | None:
        """One version of a code file, with the inline tests of another."""
        wanted, language = self.inline_tests(path, tests), language_of(path)
        if not (code and language) or wanted == self.inline_tests(path, code):
            return code
        return code._replace(data=language.graft(parse(language, code.data), wanted))

    def split(self, changes: Changes) -> tuple[Changes, list[str]]:
        """A patch's changes to code, and the paths of those that are set aside."""
        environments = {path.removesuffix("/pyvenv.cfg") for path in changes if path.endswith("/pyvenv.cfg")}
        new = {path for path, file in changes.items() if file and path not in self.base}
        protected = {path for path in self.base if self.of(path) != "code"} if new else set()
        blocking = {folder for path in protected for folder in parents(path)}

        def is_kept(path: str) -> bool:
            is_in_the_way = path in new and (path in blocking or not protected.isdisjoint(parents(path)))
            return self.of(path) == "code" and not is_in_the_way and environments.isdisjoint(parents(path))

        kept = {path: file for path, file in changes.items() if is_kept(path)}
        kept |= {path: changes[path] for path in new - kept.keys() if self._is_imported_by(path, kept)}
        return kept, sorted(changes.keys() - kept.keys())

    def _is_imported_by(self, path: str, code: Changes) -> bool:
        """Whether a new file that only has a test's name is a module of the project."""
        folder, _, name = path.rpartition("/")
        if not _TEST_NAME.fullmatch(path) or _RUNNER.fullmatch(path) or f"{folder}/__init__.py" not in self._code:
            return False
        imports = re.compile(rb"^\s*(from|import) .*\b%s\b" % re.escape(os.fsencode(name[:-3])), re.M)
        return any(file and imports.search(file.data) for file in code.values())

    def restored(self, tree: Tree) -> Tree:
        """The tree's code, with all of the base tree's tests and runner files."""
        code = {path: file for path, file in tree.changes.items() if self.of(path) == "code"}
        return Tree(
            self.base, {path: self.with_tests_of(path, file, self.base.get(path)) for path, file in code.items()}
        )
