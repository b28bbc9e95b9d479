"""The parts of training that are arithmetic, against values worked out on paper."""

import math
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparring
from sparring.play.evaluation import evaluated, pass_at
from sparring.records import Episode, Segment, Step, Verdict
from sparring.train import algorithm
from sparring.train.algorithm import Sample
from sparring.train.metrics import trouble
from sparring.train.settings import Data, Guard, Training, Update


def segment(tokens, version=0, token=1, logprob=-1.0):
    ids, mask = [0, *[token] * tokens], [0, *[1] * tokens]
    return Segment(ids=ids, mask=mask, logprobs=[0, *[logprob] * tokens], policy_version=version)


def episode(reward, *segments, role="solver", group="g", **fields):
    named = {"id": "e", "model": "m", "prompt": "p", "source": "s", "environment": "v", "stop": "submitted"}
    return Episode(role=role, group=group, reward=reward, segments=list(segments or [segment(1)]), **named | fields)


def weighed(episodes, version=0, **settings):
    samples, dropped = algorithm.samples_of(episodes, version, 1000, Update(**settings), random.Random(0))
    return [sample.advantage for sample in samples], dropped


def test_the_baseline_is_the_length_weighted_mean_and_nothing_is_divided():
    # (1 * 10 - 1 * 30) / 40 = -0.5
    assert algorithm.advantages([1, -1], [10, 30]) == [1.5, -0.5]
    assert algorithm.advantages([-0.8] * 3, [1, 7, 11]) == [0, 0, 0]


@given(st.lists(st.tuples(st.floats(-1, 1), st.integers(1, 10**5)), min_size=1, max_size=16))
def test_a_groups_tokens_have_no_advantage_in_sum(group):
    rewards, lengths = zip(*group, strict=True)
    assert math.sumprod(algorithm.advantages(rewards, lengths), lengths) == pytest.approx(0, abs=1e-6)


def test_the_roles_have_baselines_of_their_own():
    solvers, injectors = [episode(1), episode(-1)], [episode(each, role="injector") for each in (-1, -0.8)]
    assert weighed(solvers + injectors)[0] == pytest.approx([1, -1, -0.1, 0.1])


def test_every_segment_of_an_episode_gets_its_advantage():
    assert weighed([episode(1, segment(1), segment(2)), episode(-1, segment(1))])[0] == [0.5, 0.5, -1.5]


def test_what_is_dropped_is_counted_and_has_no_part_in_the_mean():
    sound = [episode(1, segment(1, 9)), episode(-1, segment(1, 1), stop="context_full")]
    # -ln(1000) - 2 = -8.91, and the last 22% of the tokens are rare.
    others = [episode(1, error="gone"), episode(None), episode(1, segment(5, 9), segment(5, 0))]
    advantages, dropped = weighed([*sound, *others, episode(1, segment(1, 9, 780, -8.92))], version=9)
    assert advantages == [1, -1]
    assert dropped == {("solver", why): 1 for why in ("errors", "unpaid", "stale", "gibberish")}


@pytest.mark.parametrize(("token", "logprob"), [(779, -30), (999, -8.9)])
def test_gibberish_must_be_both_rare_and_unlikely(token, logprob):
    assert not algorithm.is_gibberish(episode(1, segment(1, 0, token, logprob)), 1000, 0.22)


def test_normalising_gives_the_roles_equal_weight():
    # The solver's weight is 2 * 30 and the injector's 0.2 * 100, so each is brought to 40.
    solvers = [episode(reward, segment(30)) for reward in (1, -1)]
    injectors = [episode(reward, segment(100), role="injector") for reward in (-1, -0.8)]
    assert weighed(solvers + injectors, normalise_roles=True)[0] == pytest.approx([2 / 3, -2 / 3, -0.2, 0.2])


