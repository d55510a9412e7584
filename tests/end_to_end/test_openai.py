"""The official `openai` client against a model split over two workers."""

import json
import shutil

import numpy as np
import openai
import pytest
import torch
from support.clients import http_request, openai_client
from support.cluster import API_KEY, Server, split_flags
from support.models import reference_logits
from support.reciter import TEMPLATE
from support.reference_model import ReferenceModel

pytest_plugins = ["support.api_fixtures"]

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

HELLO = [{"role": "user", "content": "Hello"}]
GREEDY = {"model": "any", "temperature": 0}
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}
# Against transformers in 32 bits; the server keeps its KV cache in 16.
LOGPROB_TOLERANCE = 0.02


@pytest.fixture(scope="module")
def client(api_server):
    return openai_client(api_server)


def test_the_model_is_listed_and_named_in_replies(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id) == model
    assert model.max_model_len == 512
    assert client.completions.create(prompt="a", **GREEDY).model == model.id


def test_a_chat_reply_is_what_transformers_generates(client, api_reference):
    prompt = api_reference.chat_ids(HELLO)
    reply = client.chat.completions.create(messages=HELLO, max_completion_tokens=12, **GREEDY)
    (choice,) = reply.choices
    assert choice.message.content == api_reference.greedy_text(prompt, 12)
    assert (choice.message.role, choice.finish_reason) == ("assistant", "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 12)
    assert reply.usage.total_tokens == len(prompt) + 12


def test_the_stream_helper_assembles_the_same_reply(client):
    request = {"model": "any", "messages": HELLO, "max_tokens": 20, "n": 3, "seed": 5}
    request |= {"logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        stream.until_done()
        streamed = stream.current_completion_snapshot

    def summary(choice):
        tokens = [(entry.bytes, len(entry.top_logprobs)) for entry in choice.logprobs.content]
        message = choice.message
        return choice.index, message.role, message.content, choice.finish_reason, tokens

    assert [summary(c) for c in streamed.choices] == [summary(c) for c in whole.choices]
    assert len({choice.message.content for choice in whole.choices}) == 3
    assert streamed.usage.completion_tokens == whole.usage.completion_tokens


def test_a_stream_has_openais_framing(api_server):
    body = {"messages": HELLO, "max_tokens": 3, "stream": True}
    body |= {"stream_options": {"include_usage": True}}
    response = http_request(api_server, "/v1/chat/completions", body)
    assert response.headers["Content-Type"].startswith("text/event-stream")
    *events, done, rest = response.read().decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    *chunks, last = (json.loads(e.removeprefix("data: ")) for e in events if e[0] != ":")
    assert {(c["id"], c["object"], c["usage"]) for c in chunks} == {
        (last["id"], "chat.completion.chunk", None)
    }
    assert last["choices"] == [] and last["usage"]["completion_tokens"] > 0
    assert [bool(c["choices"][0]["finish_reason"]) for c in chunks].index(True) == len(chunks) - 1


def test_content_parts_and_the_developer_role_are_plain_messages(client):
    def answer(*messages):
        reply = client.chat.completions.create(messages=messages, max_tokens=8, **GREEDY)
        return reply.choices[0].message.content, reply.usage.prompt_tokens

    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert answer({"role": "developer", "content": parts}, *HELLO) == answer(
        {"role": "system", "content": "a\nb"}, *HELLO
    )


def test_a_repeated_prompt_reports_cached_tokens(client):
    request = {"prompt": list(range(100, 200)), "max_tokens": 1, **GREEDY}
    usages = [client.completions.create(**request).usage for _ in range(2)]
    assert [usage.prompt_tokens_details.cached_tokens for usage in usages] == [0, 96]


@pytest.mark.parametrize("stream", [False, True])
def test_each_prompt_of_a_list_gets_its_own_choices(client, api_reference, stream):
    prompts = ["one", "two words"]
    reply = client.completions.create(prompt=prompts, n=2, echo=True, stream=stream, **GREEDY)
    texts = [""] * 4
    for chunk in reply if stream else [reply]:
        for choice in chunk.choices:
            texts[choice.index] += choice.text
    expected = [
        p + api_reference.greedy_text(api_reference.tokenizer.encode(p), 16) for p in prompts
    ]
    assert texts == [expected[0]] * 2 + [expected[1]] * 2


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_an_echoed_prompt_is_scored_as_transformers_scores_it(client, api_reference, max_tokens):
    prompt = "é the quick brown fox, " * 3
    ids = api_reference.tokenizer.encode(prompt)
    expected = torch.tensor(reference_logits(api_reference.folder, ids)).log_softmax(-1)
    request = {"prompt": prompt, "echo": True, "logprobs": 2, "max_tokens": max_tokens}
    (choice,) = client.completions.create(**request, **GREEDY).choices
    scores = choice.logprobs
    assert choice.text.startswith(prompt) and len(scores.tokens) == len(ids) + max_tokens
    assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
    wanted = [expected[i, id] for i, id in enumerate(ids[1:])] + [expected[-1].max()] * max_tokens
    np.testing.assert_allclose(scores.token_logprobs[1:], wanted, atol=LOGPROB_TOLERANCE)
    best = [max(top.values()) for top in scores.top_logprobs[1:]]
    np.testing.assert_allclose(best, expected.max(-1).values[: len(best)], atol=LOGPROB_TOLERANCE)
    for token, offset in zip(scores.tokens, scores.text_offset, strict=True):
        assert token.startswith("bytes:") or choice.text[offset:].startswith(token)


def test_a_stop_string_ends_the_text_before_itself(client):
    request = {"prompt": "stop", "max_tokens": 30, **GREEDY}
    text = client.completions.create(**request).choices[0].text
    (choice,) = client.completions.create(**request, stop=text[10:14]).choices
    assert (choice.text, choice.finish_reason) == (text[: text.index(text[10:14])], "stop")


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_round_trip(reciter_server, reciter, stream):
    chat = openai_client(reciter_server).chat.completions

    def ask(messages):
        if not stream:
            return chat.create(messages=messages, tools=[WEATHER], **GREEDY)
        usage = {"include_usage": True}
        with chat.stream(messages=messages, tools=[WEATHER], stream_options=usage, **GREEDY) as s:
            return s.get_final_completion()

    (choice,) = ask(HELLO).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments) == {"city": "Zürich"}
    assert choice.message.reasoning_content == "I need the weather."
    assert not choice.message.content

    result = {"role": "tool", "tool_call_id": call.id, "content": "21 degrees"}
    reply = ask([*HELLO, choice.message, result])
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        "It is sunny ☀",
        "stop",
    )
    function = {"name": "get_weather", "arguments": {"city": "Zürich"}}
    called = {"role": "assistant", "tool_calls": [{"function": function}]}
    messages = [*HELLO, called, result]
    expected = ReferenceModel(reciter).chat_ids(messages, tools=[WEATHER], chat_template=TEMPLATE)
    assert reply.usage.prompt_tokens == len(expected)


