import itertools
import json
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from repos import cli, command, records
from scripted import CUT, HANG, KEY, SUBMIT, Raw, bash, call, calls, completion, say, steps, turn_of

import sparring
from sparring import Config, Message, Reply, Tokens, ToolCall, Usage
from sparring.cli import _run
from sparring.play import solver


@pytest.fixture
def task(tasks):
    return tasks[0]


def applying(task):
    return f"git apply <<'END_OF_PATCH'\n{task.solution}END_OF_PATCH"


def solve_once(task, **settings):
    (episode,) = sparring.solve(task, "tiny", config=Config(model=settings)).episodes
    return sparring.episode(episode.id)


def test_a_solver_is_graded_through_faults_and_its_episode_replays(task, server, home):
    server.script = steps(bash("env; cat /proc/*/environ; git log --oneline | wc -l"), bash(applying(task)))
    server.faults += [Raw(429), CUT, Raw(500)]
    done = cli("solve", task.id[:6], "--model", "tiny", "--json")
    (line,) = records(done)
    assert (done.returncode, line["task"], line["role"], line["reward"]) == (0, task.id, "solver", 1)
    assert (line["stop"], line["turns"], line["distance"]) == ("submitted", 3, 0)
    assert (line["usage"]["prompt_tokens"], line["usage"]["completion_tokens"]) == (300, 30)
    assert "3 requests, 300 tokens in, 30 out" in done.stderr

    episode = sparring.episode(line["id"])
    assert task.statement.strip() in episode.messages[1].content
    assert episode.messages[3].content.endswith("1\n[exit status 0]")
    assert episode.patch == task.solution
    assert KEY not in episode.model_dump_json() + json.dumps(server.requests) + done.stderr
    assert not any(KEY.encode() in path.read_bytes() for path in home.glob("store.db*"))
    shown = cli("show", line["id"][:8]).stdout
    assert all(part in shown for part in ("Turn 2\n$ git apply", "Outcome: resolved", "Reward: +1.00"))


@pytest.mark.parametrize(
    ("settings", "afterwards", "stop", "turns"),
    [
        ({"max_turns": 7}, bash("true"), "turn_limit", 7),
        ({"max_tokens": 25}, bash("true"), "token_limit", 3),
        ({"max_seconds": 2}, bash("sleep 100"), "time_limit", 2),
        ({"max_cost": 0.015, "output_price": 1000}, bash("true"), "cost_limit", 2),
        ({}, Raw(400, "maximum context length is 8 tokens"), "context_full", 1),
        ({}, say("I am done."), "malformed_calls", 4),
    ],
)
def test_a_spent_budget_ends_the_episode_and_the_workspace_is_graded(task, server, settings, afterwards, stop, turns):
    server.script = lambda request: afterwards if turn_of(request) else bash(applying(task))
    episode = solve_once(task, **settings)
    assert (episode.stop, episode.turns, episode.reward) == (stop, turns, 1)
    if stop == "token_limit":
        assert [request["max_tokens"] for request in server.requests] == [25, 15, 5]
    if stop == "turn_limit":
        assert episode.messages[5].content.endswith("[5 turns left]")


def test_each_malformed_call_is_answered_and_the_episode_goes_on(task, server):
    cut_off = Raw(200, completion(calls(("create", '{"path": "a", "content": "lo')), finish_reason="length"))
    mixed = calls(("view", "{}"), ("bash", '{"cmd": "ls"}'), ("submit", ""), ("bash", '{"command": "rm -r shop"}'))
    server.script = steps(cut_off, say("Hmm."), mixed)
    episode = solve_once(task)
    answers = [message.content for message in episode.messages[2:] if message.role != "assistant"]
    expected = ["cut off", "called no tool", "no tool named 'view'", "bash takes command", "Submitted", "Not run"]
    assert all(part in answer for part, answer in zip(expected, answers, strict=True))
    assert (episode.verdict.reason, episode.reward, episode.distance) == ("empty_patch", -1, task.changed_lines)


