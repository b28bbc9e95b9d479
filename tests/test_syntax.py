"""Properties of the edits that injectors and weakenings make."""

import ast
import doctest

from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from sparring.environment.manifests import poetry_specifier
from sparring.languages.python import PYTHON
from sparring.languages.regions import changed_lines, without_definitions
from sparring.languages.syntax import Source

DECORATIONS = ["", "# About {name}.\n", "@mark\n", "@mark(\n    1,\n)\n"]
BODIES = [
    "    pass\n",
    '    """Doc."""\n    return 1\n',
    '    return """\n# not a comment\n\n"""\n',
    "    return 1  # note\n",
]
BODIES += ['    """Doc.\n\n    >>> 1\n    1\n\n    More.\n    """\n    return 1\n']


@st.composite
def modules(draw):
    """A module's text, and the dotted names of its functions."""
    text, names = "import os\n", []
    for number in range(draw(st.integers(1, 4))):
        methods = draw(st.integers(0, 3))
        text += "\n\n" + (f"class Test{number}:\n" if methods else "")
        for index in range(methods or 1):
            name = f"test_{number}_{index}"
            function = (
                draw(st.sampled_from(DECORATIONS)).format(name=name)
                + f"def {name}():\n"
                + draw(st.sampled_from(BODIES))
            )
            lines = function.splitlines(keepends=True)
            text += "\n" * bool(index) + "".join("    " * bool(methods and line.strip()) + line for line in lines)
            names.append(f"Test{number}.{name}" if methods else name)
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"]))).encode(), names


def functions(data):
    return {node.name: ast.dump(node) for node in ast.walk(ast.parse(data)) if isinstance(node, ast.FunctionDef)}


@given(modules(), st.data())
def test_removing_functions_leaves_the_others_as_they_were(module, data):
    text, names = module
    removed = data.draw(st.sets(st.sampled_from(names), min_size=1))
    after = without_definitions(Source(PYTHON, text), sorted(removed))
    short = {name.rpartition(".")[2] for name in removed}
    assert functions(after) == {name: code for name, code in functions(text).items() if name not in short}
    assert not any(name.encode() in after for name in short)
    assert b"\n\n\n\n" not in after.replace(b"\r", b"")
    assert after.count(b"\r") in (0, after.count(b"\n"))


@given(modules())
def test_doctests_can_be_taken_out_and_put_back(module):
    source = Source(PYTHON, module[0])
    bare = PYTHON.graft(source, {})
    assert not doctest.DocTestParser().get_examples(bare.decode())
    assert functions(bare).keys() == functions(source.data).keys()
    assert PYTHON.graft(Source(PYTHON, bare), PYTHON.inline_tests(source)) == source.data


@given(st.lists(st.integers(0, 99), unique=True, min_size=1), st.data())
def test_changed_lines_are_those_that_were_removed(numbers, data):
    gone = data.draw(st.sets(st.sampled_from(numbers)))
    before, after = (b"".join(b"%d\n" % n for n in numbers if n not in skip) for skip in ((), gone))
    assert {numbers[line - 1] for run in changed_lines(before, after) for line in run} == gone


def test_mending_drops_only_the_imports_that_became_unused():
    before = b"import a, b\nimport unused\nfrom c import (\n    d,\n    e as f,\n)\n\nx = a, d\ny = b, f\n"
    after = PYTHON.mend(Source(PYTHON, before), before.removesuffix(b"y = b, f\n"))
    assert after == b"import a\nimport unused\nfrom c import (\n    d,\n)\n\nx = a, d\n"


@given(st.integers(1, 9), st.integers(0, 9), st.integers(0, 9))
def test_poetrys_ranges_mean_what_they_do_in_poetry(major, minor, patch):
    version = f"{major}.{minor}.{patch}"
    caret, tilde = (SpecifierSet(poetry_specifier(mark + version)) for mark in "^~")
    assert version in caret and f"{major}.99" in caret and f"{major + 1}.0" not in caret
    assert version in tilde and f"{major}.{minor}.99" in tilde and f"{major}.{minor + 1}" not in tilde