def test_tool_choice_none_and_template_arguments_reach_the_template(reciter_server):
    chat = openai_client(reciter_server).chat.completions
    request = {"messages": HELLO, "tools": [WEATHER], **GREEDY}
    assert chat.create(**request, tool_choice="none").choices[0].message.content.startswith("Plain")
    cued = chat.create(**request, extra_body={"chat_template_kwargs": {"cue": ":"}}, logprobs=True)
    assert [entry.token for entry in cued.choices[0].logprobs.content] == ["It is", " sunny ☀"]


@pytest.mark.parametrize(
    ("stop", "finish", "tokens"),
    [
        ("<|im_start|>", "stop", 1),
        ("<|im_start|>" * 2, "stop", 2),
        ("<|im_end|>", "stop", 1),
        ("<|im_start|>x", "length", 16),
    ],
)
def test_a_stop_string_may_spell_a_control_token(client, api_reference, stop, finish, tokens):
    token = api_reference.tokenizer.encode(stop)[0]
    request = {"prompt": "a", "logit_bias": {token: 100}, "extra_body": {"ignore_eos": True}}
    reply = client.completions.create(**request, stop=stop, **GREEDY)
    (choice,) = reply.choices
    assert (choice.text, choice.finish_reason, reply.usage.completion_tokens) == (
        "",
        finish,
        tokens,
    )


