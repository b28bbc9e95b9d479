"""Taking whole tests out of a tree, and choosing which failing tests a solver is not shown."""

import re
from collections.abc import Iterable

from sparring.environment.environment import Environment
from sparring.environment.layout import Roles
from sparring.languages import language_of
from sparring.languages.regions import changed_lines, without_definitions
from sparring.languages.syntax import Edit, parse, splice
from sparring.trees import Changes, File, Files, Tree

type Definition = tuple[str, str]


def is_removable(roles: Roles, definition: Definition) -> bool:
    path, name = definition
    if path not in roles.base or not (language := language_of(path)):
        return False
    if roles.of(path) == "code":
        return name in roles.inline_tests(path, roles.base[path])
    return name in parse(language, roles.base[path].data).functions


def without_tests(roles: Roles, tree: Tree, definitions: Iterable[Definition], like: Tree | None = None) -> Changes:
    """The changes that remove these tests, or give them the form that they have in `like`."""
    by_file: dict[str, list[str]] = {}
    for path, name in dict.fromkeys(definitions):
        by_file.setdefault(path, []).append(name)
    return {
        path: _without(roles, path, tree[path], names, None if like is None else like.get(path))
        for path, names in by_file.items()
    }


def _without(roles: Roles, path: str, file: File, names: list[str], like: File | None) -> File:
    language = language_of(path)
    assert language
    source, other = parse(language, file.data), parse(language, like.data if like else b"")
    if roles.of(path) == "code":
        tests = {name: text for name, text in language.inline_tests(source).items() if name not in names}
        tests |= {name: text for name, text in language.inline_tests(other).items() if name in names}
        return file._replace(data=language.graft(source, tests))
    if weakened := [name for name in names if name in other.definitions]:
        spans = {name: source.whole(source.definitions[name]).byte_range for name in weakened}
        edits = [Edit(*spans[name], other.text(other.whole(other.definitions[name]))) for name in weakened]
        source = parse(language, splice(source.data, edits))
    return file._replace(data=without_definitions(source, [name for name in names if name not in weakened]))


def split(env: Environment, roles: Roles, buggy: Tree, start: Tree, failing: list[str]) -> tuple[Tree, list[str]]:
    """The tree with the shown tests, and the hidden ones' ids. Up to half of the failing functions are hidden."""
    groups: dict[Definition, list[str]] = {}
    members: dict[Definition, int] = {}
    for test in failing:
        number = _traced(env, test)
        if (
            number is not None
            and (definition := env.reach.tests[number].definition)
            and is_removable(roles, definition)
        ):
            groups.setdefault(definition, []).append(test)
            members[definition] = members.get(definition, 0) | 1 << number
    sites = [
        env.reach.of(path, lines)
        for path, file in buggy.changes.items()
        if path in env.base
        for lines in changed_lines(env.base[path].data, file.data if file else b"")
    ]
    reached = {group: {n for n, site in enumerate(sites) if site & tests} for group, tests in members.items()}
    # A test that the weakening left as it was is in plain sight, and is no part of the statement either.
    weakened = [group for group in groups if is_changed(roles, start, buggy, group)]
    hidden: list[Definition] = []
    for group in reversed(weakened):
        shown = [other for other in groups if other != group and other not in hidden]
        covered = set[int]().union(*(reached[other] for other in shown))
        is_fair = reached[group] and all(reached[other] <= covered for other in (group, *hidden))
        if is_fair and len(hidden) < len(weakened) // 2:
            hidden.append(group)
    return buggy.updated(without_tests(roles, buggy, hidden, start)), [
        t for t in failing if any(t in groups[g] for g in hidden)
    ]


def definition_of(env: Environment, test: str) -> Definition | None:
    number = _traced(env, test)
    return None if number is None else env.reach.tests[number].definition


def _traced(env: Environment, test: str) -> int | None:
    """A test's place in the trace. A parser may name it by less than its full id."""
    if test in env.reach.index:
        return env.reach.index[test]
    name = "::" + re.split(r"::|\.(?![^\[]*\])", test.partition(" (")[0])[-1]
    words = set(re.findall(r"\w+", test))
    shared = {
        number: len(words.intersection(re.findall(r"\w+", traced)))
        for traced, number in env.reach.index.items()
        if traced.endswith(name)
    }
    best = [number for number, count in shared.items() if count == max(shared.values())]
    return best[0] if len(best) == 1 else None


def is_changed(roles: Roles, before: Files, after: Files, definition: Definition) -> bool:
    return _text(roles, before, definition) != _text(roles, after, definition)


def _text(roles: Roles, tree: Files, definition: Definition) -> bytes | None:
    path, name = definition
    language = language_of(path)
    if path not in tree or not language:
        return None
    if roles.of(path) == "code":
        return roles.inline_tests(path, tree[path]).get(name)
    source = parse(language, tree[path].data)
    return source.text(source.whole(source.definitions[name])) if name in source.definitions else None
