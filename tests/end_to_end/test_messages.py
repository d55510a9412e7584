"""/v1/messages, through the official `anthropic` client, on a split model."""

import json
from typing import Literal

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from support.clients import assert_same_prompt, http_request
from support.cluster import API_KEY

pytest_plugins = ["support.api_fixtures"]

HELLO = [{"role": "user", "content": "Well?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "get_weather", "description": "Says", "input_schema": CITY}
THINKING = {"type": "enabled", "budget_tokens": 1024}


def messages_of(server, key=API_KEY):
    return anthropic.Anthropic(
        base_url=f"http://{server.http}",
        api_key=key,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    ).messages


@pytest.fixture(scope="module", params=["whole", "streamed"])
def ask(request, agent_server):
    def ask(**fields):
        fields = {"model": "any", "max_tokens": 2000, "messages": HELLO} | fields
        if request.param == "whole":
            return messages_of(agent_server).create(**fields)
        with messages_of(agent_server).stream(**fields) as stream:
            return stream.get_final_message()

    return ask


def test_a_tool_round_trip_with_thinking(ask):
    first = ask(tools=[WEATHER], thinking=THINKING)
    thought, call = first.content
    assert (first.stop_reason, thought.thinking) == ("tool_use", "I need the weather.")
    assert thought.signature and (call.name, call.input) == ("get_weather", {"city": "Zürich"})

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sun"}
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = ask(messages=HELLO + turns, tools=[WEATHER], thinking=THINKING)
    assert (second.content[0].text, second.stop_reason) == ("It is sunny ☀", "end_turn")
    assert second.usage.cache_read_input_tokens > 0


def test_each_ending_has_its_reason_and_unasked_thinking_is_left_out(ask):
    stopped = ask(stop_sequences=["never", ". B"])
    assert [block.text for block in stopped.content] == ["Hello there"]
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", ". B")
    assert ask(max_tokens=4).stop_reason == "max_tokens"


def test_a_final_assistant_message_is_continued(ask):
    reply = ask(messages=[*HELLO, {"role": "assistant", "content": "It is"}])
    assert reply.content[0].text == " sunny ☀"


def test_replies_have_the_clients_types_and_arguments_come_in_pieces(agent_server):
    body = {"messages": HELLO, "tools": [WEATHER], "thinking": {"type": "adaptive"}}
    Message.model_validate_json(http_request(agent_server, "/v1/messages?beta=true", body).read())
    lines = http_request(agent_server, "/v1/messages", body | {"stream": True})
    adapter = pydantic.TypeAdapter(RawMessageStreamEvent)
    events = [adapter.validate_json(line[6:]) for line in lines if line.startswith(b"data: ")]
    assert (events[0].type, events[-1].type) == ("message_start", "message_stop")
    deltas = [e.delta for e in events if e.type == "content_block_delta" and e.index == 1]
    assert [delta.partial_json for delta in deltas] == ['{"city": "Zü', 'rich"', "}"]


def test_a_streamed_call_that_breaks_off_is_an_error(agent_server):
    fields = {"messages": HELLO, "tools": [WEATHER], "stop_sequences": ["rich"]}
    with (
        messages_of(agent_server).stream(model="any", max_tokens=200, **fields) as stream,
        pytest.raises(anthropic.APIStatusError, match="broken tool call"),
    ):
        stream.get_final_message()


def test_blocks_become_the_chat_that_they_stand_for_without_the_billing_header(agent_server):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    thought = {"type": "thinking", "thinking": "Hm", "signature": "x"}
    call = {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Bern"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [text("No")], "is_error": True}
    turns = [
        *HELLO,
        {"role": "assistant", "content": [thought, text("On it"), call]},
        {"role": "user", "content": [result, text("Again")]},
    ]
    calls = [{"id": "a", "function": {"name": "get_weather", "arguments": '{"city": "Bern"}'}}]
    messages = [
        {"role": "system", "content": "One\n\nTwo"},
        *HELLO,
        {"role": "assistant", "content": "On it", "reasoning_content": "Hm", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "Error: No"},
        {"role": "user", "content": "Again"},
    ]
    function = {"name": "get_weather", "description": "Says", "parameters": CITY}
    chat = {"messages": messages, "tools": [{"type": "function", "function": function}]}
    header = "x-anthropic-billing-header: cch=12345;"
    body = {"messages": turns, "tools": [{"type": "web_search_20250305", "name": "w"}, WEATHER]}
    body |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    for system in [[text(header), text("One"), text("Two")], f"{header}\nOne\n\nTwo"]:
        assert_same_prompt(
            agent_server,
            chat | {"reasoning_effort": "high"},
            "/v1/messages",
            body | {"system": system},
        )


def test_tokens_are_counted_as_a_reply_counts_them_even_past_the_context(agent_server):
    messages = messages_of(agent_server)
    request = {"model": "any", "system": "Go", "messages": HELLO, "tools": [WEATHER]}
    usage = messages.create(**request, max_tokens=1).usage
    counted = messages.count_tokens(**request).input_tokens
    assert counted == usage.input_tokens + usage.cache_read_input_tokens
    assert messages.count_tokens(**request | {"system": "?" * 100_000}).input_tokens > 100_000


def test_a_format_and_a_forced_call_are_enforced(agent_server):
    class Answer(pydantic.BaseModel):
        colour: Literal["red", "blue"]

    messages = messages_of(agent_server)
    request = {"model": "any", "messages": HELLO, "max_tokens": 200}
    assert isinstance(messages.parse(**request, output_format=Answer).parsed_output, Answer)
    tool = {"name": "paint", "input_schema": Answer.model_json_schema()}
    choice = {"type": "any", "disable_parallel_tool_use": True}
    (call,) = messages.create(**request, tools=[tool], tool_choice=choice).content
    Answer.model_validate(call.input)


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"messages": []}, "messages: "),
        (
            {"messages": [{"role": "user", "content": [{"type": "image"}]}]},
            "messages[0].content[0].type: ",
        ),
        ({"max_tokens": 0}, "max_tokens: "),
        ({"stop_sequences": ["a"] * 65}, "stop_sequences: "),
        ({"thinking": {"type": "some"}}, "thinking.type: "),
        ({"output_config": {"effort": "some"}}, "output_config.effort: "),
        ({"tools": [WEATHER], "tool_choice": {"type": "tool", "name": "other"}}, "tool_choice"),
        (
            {
                "messages": [*HELLO, {"role": "assistant", "content": "It is"}],
                "tools": [WEATHER],
                "tool_choice": {"type": "any"},
            },
            "messages: end in an assistant's message",
        ),
        ({"system": "?" * 3000}, "prompt is too long: 30"),
    ],
)
def test_an_error_has_anthropics_form(agent_server, fields, start):
    response = http_request(agent_server, "/v1/messages", {"messages": HELLO} | fields)
    body = json.load(response)
    assert (response.status, body["type"]) == (400, "error")
    assert body["error"]["type"] == "invalid_request_error"
    assert body["error"]["message"].startswith(start)


def test_a_wrong_key_is_refused(agent_server):
    with pytest.raises(anthropic.AuthenticationError, match="is wrong.*authentication_error"):
        messages_of(agent_server, "wrong").count_tokens(model="any", messages=HELLO)