def test_stop_strings_are_matched_only_after_the_reasoning(reciter_server):
    chat = openai_client(reciter_server).chat.completions
    (choice,) = chat.create(messages=HELLO, stop=["m", ".", "in"], **GREEDY).choices
    assert (choice.message.reasoning_content, choice.message.content) == ("Hmm.", "Pla")


def test_a_sentencepiece_reply_loses_its_first_space(plimsoll, reciter, reciter_server, tmp_path):
    def answer(server):
        messages = [{"role": "system", "content": "Go"}]
        chat = openai_client(server).chat.completions
        return chat.create(messages=messages, max_tokens=2, **GREEDY).choices[0].message.content

    folder = shutil.copytree(reciter, tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text().replace("Ġ", "▁"))
    tokenizer["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "split": False}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    flags = [*split_flags("1,1"), "--context", "512", "--chat-template", folder / "tools.jinja"]
    with Server(plimsoll, folder, *flags) as server:
        assert answer(server.await_ready()) == "and on and on"
    assert answer(reciter_server) == " and on and on"


def test_a_null_content_reaches_the_template_as_none(plimsoll, api_reference, tmp_path):
    path = tmp_path / "template.jinja"
    path.write_text("{{ 'a' if messages[0].content is none else '1.2' }}{{ 1 + (more or 0) }}")
    flags = [*split_flags("1,1"), "--chat-template", path]
    with Server(plimsoll, api_reference.folder, *flags) as server:
        chat = openai_client(server.await_ready()).chat.completions
        for content, prompt in [(None, "a1"), ("", "1.21")]:
            messages = [called_with("{}") | {"content": content}]
            usage = chat.create(messages=messages, max_tokens=1, **GREEDY).usage
            assert usage.prompt_tokens == len(api_reference.tokenizer.encode(prompt))
        with pytest.raises(openai.BadRequestError, match="chat_template_kwargs: the chat templ"):
            chat.create(
                messages=HELLO, extra_body={"chat_template_kwargs": {"more": "x"}}, **GREEDY
            )


def test_a_seed_of_minus_one_is_random_and_a_whole_float_is_a_seed(client):
    def text(seed):
        return client.completions.create(model="any", prompt="a", seed=seed).choices[0].text

    assert text(42.0) == text(42)
    assert len({text(-1) for _ in range(4)}) > 1


def test_too_many_logprobs_to_hold_must_be_streamed(client):
    request = {"messages": HELLO, "n": 128, "logprobs": True, "top_logprobs": 20, **GREEDY}
    with pytest.raises(openai.BadRequestError, match="1048576; set stream") as caught:
        client.chat.completions.create(**request)
    assert caught.value.param == "logprobs"
    with client.chat.completions.create(**request, stream=True) as stream:
        assert next(stream).choices
    assert len(client.chat.completions.create(**request, max_tokens=1).choices) == 128


def called_with(arguments):
    return {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "f", "arguments": arguments}}],
    }


@pytest.mark.parametrize("arguments", ["{", "[]", [1], None])
def test_a_malformed_past_call_does_not_fail_the_turn(reciter_server, arguments):
    messages = [*HELLO, called_with(arguments), {"role": "tool", "content": "Bad arguments."}]
    reply = openai_client(reciter_server).chat.completions.create(messages=messages, **GREEDY)
    assert reply.choices[0].message.content == "It is sunny ☀"


