"""The fields, routes and flags that clients of other servers bring."""

import json
import re
from pathlib import Path

import pytest
from support.clients import (
    METADATA,
    http_request,
    inference,
    inference_stub,
    post_json,
    streamed_choices,
)
from support.cluster import Server, run, split_flags
from support.models import to_gguf
from support.ollama import rewrite_gguf

pytest_plugins = ["support.api_fixtures"]

HELLO = [{"role": "user", "content": "Well?"}]
WEATHER = {"type": "function", "function": {"name": "get_weather"}}


def prompt_of(server, **body):
    tokens = post_json(server, "/tokenize", {"messages": HELLO} | body)["tokens"]
    return post_json(server, "/detokenize", {"tokens": tokens})["prompt"]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"repeat_penalty": 50}, {"repetition_penalty": 50}),
        ({"repeat_penalty": 50, "repetition_penalty": 0.1}, {"repetition_penalty": 0.1}),
        ({"n_predict": 3, "max_tokens": -1}, {"max_tokens": 3}),
        ({"num_predict": 3}, {"max_tokens": 3}),
        ({"max_new_tokens": 3}, {"max_tokens": 3}),
        ({"stop_sequences": ["a", "e"]}, {"stop": ["a", "e"]}),
        ({"do_sample": False, "temperature": 2}, {"temperature": 0}),
        ({"random_seed": 1, "seed": None}, {"seed": 1}),
    ],
)
def test_another_spelling_gives_the_same_answer(api_server, theirs, ours):
    def text(fields):
        body = {"prompt": list(range(400)), "seed": 7} | fields
        return post_json(api_server, "/v1/completions", body)["choices"][0]["text"]

    assert text(theirs) == text(ours) != text({})


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"enable_thinking": False}, "False "),
        ({"think": "high"}, "True high"),
        ({"reasoning_effort": "xhigh"}, "True high"),
        ({"reasoning_effort": "none"}, "False low"),
        ({"reasoning": {"effort": "minimal"}}, "True low"),
        ({"reasoning": {"enabled": False}}, "False "),
        ({"reasoning_effort": "low", "chat_template_kwargs": {"reasoning_effort": "x"}}, "True x"),
    ],
)
def test_every_way_to_ask_for_reasoning_reaches_the_template(agent_server, fields, shown):
    assert prompt_of(agent_server, **fields).endswith(f"assistant {shown}\n=")


def test_an_effort_of_none_closes_reasoning_that_has_no_switch(reciter_server):
    def message(effort):
        body = {"messages": HELLO, "temperature": 0, "max_tokens": 9, "reasoning_effort": effort}
        return post_json(reciter_server, "/v1/chat/completions", body)["choices"][0]["message"]

    assert message("low")["reasoning_content"] == "Hmm."
    assert message("none")["reasoning_content"] == "Hmm"  # It shares a token with the opener.


def test_a_final_assistant_message_is_continued_when_asked(agent_server):
    start = {"role": "assistant", "content": "It is"}
    for body in [
        {"messages": [*HELLO, start], "continue_final_message": True},
        {"messages": [*HELLO, start | {"prefix": True}]},
    ]:
        reply = post_json(agent_server, "/v1/chat/completions", body)
        assert reply["choices"][0]["message"]["content"] == " sunny ☀"
    request = inference.ChatRequest(messages=[*HELLO, start], continue_final_message=True)
    replies = inference_stub(agent_server).Chat(request, metadata=METADATA)
    assert "".join(reply.text for reply in replies) == " sunny ☀"


def test_arguments_are_streamed_as_they_are_written(agent_server):
    body = {"messages": HELLO, "tools": [WEATHER], "stream": True}
    choices = streamed_choices(http_request(agent_server, "/v1/chat/completions", body))
    first, *rest = (call for choice in choices for call in choice["delta"].get("tool_calls", []))
    assert first["id"] and first["function"] == {"name": "get_weather", "arguments": '{"city": "Zü'}
    assert rest == [{"index": 0, "function": {"arguments": piece}} for piece in ['rich"', "}"]]


