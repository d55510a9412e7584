"""gpt-oss's and Gemma 4's replies through the OpenAI route."""

import json

import pytest
from support.clients import openai_client
from support.cluster import Server, split_flags
from support.reciter import make_reciter

# A reciter cannot say a token twice, so one that ends in ′ is a second token of the same spelling.
SPEECHES = {
    "!": [
        *["<|channel|>", "analysis", "<|message|>", "I need", " the weather.", "<|end|>"],
        *["<|start|>", "assistant", "<|channel|>′", "commentary to=functions.get_", "weather "],
        *["<|constrain|>", "json", "<|message|>′", '{"city":"Zürich",', '"days":[1,2]}'],
        *["<|call|>", "<|return|>"],
    ],
    "?": [
        *["<|channel>", "thought\n", "I need′", " the weather.′", "<channel|>", "<|tool_call>"],
        *["call:get_weather{city:", '<|"|>', "Zürich", '<|"|>′', ",days:[1,2]}", "<tool_call|>"],
        *["<|tool_response>", "More"],
    ],
}
TEMPLATES = {
    "gpt-oss": "<|start|>{{ tools }}<|channel|><|message|>{{ messages }}<|end|>!",
    "gemma": "<|tool_call>{{ tools }}<tool_call|>{{ messages }}?",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = make_reciter(tmp_path_factory.mktemp("formats"), SPEECHES)
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("′", ""))
    return folder


@pytest.mark.parametrize("family", TEMPLATES)
def test_reasoning_and_a_call_reach_the_client(plimsoll, folder, family):
    template = folder / f"{family}.jinja"
    template.write_text(TEMPLATES[family])
    request = {
        "model": "any",
        "temperature": 0,
        "messages": [{"role": "user", "content": "Hello"}],
        "tools": [{"type": "function", "function": {"name": "get_weather"}}],
    }
    flags = [*split_flags("1,1"), "--context", "512", "--chat-template", template]
    with Server(plimsoll, folder, *flags) as server:
        chat = openai_client(server.await_ready()).chat.completions
        with chat.stream(**request) as stream:
            replies = [stream.get_final_completion(), chat.create(**request)]
    for reply in replies:
        (choice,) = reply.choices
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
        assert json.loads(call.function.arguments) == {"city": "Zürich", "days": [1, 2]}
        assert choice.message.reasoning_content == "I need the weather."
        assert not choice.message.content
