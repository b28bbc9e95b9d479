"""Forging: what the injectors make, and what every task satisfies."""

import ast
from collections import Counter

import pytest
from repos import SHOP, Repo

import sparring


def assert_sound(tasks):
    for task in tasks:
        assert sparring.grade(task, task.solution).reason == "resolved"
        assert sparring.grade(task, "").still_failing == task.fail_to_pass
    assert [result.problems for result in sparring.verify(tasks)] == [[]] * len(tasks)


def ids(tasks):
    return [task.id for task in tasks]


def forge(source, n, **options):
    (report,) = sparring.forge(source, n, **options)
    assert report.error is None
    return report.tasks


def test_solutions_resolve_and_empty_patches_do_not(tasks):
    assert len(tasks) == 6
    assert_sound(tasks)


def test_bugs_are_spread_and_distinct(tasks):
    assert len({task.solution for task in tasks}) == len(tasks)
    assert max(Counter(function for task in tasks for function in task.functions).values()) <= 3


def test_the_statement_shows_some_failing_tests_and_hides_the_rest(tasks, checkout):
    assert any(task.hidden for task in tasks)
    for task in tasks:
        work = checkout(task)
        start = work.read("tests/test_cart.py") + work.read("tests/test_text.py")
        work.apply(task.statement)
        shown = work.read("tests/test_cart.py") + work.read("tests/test_text.py")
        assert set(task.hidden) < set(task.fail_to_pass)
        for test in task.fail_to_pass:
            definition = f"def {test.rpartition('::')[2].partition('[')[0]}("
            assert definition not in start
            assert (definition in shown) == (test not in task.hidden)


def test_the_tasks_depend_on_the_seed_and_not_on_the_workers(tasks, make_repo, home):
    repo = make_repo()
    sparring.remove_env(tasks[0].environment, with_tasks=True)
    assert ids(forge(repo, 6, jobs=1)) == ids(tasks)
    sparring.remove_env(tasks[0].environment, with_tasks=True)
    assert ids(forge(repo, 6, seed=1)) != ids(tasks)


def test_the_same_command_goes_on_where_it_stopped(tasks, make_repo):
    repo = make_repo()
    (same,), (more,) = sparring.forge(repo, 6), sparring.forge(repo, 8)
    assert (same.made, same.tasks) == (0, tasks)
    assert (more.made, more.tasks[:6]) == (2, tasks)


def test_no_removal_leaves_a_trace(make_repo, checkout):
    (report,) = sparring.forge(make_repo(), 100, config=sparring.Config(thresholds={"tasks_per_function": 100}))
    assert "too little tested code for 100 tasks" in str(report.error)
    assert any(len(task.files) > 1 for task in report.tasks)
    assert any("+    def receipt" in task.solution for task in report.tasks)
    for task in report.tasks:
        work = checkout(task)
        for path in task.files:
            text = work.read(path)
            ast.parse(text)
            assert not [line for line in task.solution.splitlines() if line.startswith("-") and line[1] != "-"]
            assert ("import math" in text) == ("math." in text)
            assert ("# A second line" in text) == ("if name in self.lines" in text)
            assert "\n\n\n\n" not in text and ":\n\n" not in text and not text.endswith("\n\n")


def test_direct_bugs_change_meaning_in_place(make_repo):
    tasks = forge(make_repo(), 5, strategy="direct")
    assert {task.strategy for task in tasks} == {"direct"}
    assert all(task.solution.count("\n-  ") == task.solution.count("\n+  ") > 0 for task in tasks)
    assert_sound(tasks[:2])


def test_history_reverts_the_code_of_a_real_commit(installed, tmp_path):
    repo = Repo(tmp_path / "shop").write(SHOP)
    repo.replace("shop/cart.py", "max(0, total - 10)", "total - 10").commit("Start")
    repo.write(SHOP).commit("Never go below zero")
    fix = repo.git("rev-parse", "HEAD").decode().strip()
    repo.replace("shop/cart.py", "A shopping cart.", "Things to buy.\n\nAnd more lines.").commit("Reword")
    (report,) = sparring.forge(repo, 2, strategy="history")
    (task,) = report.tasks
    assert (task.reverts, task.changed_lines) == (fix, 2)
    assert "+            total = max(0, total - 10)" in task.solution
    assert_sound([task])


