"""Giving a foreign script's task a second witness, so that forged output earns nothing."""

from sparring.environment.environment import Environment
from sparring.environment.runs import PASSED, Cold, Run
from sparring.environment.suite import file_of
from sparring.records import Oracle, Script
from sparring.referee.probes import aborting_on_load
from sparring.referee.states import files_named
from sparring.trees import Tree, text_of


def run_control(env: Environment, tree: Tree, script: Script, cached: bool = True) -> Run:
    """The script's control command, with its output read by the script's parser."""
    assert script.control
    return Cold(env, cached)(tree, Oracle(files=[], script=Script(run=script.control, parser=script.parser)), 1)


def arrange(
    env: Environment, oracle: Oracle, buggy: Tree, original: Run, on_bug: Run, unfit: set[str]
) -> tuple[Oracle, str]:
    """The oracle with what the runner's report must say and with its control command, and why that is not enough."""
    assert oracle.script
    tests = [test for test, status in original.native.items() if status == PASSED and test not in unfit]
    watch = on_bug.failing_natively(tests)
    if not tests and _calls_unittest(env, oracle.script):
        # Our own runner runs the same tests, as part of the guard.
        same = Oracle(files=[], tests=[test for test in env.suite.tests if file_of(test) in oracle.files])
        watch = Cold(env)(buggy, same, 1).failing(same.tests) if same.tests else []
    script = oracle.script.model_copy(update={"control": oracle.script.control or env.record.recipe.control})
    problem = _control_problem(env, buggy, script)
    script = script.model_copy(update={"control": None}) if problem else script
    return oracle.model_copy(update={"tests": tests, "watch": watch, "script": script}), "" if watch else problem


def _calls_unittest(env: Environment, script: Script) -> bool:
    named = files_named(env, [script.run])
    return "unittest" in script.run or any("unittest" in text_of(env.base, path) for path in named)


def _control_problem(env: Environment, buggy: Tree, script: Script) -> str:
    if not script.control:
        return "It calls no test runner that sparring knows, and has no control command."
    base = Tree(env.base)
    normal = run_control(env, base, script).result
    if normal.ok or normal.stopped or run_control(env, buggy, script).result.ok:
        return "Its control command must fail, with and without the bug, and does not."
    paths = [path for path in {*env.record.layout.code, *buggy.changes} if path in base]
    aborting = base.updated({path: aborting_on_load(path, base[path]) for path in paths})
    if aborting.changes.keys() & buggy.changes.keys():
        probed = run_control(env, aborting, script).result
        if (probed.status, probed.output) == (normal.status, normal.output):
            return "Its control command does not load the project."
    return ""