def test_shuffling_keeps_each_roles_rewards():
    episodes = [episode(n, role="solver" if n < 10 else "injector") for n in range(20)]
    rewards = [each.reward for each in algorithm.shuffled(episodes, random.Random(0))]
    assert rewards != sorted(rewards) == sorted(rewards[:10]) + sorted(rewards[10:])


@given(st.lists(st.tuples(st.sampled_from(["solver", "injector"]), st.integers(1, 60))), st.integers(1, 100))
def test_batches_hold_every_sample_within_the_budget(shapes, most):
    samples = [Sample(role, segment(tokens), number) for number, (role, tokens) in enumerate(shapes)]
    found = algorithm.batches(samples, most)
    assert sorted(sample.advantage for batch in found for sample in batch) == list(range(len(shapes)))
    for batch in found:
        assert len({sample.role for sample in batch}) == 1
        assert len(batch) == 1 or len(batch) * max(len(sample.segment.ids) for sample in batch) <= most


def test_schedules():
    assert [Update().rate_at(step) for step in (1, 30, 99)] == pytest.approx([1e-7, 3e-6, 3e-6])
    falling = Update(learning_rate=1, warmup_steps=0, decay_steps=10)
    assert [falling.rate_at(step) for step in (5, 10, 99)] == pytest.approx([0.55, 0.1, 0.1])
    assert [Data(first_turns=8, growth_steps=10).turns(step, 128) for step in (1, 6, 11, 50)] == [8, 68, 128, 128]


def test_the_guard_compares_entropy_with_the_first_steps():
    def step(entropy, gibberish=0):
        return {"solver/entropy": entropy, "solver/dropped/gibberish": gibberish, "solver/episodes": 10}

    earlier = [Step(run="r", step=n, metrics=step(entropy)) for n, entropy in enumerate((0.4, 0.5, 0.6, 1.4))]
    assert not trouble(step(1.5, 2), earlier, Guard())
    assert "from 0.50 to 1.51" in trouble(step(1.51), earlier, Guard())
    assert "30%" in trouble(step(0.5, 3), earlier, Guard())


def attempts(**results):
    verdicts = [(task, mark == "+") for task, marks in results.items() for mark in marks]
    return [episode(1, verdict=Verdict(task=task, resolved=won, reason="resolved")) for task, won in verdicts]


def test_rates():
    assert pass_at(2, 1, 4) == 0.5  # Three of the six pairs hold the success.
    found = evaluated("m", [*attempts(a="+---", b="++++"), episode(None, error="gone")])
    assert ({k: each.rate for k, each in found.pass_at.items()}, found.errors) == ({1: 0.625, 2: 0.75, 4: 1}, 1)
    assert found.resolved.low < 0.2 and found.resolved.high > 0.9  # Two tasks say little, however many attempts.
    # The gains are 1, 0, 0 and 1, with a standard error of 0.289.
    after, before = attempts(a="+", b="+", c="-", d="+", e="+"), attempts(a="-", b="+", c="-", d="-")
    gain = evaluated("m", after).gain_over(evaluated("m", before))
    assert (gain.rate, gain.low, gain.high) == pytest.approx((0.5, -0.066, 1), abs=1e-3)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("configs/*.toml")), ids=lambda path: path.name)
def test_the_shipped_settings_are_sound(path):
    assert Training.load(path).output.name == path.stem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to train on"),
        ("[data]\nsources = ['x']\n[update]\nlearning_rte = 1", "did you mean `update.learning_rate`"),
        ("[data]\nsources = ['x']\n[model]\ntop_p = 0.9", "`top_p` of 1"),
        ("adapter_per_role = true\n[data]\nsources = ['x']", "needs a `policy.lora_rank`"),
        ("[data]\nroles = ['injector']\n[[data.tasks]]", "needs `data.sources`"),
    ],
)
def test_bad_settings_are_refused_before_any_work(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(f"output = 'run'\n[policy]\nmodel = 'none'\n{text}")
    with pytest.raises(sparring.InputError, match=message):
        sparring.train(tmp_path / "run.toml")
    assert not (tmp_path / "run").exists()
