"""Test gaps. `forge` tries a change on a few tests only, so the whole suite is run before one is called a gap."""

from sparring import patches
from sparring.environment.environment import Environment
from sparring.environment.runs import run_pytest, selection
from sparring.records import Gap
from sparring.referee.checks import SEED
from sparring.trees import Tree


def is_unnoticed(env: Environment, gap: Gap) -> bool:
    """Whether every reliable test passes, cold, with the change made."""
    tests = list(env.suite.tests)
    with env.sandbox(Tree(env.base, patches.apply(env.base, gap.diff))) as box:
        request = selection(tests) | {"args": [*env.record.pytest_args, "--assert=plain", "-x"]}
        return not run_pytest(env, box, request, SEED, env.limits.test_s + 5 * env.suite.seconds).failing(tests)
