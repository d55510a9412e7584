"""Constrained output, judged by `jsonschema` and `re`.

The models are random, so they take any path that a grammar allows, not only the usual one.
"""

import contextlib
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import jsonschema
import openai
import pydantic
import pytest
import transformers
from support.clients import METADATA, activity, await_idle, inference, inference_stub, openai_client
from support.cluster import Process, Server, split_flags
from support.models import Shape, make_model, save_tokenizer
from support.random_schemas import random_schema

HELLO = [{"role": "user", "content": "Hello"}]
SHAPE = Shape(layers=2, hidden=64, heads=2, kv_heads=2, ffn=64, vocab=330, context=4096)
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<|python_tag|>"]
MARKERS += ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>", "<|start|>"]
MARKERS += ["<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"]
NO_REASONING = {"<think>": -100, "<|channel>": -100}
# What makes each format known.
SIGNS = {
    "hermes": "<tool_call>arguments",
    "xml": "<tool_call><parameter=",
    "llama": '<|start_header_id|>ipython"parameters"',
    "mistral": "[TOOL_CALLS]",
    "gemma": "<|tool_call><tool_call|>",
    "harmony": "<|start|><|channel|><|message|><|end|>",
}
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{{ messages[0].content }}<|start|>assistant{{ closed }}"
)


def validate(text, schema):
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    jsonschema.Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))


def in_parallel(work, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


class Served:
    def __init__(self, server, folder):
        self.server = server
        self.client = openai_client(server)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def biases(self, by_spelling):
        ids = {text: self.tokenizer.encode(text) for text in by_spelling}
        return {ids[text][0]: bias for text, bias in by_spelling.items() if len(ids[text]) == 1}

    def chat(self, seed=0, favour=None, **fields):
        """Whatever closes something is favoured, so that a reply ends."""
        closers = dict.fromkeys(['"', "}", "]", "\n", "<", '<|"|>', "<|im_end|>"], 5)
        body = {"temperature": 1.5, "max_tokens": 700, "seed": seed}
        body["logit_bias"] = self.biases(closers | (favour or {}))
        return self.client.chat.completions.create(
            model="", messages=HELLO, extra_body=body | fields
        )


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("guided"), SHAPE)


@pytest.fixture(scope="module")
def serve(plimsoll, weights, tmp_path_factory):
    @contextlib.contextmanager
    def start(signs, markers, *flags, opening=""):
        folder = tmp_path_factory.mktemp("text")
        for name in ("config.json", "model.safetensors"):
            (folder / name).symlink_to(weights / name)
        save_tokenizer(folder, Shape(vocab=300))
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.add_tokens(markers)
        tokenizer.chat_template = f"{{# {signs} #}}{TEMPLATE}{opening}"
        tokenizer.save_pretrained(folder)
        with Server(plimsoll, folder, *(flags or split_flags("1"))) as server:
            yield Served(server.await_ready(), folder)

    return start


@pytest.fixture(scope="module")
def hermes(serve):
    with serve(SIGNS["hermes"], MARKERS, *split_flags("1,1")) as served:
        yield served


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def tool(name, schema, strict=True):
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": strict}}


def test_every_finished_answer_fits_its_schema(hermes):
    def answer(seed):
        schema = random_schema(seed)
        (choice,) = hermes.chat(seed, NO_REASONING, json_schema=schema).choices
        if choice.finish_reason == "stop":
            validate(choice.message.content, schema)
        return choice.finish_reason

    assert in_parallel(answer, range(60)).count("stop") >= 57


