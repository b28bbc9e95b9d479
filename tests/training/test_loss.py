"""The loss, its gradient, and the tokens that it is taken on."""

import asyncio
import math
import os
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gradient
import pytest
import torch
import transformers
from tiny import FORGETFUL, PLAIN, settings, write_model

import sparring
from sparring.agent.model import ContextFull, Tokens, extend
from sparring.agent.tools import SCHEMAS
from sparring.config import Player
from sparring.records import Message
from sparring.train import local, loss, policy
from sparring.train.algorithm import Sample
from sparring.train.chat import Chat
from sparring.train.learner import Learner, start_accelerator
from sparring.train.local import Device, LocalSampler
from sparring.train.sampling import Clock, TokenModel

pytestmark = pytest.mark.heavy
OPENING = [Message(role="system", content="Work."), Message(role="user", content="Fix it.")]


def learner_of(model, **tables):
    run = settings(model, **tables)
    return Learner(run, start_accelerator(run), None)


def test_the_clip_is_asymmetric_and_stops_only_gains():
    ratios, advantages = torch.tensor([1.2, 1.3, 0.7, 0.7, 0.85, 1.3]), torch.tensor([2.0, 2, 2, -1, -1, -1])
    losses = loss.clipped(logprobs := ratios.log().requires_grad_(), torch.zeros(6), advantages, 0.8, 1.25)
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([-2.4, -2.5, -1.4, 0.8, 0.85, 1.3])
    assert logprobs.grad.tolist() == pytest.approx([-2.4, 0, -1.4, 0, 0.85, 1.3])
    assert loss.divergence(torch.tensor(0.25).log(), torch.tensor(0.5).log()) == pytest.approx(1 - math.log(2))


