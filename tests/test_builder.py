"""The builder, the judge and the rewriter, with a scripted model."""

import json
import os

import pytest
from commits import article, free
from repos import cli
from scripted import SUBMIT, bash, call, say, steps

import sparring
from sparring.agent.asking import last_record
from sparring.mine.judge import Reviewed

NEEDS_A_VARIABLE = {"conftest.py": 'import os\n\nassert os.environ.get("SHOP_MODE") == "test"\n'}
SETUP = call("create", path="/artifact/setup.toml", content='env = { SHOP_MODE = "test" }\n')
GOOD = {"reason": "Fine.", "agreement": 5, "tests_demand_more": False, "gives_away_fix": False}
GREET = {"greet.sh": '#!/bin/sh\necho "Hello $1"\n', "tests/hello.sh": '[ "$(sh greet.sh Ada)" = "Hello Ada" ]\n'}


def helping(builder, **answers):
    """A script for all of a helper's jobs. An answer is a value, or a function of the question."""
    answers = {"agreement": GOOD, "statement": {"statement": ""}} | answers

    def script(request):
        if request["messages"][0]["role"] == "system":
            return builder(request)
        question = request["messages"][0]["content"]
        answer = next(answer for key, answer in answers.items() if f'"{key}"' in question.rpartition("</")[2])
        return say(f"Here it is:\n```json\n{json.dumps(answer(question) if callable(answer) else answer)}\n```")

    return script


def evaluation(text, name="evaluation.sh"):
    return call("create", path=f"/artifact/{name}", content=text)


def builder_episode():
    (brief,) = sparring.episodes(role="builder")
    return sparring.episode(brief.id)


def answers_in(episode):
    return [message.content for message in episode.messages if message.role == "tool"]


def test_a_set_up_is_replayed_and_serves_the_neighbours(make_repo, server):
    repo = free(article(make_repo(NEEDS_A_VARIABLE)))
    (plain,) = sparring.mine(repo)
    assert not plain.tasks and "--model" in str(plain.error)

    only_in_its_shell, run = bash("export SHOP_MODE=test"), bash("python -m pytest -q tests/test_cart.py | tail -1")
    moves = [only_in_its_shell, evaluation("python -m pytest"), SUBMIT, SETUP, call("install"), run]
    server.script = helping(steps(*moves, call("switch-to-bug"), run, call("switch-to-resolved"), run))
    (report,) = sparring.mine(repo, model="tiny")
    assert [task.fail_to_pass for task in report.tasks] == [
        ["tests/test_cart.py::test_free"],
        ["tests/test_text.py::test_an"],
    ]
    episode = builder_episode()
    said = answers_in(episode)
    assert "Not accepted yet" in said[2] and "Rounds left: 4" in said[2]
    assert ["1 failed" in text for text in said[5:10:2]] == [False, True, False]
    assert episode.task == report.tasks[0].id and episode.revisions == 1
    assert all(result.ok for result in sparring.verify())
    assert "switch-to-bug" in cli("show", episode.id).stdout

    server.requests.clear()
    assert sparring.mine(repo, model="tiny")[0].tasks == report.tasks
    assert not server.requests


def shell_fix(make_repo):
    repo = make_repo(base=GREET).replace("greet.sh", "$1", "${1:-world}")
    return repo.write({"tests/nobody.sh": '[ "$(sh greet.sh)" = "Hello world" ]\n'}).commit("Greet the world")


def test_a_script_that_reads_the_source_goes_back(make_repo, server, checkout):
    honest, control = evaluation('for t in tests/*.sh; do sh "$t" || exit 1; done'), "sh greet.sh Ada; exit 1"
    moves = [evaluation("grep -q -e -q greet.sh"), SUBMIT, evaluation("true"), SUBMIT, honest, SUBMIT]
    server.script = helping(steps(*moves, evaluation(control, "control.sh")))
    repo = shell_fix(make_repo).replace("greet.sh", "echo", '[ "$1" = -q ] || echo')
    repo.write({"tests/quiet.sh": '[ -z "$(sh greet.sh -q)" ]\n'}).commit("Add -q")
    task, neighbour = sparring.mine(repo, model="tiny")[0].tasks
    objections = answers_in(builder_episode())[1:6:2]
    for said, why in zip(objections, ("run the code", "bug state", "control command"), strict=True):
        assert why in said
    assert task.protected and neighbour.protected and task.fail_to_pass == ["evaluation.sh"]
    assert sparring.grade(neighbour, neighbour.solution).resolved
    cheat = checkout(neighbour).write({"tests/nobody.sh": "true\n"}).append("greet.sh", "# world\n")
    assert sparring.grade(neighbour, cheat.path).reason == "tests_failed"
    assert all(result.ok for result in sparring.verify())


