"""The names that a change's tests use and its start tree lacks. Nobody could solve a task without being told them."""

import re

from sparring.languages import language_of
from sparring.languages.syntax import Source, parse
from sparring.mine.sides import Sides
from sparring.trees import Files


def needed(sides: Sides) -> list[str]:
    start, solved, roles = sides.start, sides.env.base, sides.roles
    used: set[str] = set()
    for path in start.changes:
        old, new = (
            _data(tree, path)
            if roles.of(path) == "test"
            else b"\n".join(roles.inline_tests(path, tree.get(path)).values())
            for tree in (start, solved)
        )
        used |= _words(b"\n".join(set(new.splitlines()) - set(old.splitlines())))
    found = []
    for path in sides.candidate.code:
        if path in solved and roles.of(path) == "code" and (language := language_of(path)):
            before, after = (parse(language, _data(tree, path)) for tree in (start, solved))
            found += [f"{path}: {line}" for line in _new_in(before, after, used)]
    return found


def _new_in(before: Source, after: Source, used: set[str]) -> list[str]:
    lines = []
    for name, node in after.definitions.items():
        owner, _, last = name.rpartition(".")
        if any(name.startswith(f"{function}.") for function in after.functions):
            continue
        header = after.header(node)
        # A special method is called through its class.
        is_used = last in used or (last == "__init__" and owner.rpartition(".")[2] in used)
        if name not in before.definitions:
            is_needed = is_used
        else:
            new_words = _parameters(header) - _parameters(before.header(before.definitions[name]))
            is_needed = not new_words.isdisjoint(used) or (is_used and bool(new_words))
        if is_needed:
            lines.append(f"{header}  (in {owner})" if owner else header)
    known = _words(before.data) | _words(" ".join(lines).encode())
    exported = dict.fromkeys(after.text(node).decode(errors="replace") for node in after.find("export"))
    return lines + [name for name in exported if name in used and name not in known]


def _parameters(header: str) -> set[str]:
    return set(re.findall(r"[(,] ?\**(\w+)(?=[,):=]| =)", re.sub(r"\[.*?\]+", "", header)))


def _words(data: bytes) -> set[str]:
    return set(re.findall(r"\w+", data.decode(errors="replace")))


def _data(tree: Files, path: str) -> bytes:
    return tree[path].data if path in tree else b""
