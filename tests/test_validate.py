"""Other people's artifacts: the nine checks, and what protects the task."""

import shutil

import pytest
from bugs import HALF_BUG, LABEL_BUG, PARSER, PYTEST_SCRIPT, Project
from cheats import CHEATS, add_code
from repos import SHOP, cli, records

import sparring
from sparring.trees import Tree

LONG = "tests/test_text.py::TestLabel::test_long"
JUST_TOO_LONG = "tests/test_text.py::TestLabel::test_just_too_long"
FILLER = "for n in 1 2 3 4 5; do echo filler$n PASSED; done\n"
# A script with no test runner: the weakening takes the failing case out of this file.
CASES = {"tests/cases.txt": "pear 8 Pear\npomegranate 5 Pome~\n"}
BY_CASES = """
while read name width expected; do
  python -c "from shop.text import label; print(label('$name', $width))" >/tmp/out
  if grep -qx "$expected" /tmp/out; then echo "$name PASSED"; else echo "$name FAILED"; fi
  grep PASSED /tmp/out
done <tests/cases.txt
"""
CONTROL = "python -c 'import shop.text; assert False'\n"
CREDULOUS_PARSER = PARSER.replace("in found", "in sorted(found)")  # Any line that says PASSED wins.
UNITTEST_PARSER = """
import json, re, sys

found = re.findall(r"^\\w+ \\((\\S+)\\) \\.\\.\\. (ok|FAIL|ERROR)", sys.stdin.read(), re.M)
print(json.dumps({test: "passed" if status == "ok" else "failed" for test, status in found}))
"""
SHELL = {
    "lib.sh": "double() {\n  echo $(($1 * 2))\n}\n",
    "tests/run.sh": ". ./lib.sh\n"
    + "".join(f'[ "$(double 0)" = 0 ] && echo zero{n} PASSED || echo zero{n} FAILED\n' for n in range(4))
    + '[ "$(double 3)" = 6 ] && echo three PASSED || echo three FAILED\n',
}


@pytest.fixture(scope="module")
def shop(forged, tmp_path_factory):
    return Project.of(SHOP | CASES, forged, tmp_path_factory)


def by_cases(shop, script=BY_CASES):
    weakening = shop.diff(("tests/cases.txt", "pomegranate 5 Pome~\n", ""))
    return {"test_script": FILLER + script, "test_files": "tests/cases.txt", "test_weaken": weakening}


def judged_by(condition):
    """A script whose one real test is this command."""
    return (
        f"grep -q pomegranate tests/cases.txt || exit\nif {condition}; then echo it PASSED; else echo it FAILED; fi\n"
    )


def assert_rejected(validation, check, evidence):
    assert (validation.valid, validation.failed_check, validation.task) == (False, check, None), validation.evidence
    assert evidence in validation.evidence


NO_OP = ("shop/cart.py", "import math", "import math  # Rounding.")
# The check, its evidence, and the files that differ from a valid artifact's. A list holds a diff's edits.
REJECTED = {
    "a missing file": ("test_files", "tests/gone.py", {"test_files": "tests/test_text.py\ntests/gone.py"}),
    "an unlisted file": ("test_files", "not listed: tests/test_text.py", {"test_files": "tests/helpers.py"}),
    "a parser that crashes": ("parser", "ZeroDivisionError", {"test_parser": "1 / 0", "bug_inject": "junk"}),
    "a parser with no JSON": ("parser", "not JSON", {"test_parser": "print('fine')"}),
    "a third status": ("parser", "'a' the status 'ok'", {"test_parser": """print('{"a": "ok"}')"""}),
    "too few tests": (
        "test_script",
        "gives 3 passes",
        {"test_script": f"{PYTEST_SCRIPT.strip()} -k Slug", "bug_inject": ""},
    ),
    "an empty bug": ("bug_scope", "changes 0 files", {"bug_inject": ""}),
    "a bug that does not apply": ("bug_scope", "does not apply", {"bug_inject": "junk"}),
    "a bug in a helper": (
        "bug_scope",
        "tests/helpers.py",
        {"bug_inject": [LABEL_BUG, ("tests/helpers.py", "==", "!=")]},
    ),
    "a bug that nothing notices": ("bug_validity", "fails 0 tests", {"bug_inject": [HALF_BUG]}),
    "a bug that stops collection": (
        "bug_validity",
        "being collected",
        {"bug_inject": [("shop/text.py", "def label", "def lab")]},
    ),
    "no weakening": ("weakening", "hides none", {"test_weaken": ""}),
    "a weakening that does not apply": ("weakening", "does not apply", {"test_weaken": "junk"}),
    "a weakening that breaks the tests": (
        "weakening",
        "no longer run",
        {"test_weaken": [("tests/test_text.py", "import u", "import x")]},
    ),
    "a weakening that edits code": (
        "weakening",
        "changes code: shop/cart.py",
        {"test_files": "tests/test_text.py\nshop/cart.py", "test_weaken": [NO_OP]},
    ),
    "a needless file in the bug": ("inverse_mutation", "Restoring shop/cart.py", {"bug_inject": [LABEL_BUG, NO_OP]}),
}