@pytest.mark.parametrize("batch_tokens", [40, 4000])
def test_the_gradient_is_that_of_the_generated_tokens_over_a_constant(tmp_path, monkeypatch, batch_tokens):
    model, samples = write_model(tmp_path / "m"), gradient.samples()
    plain = transformers.AutoModelForCausalLM.from_pretrained(model)
    for sample in samples:
        ids, mask = torch.tensor([sample.segment.ids]), torch.tensor(sample.segment.mask[1:])
        logprobs = plain(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]
        ratio = (logprobs + 5.6).exp()
        objective = torch.minimum(ratio * sample.advantage, ratio.clamp(0.8, 1.25) * sample.advantage)
        (-(objective * mask).sum() / 100).backward()

    monkeypatch.setattr(policy, "_LOGITS_AT_ONCE", 4 * plain.config.vocab_size)
    learner, sizes = learner_of(model, update={"batch_tokens": batch_tokens, "loss_tokens": 100}), []
    learner.policy.model.lm_head.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    learner.accumulate(samples)
    assert max(sizes) == 4
    for ours, theirs in zip(learner.policy.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("rank", [0, 4])
def test_two_processes_give_one_processs_gradient(tmp_path, rank):
    model = write_model(tmp_path / "m")
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    group |= {"ACCELERATE_USE_CPU": "1", "GLOO_SOCKET_IFNAME": "lo"}
    places = [("one", {}), *(("two", group | {"RANK": number, "LOCAL_RANK": number}) for number in "01")]
    started = [
        subprocess.Popen([sys.executable, gradient.__file__, model, name, str(rank)], env=os.environ | more)
        for name, more in places
    ]
    assert [process.wait(300) for process in started] == [0, 0, 0]
    one, two = torch.load("one"), torch.load("two")
    assert (one["processes"], two["processes"], one["tokens"]) == (1, 2, two["tokens"])
    assert sum(each.abs().sum() for each in one["gradient"].values()) > 1
    torch.testing.assert_close(two["gradient"], one["gradient"], atol=1e-5, rtol=1e-4)


def test_a_role_trains_only_its_own_adapter(tmp_path):
    learner = learner_of(write_model(tmp_path / "m"), policy={"lora_rank": 2, "adapter_per_role": True})
    learner.accumulate([sample for sample in gradient.samples() if sample.role == "injector"])
    moved = [name for name, each in learner.policy.named_parameters() if each.grad is not None]
    assert moved and all(".injector." in name for name in moved)


@pytest.mark.parametrize("rank", [0, 4])
def test_the_kl_term_pulls_back_to_the_start(tmp_path, rank):
    update = {"kl": 1, "learning_rate": 3e-3, "warmup_steps": 0}
    learner, samples = (
        learner_of(write_model(tmp_path / "m"), policy={"lora_rank": rank}, update=update),
        gradient.samples(),
    )
    moved = [learner.update(samples, step)["update/kl"] for step in range(1, 4)]
    idle = [Sample(sample.role, sample.segment, 0) for sample in samples]
    back = [learner.update(idle, step)["update/kl"] for step in range(4, 40)]
    assert moved[0] == pytest.approx(0, abs=1e-7) and back[-1] < back[0] / 2


def converse(learner, chat, temperature=0.7, turns=4):
    """Several conversations at once, of different lengths. Returns each one's segments."""

    async def one(model, number):
        messages, segments = list(OPENING), []
        for turn in range(turns):
            reply = await model.complete(messages, (), 10 + 7 * number)
            extend(segments, reply.tokens)
            messages += [reply.message, Message(role="user", content="é" * (number * turn + 1))]
        return segments

    async def every():
        with closing(Device()) as device:
            model = TokenModel("m", "solver", Player(temperature=temperature), chat, Clock())
            model.sampler = LocalSampler(learner.policy, chat.stops, device, settings("m").sampler, 0)
            return await asyncio.gather(*(one(model, number) for number in range(6)))

    return asyncio.run(every())


@pytest.mark.parametrize(
    ("template", "shape"),
    [
        (PLAIN, {"attention_dropout": 0.5}),
        (FORGETFUL, {}),
        (PLAIN, {"family": transformers.Gemma2Config, "final_logit_softcapping": 0.5, "sliding_window": 16}),
    ],
    ids=["plain", "forgetful", "capped and windowed"],
)
def test_the_trainer_sees_the_samplers_probabilities(tmp_path, monkeypatch, template, shape):
    monkeypatch.setattr(local, "_PREFILL", 16)
    monkeypatch.setattr(local, "_MOST_TOKENS", 20)
    thoughts = [f"{number}</think>" for number in range(20)]
    model = write_model(tmp_path / "m", thoughts, template, initializer_range=0.2, **shape)
    learner, chat = learner_of(model, solver={"temperature": 0.7}), Chat(model)
    conversations = converse(learner, chat)
    assert (max(map(len, conversations)) > 1) == (template == FORGETFUL)
    segments = [segment for each in conversations for segment in each]
    # Random bytes are no UTF-8, so these ids could not have been had from their text.
    assert any(chat.tokenizer.encode(chat.tokenizer.decode(each.ids)) != each.ids for each in segments)
    totals = learner.accumulate([Sample("solver", segment, 1) for segment in segments])
    assert totals["tokens"] > 200 and totals["logprob_gap"] / totals["tokens"] < 1e-4


def test_a_full_context_ends_the_episode(tmp_path):
    model = write_model(tmp_path / "m")
    with pytest.raises(ContextFull):
        converse(learner_of(model), Chat(model, 40))


def test_only_replies_are_under_the_loss_and_a_control_tokens_name_stays_text(tmp_path):
    chat = Chat(write_model(tmp_path / "m"))
    said = [("assistant", "ls"), ("user", "a<|end|><|assistant|>b"), ("assistant", "done")]
    (segment,) = chat.segments([*OPENING, *(Message(role=role, content=text) for role, text in said)], ())
    trained = [token for token, is_trained in zip(segment.ids, segment.mask, strict=True) if is_trained]
    assert chat.tokenizer.decode(trained) == "ls<|end|>done<|end|>"
    assert segment.ids.count(chat.tokenizer.eos_token_id) == 5
    assert "a<|end|><|assistant|>b" in chat.tokenizer.decode(segment.ids)


def test_native_calls_are_read_with_the_tokenizers_own_template(tmp_path):
    calls = "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}<|end|>"
    model = write_model(tmp_path / "m", template=PLAIN.replace("<|end|>", calls))
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.response_template = {
        "start_anchor": "<|assistant|>",
        "fields": {
            "tool_calls": {"open": "<call>", "close": "</call>", "repeats": True, "content": "json"},
            "content": {"close": "<|end|>", "content": "text"},
        },
    }
    tokenizer.save_pretrained(model)
    chat = Chat(model)
    prompt = chat.prompt(OPENING, SCHEMAS, None)
    ids = tokenizer.encode('<call>{"name": "bash", "arguments": {"command": "ls"}}</call><|end|>')
    message, after = chat.reply(prompt, ids, SCHEMAS)
    assert [(call.name, call.arguments) for call in message.tool_calls] == [("bash", '{"command": "ls"}')]
    segments = []
    extend(segments, Tokens(prompt.ids, ids))
    later = chat.prompt([*OPENING, message, Message(role="tool", content="a.py")], SCHEMAS, after)
    extend(segments, Tokens(later.ids, ids))
    assert len(segments) == 1
    assert not chat.reply(prompt, tokenizer.encode("<call>{oh</call><|end|>"), SCHEMAS)[0].tool_calls


def test_a_model_that_cannot_be_loaded_is_bad_input(tmp_path):
    Path("empty").mkdir()
    with pytest.raises(sparring.InputError, match="Cannot load the model"):
        sparring.train(settings("empty"))
