import random
from pathlib import Path

import pytest
from repos import cli, records
from scripted import (
    FIX,
    HARMLESS,
    INJECT,
    KEY,
    SUBMIT,
    WRONG_FIX,
    Raw,
    Server,
    bash,
    injection,
    is_injector,
    roles,
    steps,
)

import sparring
from sparring import Config
from sparring.api.opening import opened
from sparring.play.diversity import Known, spread
from sparring.play.seeding import Seeds


@pytest.fixture
def shop(forged, tasks):
    """The source of the store's first tasks, so that its environment is ready."""
    return forged.parent / "shop"


def rewards_of(lines, role):
    return sorted(line["reward"] for line in lines if line["role"] == role)


def test_a_whole_game_pays_both_roles_and_goes_on_with_second_order_bugs(shop, server):
    wrong_again = bash(
        "sed -i 's/^    if not words:/    # Try this.\\n    words = [word for word in words if word not in "
        '("a", "the", "red")]\\n&/\' shop/text.py; echo "print(1)" > repro.py'
    )
    comment_only = bash("echo '# no idea' >> shop/text.py")
    server.script = roles([INJECT], [FIX, WRONG_FIX, wrong_again, comment_only])
    done = cli("play", shop, "--model", "tiny", "--attempts", 4, "--json")
    lines = records(done)
    assert done.returncode == 0
    assert rewards_of(lines, "solver") == [-1, -1, -1, 1]
    assert rewards_of(lines, "injector") == [pytest.approx(1 - 1.8 / 4)]
    bug = sparring.show(lines[0]["task"])
    assert (bug.model, bug.strategy, bug.protected, bug.solve_rate, bug.attempts) == ("tiny", "removal", True, 0.25, 4)
    assert {line["task"] for line in lines} == {bug.id}
    assert "pytest" not in str(server.requests[0]["messages"])

    (second,) = sparring.tasks(order=2)
    assert (second.parent, second.files, second.oracle.script) == (bug.id, ["shop/text.py"], bug.oracle.script)
    assert "tests/test_text.py::TestSlug::test_words" in set(second.fail_to_pass) - set(bug.fail_to_pass)
    assert [result.problems for result in sparring.verify(second)] == [[]]

    # The second round's own bug is invalid. Its attempts at the second-order bug fail honestly, and make no third.
    server.script, server.requests = roles([SUBMIT], [bash('sed -i \'s/"red"/"apple"/\' shop/text.py')]), []
    played = sparring.play(shop, "tiny", rounds=2, attempts=4)
    later = [(e.role, e.task, e.reward) for e in played.episodes if e.round == 1]
    assert later == [("injector", None, -1), *[("solver", second.id, -1)] * 4]
    assert (played.reused, len(server.requests)) == (5, 9)
    assert [task.id for task in sparring.tasks() if task.parent] == [second.id]

    assert [task["id"] for task in records(cli("tasks", "--min-solve-rate", 0.1, "--json"))] == [bug.id]
    assert [task.id for task in sparring.tasks(max_solve_rate=0.1, solver="tiny")] == [second.id]
    assert list(sparring.tasks(max_solve_rate=1, solver="other")) == []
    injectors, solvers = sparring.summary().standings
    assert (injectors.success_rate, injectors.solve_rate, injectors.failures) == (0.5, 0.25, {"test_files": 1})
    assert (solvers.success_rate, solvers.tokens_per_success) == (1 / 8, 8 * 220)
    assert "removal@" in cli("summary").stdout and "valid, solved 25%" in cli("episodes", "--task", bug.id).stdout
    assert "bug_inject.diff\ndiff --git" in cli("show", lines[-1]["id"]).stdout


def test_each_role_has_its_own_server_and_an_errored_attempt_is_left_out(shop, server, monkeypatch):
    server.script = steps(INJECT)
    with Server(roles([], [FIX, SUBMIT])) as second:
        second.key = "the solver's"
        monkeypatch.setenv("SOLVER_KEY", second.key)
        second.faults += [Raw(500)] * 3
        solver = {"name": "other", "base_url": second.url, "api_key_env": "SOLVER_KEY", "temperature": 0.2}
        config = Config(model={"name": "tiny", "retries": 0}, solver=solver, play={"episodes": 1})
        played = sparring.play(shop, attempts=3, config=config)
        assert [e.stop for e in played.episodes if e.reward is None] == ["model_error"]
        assert (played.episodes[-1].solve_rate, played.episodes[-1].reward) == (0.5, pytest.approx(0.1))
        again = sparring.play(shop, attempts=3, config=config)
        assert (again.reused, again.episodes[-1].reward) == (3, pytest.approx(1 - 1.8 * 2 / 3))
    assert {(r["model"], r["temperature"], is_injector(r)) for r in server.requests} == {("tiny", 1, True)}
    assert {(r["model"], r["temperature"], is_injector(r)) for r in second.requests} == {("other", 0.2, False)}