@pytest.mark.parametrize(
    ("style", "markers"),
    [
        *((style, MARKERS) for style in SIGNS),
        ("mistral", [*MARKERS, "[ARGS]", "[CALL_ID]"]),
        *((style, []) for style in SIGNS),
    ],
    ids=lambda value: value if isinstance(value, str) else f"{len(value)}-tokens",
)
def test_calls_fit_their_schemas_in_every_format(serve, style, markers):
    def calls(seed):
        schemas = {"first": random_schema(seed), "second": random_schema(seed + 100)}
        choice = ["required", {"type": "function", "function": {"name": "second"}}, "auto"][
            seed % 3
        ]
        (reply,) = served.chat(
            seed,
            dict.fromkeys(["<tool_call>", "[TOOL_CALLS]", "<|tool_call>", "<|python_tag|>"], 7),
            tools=[tool(*pair) for pair in schemas.items()],
            tool_choice=choice,
            reasoning_budget=6,
        ).choices
        if reply.finish_reason == "length":
            return 0
        made = reply.message.tool_calls or []
        for call in made:
            validate(call.function.arguments, schemas[call.function.name])
        if choice != "auto":
            assert (reply.finish_reason, reply.message.content or "") == ("tool_calls", "")
        if isinstance(choice, dict):
            assert [call.function.name for call in made] == ["second"]
        return len(made) > 0

    with serve(SIGNS[style], markers) as served:
        assert sum(in_parallel(calls, range(12))) >= 5


@pytest.mark.parametrize(
    ("signs", "markers", "opening", "opener"),
    [
        ("", MARKERS, "", "<think>"),
        ("", MARKERS, "<think>", ""),
        ("</think>", [], "<think>", ""),
        ("", MARKERS, "", "<|channel>"),
        (SIGNS["harmony"], MARKERS, "<|channel|>analysis<|message|>", ""),
    ],
    ids=["opened", "in-prompt", "spelled", "gemma", "harmony"],
)
def test_reasoning_is_free_until_its_budget_ends(serve, signs, markers, opening, opener):
    favour = dict.fromkeys(MARKERS, -100) | {opener: 100, "<|im_end|>": 100}
    fields = {"reasoning_budget": 20, "logprobs": True}
    with serve(signs, markers, opening=opening) as served:
        (held,) = served.chat(1, favour, regex="(yes|no)!", **fields).choices
        (free,) = served.chat(1, favour, min_tokens=40, **fields).choices
    assert held.message.content in ("yes!", "no!") and held.finish_reason == "stop"
    assert len(held.message.reasoning_content) >= 10
    for choice in (held, free):
        after = [entry.token for entry in choice.logprobs.content][20 + bool(opener) :]
        assert "".join(after).startswith(("</think>", "<channel|>", "<|end|>"))


def test_a_prompt_that_has_closed_its_reasoning_gets_none(hermes):
    closed = {"closed": "<think>\n\n</think>\n\n"}
    (choice,) = hermes.chat(0, {"<think>": 100}, regex=".{5}", chat_template_kwargs=closed).choices
    assert len(choice.message.content) == 5 and not hasattr(choice.message, "reasoning_content")


def test_an_answer_with_a_schema_may_be_a_call_instead(hermes):
    class Verdict(pydantic.BaseModel):
        sure: bool
        score: int = pydantic.Field(ge=1, le=5)

    def reply(bias):
        biases = hermes.biases({"<tool_call>": bias} | NO_REASONING)
        return hermes.client.chat.completions.parse(
            model="",
            messages=HELLO,
            response_format=Verdict,
            tools=[openai.pydantic_function_tool(Verdict)],
            parallel_tool_calls=False,
            logit_bias=biases,
        ).choices[0]

    assert isinstance(reply(-100).message.parsed, Verdict)
    (call,) = reply(100).message.tool_calls
    assert isinstance(call.function.parsed_arguments, Verdict)


def test_a_forced_tool_that_is_not_strict_keeps_what_can_be_enforced(hermes):
    loose = {"properties": {"n": {"type": "integer", "not": {"const": 1}}}, "required": ["n"]}
    fields = {"tools": [tool("f", loose, strict=False)], "parallel_tool_calls": False}
    (choice,) = hermes.chat(0, NO_REASONING, tool_choice="required", **fields).choices
    assert isinstance(json.loads(choice.message.tool_calls[0].function.arguments)["n"], int)


