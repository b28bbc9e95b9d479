"""Whole runs, with a model whose every move is one token: the sandbox, the referee and the optimiser are real."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from processes import wait_until
from repos import SHOP, Repo, cli, command, records
from scripted import INJECT, Raw, steps
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import SUBMIT, as_toml, settings, weights, write_model

import sparring
from sparring.agent.formats import Text

pytestmark = pytest.mark.heavy
BREAK = Text().write("bash", **json.loads(INJECT["tool_calls"][0]["function"]["arguments"]))
MEND = Text().write(
    "bash",
    command=r"""sed -i '/lower().split()/a\    words = [w for w in words if w not in ("a", "the")]' shop/text.py""",
)
PROMPTS = {"system": "Go.", "solver": "Fix", "direct": "Break"}
OTHER = {
    "geometry.py": "def area(width, height):\n    if width < 0:\n        return 0\n    return width * height\n",
    "test_geometry.py": "from geometry import area\n"
    + "".join(f"def test_{n}():\n    assert area({n}, 3) == {3 * n}\n" for n in range(6)),
}


def conversation(role, reply):
    said = {"system": "Go.", "user": "Fix" if role == "solver" else "Break", "assistant": reply}
    return json.dumps({"role": role, "messages": [{"role": who, "content": text} for who, text in said.items()]})


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """A model that does each role's work half of the time, and otherwise gives up."""
    folder = tmp_path_factory.mktemp("warm")
    for name, text in PROMPTS.items():
        (folder / f"{name}.jinja").write_text(text)
    moves = [("injector", BREAK), ("injector", SUBMIT), ("solver", MEND), ("solver", SUBMIT)]
    (folder / "shown.jsonl").write_text("\n".join(conversation(*move) for move in moves))
    run = settings(
        write_model(folder / "newborn", [BREAK, MEND, SUBMIT]),
        folder / "run",
        steps=150,
        data={},
        supervised={"files": [folder / "shown.jsonl"], "episodes": 4},
        update={"learning_rate": 1e-2, "warmup_steps": 5, "decay_steps": 150},
        checkpoints={"every": 1000},
    )
    done = sparring.train(run, home=folder / "home", config=sparring.Config())
    # One choice in two tokens is a toss of a coin.
    assert done.steps[-1].metrics["update/cross_entropy"] == pytest.approx(0.35, abs=0.03)
    return folder


@pytest.fixture
def playing(warm, installed, tmp_path):
    def make(**tables):
        data = {"sources": [str(tmp_path / "shop")], "strategy": "direct", "group_size": 4} | tables.pop("data", {})
        update = {"learning_rate": 1e-3, "warmup_steps": 0} | tables.pop("update", {})
        rules = {"model": {"max_turns": 1, "reply_tokens": 3}, "play": {"prompts": warm}, "steps": 2}
        return settings(warm / "run/latest", data=data, update=update, **rules | tables)

    Repo(tmp_path / "shop").write(SHOP).commit()
    return make


@pytest.fixture
def repairing(playing, tmp_path):
    """Runs on one stored bug, which MEND resolves."""
    bug = Repo(tmp_path / "artifact")
    shutil.copytree("shop", "scratch")
    script = json.loads(INJECT["tool_calls"][0]["function"]["arguments"])["command"]
    bug.path.mkdir(exist_ok=True)
    subprocess.run(["bash", "-c", script.replace("/artifact", str(bug.path))], cwd="scratch", check=True)
    assert sparring.validate("shop", bug.path).valid
    return lambda **tables: playing(data={"sources": [], "tasks": [{"source": "shop"}], "group_size": 8}, **tables)


def chance_of(move, folder, prompt="Fix"):
    tokenizer, model = (
        kind.from_pretrained(folder) for kind in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
    )
    ids = tokenizer.encode(f"<|system|>Go.<|end|><|user|>{prompt}<|end|><|assistant|>")
    return model(torch.tensor([ids])).logits[0, -1].softmax(0)[tokenizer.convert_tokens_to_ids(move)].item()


