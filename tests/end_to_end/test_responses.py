"""/v1/responses, through the official `openai` client, on a split model."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from support.clients import assert_same_prompt, http_request, openai_client

pytest_plugins = ["support.api_fixtures"]

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "get_weather", "description": "Says", "parameters": CITY}
FIND = {"type": "function", "name": "find", "description": "", "parameters": {}}
CODING = [
    {"type": "web_search"},
    {"type": "custom", "name": "apply_patch"},
    {"type": "namespace", "name": "maps", "description": "Places", "tools": [FIND]},
]
PATCH = "*** Begin Patch\n*** Add File: made.txt\n+made\n*** End Patch"


@pytest.fixture(scope="module")
def responses(agent_server):
    return openai_client(agent_server).responses


def respond(responses, stream, **request):
    if not stream:
        return responses.create(model="any", **request)
    with responses.stream(model="any", **request) as events:
        return events.get_final_response()


def events_of(server, **body):
    """A stream's events, each checked against the client's own types."""
    text = http_request(server, "/v1/responses", body | {"stream": True}).read().decode()
    events = []
    for name, data in (lines.split("\n") for lines in text.split("\n\n") if lines[:1] == "e"):
        events.append(pydantic.TypeAdapter(ResponseStreamEvent).validate_json(data[6:]))
        assert (name, events[-1].sequence_number) == (f"event: {events[-1].type}", len(events) - 1)
    return events


def deltas(events, kind):
    return [event.delta for event in events if event.type == f"response.{kind}.delta"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_function_call_round_trip(responses, stream):
    history = [{"role": "user", "content": "Well?"}]
    first = respond(responses, stream, input=history, tools=[WEATHER | {"strict": stream}])
    reasoning, call = first.output
    assert (first.status, reasoning.content[0].text) == ("completed", "I need the weather.")
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Zürich"})
    assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sun"}
    second = respond(
        responses,
        stream,
        input=[*history, *first.output, result],
        tools=[WEATHER | {"strict": stream}],
    )
    assert second.output_text == "It is sunny ☀"
    assert second.usage.input_tokens_details.cached_tokens > 0


def test_custom_and_namespaced_calls_come_back_as_they_were_offered(agent_server):
    body = {"input": "Go", "tools": CODING}
    events = events_of(agent_server, **body)
    whole = Response.model_validate_json(http_request(agent_server, "/v1/responses", body).read())
    done = [event.item for event in events if event.type == "response.output_item.done"]
    for message, patch, find in [whole.output, done, events[-1].response.output]:
        assert message.content[0].text == "On it."
        assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "apply_patch", PATCH)
        assert (find.namespace, find.name, find.arguments) == ("maps", "find", "{}")
    pieces = deltas(events, "custom_tool_call_input")
    assert (len(pieces), "".join(pieces)) == (3, PATCH)
    assert len(events_of(agent_server, **body, parallel_tool_calls=False)[-1].response.output) == 2


def test_a_call_that_is_cut_off_cannot_be_run(agent_server):
    events = events_of(agent_server, input="Go", tools=CODING, max_output_tokens=4)
    response = events[-1].response
    assert events[-1].type == "response.incomplete"
    assert response.incomplete_details.reason == "max_output_tokens"
    assert deltas(events, "custom_tool_call_input") and response.output[1].input == ""


def test_items_become_the_chat_that_they_stand_for(agent_server):
    image = {"type": "input_image", "image_url": "data:,"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "One"}]},
        {"type": "message", "role": "user", "content": "Two"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "On it"}]},
        {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "x"},
        {"type": "function_call", "call_id": "b", "namespace": "maps", "name": "find"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "Done"},
        {"type": "function_call_output", "call_id": "b", "output": [image]},
    ]
    calls = [
        {"id": "a", "function": {"name": "apply_patch", "arguments": '{"input": "x"}'}},
        {"id": "b", "function": {"name": "maps__find", "arguments": "{}"}},
    ]
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "One\n\nTwo"},
        {"role": "assistant", "content": "On it", "reasoning_content": "Hm", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "Done"},
        {"role": "tool", "tool_call_id": "b", "content": "[Not shown: the model reads only text.]"},
    ]
    function = {"name": "maps__find", "description": "Places", "parameters": {}}
    chat = {"messages": messages, "tools": [{"type": "function", "function": function}]}
    allowed = {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "namespace", "name": "maps"}],
    }
    body = {"instructions": "Be brief", "input": items, "tools": CODING, "tool_choice": allowed}
    body |= {"reasoning": {"effort": "low", "summary": "auto"}, "text": {"verbosity": "low"}}
    assert_same_prompt(agent_server, chat | {"reasoning_effort": "low"}, "/v1/responses", body)


def test_a_format_and_a_forced_call_are_enforced(responses):
    class Answer(pydantic.BaseModel):
        colour: Literal["red"]

    request = {"model": "any", "input": "Go", "max_output_tokens": 200}
    assert responses.parse(**request, text_format=Answer).output_parsed == Answer(colour="red")
    paint = {"type": "function", "name": "paint", "parameters": Answer.model_json_schema()}
    forced = {"tool_choice": {"type": "function", "name": "paint"}, "parallel_tool_calls": False}
    call = responses.create(**request, tools=[FIND, paint], **forced).output[-1]
    assert (call.name, json.loads(call.arguments)) == ("paint", {"colour": "red"})


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": []}, "input"),
        ({"input": "? " * 3000}, "input"),
        ({"input": [{"role": "tool", "content": ""}]}, "input[0].role"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].type",
        ),
        ({"input": [{"id": "msg_1"}]}, "input[0].type"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"n": 2}, "n"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
        ({"tools": [WEATHER, WEATHER]}, "tools[1].name"),
        ({"tools": [CODING[2] | {"name": "n" * 300}]}, "tools[0].name"),
        (
            {"tools": [CODING[0], WEATHER | {"strict": True, "parameters": {"not": {}}}]},
            "tools[1].parameters",
        ),
        ({"tools": CODING, "tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        (
            {"text": {"format": {"type": "json_schema", "schema": {"not": {}}}}},
            "text.format.schema",
        ),
    ],
)
def test_an_error_names_the_field_as_this_api_has_it(agent_server, fields, param):
    body = {"input": "Go", "stream": True} | fields
    with pytest.raises(openai.BadRequestError) as caught:
        openai_client(agent_server).post("/responses", body=body, cast_to=str)
    assert caught.value.param == param