FOREIGN = {"top_a": 0.5, "tfs_z": 0.5}
FOREIGN |= {"no_repeat_ngram_size": 2, "enable_thinking": True, "reasoning": "low"}
FOREIGN |= {"max_new_tokens": 0, "repeat_penalty": 0, "lora": [{"id": 0}], "options": {"seed": 1}}
FOREIGN |= {"moderation": {"policy": "block"}, "reasoning_effort": "some"}
FOREIGN |= {"continue_final_message": True}  # The last message is the user's.
FOREIGN |= {"think": True}  # This template has no switch, and does not reason.
IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"n": 1.5}, "n"),
        ({"n": 2**40}, "n"),
        ({"max_completion_tokens": 0}, "max_completion_tokens"),
        ({"stop": ["a", 1]}, "stop[1]"),
        ({"logit_bias": {"a": 1}}, "logit_bias"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"tools": [WEATHER], "tool_choice": "always"}, "tool_choice"),
        ({"tools": [{"function": {}}]}, "tools[0].function.name"),
        ({"tools": [{"function": {"name": "f", "strict": 1}}]}, "tools[0].function.strict"),
        ({"tools": [WEATHER]}, "tools"),  # This template does not show them.
        ({"think": False, "thinking": {"type": "enabled"}}, "thinking"),
        ({"prompt": "a", "think": False}, "think"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
        ({"seed": 1.5}, "seed"),
        *(({name: value}, name) for name, value in FOREIGN.items()),
        ({"messages": []}, "messages"),
        ({"messages": HELLO * 8193}, "messages"),
        ({"messages": ["Hello"]}, "messages[0]"),
        ({"messages": [*HELLO, {"role": "robot", "content": ""}]}, "messages[1].role"),
        ({"messages": IMAGE}, "messages[0].content[0].type"),
        ({"prompt": None}, "prompt"),
        ({"prompt": [[1], [99999]]}, "prompt[1]"),
        ({"prompt": ["a"] * 65, "n": 2}, "prompt"),
        ({"prompt": "a", "logprobs": 21}, "logprobs"),
        ({"prompt": "a", "best_of": 2}, "best_of"),
        ({"prompt": "a", "suffix": "b"}, "suffix"),
    ],
)
def test_a_bad_or_unsupported_field_is_named_before_any_stream(client, fields, param):
    path = "/completions" if "prompt" in fields else "/chat/completions"
    with pytest.raises(openai.BadRequestError) as caught:
        client.post(path, body={"messages": HELLO, "stream": True} | fields, cast_to=str)
    assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")
    assert caught.value.body["message"].startswith(f"{param}: ")


def test_fields_that_ask_for_nothing_are_accepted(api_server):
    body = {"messages": HELLO, "max_tokens": 1, "user": "me", "seed": None, "stop": None}
    body |= {"response_format": {"type": "text"}, "best_of": 1, "top_k": -1, "typical_p": 1.0}
    body |= {"format": "", "top_a": 0, "tfs_z": 1.0, "no_repeat_ngram_size": 0, "num_predict": -1}
    body |= {"tools": [WEATHER], "tool_choice": "none", "lora": [], "reasoning_budget": -1}
    body |= {"think": False, "reasoning_effort": "none", "max_completion_tokens": -1}
    assert http_request(api_server, "/v1/chat/completions", body).status == 200


@pytest.mark.parametrize("body", [b"", b"[]", b'{"prompt": "\xff"}', b'{"n": 1e999}', b'{"a":'])
def test_a_body_that_is_no_json_object_is_a_bad_request(api_server, body):
    response = http_request(api_server, "/v1/completions", body)
    assert response.status == 400
    assert "JSON" in json.load(response)["error"]["message"]


def test_a_prompt_that_is_too_long_gives_both_lengths(client):
    with pytest.raises(openai.BadRequestError, match="600 tokens.* 512 tokens") as caught:
        client.completions.create(prompt=[[5], [5] * 600], **GREEDY)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "prompt[1]")


@pytest.mark.parametrize("field", ["prompt", "messages"])
def test_a_huge_prompt_is_refused_by_its_size(client, field):
    text = "a" * 15_000_000
    body = {field: text if field == "prompt" else [{"role": "user", "content": text}]}
    path = "/completions" if field == "prompt" else "/chat/completions"
    with pytest.raises(openai.BadRequestError, match=r"at least \d+ tokens.* 512 tokens") as caught:
        client.post(path, body=body, cast_to=str)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", field)


def test_text_that_the_template_leaves_out_does_not_count(client):
    messages = [{"role": "assistant", "content": "a", "reasoning_content": "a" * 100_000}]
    assert client.chat.completions.create(messages=messages, max_tokens=1, **GREEDY).choices


@pytest.mark.parametrize("key", [None, "wrong", API_KEY + "x"])
def test_only_the_health_checks_answer_without_the_key(api_server, key):
    for path, body in [
        ("/v1/models", None),
        ("/v1/models/any", None),
        ("/v1/completions", {"prompt": "a"}),
        ("/v1/chat/completions", {"messages": HELLO}),
    ]:
        response = http_request(api_server, path, body, key=key)
        assert (response.status, json.load(response)["error"]["code"]) == (401, "invalid_api_key")
    for path in ["/healthz", "/readyz"]:
        assert http_request(api_server, path, key=key).status == 200