def test_the_text_format_needs_no_tool_calls_of_the_server(task, server):
    fix = f"<function=bash>\n<parameter=command>\n{applying(task)}\n</parameter>\n</function>"
    server.script = steps(say(f"Let me fix it.\n{fix}"), say("<function=submit></function>"))
    assert solve_once(task, tool_format="text").reward == 1
    last = server.requests[-1]
    assert "tools" not in last and "<function=bash>" in last["messages"][0]["content"]
    assert last["messages"][-1] == {"role": "user", "content": "<result>\n[exit status 0]\n</result>"}


def test_files_from_the_tools_are_the_patch_and_notes_add_no_distance(task, server):
    mess = bash(f"{applying(task)}\ngit commit -qam fix; rm -rf .git")
    server.script = steps(mess, call("create", path="repro.py", content="print(1)\n"))
    episode = solve_once(task)
    assert "+++ b/repro.py" in episode.patch
    assert (episode.reward, episode.distance) == (1, 0)


@pytest.mark.parametrize(
    "leftovers",
    [
        r"""touch $'new\nline' $'caf\351' 'a "b" c' 'diff --git a' -- -x; mkfifo pipe; ln -s /etc/passwd link""",
        "head -c 9999 /dev/urandom > blob; git init -q inner; touch inner/a; chmod 0 blob inner; chmod +x shop/*",
        "rm -r tests/data tests/helpers.py; touch tests/data; mkdir tests/helpers.py; touch tests/helpers.py/a",
        "for n in $(seq 27); do d=$(printf %0150d $n); mkdir $d; cd $d; done; touch file",
    ],
    ids=["names", "kinds", "swaps", "depth"],
)
def test_no_leftover_loses_a_right_patch(task, server, leftovers):
    server.script = steps(bash(f"{applying(task)}\n{leftovers}"))
    episode = solve_once(task)
    assert (episode.error, episode.verdict.detail, episode.reward) == ("", "", 1)


def test_an_errored_attempt_is_played_again_and_never_paid(task, server):
    server.script = lambda request: Raw(500)
    Path("sparring.toml").write_text("[model]\nname = 'tiny'\nretries = 0")
    done = cli("solve", task.id, "--json")
    assert [(line["stop"], line["reward"]) for line in records(done)] == [("model_error", None)]
    assert (done.returncode, len(server.requests), sparring.show(task.id).attempts) == (3, 3, 0)

    server.script = steps()
    server.faults.append(Raw(500))
    played = sparring.solve(task)
    assert [episode.reward for episode in played.episodes] == [-1]
    assert (played.summary.standings[0].errors, sparring.show(task.id).attempts) == (1, 1)


def test_a_first_prompt_that_does_not_fit_is_no_failure_of_the_model(task, server):
    server.script = lambda request: Raw(400, "maximum context length is 8 tokens")
    episode = solve_once(task)
    assert episode.reward is None and "first prompt is too long" in episode.error


def test_a_run_stops_when_its_server_stays_down(task, server):
    server.script = lambda request: Raw(503)
    with pytest.raises(sparring.MachineError, match="9 episodes in a row got no answer"):
        sparring.solve(task, "tiny", attempts=50, config=Config(model={"retries": 0}, play={"episodes": 1}))
    assert len(server.requests) == 27


def test_a_fault_in_grading_does_not_cost_the_conversation(task, server):
    server.script = steps(bash(applying(task)))
    (first,) = sparring.solve(task, "tiny", config=Config(limits={"grade_s": 0.01})).episodes
    assert first.reward is None and "solution" in first.error
    (second,) = sparring.solve(task, "tiny").episodes
    assert (second.id, second.reward, second.error, len(server.requests)) == (first.id, 1, "", 2)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_pays_only_for_what_is_missing(task, server, ending):
    numbers, waiting = itertools.count(), threading.Event()

    def script(request):
        if (number := next(numbers)) == 2:
            waiting.set()
        return (bash("sleep 600"), SUBMIT, HANG)[number]

    server.script = script
    arguments = ("solve", task.id, "--model", "tiny", "--attempts", 3, "--episodes", 2, "--json")
    with subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        assert waiting.wait(60)
        running.send_signal(ending)
        errors = running.communicate(timeout=60)[1].decode()
    assert running.returncode == (-9 if ending == signal.SIGKILL else 130) and "Traceback" not in errors
    server.script, server.requests = steps(), []
    played = sparring.solve(task, "tiny", attempts=3)
    assert ([episode.reward for episode in played.episodes], played.reused, len(server.requests)) == ([-1] * 3, 1, 2)