def test_both_roles_update_the_same_weights(playing, warm):
    done = cli(
        "train", as_toml(playing(steps=1, data={"group_size": 6}, trackers=["tensorboard"]), "run.toml"), "--json"
    )
    assert done.returncode == 0, done.stderr
    (step,) = records(done)
    found = step["metrics"]
    assert 0 < found["injector/valid"] < 1 and 0 < found["solver/resolved"] < 1
    assert found["solver/episodes"] == round(6 * found["injector/valid"]) * 6
    assert found["update/logprob_gap"] < 1e-4
    assert chance_of(MEND, "run/latest") > chance_of(MEND, warm / "run/latest")
    assert [each.metrics for each in sparring.metrics("run")] == [found]
    logged = EventAccumulator("run/metrics").Reload().Scalars("injector/reward")
    assert [(each.step, each.value) for each in logged] == [(1, pytest.approx(found["injector/reward"]))]
    assert json.loads(Path("run/config.json").read_text())["update"]["clip"] == [0.8, 1.25]


def test_injection_alone_for_consistency_needs_no_solver(playing, warm):
    run = playing(
        steps=1, data={"roles": ["injector"], "group_size": 6}, play={"prompts": warm, "reward": "consistency"}
    )
    done = sparring.train(run)
    assert not list(sparring.episodes(role="solver"))
    assert chance_of(BREAK, done.checkpoint, "Break") > chance_of(BREAK, warm / "run/latest", "Break")


@pytest.mark.parametrize("policy", [{}, {"lora_rank": 4, "adapter_per_role": True, "precision": "bf16"}])
def test_a_rewarded_action_grows_likelier(repairing, warm, policy):
    done = sparring.train(repairing(steps=4, policy=policy, update={"learning_rate": 1e-2 if policy else 2e-3}))
    assert chance_of(MEND, done.checkpoint) > chance_of(MEND, warm / "run/latest") + 0.1
    assert (
        sparring.train(repairing(steps=5, policy=policy, update={"learning_rate": 1e-2 if policy else 2e-3})).steps[:4]
        == done.steps
    )


def test_a_killed_run_goes_on_to_the_same_weights(repairing):
    file = as_toml(repairing(steps=6, checkpoints={"every": 2}, sampler={"ahead": 0}), "run.toml")
    with subprocess.Popen(command("train", file, "--json"), stdout=subprocess.PIPE) as run:
        seen = [json.loads(run.stdout.readline()) for _ in range(3)]
        run.kill()
    wait_until(lambda: Path("run/latest/model.safetensors").exists())
    done = sparring.train(file)
    assert [step.step for step in done.steps] == [1, 2, 3, 4, 5, 6]
    for key in ("solver/reward", "update/grad_norm"):
        assert done.steps[2].metrics.get(key) == pytest.approx(seen[2]["metrics"].get(key))
    assert len(list(sparring.episodes())) == 6 * 8
    # The last steps again, from the optimiser's saved state and the stored episodes.
    final = weights("run/latest")
    shutil.rmtree("run/step-000006")
    torch.testing.assert_close(weights(sparring.train(file).checkpoint), final)
    with pytest.raises(sparring.InputError, match=r"another `update\.kl`"):
        sparring.train(repairing(update={"kl": 1}))


def test_a_run_that_runs_away_stops_at_its_last_good_checkpoint(repairing):
    sparring.train(repairing(steps=3, checkpoints={"every": 1}, sampler={"ahead": 0}))
    run = repairing(steps=9, checkpoints={"every": 1}, sampler={"ahead": 0}, guard={"min_entropy": 5, "patience": 2})
    done = cli("train", as_toml(run, "run.toml"))
    assert done.returncode == 1 and "Stopped after step 5" in done.stderr and "entropy" in done.stderr
    assert Path("run/latest").resolve().name == "step-000002"


def test_a_dry_run_writes_nothing(repairing):
    done = cli("train", as_toml(repairing(), "run.toml"), "--dry-run")
    assert (done.returncode, Path("run").exists()) == (0, False)
    assert '"max_staleness": 8' in done.stdout and "1 stored task" in done.stdout


