import asyncio
import json
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import CUT, HANG, KEY, Raw, calls, completion, say

from sparring.agent.client import ChatModel
from sparring.agent.model import ContextFull, ModelError, Tokens, extend
from sparring.agent.tools import SCHEMAS
from sparring.agent.wire import Completion, encode
from sparring.config import Config, Player
from sparring.errors import InputError
from sparring.records import Message, Usage

ASKED = [Message(role="system", content="Be brief."), Message(role="user", content="Hello")]


def using(job, **settings):
    async def run():
        model = ChatModel(Player(**{"name": "tiny"} | settings))
        try:
            return await job(model)
        finally:
            await model.close()

    return asyncio.run(run())


def ask(**settings):
    return using(lambda model: model.complete(ASKED, SCHEMAS, 50), **settings)


def check(**settings):
    return using(lambda model: model.check(SCHEMAS), **settings)


def test_a_request_outlasts_every_kind_of_fault(server):
    server.script = lambda request: say("Hi")
    server.faults += [HANG, CUT, Raw(429), Raw(500), Raw(503), Raw(200, b"{half")]
    assert ask(timeout_s=1).message.content == "Hi"
    assert len(server.requests) == 7


@pytest.mark.parametrize(
    ("fault", "requests", "expected"),
    [
        (Raw(500, f"no room for {KEY}"), 2, r"answered 500 for tiny: .no room for \[key\]"),
        (Raw(429, headers={"retry-after": "9999"}), 1, "answered 429"),
        (Raw(503, headers={"x-should-retry": "false"}), 1, "answered 503"),
        (Raw(200, completion(say("Hal"), finish_reason="abort")), 2, "no finished completion"),
        (HANG, 2, "did not answer within 0.5 s"),
    ],
)
def test_retries_end_at_their_limit_or_when_the_server_says_so(server, fault, requests, expected):
    server.script = lambda request: fault
    with pytest.raises(ModelError, match=expected):
        ask(retries=1, timeout_s=0.5 if fault == HANG else 30)
    assert len(server.requests) == requests


def test_no_more_requests_are_open_than_allowed(server):
    trio, open_now, seen = threading.Barrier(3), [], []

    def script(request):
        open_now.append(1)
        seen.append(len(open_now))
        trio.wait(30)
        open_now.pop()
        return say("Hi")

    server.script = script
    using(lambda model: asyncio.gather(*(model.complete(ASKED, (), 5) for _ in range(12))), requests=3)
    assert max(seen) == 3


def test_a_wrong_key_name_or_url_is_explained(server, monkeypatch):
    with pytest.raises(InputError, match=r"no model named 'tinny'. It serves tiny, other"):
        check(name="tinny")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.removesuffix("/v1"))
    with pytest.raises(InputError, match="usually ends in /v1"):
        check()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.key = "another"
    with pytest.raises(InputError, match=r"refuses the key.*\[key\].*Correct OPENAI_API_KEY"):
        check()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match="Cannot reach a model at http://127"):
            check(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")


@pytest.mark.parametrize(("url", "expected"), [("", "No model server is set"), ("127.0.0.1/v1", "not a server's URL")])
def test_there_is_no_default_server(monkeypatch, url, expected):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(InputError, match=expected):
        ChatModel(Player(name="tiny"))


def test_a_server_without_tool_calls_is_found_out_first(server):
    server.probe = Raw(400, '"auto" tool choice requires --enable-auto-tool-choice')
    with pytest.raises(InputError, match=r"enable-auto-tool-choice.*--tool-format text"):
        check()


def test_a_key_goes_only_to_its_own_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/elsewhere")
    with pytest.raises(InputError, match=r"Incorrect API key: none.*api_key_env"):
        check(base_url=server.url)
    check(base_url=server.url, api_key_env="OPENAI_API_KEY")
    config = Config(model={"api_key_env": "SHARED", "temperature": 0.5}, solver={"base_url": server.url})
    assert config.player("injector").api_key_env == "SHARED"
    assert (config.player("solver").api_key_env, config.player("solver").temperature) == (None, 0.5)


def test_what_a_server_refuses_is_dropped_unless_the_user_set_it(server):
    def strict(request):
        if "max_tokens" in request:
            return Raw(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        refused = [name for name in ("return_token_ids", "logprobs", "temperature") if name in request]
        return Raw(400, f"Unsupported parameter: {refused[0]}") if refused else say("Hi")

    async def twice(model):
        return [await model.complete(ASKED, (), 50) for _ in range(2)]

    server.script = strict
    using(twice, extra_body={"top_k": 20})
    assert len(server.requests) == 6
    assert server.requests[-1].keys() == {"model", "messages", "top_p", "top_k", "max_completion_tokens"}
    with pytest.raises(ModelError, match="Unsupported parameter: temperature"):
        ask(temperature=0.2)


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"type": "BadRequestError", "message": "The prompt is longer than the maximum model length of 8."}},
        {"object": "error", "message": "The input exceeds the model's maximum context length of 8 tokens."},
        {"error": {"type": "exceed_context_size_error", "n_ctx": 8}},
        {"error": {"code": "context_length_exceeded"}},
    ],
)
def test_each_servers_full_context_is_recognised(server, body):
    server.script = lambda request: Raw(400, body)
    with pytest.raises(ContextFull):
        ask()