def test_other_settings_play_anew_and_another_address_does_not(task, server):
    def reused(**options):
        return sparring.solve(task, "tiny", **options).reused

    assert [reused(), reused(config=Config(model={"base_url": server.url, "retries": 1}))] == [0, 1]
    assert [reused(seed=1), reused(config=Config(solver={"temperature": 0.3}))] == [0, 0]


def test_no_episode_starts_once_the_runs_money_is_spent(task, server):
    config = Config(model={"input_price": 10_000}, play={"max_run_cost": 1.5, "episodes": 1})
    played = sparring.solve(task, "tiny", attempts=4, config=config)
    assert (len(played.episodes), played.unplayed, played.summary.usage["solver"].cost) == (2, 2, 2)


def test_grading_holds_up_no_conversation(task, server, monkeypatch):
    all_asked, judge = threading.Event(), solver.judge

    def script(request):
        if len(server.requests) == 3:
            all_asked.set()
        return SUBMIT

    def slow_judge(*arguments):
        assert all_asked.wait(30)
        return judge(*arguments)

    server.script = script
    monkeypatch.setattr(solver, "judge", slow_judge)
    played = sparring.solve(task, "tiny", attempts=3, jobs=1, config=Config(play={"episodes": 1}))
    assert [episode.reward for episode in played.episodes] == [-1] * 3


def test_any_model_can_play_and_its_tokens_are_stored(task):
    class Counting:
        name = "counting"

        async def complete(self, messages, tools, max_tokens):
            name, prompt = "bash" if len(messages) == 2 else "submit", list(range(len(messages)))
            said = Message(role="assistant", tool_calls=[ToolCall(id="1", name=name, arguments='{"command": ":"}')])
            return Reply(said, Usage(requests=1), tokens=Tokens(prompt, [len(prompt)], [-0.5], policy_version=4))

    (segment,) = sparring.episode(sparring.solve(task, Counting()).episodes[0].id).segments
    assert (segment.ids, segment.mask, segment.policy_version) == ([0, 1, 2, 3, 4], [0, 0, 1, 0, 1], 4)


def test_a_users_prompts_replace_ours_and_get_a_label_of_their_own(task, server):
    folder = sparring.export_prompts("prompts")
    (folder / "solver.jinja").write_text("Répare {{ workspace }}.\n{{ statement }}")
    sparring.solve(task, "tiny")
    sparring.solve(task, "tiny", config=Config(play={"prompts": folder}))
    assert server.requests[-1]["messages"][1]["content"].startswith("Répare /testbed.")
    assert len({row.prompt for row in sparring.summary().standings}) == 2


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ({}, (), "No model is named for the solver"),
        ({}, ("--model", "tinny"), "It serves tiny"),
        ({}, ("--model", "tiny", "--attempts", 0), "attempts must be at least 1"),
        ({}, ("--model", "tiny", "--max-turns", 0), "`max_turns`: input should be greater than 0"),
        ({}, ("--model", "tiny", "--max-run-cost", 1), "needs the prices of tiny"),
        ({}, ("--model", "tiny", "--order", 2), "No task passes these filters"),
        ({}, ("--model", "tiny", "--prompts", "absent"), "holds none of"),
        ({"solver.jinja": "{{ solution }}"}, ("--model", "tiny", "--prompts", "."), "It may use workspace, statement"),
        ({"solver.jinja": "\n{% if %}"}, ("--model", "tiny", "--prompts", "."), "solver.jinja in ., line 2"),
        ({"sparring.toml": "[solver]\ntemprature = 1"}, (), "did you mean `temperature`"),
    ],
)
def test_bad_input_is_refused_before_any_episode(tasks, server, files, options, expected):
    for name, text in files.items():
        Path(name).write_text(text)
    with pytest.raises(sparring.InputError, match=re.escape(expected)):
        _run(["solve", *map(str, options)])
    assert server.requests == []