GBNF = 'root ::= item ("," item){2}\nitem ::= [a-c] | "(" item ")"'
TEXTS = [
    ({"regex": r"\d{3}-[^\W\d]{2,14}é?"}, r"\d{3}-[a-zA-Z_]{2,14}é?"),
    ({"guided_choice": ["up", "down", 'a "b"\n']}, 'up|down|a "b"\n'),
    ({"structured_outputs": {"choice": ["up"]}}, "up"),
    ({"grammar": GBNF}, r"(\(*[a-c]\)*,?){3}"),
    ({"guided_grammar": 'start: "n=" INT\nINT: /[0-9]{2}/'}, r"n=\d\d"),
    ({"response_format": {"type": "json_object"}}, r"(?s)\{.*\}"),
    ({"format": {"type": "boolean"}}, "true|false"),
]


@pytest.mark.parametrize(("fields", "expected"), TEXTS)
def test_each_kind_of_constraint_holds_on_both_routes(hermes, fields, expected):
    chat = hermes.chat(3, NO_REASONING | {"}": 9, '"': 8}, n=3, **fields)
    body = {"max_tokens": 700, "logit_bias": hermes.biases({"}": 9, '"': 8})} | fields
    raw = hermes.client.completions.create(model="", prompt="a", seed=1, extra_body=body)
    for text in [raw.choices[0].text, *(choice.message.content for choice in chat.choices)]:
        assert re.fullmatch(expected, text)


