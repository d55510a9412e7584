"""`grpcio`, `grpcurl` and the examples against a model split over two workers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2
from support.clients import METADATA, PROTO_DIR, channel_to, inference, inference_stub
from support.cluster import API_KEY, environment

pytest_plugins = ["support.api_fixtures"]

EXAMPLES = Path(__file__).parents[2] / "examples"
HELLO = [{"role": "user", "content": "Hello"}]
GREEDY = {"max_tokens": 12, "temperature": 0}


def generate(server, **fields):
    request = inference.GenerateRequest(**fields)
    return list(inference_stub(server).Generate(request, metadata=METADATA, timeout=120))


def test_text_ids_and_messages_give_what_transformers_generates(api_server, api_reference):
    ids = api_reference.chat_ids(HELLO)
    text = api_reference.tokenizer.decode(ids)
    for prompt in [{"text": text}, {"token_ids": {"ids": ids}}, {"messages": {"messages": HELLO}}]:
        responses = generate(api_server, **prompt, options=GREEDY)
        assert "".join(r.text for r in responses) == api_reference.greedy_text(ids, 12)
        last = responses[-1]
        assert last.finish_reason == inference.FINISH_REASON_LENGTH
        assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (len(ids), 12)


def test_a_prompt_can_be_scored_without_generating(api_server):
    options = {"max_tokens": 0, "top_logprobs": 3}
    responses = generate(
        api_server, token_ids={"ids": [7, 8, 9]}, prompt_logprobs=True, options=options
    )
    tokens = [token for response in responses for token in response.prompt_tokens]
    assert [(t.id, t.HasField("logprob"), len(t.top_logprobs)) for t in tokens] == [
        (7, False, 0),
        (8, True, 3),
        (9, True, 3),
    ]


def test_a_tool_call_round_trip(reciter_server):
    def chat(messages):
        tools = [{"name": "get_weather", "parameters_json": '{"type": "object"}'}]
        request = inference.ChatRequest(messages=messages, tools=tools, options=GREEDY)
        return list(inference_stub(reciter_server).Chat(request, metadata=METADATA))

    responses = chat(HELLO)
    (call,) = (call for response in responses for call in response.tool_calls)
    assert (call.name, json.loads(call.arguments_json)) == ("get_weather", {"city": "Zürich"})
    assert "".join(r.reasoning for r in responses) == "I need the weather."
    assert responses[-1].finish_reason == inference.FINISH_REASON_TOOL_CALLS

    result = {"role": "tool", "tool_call_id": call.id, "content": "21 degrees"}
    responses = chat([*HELLO, {"role": "assistant", "tool_calls": [call]}, result])
    assert "".join(r.text for r in responses) == "It is sunny ☀"


@pytest.mark.parametrize("no_special", [False, True])
def test_tokenize_agrees_with_transformers(api_server, api_reference, no_special):
    text = "héllo <|im_end|>"
    request = inference.TokenizeRequest(text=text, no_special=no_special)
    response = inference_stub(api_server).Tokenize(request, metadata=METADATA)
    assert response.ids == api_reference.tokenizer.encode(text, split_special_tokens=no_special)
    assert b"".join(response.pieces).decode() == text


def test_large_texts_all_get_their_turn_to_be_tokenized(api_server, api_reference):
    text = "one two " * 40_000
    tokenize = inference_stub(api_server).Tokenize
    request = inference.TokenizeRequest(text=text)
    calls = [tokenize.future(request, metadata=METADATA, timeout=120) for _ in range(5)]
    expected = api_reference.tokenizer.encode(text)
    assert all(call.result().ids == expected for call in calls)


def test_a_string_that_is_not_utf8_is_refused_and_not_logged(api_server):
    message = inference.TokenizeRequest(text="ab").SerializeToString().replace(b"ab", b"\xff\xfe")
    tokenize = channel_to(api_server).unary_unary("/plimsoll.v1.Inference/Tokenize")
    with pytest.raises(grpc.RpcError) as caught:
        tokenize(message, metadata=METADATA)
    assert "not UTF-8" in caught.value.details()
    assert "protobuf" not in api_server.log


def test_the_model_is_described(api_server):
    model = inference_stub(api_server).GetModel(inference.GetModelRequest(), metadata=METADATA)
    assert (model.family, model.vocab_size, model.context) == ("llama", 515, 512)
    assert model.ready and model.has_chat_template


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "prompt: is required"),
        ({"text": ""}, "text: has no tokens"),
        ({"token_ids": {"ids": [-1]}}, "token_ids: -1 is not a token"),
        ({"token_ids": {"ids": [5] * 600}}, "token_ids: the prompt has 600 tokens, and the con"),
        ({"messages": {"messages": [{"content": "a"}]}}, "messages[0].role: "),
        ({"text": "a", "options": {"top_p": float("nan")}}, "options.top_p: "),
        ({"text": "a", "options": {"repeat_last_n": -2}}, "options.repeat_last_n: "),
        ({"text": "a", "options": {"n": 0}}, "options.n: "),
    ],
)
def test_a_bad_field_is_named_as_in_the_proto(api_server, fields, message):
    with pytest.raises(grpc.RpcError) as caught:
        generate(api_server, **fields)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert caught.value.details().startswith(message)


@pytest.fixture(scope="module")
def public_protos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}", f"-o{folder}/set"]
    sources = [f"plimsoll/v1/{name}.proto" for name in ["inference", "cluster", "plan"]]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO_DIR}", "--include_source_info"]
    subprocess.run([*protoc, *outputs, *sources], check=True)
    return folder, descriptor_pb2.FileDescriptorSet.FromString((folder / "set").read_bytes()).file


def test_every_public_field_and_method_is_commented(public_protos):
    members = [
        (file.name, place.span[0] + 1, place.leading_comments or place.trailing_comments)
        for file in public_protos[1]
        for place in file.source_code_info.location
        # A message's (4) or a service's (6) member (2).
        if len(place.path) == 4 and place.path[0] in (4, 6) and place.path[2] == 2
    ]
    assert len(members) > 100
    assert [member for member in members if not member[2]] == []


@pytest.mark.parametrize("metadata", [[], [("authorization", "Bearer wrong")]])
def test_every_method_refuses_a_missing_or_wrong_key(api_server, public_protos, metadata):
    services = [service for file in public_protos[1] for service in file.service]
    methods = [f"/plimsoll.v1.{s.name}/{method.name}" for s in services for method in s.method]
    assert len(methods) >= 6
    for method in methods:
        with pytest.raises(grpc.RpcError) as caught:
            list(channel_to(api_server).unary_stream(method)(b"", metadata=metadata))
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED, method


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
def test_grpcurl_needs_no_proto_files(api_server, api_reference):
    def grpcurl(*arguments, request=None):
        command = ["grpcurl", "-plaintext", "-H", f"authorization: Bearer {API_KEY}"]
        command += ["-d", json.dumps(request)] if request else []
        return subprocess.check_output([*command, api_server.grpc, *arguments], text=True)

    assert "plimsoll.v1.Inference" in grpcurl("list").split()
    ready = grpcurl("grpc.health.v1.Health/Check", request={"service": "plimsoll.v1.Inference"})
    assert json.loads(ready) == {"status": "SERVING"}
    output = grpcurl("plimsoll.v1.Inference/Chat", request={"messages": HELLO, "options": GREEDY})
    responses = json.loads("[" + output.replace("}\n{", "},{") + "]")
    text = "".join(response.get("text", "") for response in responses)
    assert text == api_reference.greedy_text(api_reference.chat_ids(HELLO), 12)


def test_the_examples_print_the_answer(reciter_server, public_protos, build_dir, tmp_path):
    prefix, built = tmp_path / "prefix", tmp_path / "build"
    for command in [
        ["--install", build_dir, "--prefix", prefix, "--component", "client"],
        ["-S", EXAMPLES, "-B", built, f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", built],
    ]:
        subprocess.run(["cmake", *command], check=True)

    variables = environment({"PYTHONPATH": str(public_protos[0]), "no_proxy": "127.0.0.1"})
    # The library must not try this proxy, which is the server's own HTTP port.
    proxied = {"grpc_proxy": f"http://{reciter_server.http}", "no_grpc_proxy": "none"}
    for command, extra in [
        ([build_dir / "examples" / "chat_example", reciter_server.grpc], proxied),
        ([built / "chat_example", reciter_server.grpc], {}),
        ([sys.executable, EXAMPLES / "chat_grpc.py", reciter_server.grpc], {}),
        ([sys.executable, EXAMPLES / "chat_openai.py", reciter_server.http], {}),
    ]:
        output = subprocess.check_output([*command, "Hello"], env=variables | extra)
        assert output.startswith(b"Plain") and output.endswith(b" text\n"), command
