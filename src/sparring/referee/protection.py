"""Giving a foreign script's task a second witness, so that forged output earns nothing."""

import re

from sparring.environment.environment import Environment
from sparring.environment.runs import PASSED, Cold, Run
from sparring.environment.suite import file_of
from sparring.languages import language_of
from sparring.languages.syntax import parse
from sparring.records import Oracle
from sparring.referee.probes import aborting_on_load
from sparring.sandbox import Result
from sparring.trees import Tree


def run_control(env: Environment, tree: Tree, command: str, cached: bool = True) -> Result:
    with env.sandbox(tree, cached=cached) as box:
        return box.run(["bash", "-c", command], timeout_s=env.limits.test_s)


def arrange(
    env: Environment, oracle: Oracle, buggy: Tree, original: Run, on_bug: Run, flaky: set[str]
) -> tuple[Oracle, str]:
    """The oracle with what the runner's report must say and with its control command, and why that is not enough."""
    assert oracle.script
    tests = [t for t, status in original.native.items() if status == PASSED and t not in flaky]
    tests = [test for test in tests if env.suite.left_out.get(test) != "unreliable"]
    watch = on_bug.failing_natively(tests)
    if not tests and re.search(r"-m\s*unittest\b", oracle.script.run):
        # Our own runner runs the same tests, as part of the guard.
        same = Oracle(files=[], tests=[test for test in env.suite.tests if file_of(test) in oracle.files])
        watch = Cold(env)(buggy, same, 1).failing(same.tests) if same.tests else []
    control = oracle.script.control or env.record.recipe.control
    problem = (
        _control_problem(env, buggy, control)
        if control
        else "It calls no test runner that sparring knows, and has no control command."
    )
    script = oracle.script.model_copy(update={"control": None if problem else control})
    return oracle.model_copy(update={"tests": tests, "watch": watch, "script": script}), "" if watch else problem


def _control_problem(env: Environment, buggy: Tree, command: str) -> str:
    base = Tree(env.base)
    normal = run_control(env, base, command)
    if normal.ok or normal.stopped or run_control(env, buggy, command).ok:
        return "Its control command must fail, with and without the bug, and does not."
    sources = {
        path: parse(language, base[path].data) for path in env.record.layout.code if (language := language_of(path))
    }
    if any(path in sources for path in buggy.changes):
        aborting = base.updated({path: base[path]._replace(data=aborting_on_load(s)) for path, s in sources.items()})
        probed = run_control(env, aborting, command)
        if (probed.status, probed.output) == (normal.status, normal.output):
            return "Its control command does not load the project."
    return ""