def test_grpc_has_each_kind_and_names_its_own_fields(hermes):
    def ask(tools=(), tool_choice=None, **options):
        options["logit_bias"] = hermes.biases(NO_REASONING)
        request = inference.ChatRequest(
            messages=HELLO, tools=tools, tool_choice=tool_choice, options=options
        )
        return list(inference_stub(hermes.server).Chat(request, metadata=METADATA))

    for options, expected in [
        ({"json_schema": '{"const": [1]}'}, r"\[\s*1\s*\]"),
        ({"regex": "[x-z]{4}"}, "[x-z]{4}"),
        ({"choices": {"texts": ["up", "down"]}}, "up|down"),
        ({"grammar": 'root ::= "a" [0-9]'}, r"a\d"),
    ]:
        assert re.fullmatch(expected, "".join(reply.text for reply in ask(**options)))
    tools = [{"name": "f"}, {"name": "g", "strict": True, "parameters_json": '{"not": {}}'}]
    replies = ask(tools, {"required": True, "names": ["f"], "single_call": True})
    assert [(c.name, c.arguments_json) for r in replies for c in r.tool_calls] == [("f", "{}")]
    for fields, start in [
        ({"regex": "("}, "options.regex: "),
        ({"tools": tools}, "tools[1].parameters_json: #/not"),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            ask(**fields)
        assert caught.value.details().startswith(start)


SLOW = 'root ::= Regex("' + "([a-z]{1,100}[0-9]{1,100}){100}" * 50 + '")'
SCHEMA = "response_format.json_schema.schema"


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"response_format": schema_format({"items": {"if": {}}})}, SCHEMA, "#/items/if cannot"),
        ({"response_format": {"type": "json_schema"}}, SCHEMA, "required"),
        ({"response_format": {"type": "yaml"}}, "response_format.type", "json_object"),
        ({"json_schema": "{"}, "json_schema", "not valid JSON"),
        ({"json_schema": {"enum": list(range(30000))}}, "json_schema", "20000 values"),
        ({"regex": "a", "grammar": GBNF}, "grammar", "cannot go with regex"),
        ({"regex": "a", "ignore_eos": True}, "ignore_eos", "constraint"),
        ({"regex": "(?=a)"}, "regex", "lookahead"),
        ({"choices": []}, "choices", "no choices"),
        ({"grammar": "root ::= missing"}, "grammar", "line 1"),
        ({"grammar": SLOW}, "grammar", "to compile"),
        ({"tool_choice": "required"}, "tool_choice", "no tools"),
        (
            {"tool_choice": {"function": {"name": "g"}}, "tools": [tool("f", {})]},
            "tool_choice",
            "'g'",
        ),
        ({"tools": [tool("f", {"type": "array"})]}, "tools[0].function.parameters", "no object"),
        ({"min_tokens": 701}, "min_tokens", "700"),
        ({"stop_token_ids": [9999]}, "stop_token_ids", "not a token"),
        ({"thinking_budget": -2}, "thinking_budget", "at least 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused_by_name(hermes, fields, param, words):
    with pytest.raises(openai.BadRequestError) as caught:
        hermes.chat(**fields)
    assert caught.value.param == param and words in caught.value.body["message"]


def test_min_tokens_and_stop_tokens(hermes):
    def count(favour, **fields):
        reply = hermes.chat(0, favour, **fields)
        assert reply.choices[0].finish_reason == "stop"
        return reply.usage.completion_tokens

    stop = list(hermes.biases({"q": 0}))
    assert count({"<|im_end|>": 100}) == 1
    assert count({"<|im_end|>": 100}, min_tokens=9) == 10
    assert count({"q": 100}, stop_token_ids=stop, ignore_eos=True) == 1
    assert count({"q": 100}, stop_token_ids=stop, min_tokens=4) == 5
    # A constraint that is complete ends the reply all the same.
    assert count(NO_REASONING, regex="7", min_tokens=9) == 2


LONG = {"regex": r"(\d[a-f]){150}", "max_tokens": 400}


def complete(client, seed, **fields):
    reply = client.completions.create(model="", prompt=[seed], temperature=0, extra_body=fields)
    return reply.choices[0].text


@pytest.mark.parametrize("stages", ["1", "2", "1,2"])
def test_a_batch_preemption_and_the_split_change_no_text(plimsoll, weights, stages):
    requests = [LONG, {"max_tokens": 300, "ignore_eos": True}] * 3
    # Speculation could finish one request before the next has come.
    flags = [*split_flags(stages), "--context", 512, "--concurrency", 2, "--speculate", "none"]
    with Server(plimsoll, weights, *flags) as server:
        client = openai_client(server.await_ready())
        together = in_parallel(lambda i: complete(client, i, **requests[i]), range(6))
        assert activity(server).preemptions > 0
        assert together[:2] == [complete(client, i, **requests[i]) for i in range(2)]
        await_idle(server)
    assert all(re.fullmatch(LONG["regex"], text) for text in together[::2])


def test_a_lost_worker_changes_no_text(plimsoll, weights):
    fields = {"regex": r"((\d[a-f]){100};){6}", "max_tokens": 4000}
    with contextlib.ExitStack() as stack:
        # Short drafts, so that the answer is still under way when the worker is stopped.
        flags = ["--devices", "none", "--wait-for", 2, "--stages", "1,1", "--draft-tokens", 1]
        server = stack.enter_context(Server(plimsoll, weights, *flags))
        flags = ["--join", server.grpc, "--devices", "cpu", "--threads", 1]
        victim, _ = (stack.enter_context(Process(plimsoll, "worker", *flags)) for _ in range(2))
        client = openai_client(server.await_ready())
        stream = client.completions.create(
            model="", prompt=[1], temperature=0, stream=True, extra_body=fields
        )
        first = next(stream).choices[0].text
        victim.signal_group(signal.SIGSTOP)
        assert activity(server).generated_tokens < 1206
        victim.signal_group(signal.SIGKILL)
        text = first + "".join(chunk.choices[0].text for chunk in stream)
        assert re.fullmatch(fields["regex"], text) and text == complete(client, 1, **fields)