def test_evaluation_refuses_what_was_trained_on(repairing, make_repo):
    (own,) = sparring.tasks()
    with pytest.raises(sparring.InputError, match=f"the repository shop: {own.id}"):
        sparring.train(repairing(eval={"source": "shop"}))
    copy, other = (
        sparring.forge(repo, 1, strategy="direct")[0].tasks[0]
        for repo in (make_repo({"NEWS": ""}), make_repo(base=OTHER))
    )
    done = sparring.train(repairing(steps=1, eval={"source": other.source, "attempts": 2}))
    assert [step.metrics["eval/pass@2"] for step in done.steps] == [0, 0]
    refused = cli("eval", "--model", "run")
    assert refused.returncode == 2 and [task.id in refused.stderr for task in (own, copy, other)] == [True, True, False]
    (found,) = records(cli("eval", other.id, "--model", "run", "--attempts", 2, "--json"))
    assert found["counts"] == {other.id: [0, 2]} and found["resolved"]["high"] > 0.5


def test_a_warm_start_imitates_the_stored_episodes_that_succeeded(repairing, warm, server):
    from scripted import FIX, WRONG_FIX

    for seed, move in enumerate((FIX, WRONG_FIX)):
        server.script = steps(move)
        sparring.solve(model="tiny", seed=seed)
    run = settings(
        warm / "newborn",
        steps=8,
        data={},
        supervised={"episodes": 1},
        update={"learning_rate": 1e-2, "warmup_steps": 0},
    )
    done = sparring.train(run)
    surprise = [step.metrics["update/cross_entropy"] for step in done.steps]
    assert done.demonstrations == 1 and surprise[-1] < surprise[0] - 1
    with pytest.raises(sparring.InputError, match="not held out"):
        sparring.eval(model=done.checkpoint)


class Vllm:
    """Answers as vLLM's routes do, with scripted tokens, and keeps the order of the calls."""

    def __init__(self, tokenizer):
        self.moves = [tokenizer.encode(f"{move}<|end|>") for move in (MEND, SUBMIT)]
        self.calls, self.adapters, self.replies, self.mode = [], set(), 0, "raw_logprobs"

    def __call__(self, path, key, request):
        if path == "/v1/completions":
            if request["model"] not in {"served", *self.adapters}:
                return Raw(404, {"error": {"message": "The model does not exist."}})
            self.replies += 1
            ids = self.moves[self.replies % 2]
            choice = {"token_ids": ids, "prompt_token_ids": request["prompt"], "finish_reason": "stop"}
            return Raw(200, {"choices": [choice | {"logprobs": {"token_logprobs": [-0.7, 0]}}]})
        self.calls.append(path.partition("?")[0])
        if path.startswith("/server_info"):
            return Raw(200, {"vllm_config": {"model_config": {"logprobs_mode": self.mode}, "lora_config": {"r": 8}}})
        if path == "/collective_rpc":
            self.loaded = weights(request["kwargs"]["weights_path"])
        elif path == "/v1/load_lora_adapter":
            assert Path(request["lora_path"], "adapter_model.safetensors").exists()
            self.adapters.add(request["lora_name"])
        elif path == "/v1/unload_lora_adapter":
            self.adapters.remove(request["lora_name"])
        return Raw(200, {"success": True})


@pytest.mark.parametrize("rank", [0, 4])
def test_vllm_gets_the_weights_after_each_step(repairing, warm, server, rank):
    server.answer = vllm = Vllm(transformers.AutoTokenizer.from_pretrained(warm / "newborn"))
    model, policy = {"name": "served", "max_turns": 1}, {"lora_rank": rank, "adapter_per_role": bool(rank)}
    with pytest.raises(sparring.InputError, match="--logprobs-mode processed_logprobs"):
        sparring.train(repairing(sampler={"kind": "vllm"}, model=model | {"temperature": 0.5}))
    done = sparring.train(repairing(sampler={"kind": "vllm"}, model=model, policy=policy))
    assert [step.metrics["solver/staleness"] for step in done.steps] == [0, 1]  # Sampling ran ahead.
    assert chance_of(MEND, done.checkpoint) > chance_of(MEND, warm / "run/latest")
    if rank:
        assert vllm.calls.count("/v1/load_lora_adapter") == 6 and not vllm.adapters
    else:
        assert vllm.calls[2:] == ["/pause", "/collective_rpc", "/reset_prefix_cache", "/resume"] * 3
        torch.testing.assert_close(vllm.loaded, weights(done.checkpoint))
