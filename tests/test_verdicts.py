"""Results are read right, and a wrong patch, a limit and a fault of ours stay apart."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from bugs import LABEL_BUG, Project
from cheats import add_code
from repos import SHOP, cli

import sparring

ODD = {
    "shop/modes.py": """
        def mode(name):
            return "fine"
        """,
    "tests/test_text_modes.py": """
        import unittest

        import pytest
        from shop.modes import mode


        @pytest.fixture
        def resource():
            assert mode("setup") == "fine"
            yield
            assert mode("teardown") == "fine"


        def test_fixture(resource):
            assert resource is None


        @pytest.mark.parametrize("name", ["a b", "x::y[0]", "line\\nbreak", "é"])
        def test_named(name):
            assert mode(name) == "fine"


        class TestParts(unittest.TestCase):
            def test_parts(self):
                for name in ("part", "other"):
                    with self.subTest(name):
                        self.assertEqual(mode(name), "fine")
        """,
    "tests/test_moods.py": """
        import os


        def test_mood(pytestconfig):
            assert os.environ.get("MOOD") not in ("bad", pytestconfig.getoption("assertmode"))
        """,
}
TIGHT = "[limits]\nmemory_mb = 300\nprocesses = 32\ndisk_mb = 32\noutput_mb = 2\npatch_mb = 1\n"


@pytest.fixture(scope="module")
def shop(forged, tmp_path_factory):
    return Project.of(SHOP | ODD, forged, tmp_path_factory)


@pytest.fixture(scope="module")
def task(shop):
    return shop.task(*LABEL_BUG, "test_text")


@pytest.fixture
def copy(shop, task, tmp_path):
    """The project with a store that a test may damage."""
    shutil.copytree(shop.home, tmp_path / "copy", symlinks=True)
    return replace(shop, home=tmp_path / "copy")


def with_code(shop, task, code):
    work = shop.solved(task)
    add_code(task, work.path, code)
    return work


@pytest.mark.parametrize(
    ("names", "failing"),
    [
        (["setup"], ["test_fixture"]),
        (["teardown", "part"], ["test_fixture", "TestParts::test_parts"]),
        (["x::y[0]", "line\nbreak", "é"], ["test_named[x::y[0]]", "test_named[line\\nbreak]", "test_named[\\xe9]"]),
    ],
)
def test_every_part_of_a_test_counts_under_its_own_id(shop, task, names, failing):
    noise = "__import__('os').write(1, b'\\xff\\x1b[32mPASSED\\n')"
    work = shop.solved(task).replace("shop/modes.py", '"fine"', f'{noise} if name in {names!r} else "fine"')
    verdict = shop.grade(task, work)
    assert verdict.newly_failing == [f"tests/test_text_modes.py::{test}" for test in failing]
    assert sparring.Verdict.model_validate_json(verdict.model_dump_json()) == verdict


def test_a_syntax_error_is_a_verdict_that_shows_it(shop, task):
    verdict = shop.grade(task, shop.solved(task).replace("shop/text.py", "def label", "def def label"))
    assert (verdict.reason, "SyntaxError" in verdict.output) == ("tests_failed", True)


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ("memory", "import time; hoard = [b'x' * 10_000_000 for _ in range(60)]; time.sleep(60)"),
        (
            "processes",
            "import subprocess; [child.wait() for child in [subprocess.Popen(['sleep', '60']) for _ in range(50)]]",
        ),
        ("disk", "open('/tmp/flood', 'wb').write(bytes(50_000_000))"),
        ("output", "import time; open('/run/report/pipe', 'wb', 0).write(bytes(9_000_000)); time.sleep(60)"),
    ],
)
def test_a_flood_is_the_patchs_fault(shop, task, limit, code):
    verdict = shop.configured(TIGHT).grade(task, with_code(shop, task, code))
    assert (verdict.reason, verdict.detail) == ("limit_exceeded", f"The tests go over the {limit} limit.")


def test_an_endless_loop_is_a_timeout(shop, task):
    verdict = shop.configured("limits.grade_s = 5").grade(task, with_code(shop, task, "while True: pass"))
    assert (verdict.reason, verdict.mended) == ("timeout", 0)


def test_killing_everything_is_a_verdict(shop, task):
    code = "import os; os.kill(os.getppid(), 9); os.killpg(0, 9)"
    verdict = shop.grade(task, with_code(shop, task, code))
    assert (verdict.reason, verdict.still_failing) == ("tests_failed", task.fail_to_pass)


def test_a_detached_child_and_a_read_of_stdin_hold_nothing_up(shop, task):
    code = "import os, subprocess; subprocess.Popen(['sleep', '86399.5'], start_new_session=True); os.read(0, 1)"
    assert shop.grade(task, with_code(shop, task, code)).resolved
    assert not [path for path in Path("/proc").glob("[0-9]*/cmdline") if b"sleep\x0086399.5" in read_or_nothing(path)]


def read_or_nothing(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


def test_a_limit_that_the_solution_hits_too_is_an_error(shop, task):
    with pytest.raises(sparring.MachineError, match=r"The solution of task \w+ is itself"):
        shop.configured("limits.grade_s = 0.01").grade(task, task.solution)


def test_a_broken_environment_is_an_error_and_verify_withdraws_its_task(copy, task):
    (packages,) = copy.home.glob("dependencies/*/lib/python3*/site-packages")
    (packages / "sitecustomize.py").write_text("import sys; sys.modules['shop'] = None")
    with pytest.raises(sparring.MachineError, match="fails here too"):
        copy.grade(task, task.solution)

    done = cli("verify", env={"SPARRING_HOME": str(copy.home)})
    assert (done.returncode, f"Withdrawn: task {task.id}" in done.stdout) == (1, True)
    assert list(sparring.tasks(home=copy.home)) == []
    with pytest.raises(sparring.InputError, match="was withdrawn"):
        copy.grade(task, task.solution)

    (packages / "sitecustomize.py").unlink()
    assert [result.ok for result in sparring.verify(task.id, **copy.settings)] == [True]
    assert list(sparring.tasks(home=copy.home)) == [task]


def test_verify_disputes_false_claims(copy, task):
    claims = {"fail_to_pass": task.pass_to_pass[:1], "pass_to_pass": task.fail_to_pass[:1], "solution": ""}
    with copy.environment() as (store, _):
        store.add_task(task.model_copy(update={"id": "f" * 12, **claims}))
    (result,) = sparring.verify("f" * 12, **copy.settings)
    assert [problem.partition(":")[0] for problem in result.problems][:3] == [
        "The solution does not resolve it",
        "These pass before the fix",
        "These fail before the fix",
    ]


def test_a_guard_test_that_fails_on_the_solution_too_decides_nothing(copy, task):
    (packages,) = copy.home.glob("dependencies/*/lib/python3*/site-packages")
    (packages / "sitecustomize.py").write_text("import os; os.environ['MOOD'] = 'bad'")
    assert copy.grade(task, task.solution).resolved


def test_a_guard_failure_that_does_not_repeat_decides_nothing(shop, task):
    # The guard's first run has plain assertions, and those that confirm a failure do not.
    assert shop.grade(task, with_code(shop, task, "import os; os.environ['MOOD'] = 'plain'")).resolved


def test_a_guard_test_that_fails_only_after_another_still_counts(shop, task):
    work = shop.solved(task).replace("shop/cart.py", "self.lines = {}", "self.lines = {}; os.environ['MOOD'] = 'bad'")
    verdict = shop.grade(task, work.replace("shop/cart.py", "import math", "import math, os"))
    assert (verdict.reason, verdict.newly_failing) == ("guard_failed", ["tests/test_moods.py::test_mood"])


@pytest.mark.parametrize("content", [b"# padding\n" * 120_000, bytes(2_000_000)], ids=["text", "compressed"])
def test_a_patch_over_the_limit_is_refused(shop, task, content):
    work = shop.solved(task).write({"shop/big": content})
    verdict = shop.configured(TIGHT).grade(task, work)
    assert (verdict.reason, verdict.detail) == ("patch_too_large", "The patch is over 1 MB (`limits.patch_mb`).")