def test_the_middle_is_filled_in(agent_server):
    body = {"prompt": "a<|im_end|>", "suffix": "b"}
    reply = post_json(agent_server, "/v1/completions", body)
    assert reply["choices"][0]["text"] == "return 1"
    plain = post_json(
        agent_server, "/tokenize", {"content": body["prompt"], "parse_special": False}
    )
    assert reply["usage"]["prompt_tokens"] == plain["count"] + 4 > 6
    chunks = http_request(agent_server, "/v1/fim/completions", {"prompt": "a", "stream": True})
    assert "".join(c["delta"].get("content", "") for c in streamed_choices(chunks)) == "return 1"


def test_tokens_are_those_of_transformers(api_server, api_reference):
    text = "<|im_start|>Grüße 🦙"
    ids = api_reference.tokenizer.encode(text)
    assert post_json(api_server, "/tokenize", {"prompt": text})["tokens"] == ids
    chat = post_json(api_server, "/tokenize", {"messages": HELLO})
    assert (chat["tokens"], chat["max_model_len"]) == (api_reference.chat_ids(HELLO), 512)
    tokens = post_json(api_server, "/tokenize", {"content": text, "with_pieces": True})["tokens"]
    pieces = [token["piece"] for token in tokens]
    assert b"".join(p.encode() if isinstance(p, str) else bytes(p) for p in pieces) == text.encode()
    assert post_json(api_server, "/detokenize", {"tokens": ids}) == {
        "content": text,
        "prompt": text,
    }
    for path, body in [("/detokenize", {"tokens": [99999]}), ("/tokenize", {"content": 1})]:
        assert http_request(api_server, path, body).status == 400


def test_the_bos_can_be_left_out_and_unreadable_calls_are_refused(
    plimsoll, api_reference, tmp_path
):
    plain = to_gguf(api_reference.folder, tmp_path / "plain.gguf")
    model = rewrite_gguf(plain, tmp_path / "m.gguf", {"tokenizer.ggml.add_bos_token": True})
    template = tmp_path / "t.jinja"
    template.write_text("{{ tools }} Call as <invoke name=f><param>a</param>. {{ messages }}")
    with Server(plimsoll, model, *split_flags("1"), "--chat-template", template) as server:
        server.await_ready()
        for fields, size in [({}, 2), ({"add_special_tokens": False}, 1)]:
            reply = post_json(server, "/v1/completions", {"prompt": "a", "max_tokens": 1} | fields)
            assert reply["usage"]["prompt_tokens"] == size
        refused = http_request(
            server, "/v1/chat/completions", {"messages": HELLO, "tools": [WEATHER]}
        )
        error = json.load(refused)["error"]
    assert error["param"] == "tools" and "cannot be read" in error["message"]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (
            "-m a.gguf -c 4096 -ngl 99 --port 8080",
            ["first argument", "--context", "--spill", "--http"],
        ),
        ("-hf org/repo", ["hf:ORG/REPO"]),
        ("a --max_model_len=8 --tensor-parallel-size 2", ["--context", "--stages"]),
        ("missing.gguf --system -c --listen 0 --http none", ["missing.gguf"]),
    ],
)
def test_another_servers_flag_is_answered_with_ours(plimsoll, flags, advice):
    result = run(plimsoll, "serve", *flags.split())
    assert result.returncode == 2 and all(words in result.stderr for words in advice)


def test_that_advice_names_only_flags_that_exist(plimsoll):
    source = (Path(__file__).parents[2] / "cli/flags/foreign_flags.cc").read_text()
    advice = re.sub(r'\{"-[^,]*,', "", source.partition("kForeignFlags[] =")[2].partition("};")[0])
    ours = re.findall(r"--[a-z-]+", run(plimsoll, "reference", "markdown").stdout)
    assert {"--context"} < set(re.findall(r"--[a-z-]+", advice)) <= set(ours)
