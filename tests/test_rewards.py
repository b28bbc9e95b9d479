import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.config import Rules
from sparring.play.curriculum import frontier
from sparring.play.rewards import Attempt, dense_rate, dense_reward, injector_reward, solve_rate


def group(solved, of=8):
    return [Attempt(number < solved) for number in range(of)]


@pytest.mark.parametrize("reward", ["solve_rate", "dense"])
@pytest.mark.parametrize(("solved", "expected"), [(0, -0.8), (1, 0.775), (4, 0.1), (7, -0.575), (8, -0.8)])
def test_the_injector_is_paid_as_in_the_paper(reward, solved, expected):
    assert injector_reward(Rules(reward=reward), True, group(solved)) == pytest.approx(expected)


def test_validity_comes_first_and_an_unmeasured_bug_has_no_reward():
    assert injector_reward(Rules(), False, []) == -1
    assert injector_reward(Rules(), True, []) is None
    assert [injector_reward(Rules(reward="consistency"), valid, group(8)) for valid in (True, False)] == [1, -1]


def test_a_duplicate_is_paid_like_any_bug_unless_the_rules_say_otherwise():
    assert injector_reward(Rules(), True, group(4), duplicate=True) == pytest.approx(0.1)
    assert injector_reward(Rules(duplicate_reward=-0.5), True, group(4), duplicate=True) == -0.5


def test_the_dense_reward_tells_apart_bugs_with_one_solve_rate():
    # Half of the way from no success (-0.8) to one in four (0.55), and to three in four (-0.35) from all.
    assert dense_reward([Attempt(False, mended=0.8, closeness=0.2)] * 4, 0.8) == pytest.approx(-0.125)
    assert dense_reward([Attempt(True, effort=0.5)] * 4, 0.8) == pytest.approx(-0.575)


_SHARE = st.floats(0, 1)


@given(st.lists(st.builds(Attempt, st.booleans(), _SHARE, _SHARE, _SHARE), min_size=1, max_size=8))
def test_the_dense_signal_stays_within_one_attempt_of_the_solve_rate(attempts):
    assert abs(dense_rate(attempts) - solve_rate(attempts)) <= 1 / len(attempts) + 1e-9
    assert -0.8 - 1e-9 <= dense_reward(attempts, 0.8) <= 1 - 1.8 / len(attempts) + 1e-9


def test_the_frontier_favours_even_odds_and_tries_the_unknown():
    counts, rng = {"easy": (32, 32), "even": (16, 32), "hard": (0, 32)}, random.Random(0)
    picks = [frontier([*counts, "new"], counts, 1, rng)[0] for _ in range(200)]
    assert set(picks) == {"even", "new"}
    assert picks.count("even") > picks.count("new")
