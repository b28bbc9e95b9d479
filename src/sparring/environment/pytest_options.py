"""How to call pytest on a project: its own options, less those that would change which tests run, or how."""

import re
import shlex
from typing import Any

from sparring.config import Recipe
from sparring.environment.manifests import Manifests
from sparring.records import Layout
from sparring.sandbox import WORKSPACE
from sparring.trees import parents, text_of

_DROPPED = re.compile(
    r"-[xvqsl]+|-r\w+|-n\w+|--(cov.*|no-cov.*|exitfirst|verbose|quiet|lf|ff|nf|sw|last-failed|failed-first|new-first"
    r"|stepwise|random-order.*|randomly.*|forked|pdb|showlocals|flake8|pep8|mypy.*|black|ruff.*|pylint|isort|mccabe"
    r"|testmon|instafail|self-contained-html|cache-clear|force-sugar|looponfail)"
)
_DROPPED_WITH_VALUE = re.compile(
    r"-[nr]|--(maxfail|numprocesses|maxprocesses|dist|reruns.*|only-rerun|count|junit-?xml|html|durations.*|tb|color"
    r"|timeout.*|capture|basetemp|cov-(report|config|fail-under|context)|random-order-(bucket|seed)|randomly-seed)"
)
_BLOCKED = ("randomly", "random_order", "sugar", "enabler", "testmon", "stepwise", "pastebin")
_ALWAYS = [
    *("-qq", "--tb=short", "--color=no", "--maxfail=0", "--continue-on-collection-errors", f"--rootdir={WORKSPACE}"),
    *("-o", "addopts=", "-o", "required_plugins=", "-o", "cache_dir=/tmp/pytest-cache"),
    *("-W", "ignore::pytest.PytestConfigWarning", "-W", "ignore::pytest.PytestUnknownMarkWarning"),
    *(word for plugin in _BLOCKED for word in ("-p", f"no:{plugin}")),
]


def settings(manifests: Manifests) -> dict[str, Any]:
    """The project's pytest table, from the file that pytest would read."""
    native = {key: value for key, value in manifests.get("tool.pytest", {}).items() if key != "ini_options"}
    tables = [manifests.toml(name).get("pytest") for name in ("pytest.toml", ".pytest.toml")]
    tables += [manifests.ini(name, "pytest") for name in ("pytest.ini", ".pytest.ini")]
    tables += [native, manifests.get("tool.pytest.ini_options"), manifests.ini("tox.ini", "pytest")]
    return next(filter(None, [*tables, manifests.ini("setup.cfg", "tool:pytest")]), {})


def words(value: str | list[str]) -> list[str]:
    return shlex.split(value, comments=True) if isinstance(value, str) else list(value)


def tamed(options: list[str]) -> list[str]:
    kept, rest = [], list(options)
    while rest:
        option = rest.pop(0)
        name = option.partition("=")[0]
        takes_next = option == "--cov" and rest[:1] and not rest[0].startswith("-")
        if takes_next or (_DROPPED_WITH_VALUE.fullmatch(option) and rest):
            rest.pop(0)
        elif not (_DROPPED.fullmatch(name) or _DROPPED_WITH_VALUE.fullmatch(name)):
            kept.append(option)
    return kept


def plan(manifests: Manifests, layout: Layout, recipe: Recipe) -> tuple[list[str], list[str]]:
    """pytest's arguments, and the paths in which to discover tests. No paths means pytest's own choice."""
    tree, table, folders = manifests.tree, settings(manifests), set(layout.test_folders)
    own = tamed(words(table.get("addopts", ""))) + (recipe.pytest_args or [])
    tests = [p for p in tree if p.endswith(".py") and (p in layout.test_files or not folders.isdisjoint(parents(p)))]
    if "python_files" not in table:
        cases = [path for path in tests if re.search(r"^\s*def test|^class .*TestCase\)", text_of(tree, path), re.M)]
        names = {path.rpartition("/")[2] for path in cases} - {"conftest.py"}
        if unusual := sorted(name for name in names if not re.fullmatch(r"test_.*|.*_test\.py|.*\s.*", name)):
            own = ["-o", f"python_files=test_*.py *_test.py {' '.join(unusual)}", *own]
    documented = [path for path in layout.code if b">>>" in tree[path].data]
    mentions = "".join(text_of(tree, path) for path in ["tox.ini", "Makefile", "noxfile.py", *tests])
    is_usual = not tests or bool(re.search(r"--doctest-modules|-m doctest|DocTestSuite|doctest\.testmod", mentions))
    if recipe.doctests is False:
        return [*_ALWAYS, *(option for option in own if option != "--doctest-modules")], []
    if documented and "--doctest-modules" not in own and (recipe.doctests or is_usual):
        testpaths = words(table.get("testpaths", ""))
        paths = [] if not testpaths or recipe.pytest_args else [*testpaths, *documented]
        return [*_ALWAYS, *own, "--doctest-modules"], paths
    return [*_ALWAYS, *own], []