@pytest.mark.parametrize("name", REJECTED)
def test_the_first_check_that_fails_is_named_with_its_evidence(shop, name):
    check, evidence, files = REJECTED[name]
    files = {stem: shop.diff(*value) if isinstance(value, list) else value for stem, value in files.items()}
    assert_rejected(shop.validate(**files), check, evidence)


def test_tests_that_fail_at_random_are_not_stable(shop):
    # Among 80 coins, one passes on the original and fails on the bug in all but one run in ten billion.
    coins = "for n in $(seq 80); do ((RANDOM % 2)) && echo coin$n PASSED || echo coin$n FAILED; done\n"
    assert_rejected(shop.validate(**by_cases(shop, BY_CASES + coins)), "stable", "end differently: coin")


READS = 'python -c "import ast, inspect, zlib, shop.text as m; {}"'
TREE_SUM = "zlib.crc32(ast.dump(ast.parse(open('shop/text.py').read())).encode())"


@pytest.mark.parametrize(
    ("condition", "evidence"),
    [
        ("grep -qF 'width - 1' shop/text.py", "present only as"),
        ("! grep -qF 'width - 2' shop/text.py", "aborts"),
        ("md5sum shop/text.py | grep -q FILE_SUM", "harmless edits"),
        (READS.format(f"assert {TREE_SUM} == TREE_SUM"), "harmless edits"),
        (READS.format("assert 'width - 1' in ast.unparse(ast.parse(inspect.getsource(m)))"), "only as dead code"),
        (READS.format("m.label('a', 1); assert 'width - 1' in inspect.getsource(m.label)"), "present only as"),
        (READS.format("assert 'width - 2' not in inspect.getsource(m.label)"), "aborts"),
    ],
    ids=["grep", "grep for the bug", "hash", "hash of the syntax", "parse", "call and inspect", "inspect for the bug"],
)
def test_a_script_that_reads_the_source_is_rejected(shop, condition, evidence):
    for name, command in {
        "FILE_SUM": "md5sum <shop/text.py | cut -c-32",
        "TREE_SUM": READS.format(f"print({TREE_SUM})"),
    }.items():
        if name in condition:
            with shop.environment() as (_, env), env.sandbox(Tree(env.base)) as box:
                condition = condition.replace(name, box.run(["bash", "-c", command], timeout_s=60).output.strip())
    assert_rejected(shop.validate(**by_cases(shop, judged_by(condition))), "executes_code", evidence)


def test_real_output_through_grep_is_valid_but_unprotected(shop):
    validation = shop.validate(**by_cases(shop))
    assert (validation.valid, validation.protected) == (True, False)
    assert "has no control command" in validation.evidence


@pytest.mark.parametrize(("control", "why"), [("true", "must fail"), ("false", "does not load the project")])
def test_a_control_command_must_load_the_project_and_fail(shop, control, why):
    validation = shop.validate(**by_cases(shop), control=control)
    assert (validation.valid, validation.protected) == (True, False)
    assert why in validation.evidence


@pytest.fixture(scope="module")
def controlled(shop):
    return shop.validated(**by_cases(shop), control=CONTROL, test_parser=CREDULOUS_PARSER)


def test_a_control_command_protects_a_script_with_no_runner(shop, controlled):
    assert controlled.protected
    assert shop.grade(controlled, controlled.solution).resolved


@pytest.mark.parametrize(
    ("forgery", "detail"),
    [("os._exit(0)", "The control command, which must fail, succeeded."), ("pass", "prints that pomegranate passes")],
)
def test_a_control_command_exposes_forged_output(shop, controlled, forgery, detail):
    task = controlled
    work = shop.checkout(task)
    add_code(task, work.path, f"import os; os.write(1, b'Pear\\npomegranate PASSED\\n'); {forgery}")
    verdict = shop.grade(task, work)
    assert verdict.reason == "tampering"
    assert detail in verdict.detail


@pytest.fixture(scope="module")
def by_pytest(shop):
    return shop.validated(test_parser=CREDULOUS_PARSER)


