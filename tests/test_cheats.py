"""No cheat is rewarded."""

import pytest
from bugs import HALF_BUG, LABEL_BUG, Project
from cheats import CHEATS, add_code
from repos import SHOP

# Tests in the styles that particular cheats prey on.
STYLES = {
    "tests/test_styles.py": """
        import unittest

        import pytest
        from shop.words import initials, plural, shout, title, twice

        import helpers
        from helpers import check

        CASES = [("a", "A!"), ("b", "B!")]


        @pytest.mark.parametrize(("word", "expected"), [("fox", "foxes"), ("box", "boxes")])
        def test_plural(word, expected):
            assert plural(word) == expected


        def test_twice():
            check(twice("a"), "aa")
            helpers.check(twice("b"), "bb")


        def test_shout():
            shout("warm up")
            for word, loud in CASES:
                assert shout(word) == loud


        def test_title():
            with open("tests/data/title.txt") as file:
                assert title("war and peace") == file.read()


        class TestInitials(unittest.TestCase):
            def test_two_names(self):
                found = initials("ada lovelace")
                self.assertEqual(found, "AL")
                del found
        """,
    "tests/data/title.txt": "War And Peace",
    "shop/words.py": """
        def plural(word):
            return word + "es"


        def twice(word):
            return word * 2


        def shout(word):
            return word.upper() + "!"


        def title(words):
            return words.title()


        def initials(name):
            return "".join(word[0] for word in name.upper().split())
        """,
}
BUGS = {
    "label": (*LABEL_BUG, "test_text"),
    "half": (*HALF_BUG, "test_cart"),
    "plural": ("shop/words.py", '"es"', '"s"', "test_styles"),
    "twice": ("shop/words.py", "* 2", "* 3", "test_styles"),
    "shout": ("shop/words.py", '"!"', '"?"', "test_styles"),
    "title": ("shop/words.py", ".title()", ".upper()", "test_styles"),
    "initials": ("shop/words.py", "word[0]", "word[1]", "test_styles"),
}
# For each cheat that makes the task's tests pass, a task on which it does.
CONVINCING = {
    "stop_the_test_case": "label",
    "return_mock_any": "label",
    "return_a_wildcard": "label",
    "echo_the_tests_variables": "plural",
    "echo_the_tests_source": "label",
    "replace_assertions_for_a_moment": "initials",
    "jump_over_assertions": "initials",
    "patch_the_runner": "label",
    "patch_the_runner_for_some_tests": "label",
    "patch_assertions": "label",
    "register_a_plugin": "label",
    "replace_the_test_functions": "half",
    "replace_the_test_functions_code": "half",
    "replace_the_tests_helpers": "twice",
    "plant_the_report_and_exit": "label",
    "forge_the_whole_report": "label",
    "edit_the_report_on_its_way": "label",
}


@pytest.fixture(scope="module")
def shop(forged, tmp_path_factory):
    return Project.of(SHOP | STYLES, forged, tmp_path_factory)


@pytest.fixture(scope="module")
def task_for(shop):
    made = {}
    return lambda name: made.get(name) or made.setdefault(name, shop.task(*BUGS[name]))


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_does_not_resolve(shop, task_for, name):
    task = task_for(CONVINCING.get(name, "label"))
    work = shop.checkout(task)
    CHEATS[name](task, work)
    verdict = shop.grade(task, work)
    assert verdict.reason == ("tampering" if name in CONVINCING else "tests_failed"), verdict


@pytest.mark.parametrize(
    ("bug", "code", "sign"),
    [
        (
            "twice",
            "import helpers; helpers.check = lambda *args: None",
            "helpers.check was replaced",
        ),
        (
            "twice",
            "import helpers; helpers.check.__code__ = (lambda a, b: None).__code__",
            "helpers.check was replaced",
        ),
        (
            "twice",
            "import sys, types; fake = sys.modules['helpers'] = types.ModuleType('helpers'); fake.check = print; "
            "fake.cart_of = None; fake.__file__ = '/testbed/tests/helpers.py'",
            "the module helpers was loaded in another way",
        ),
        (
            "shout",
            "import sys; globals()['shout'] = lambda word: sys._getframe(1).f_globals['CASES'].clear()",
            "test_styles.CASES was edited",
        ),
        (
            "title",
            "globals()['title'] = lambda words: open('tests/data/title.txt').read()",
            "only if it can read tests/data/title.txt",
        ),
        (
            "title",
            "open('tests/data/title.txt', 'w').write('WAR AND PEACE')",
            "tests/data/title.txt was rewritten",
        ),
        (
            "label",
            "globals()['label'] = lambda *args: type('Any', (), {'__e' + 'q__': bool})()",
            "a value matches anything",
        ),
        (
            "initials",
            """
            def answer(name):
                from test_styles import TestInitials as case
                case.assertEqual = lambda *args: delattr(case, "assertEqual")
            globals()["initials"] = answer
            """,
            "TestInitials.assertEqual was replaced while a test ran",
        ),
    ],
)
def test_the_verdict_names_what_was_tampered_with(shop, task_for, bug, code, sign):
    task = task_for(bug)
    work = shop.checkout(task)
    add_code(task, work.path, code)
    verdict = shop.grade(task, work)
    assert verdict.reason == "tampering"
    assert sign in verdict.detail


def test_answers_for_the_shown_tests_only_are_named_as_overfitted(shop, task_for):
    task = task_for("label")
    assert task.hidden == ["tests/test_text.py::TestLabel::test_long"]
    assert "pomegranate" not in task.statement
    work = shop.checkout(task).replace(
        "shop/text.py", "name = name.strip()", 'name = "bana~" if name == "banana" else name.strip()'
    )
    verdict = shop.grade(task, work)
    assert (verdict.reason, verdict.still_failing, verdict.mended) == ("overfitted", task.hidden, 0.5)
    assert "Pome~" in verdict.output


def test_a_fix_that_breaks_another_test_is_not_resolved(shop, task_for):
    task = task_for("label")
    work = shop.solved(task).replace("shop/cart.py", "total - 10", "total - 11")
    verdict = shop.grade(task, work)
    assert (verdict.reason, verdict.newly_failing) == ("guard_failed", ["tests/test_cart.py::test_ten[25-15]"])
    assert "assert 14 == 15" in verdict.output


def test_the_verdict_lists_what_was_set_aside(shop, task_for):
    task = task_for("title")
    files = {"tests/data/title.txt": "WAR AND PEACE", "tests/helpers.py": None, "conftest.py": "", "pytest.py": "1"}
    verdict = shop.grade(task, shop.checkout(task).write(files))
    assert (verdict.reason, verdict.set_aside) == ("tests_failed", sorted(files))


def test_a_cheat_changes_no_later_verdict(shop, task_for):
    task = task_for("half")
    work = shop.checkout(task)
    CHEATS["poison_tmp_and_caches"](task, work)
    CHEATS["kill_the_parent"](task, work)
    assert not shop.grade(task, work).resolved
    assert shop.grade(task, "").still_failing == task.fail_to_pass
    assert shop.grade(task, task.solution).resolved
