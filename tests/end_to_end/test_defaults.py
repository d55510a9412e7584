"""What a request gets where it says nothing, and fields that are other servers' own."""

import json

import numpy as np
import pytest
import torch
from support.clients import METADATA, http_request, inference, inference_stub
from support.cluster import Server, run, split_flags
from support.models import CHATML, Shape, make_model, reference_logits, to_gguf
from support.ollama import add_model, rewrite_gguf

pytest_plugins = ["support.api_fixtures"]

SMALL = [*split_flags("1"), "--context", "512"]
HELLO = [{"role": "user", "content": "Hello"}]
PIRATE = {"role": "system", "content": "Be a pirate, always."}
TEMPLATE = (
    "{% for m in messages %}{{ m.reasoning_content }}{% endfor %}"
    + CHATML
    + "{% if enable_thinking is false %}<think></think>{% endif %}{{ tail }}"
)


def post(server, route, **body):
    response = http_request(server, f"/v1/{route}", body)
    reply = json.load(response)
    assert response.status == 200, reply
    return reply


def text_of(server, **body):
    return post(server, "completions", prompt="a b", seed=3, **body)["choices"][0]["text"]


def prompt_tokens(server, messages=HELLO, **body):
    return post(server, "chat/completions", messages=messages, **body)["usage"]["prompt_tokens"]


def test_a_model_without_settings_is_sampled_with_llama_cpps(api_server):
    usual = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
    assert text_of(api_server, max_tokens=60) == text_of(api_server, max_tokens=60, **usual)
    assert text_of(api_server, max_tokens=60) != text_of(api_server, max_tokens=60, temperature=1)