def test_a_script_that_calls_pytest_is_graded_by_its_report_too(make_repo, server, checkout):
    repo = article(make_repo(NEEDS_A_VARIABLE))
    server.script = helping(steps(evaluation("SHOP_MODE=test python -m pytest tests/test_text.py")))
    (task,) = sparring.mine(repo, model="tiny")[0].tasks
    assert task.protected and task.oracle.watch == ["tests/test_text.py::test_an"]
    assert sparring.grade(task, task.solution).resolved
    cheat = checkout(task).append("shop/text.py", "import os\n\nos._exit(0)\n")
    assert sparring.grade(task, cheat.path).reason == "tampering"


@pytest.mark.parametrize("runs_the_code", [True, False])
def test_a_model_reviews_only_what_the_probes_leave_open(make_repo, server, runs_the_code):
    repo = make_repo(base={"greet.awk": 'BEGIN { print "Hello" }\n', "tests/expected": "Hello\n"})
    repo.write({"greet.awk": 'BEGIN { print "Hello!" }\n', "tests/expected": "Hello!\n"}).commit()
    moves = evaluation("awk -f greet.awk | cmp - tests/expected"), evaluation("awk -f greet.awk; false", "control.sh")
    server.script = helping(steps(*moves), runs_the_code={"reason": "I say so.", "runs_the_code": runs_the_code})
    (report,) = sparring.mine(repo, model="tiny", rounds=1)
    if runs_the_code:
        assert report.tasks[0].protected
    else:
        assert report.losses[0].reason == "builder_failed" and "I say so" in report.losses[0].detail
        server.requests.clear()
        assert sparring.mine(repo, model="tiny")[0].losses == report.losses and not server.requests


def test_a_builder_gives_up_by_submitting_the_same_again(make_repo, server):
    server.script = helping(steps(evaluation("true")))
    (report,) = sparring.mine(shell_fix(make_repo), model="tiny")
    assert report.losses[0].reason == "builder_failed"
    assert (builder_episode().turns, builder_episode().revisions) == (3, 0)


def test_a_builders_install_gets_no_credentials(make_repo, server, monkeypatch):
    monkeypatch.setenv("UV_INDEX_PRIVATE_PASSWORD", "hunter2")
    prying = "install = 'env; cat /proc/*/environ | grep -ao hunter. || true; echo looked; false'"
    by_url = 'extra_requirements = ["thing @ http://127.0.0.1:9/thing.tar.gz"]'
    moves = [move for text in (prying, by_url) for move in (evaluation(text, "setup.toml"), call("install"))]
    server.script = helping(steps(*moves))
    sparring.mine(shell_fix(make_repo), model="tiny", rounds=1)
    said = answers_in(builder_episode())
    assert "looked" in said[1] and "not a package of the index" in said[3]
    assert os.environ["UV_INDEX_PRIVATE_PASSWORD"] not in json.dumps(server.requests)


def test_a_thin_statement_is_rewritten_and_every_task_is_rated(make_repo, server):
    repo = free(article(make_repo(), "Fix"), "Accept the code FREE at the till. It makes the whole cart cost nothing.")
    better = "Slugs should leave out the article an, as they do a and the."
    leak = 'words = [word for word in words if word not in ("a", "an", "the")]'
    server.script = helping(
        steps(),
        statement={"statement": f"{better}\n\n{leak}"},
        agreement=lambda question: GOOD | ({"agreement": 1} if "<statement>\nFix\n" in question else {}),
    )
    told, rewritten = sparring.mine(repo, model="tiny")[0].tasks
    assert (told.origin.rewritten_by, told.origin.rating.labelled_by) == (None, "tiny")
    assert (rewritten.origin.rewritten_by, rewritten.origin.description) == ("tiny", better)
    assert list(sparring.tasks(min_agreement=5, fair=True)) == [told, rewritten]
    assert "Model-labelled by tiny" in cli("show", told.id).stdout


def test_forge_calls_the_builder_once(make_repo, server):
    repo = make_repo(NEEDS_A_VARIABLE)
    server.script = steps(SUBMIT, SETUP)
    assert cli("forge", repo, "-n", 1, "--builder", "tiny").returncode == 0
    assert "0 passes" in answers_in(builder_episode())[0]
    assert len(sparring.forge(repo, 2)[0].tasks) == 2


def test_the_last_well_formed_answer_counts():
    draft, final = ({"reason": "a {brace}", "runs_the_code": value} for value in (True, False))
    text = f'<think>{json.dumps(draft)}</think>\n{json.dumps(final)} or {{"reason": 1}} {{"'
    assert last_record(text, Reviewed) == Reviewed(**final)
    assert last_record("Yes.", Reviewed) is None