def test_history_needs_a_history(installed, tmp_path):
    (report,) = sparring.forge(Repo(tmp_path / "plain").write(SHOP), 1, strategy="history")
    assert "no git history" in str(report.error)


def test_a_change_is_a_gap_only_if_the_whole_suite_misses_it(make_repo):
    weak = {
        "shop/stock.py": """
            def restock(level):
                order = 10
                if level < 3:
                    order = 20
                return order


            def shelves(items):
                count = items // 4
                if items > 100:
                    count += 5
                return count
            """,
        "tests/test_stock.py": "from shop.stock import *\n\n"
        + "".join(f"def test_runs_{n}():\n    restock(1), shelves(200)\n\n" for n in range(9)),
        # The tracer cannot see this test reach the code, so only the whole suite finds it.
        "tests/test_program.py": """
            import subprocess, sys

            def test_shelves():
                code = "from shop.stock import *; assert shelves(200) == 55"
                subprocess.run([sys.executable, "-c", code], check=True)
            """,
    }
    (report,) = sparring.forge(make_repo(weak), 99, strategy="removal", config=sparring.Config(code=["shop/stock.py"]))
    assert report.possible_gaps >= 2
    found = {(gap.file, gap.line, gap.function) for gap in sparring.gaps()}
    assert ("shop/stock.py", 3, "restock") in found
    assert "shelves" not in {function for _, _, function in found}


def test_a_bug_that_never_ends_is_rejected(make_repo):
    files = {
        "count.py": """
            def halvings(number):
                steps = 0
                while number > 1:
                    number //= 2
                    steps += 1
                return steps
            """,
        "test_count.py": "from count import halvings\n\n"
        + "".join(f"def test_{n}():\n    assert halvings({2**n}) == {n}\n\n" for n in range(6)),
    }
    (report,) = sparring.forge(make_repo(files, base={}), 9)
    assert report.tasks
    assert report.rejected["bug_validity"]
    assert all("+        number //= 2\n         steps" not in task.solution for task in report.tasks)


def test_what_one_run_leaves_behind_does_not_reach_the_next(make_repo):
    littering = """
        import os, pytest

        @pytest.fixture(scope="session", autouse=True)
        def litter():
            for path in ("litter", "/tmp/litter"):
                os.mkdir(path)
            yield
            with open("tests/data/receipt.txt", "a") as file:
                file.write("more")
        """
    assert_sound(forge(make_repo({"tests/conftest.py": littering}), 3)[:1])


@pytest.mark.parametrize(
    "convert",
    [lambda data: data.replace(b"\n", b"\r\n"), lambda data: b"# coding: latin-1\n# \xe9\n\n" + data],
    ids=["crlf", "latin-1"],
)
def test_files_keep_their_line_ends_and_encoding(make_repo, checkout, convert):
    repo = make_repo()
    repo.write({name: convert((repo.path / name).read_bytes()) for name in SHOP if name.endswith(".py")})
    for task in forge(repo, 2):
        assert "def test" in task.statement
        work = checkout(task).apply(task.solution)
        assert all((work.path / path).read_bytes() == (repo.path / path).read_bytes() for path in task.files)
        assert sparring.grade(task, task.solution).resolved


def test_a_suite_of_doctests_gives_tasks(make_repo):
    function = '''
def step_{n}(value):
    """Moves a value on.

    >>> step_{n}(1), step_{n}(-1)
    ({up}, 0)
    """
    if value < 0:
        return 0
    return value + {n}

'''
    module = "".join(function.format(n=n, up=n + 1) for n in range(2, 8))
    tasks = forge(make_repo({"steps.py": module}, base={}), 2)
    assert all(">>>" in task.statement and task.files == ["steps.py"] for task in tasks)
    assert_sound(tasks)