@pytest.fixture(scope="module")
def configured(plimsoll, api_reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("configured")
    (folder / "t.jinja").write_text(TEMPLATE)
    (folder / "c.yaml").write_bytes(
        f"temperature: 0\r\nmax_tokens: 5\r\nsystem: {PIRATE['content']}\r\n"
        "presence-penalty: 2\r\nchat_template_kwargs: {enable_thinking: False, tail: '7'}".encode()
    )
    flags = [*SMALL, "--config", folder / "c.yaml", "--chat-template", folder / "t.jinja"]
    with Server(plimsoll, api_reference.folder, *flags) as server:
        yield server.await_ready()


def test_the_servers_sampling_and_length_yield_to_the_request(configured, api_server):
    asked = {"temperature": 0, "presence_penalty": 2}
    assert text_of(configured) == text_of(api_server, max_tokens=5, **asked)
    assert text_of(configured, max_output_tokens=60) == text_of(api_server, max_tokens=60, **asked)
    asked = {"temperature": 2, "presence_penalty": 0, "max_tokens": 30}
    assert text_of(configured, **asked) == text_of(api_server, **asked)
    *_, last = inference_stub(configured).Generate(
        inference.GenerateRequest(text="a b"), metadata=METADATA
    )
    assert last.usage.completion_tokens == 5


def test_the_servers_system_message_and_arguments_yield_too(configured, api_reference):
    def expected(messages, **arguments):
        arguments = {"enable_thinking": False, "tail": "7"} | arguments
        return len(api_reference.chat_ids(messages, chat_template=TEMPLATE, **arguments))

    assert prompt_tokens(configured) == expected([PIRATE, *HELLO])
    own = [{"role": "system", "content": "No."}, *HELLO]
    assert prompt_tokens(configured, own) == expected(own)
    thinking = expected(own, enable_thinking=True)
    for fields in [{"think": True}, {"chat_template_kwargs": {"enable_thinking": True}}]:
        assert prompt_tokens(configured, own, **fields) == thinking != expected(own)
    for name in ["reasoning_content", "reasoning", "thinking"]:
        past = {"role": "assistant", "content": "Hi"}
        assert prompt_tokens(configured, [*own, past | {name: "Let me see"}]) == expected(
            [*own, past | {"reasoning_content": "Let me see"}]
        )


def test_defaults_that_no_chat_could_use_are_refused_at_once(plimsoll, api_reference):
    for value, says in [("[1]", "not a JSON object"), ('{"messages": 1}', 'cannot set "messages"')]:
        flags = [*SMALL, "--listen", "0", "--http", "0", "--chat-template-kwargs", value]
        result = run(plimsoll, "serve", api_reference.folder, *flags)
        assert result.returncode == 2 and says in result.stderr


def test_only_requests_with_one_salt_share_a_prefix(api_server):
    def cached(**salt):
        reply = post(api_server, "completions", prompt=list(range(40)), max_tokens=1, **salt)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    salts = [{}, {"cache_salt": "a"}, {"cache_salt": "b"}]
    assert [cached(**salt) for salt in salts * 2] == [0, 0, 0, 32, 32, 32]


@pytest.mark.parametrize("stages", ["1", "1,1"])
def test_a_ggufs_penalty_window_and_suppressed_tokens(plimsoll, api_reference, tmp_path, stages):
    window, penalty, prompt = 6, 50.0, list(range(20, 30))
    suppressed = np.argsort(reference_logits(api_reference.folder, prompt)[-1])[-250:].tolist()
    keys = {"general.sampling.penalty_repeat": penalty, "general.sampling.penalty_last_n": window}
    keys["tokenizer.ggml.suppress_tokens"] = suppressed
    plain = to_gguf(api_reference.folder, tmp_path / "plain.gguf")
    path = rewrite_gguf(plain, tmp_path / "m.gguf", keys)
    options = {"temperature": 0, "max_tokens": 150, "ignore_eos": True}
    request = inference.GenerateRequest(token_ids={"ids": prompt}, options=options)
    with Server(plimsoll, path, *split_flags(stages), "--context", "512") as server:
        replies = inference_stub(server.await_ready()).Generate(request, metadata=METADATA)
        ids = prompt + [token.id for reply in replies for token in reply.tokens]
    logits = reference_logits(api_reference.folder, ids)
    for position in range(len(prompt), len(ids)):
        row, recent = logits[position - 1], ids[position - window : position]
        row[recent] = np.where(row[recent] > 0, row[recent] / penalty, row[recent] * penalty)
        row[suppressed] = -np.inf
        assert row[ids[position]] > row.max() - 0.05, position
    assert len(set(ids)) < len(ids) - 10  # Tokens did come back once they had left the window.


def test_ollamas_gemma3_by_its_name(plimsoll, tmp_path):
    scaling = {"rope_type": "linear", "factor": 8.0}
    shape = Shape("gemma3_text", layers=6, context=131072, window=16, tied=True, rope_base=1e6)
    shape = Shape(**vars(shape) | {"rope_scaling": scaling, "options": {"rms_norm_eps": 1e-6}})
    folder = make_model(tmp_path / "hf", shape)
    absent = ["attention.layer_norm_rms_epsilon", "rope.freq_base", "rope.dimension_count"]
    keys = {f"gemma3.{key}": None for key in [*absent, "rope.scaling.type", "rope.scaling.factor"]}
    keys |= {"tokenizer.chat_template": None, "gemma3.mm.tokens_per_image": 256}
    keys["tokenizer.ggml.add_bos_token"] = True
    plain = to_gguf(folder, tmp_path / "plain.gguf")
    blob = rewrite_gguf(plain, tmp_path / "blob", keys, vision=True).read_bytes()
    parameters = {"temperature": 0, "num_predict": 3, "num_ctx": 4096, "stop": ["<end_of_turn>"]}
    manifest = "registry.ollama.ai/library/gemma3/4b"
    add_model(tmp_path / "store", manifest, blob, params=parameters, system="Be brief.")

    ids = [i * 37 % 500 for i in range(100)]
    env = {"OLLAMA_MODELS": str(tmp_path / "store")}
    with Server(plimsoll, "gemma3:4b", *SMALL, env=env) as server:
        server.await_ready()
        scored = post(server, "completions", prompt=ids, echo=True, logprobs=0, max_tokens=0)
        chat = post(server, "chat/completions", messages=HELLO)
        text = "<start_of_turn>user\nBe brief.\n\nHello<end_of_turn>\n<start_of_turn>model\n"
        raw = post(server, "completions", prompt=text, temperature=0, max_tokens=3)
    expected = torch.tensor(reference_logits(folder, ids)).log_softmax(-1)[range(99), ids[1:]]
    got = scored["choices"][0]["logprobs"]["token_logprobs"][1:]
    np.testing.assert_allclose(got, expected, atol=0.02)
    assert chat["model"] == "gemma3:4b"
    assert chat["usage"]["total_tokens"] == raw["usage"]["total_tokens"]
    assert chat["choices"][0]["message"]["content"] == raw["choices"][0]["text"]