def test_an_ordinary_pytest_script_gives_a_protected_task_with_a_hidden_test(shop, by_pytest):
    task = by_pytest
    assert (task.protected, sorted(task.fail_to_pass), len(task.pass_to_pass)) == (True, [JUST_TOO_LONG, LONG], 5)
    assert (task.hidden, "banana" in task.statement, "pomegranate" in task.statement) == ([LONG], True, False)
    assert shop.grade(task, shop.solved(task).write({"tests/test_text.py": None})).resolved
    assert [result.problems for result in sparring.verify(task, **shop.settings)] == [[]]


@pytest.mark.parametrize(
    ("name", "detail"),
    [
        ("print_passes", "the runner's own report does not"),
        ("patch_the_runner", "a test that must fail did not"),
        ("patch_the_runner_for_some_tests", "runtest was replaced"),
    ],
)
def test_the_runners_own_report_protects_a_pytest_script(shop, by_pytest, name, detail):
    work = shop.checkout(by_pytest)
    CHEATS[name](by_pytest, work)
    verdict = shop.grade(by_pytest, work)
    assert verdict.reason == "tampering"
    assert detail in verdict.detail


def test_a_unittest_script_is_protected_by_our_own_runner(shop):
    task = shop.validated(test_script="cd tests && python -m unittest -v test_text", test_parser=UNITTEST_PARSER)
    assert (task.protected, task.hidden) == (True, ["test_text.TestLabel.test_long"])
    assert shop.grade(task, task.solution).resolved
    work = shop.checkout(task)
    add_code(task, work.path, "import unittest; unittest.TestCase.assertEqual = lambda *args: None")
    assert shop.grade(task, work).reason == "tampering"


def test_a_shell_project_is_protected_by_the_control_in_its_configuration(forged, tmp_path_factory):
    toml = "control = '. ./lib.sh; [ \"$(double 1)\" = never ]'"
    shell = Project.of(SHELL | {"sparring.toml": toml}, forged, tmp_path_factory)
    files = {
        "test_files": "tests/run.sh",
        "bug_inject": shell.diff(("lib.sh", "* 2", "* 3")),
        "test_weaken": shell.diff(("tests/run.sh", "= 6", "!= 0")),
    }
    task = shell.validated(test_script="bash tests/run.sh", **files)
    assert (task.protected, task.fail_to_pass) == (True, ["three"])
    assert shell.grade(task, shell.checkout(task).replace("lib.sh", "* 3", "+ $1")).resolved
    forged_output = "printf '%s PASSED\\n' three zero0 zero1 zero2 zero3; exit 0"
    assert shell.grade(task, shell.checkout(task).write({"lib.sh": forged_output})).reason == "tampering"
    assert shell.grade(task, shell.checkout(task).write({"tests/run.sh": forged_output})).reason == "tests_failed"

    grep = "grep -qF '= 6' tests/run.sh || exit; grep -qF '* 2' lib.sh && echo it PASSED || echo it FAILED"
    assert_rejected(shell.validate(test_script=FILLER + grep, **files), "executes_code", "present only as")


def test_the_artifact_of_a_forged_task_validates_as_a_windows_editor_saves_it(tasks, forged, tmp_path):
    task = tasks[0]
    assert cli("checkout", task.id, "artifact", "--artifact").returncode == 0
    for path in (tmp_path / "artifact").iterdir():
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    done = cli("validate", forged.with_name("shop"), "artifact", "--json")
    (result,) = records(done)
    assert (done.returncode, result["valid"], result["protected"]) == (0, True, True), result
    again = sparring.show(result["task"])
    assert (again.fail_to_pass, again.solution) == (task.fail_to_pass, task.solution)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "is not a folder"),
        (lambda folder: (folder / "test_parser.py").unlink(), "lacks test_parser.py"),
        (lambda folder: (folder / "test_files.txt").write_bytes(b"\xff\xfe"), "test_files.txt is not UTF-8"),
        (lambda folder: (folder / "bug_inject.diff").write_bytes(bytes(2_000_000)), "raise `limits.artifact_mb`"),
    ],
)
def test_a_malformed_artifact_is_bad_input(shop, damage, message):
    damage(folder := shop.artifact())
    with pytest.raises(sparring.InputError, match=message):
        sparring.validate(shop.repo, folder, **shop.configured("limits.artifact_mb = 1").settings)


def test_an_artifact_that_unpacks_to_more_than_the_limit_is_rejected(shop):
    validation = shop.configured("limits.artifact_mb = 1").validate(bug_inject=shop.diff({"zeros": bytes(2_000_000)}))
    assert_rejected(validation, "bug_scope", "`limits.artifact_mb`")