def test_forge_sends_a_rejected_artifact_back_and_counts_only_the_models_tasks(shop, server):
    server.script = steps(HARMLESS, SUBMIT, bash("git reset -q --hard"), INJECT)
    arguments = ("forge", shop, "-n", 1, "--model", "tiny", "--revisions", 2, "--json")
    (task,) = records(cli(*arguments))
    assert "Rejected by the check bug_validity" in server.requests[2]["messages"][-1]["content"]
    assert [(e.task, e.revisions, e.reward) for e in sparring.episodes()] == [(task["id"], 1, 1)]
    assert records(cli(*arguments)) == [task] and len(server.requests) == 5
    assert task["id"] not in [each.id for each in sparring.forge(shop, 7)[0].tasks]


def test_forge_gives_up_on_a_model_that_makes_nothing(shop, server):
    server.script = steps(bash("ln -s /etc/passwd /artifact/test_files.txt"))
    (report,) = sparring.forge(shop, 1, model="tiny")
    assert report.rejected == {"test_files": 9}
    assert "made no new task in 9 injections" in str(report.error)


def test_the_injector_finds_its_own_way_where_no_runner_is_known(make_repo, server):
    cases = "".join(f'[ "$(sh double.sh {n})" = {2 * n} ] && echo ok {n} || echo bad {n}\n' for n in (-1, 0, 1, 2, 3))
    double = "n=$1\nif [ $n -lt 0 ]; then echo -$((-2 * n)); exit; fi\necho $((2 * ${n#-}))\n"
    repo = make_repo(base={"double.sh": double, "tests/run.sh": cases})
    parser = (
        "import json, sys\n"
        "print(json.dumps({n: 'passed' if s == 'ok' else 'failed' for s, n in map(str.split, sys.stdin)}))"
    )
    inject = injection("sed -i 2d double.sh", "sed -i 1d tests/run.sh", "tests/run.sh", "sh tests/run.sh", parser)
    server.script = roles([inject], [bash("echo 'echo $((2 * $1))' > double.sh"), SUBMIT])
    played = sparring.play(repo, "tiny", attempts=2)
    assert sorted(episode.reward for episode in played.episodes) == [-1, pytest.approx(0.1), 1]
    assert (played.tasks[0].fail_to_pass, played.episodes[-1].seeded_with) == (["-1"], "double.sh")


def test_the_injector_works_on_top_of_the_history_and_is_pointed_into_it(make_repo, server):
    repo = make_repo().replace("shop/text.py", '"item"', '"item"  # A name is needed.').commit("Explain the default")
    commit = repo.git("rev-parse", "HEAD").decode().strip()
    repo.replace("shop/cart.py", "A shopping cart.", "Not committed.")
    server.script = steps(bash("git log --format=%s; git status --short; git remote -v; git fsck --no-dangling"))
    played = sparring.play(repo, "tiny", rounds=3)
    first, second, third = sorted(played.episodes, key=lambda episode: episode.round)
    assert (second.strategy, second.seeded_with) == ("history", commit)
    assert {first.seeded_with, third.seeded_with} == {"shop/cart.py", "shop/text.py"}
    messages = sparring.episode(second.id).messages
    assert f"Start from commit {commit}" in messages[1].content
    assert messages[3].content == "Working tree\nExplain the default\nChange\n[exit status 0]"


def test_the_solvers_diet_takes_in_stored_tasks_and_keeps_them_when_it_goes_on(shop, tasks, server):
    config = Config(play={"frontier": 2})
    tried = [e.task for e in sparring.play(shop, "tiny", attempts=1, config=config).episodes if e.role == "solver"]
    assert len(set(tried)) == 2 and set(tried) < {task.id for task in tasks}
    assert sparring.play(shop, "tiny", attempts=1, config=config).reused == 3


def test_a_bad_source_stops_no_other_and_a_bad_key_stops_everything(shop, server, monkeypatch):
    done = cli("play", "absent", shop, "--model", "tiny", "--json")
    assert (done.returncode, rewards_of(records(done), "injector")) == (2, [-1])
    server.key = "another"
    Path("unread").mkdir()
    done = cli("play", "unread", "--model", "tiny")
    assert done.returncode == 2 and "refuses the key" in done.stderr and KEY not in done.stderr


def test_seeds_avoid_what_earlier_bugs_cover(tasks):
    with opened(None, Config()) as shelf:
        env = shelf.get(tasks[0].environment)
    in_cart = [task for task in tasks if task.files == ["shop/cart.py"]][:1]
    assert {Seeds(env, in_cart, []).draw("removal", random.Random(n)) for n in range(10)} == {"shop/text.py"}


def test_a_bug_in_other_words_is_a_near_duplicate(tasks):
    first = tasks[0]
    other = next(task for task in tasks if set(task.functions).isdisjoint(first.functions))
    reworded = first.model_copy(update={"id": "reworded", "solution": first.solution + "-    pass  # gone\n"})
    known = Known([first])
    assert (known.add(other), known.add(reworded)) == (None, first.id)
    found = spread("shop", [first, other, reworded])
    assert (found.bugs, found.near_duplicates, found.functions) == (3, 1, len(first.functions + other.functions))