def test_a_prompt_that_fits_gets_the_room_that_is_left(server):
    refusal = Raw(400, "maximum context length of 60 tokens: 20 from the input messages and 50 for the completion")
    server.script = lambda request: refusal if "max_tokens" in request else say("Hi")
    assert ask().message.content == "Hi"


def reply_to(body, **prices):
    return Completion.read(json.dumps(body).encode()).reply(ASKED, Player(**prices), 0)


LOGPROBS = {"content": [{"logprob": -0.5}, {"logprob": -2}]}


@pytest.mark.parametrize(
    ("top", "choice", "expected"),
    [
        ({"prompt_token_ids": [1]}, {"token_ids": [7, 8], "logprobs": LOGPROBS}, Tokens([1], [7, 8], [-0.5, -2])),
        ({}, {"prompt_token_ids": [1], "response_token_ids": [7, 8]}, Tokens([1], [7, 8])),
        ({}, {"logprobs": {"content": [{"id": 7, "logprob": -1}]}}, Tokens(None, [7], [-1])),
        ({}, {"token_ids": [7], "logprobs": LOGPROBS}, Tokens(None, [7])),
        ({}, {"logprobs": LOGPROBS}, None),
    ],
    ids=["vllm", "sglang", "llama.cpp", "misaligned", "openai"],
)
def test_tokens_are_kept_wherever_the_server_puts_them(top, choice, expected):
    assert reply_to(completion(say("Hi"), **choice) | top).tokens == expected


def test_usage_is_priced_and_estimated_where_it_is_missing():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 600}}
    priced = reply_to(completion(say("Hi")) | {"usage": usage}, input_price=10, cached_price=1, output_price=50).usage
    assert priced == Usage(requests=1, prompt_tokens=1000, cached_tokens=600, completion_tokens=100, cost=0.0096)
    assert reply_to(completion(say("word" * 99)) | {"usage": None}).usage.completion_tokens == 100


def test_a_malformed_call_does_not_spoil_later_requests():
    said = calls(("bash", '{"command": '), ("bash", {"command": "ls"})) | {"content": "\ud800"}
    said["tool_calls"][1]["id"] = "c0"
    sent = encode(reply_to(completion(said)).message, None)
    assert [call["function"]["arguments"] for call in sent["tool_calls"]] == ["{}", '{"command": "ls"}']
    assert len({call["id"] for call in sent["tool_calls"]}) == 2
    assert sent["content"] == "?"


_FIELDS = st.sampled_from(["content", "tool_calls", "function", "name", "arguments", "id", "reasoning", "text"])
_JSON = st.recursive(st.none() | st.integers() | st.text(), lambda x: st.lists(x) | st.dictionaries(_FIELDS, x))


@given(_JSON)
def test_any_response_is_refused_or_can_be_stored(message):
    try:
        found = Completion.read(json.dumps({"choices": [{"message": message}]}).encode())
    except ValueError:
        return
    read = found.reply(ASKED, Player(), 0).message
    assert Message.model_validate_json(read.model_dump_json()) == read


def test_a_turn_that_does_not_extend_the_last_segment_opens_a_new_one():
    segments = []
    for turn in (
        Tokens([1, 2], [3], [-0.1], 0),
        Tokens([1, 2, 3, 4], [5], [-0.2], 0),
        Tokens([1, 2, 4, 5], [6], [-0.3], 0),
        Tokens([1, 2, 4, 5, 6], [7], [-0.4], 1),
    ):
        extend(segments, turn)
    assert [(s.ids, s.mask, s.logprobs, s.policy_version) for s in segments] == [
        ([1, 2, 3, 4, 5], [0, 0, 1, 0, 1], [0, 0, -0.1, 0, -0.2], 0),
        ([1, 2, 4, 5, 6], [0, 0, 0, 0, 1], [0, 0, 0, 0, -0.3], 0),
        ([1, 2, 4, 5, 6, 7], [0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, -0.4], 1),
    ]


_IDS = st.lists(st.integers(0, 1), min_size=1, max_size=4)


@given(st.lists(st.tuples(st.booleans(), _IDS, _IDS), max_size=6))
def test_every_generated_token_keeps_the_context_that_it_was_sampled_in(turns):
    segments, context, sampled = [], [], []
    for goes_on, given_ids, generated in turns:
        prompt = context * goes_on + given_ids
        extend(segments, Tokens(prompt, generated))
        context = prompt + generated
        sampled += [context[: len(prompt) + n + 1] for n in range(len(generated))]
    assert [s.ids[: n + 1] for s in segments for n, is_generated in enumerate(s.mask) if is_generated] == sampled
