"""Real processes give one answer, however the model is split and whatever else they are doing."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from support.clients import METADATA, inference, inference_stub
from support.cluster import Process, Server, run, split_flags
from support.models import reference_logits, to_gguf

PROMPT = list(range(40, 190))
QUESTION = "What is the capital of France?"


def generate(server, ids=PROMPT, *, prompt_logprobs=False, **options):
    request = inference.GenerateRequest(
        token_ids={"ids": ids},
        options={"max_tokens": 24, "temperature": 0, "ignore_eos": True} | options,
        prompt_logprobs=prompt_logprobs,
    )
    return list(inference_stub(server).Generate(request, metadata=METADATA))


def ids_of(responses, choice=0):
    return [token.id for r in responses if r.choice == choice for token in r.tokens]


def greedy_reference(folder, ids, count, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    output = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False, **options)
    return output[0, len(ids) :].tolist()


@pytest.mark.parametrize("stages", ["1", "1,1", "2", "3", "2,1", "1,3"])
def test_every_split_agrees_with_transformers(plimsoll, tiny, device, stages):
    with Server(plimsoll, tiny, *split_flags(stages, device)) as server:
        responses = generate(server.await_ready(), prompt_logprobs=True, top_logprobs=5)
    answer = ids_of(responses)
    assert answer == greedy_reference(tiny, PROMPT, 24)

    expected = torch.log_softmax(torch.tensor(reference_logits(tiny, PROMPT + answer)), -1).numpy()
    scored = [token for r in responses for token in (*r.prompt_tokens, *r.tokens)]
    assert [token.id for token in scored] == PROMPT + answer
    for row, token in zip(expected, scored[1:], strict=False):
        reported = [token, *token.top_logprobs]
        assert len(reported) == 6
        np.testing.assert_allclose(
            [t.logprob for t in reported],
            row[[t.id for t in reported]],
            atol=0.03 if device == "cpu" else 0.1,
        )


def test_repetition_penalty_agrees_with_transformers(plimsoll, tiny, device):
    with Server(plimsoll, tiny, *split_flags("2", device)) as server:
        answer = ids_of(generate(server.await_ready(), max_tokens=80, repetition_penalty=1.5))
    assert answer == greedy_reference(tiny, PROMPT, 80, repetition_penalty=1.5)
    assert answer != greedy_reference(tiny, PROMPT, 80)


@pytest.mark.parametrize("stages", ["1", "2,1"])
def test_batching_preemption_and_prefix_hits_change_no_text(plimsoll, tiny_gguf, stages):
    styles = [
        {},
        {"temperature": 1.0, "seed": 7},
        {"temperature": 0.8, "seed": 8, "top_k": 40, "top_p": 0.9, "min_p": 0.01},
        {"temperature": 1.0, "seed": 9, "frequency_penalty": 1.0, "repetition_penalty": 1.2},
    ]
    requests = [(PROMPT[: 20 + i] + [i], style) for i, style in enumerate(styles * 3)]

    def answer(server, request):
        responses = generate(server, request[0], max_tokens=150, **request[1])
        return ids_of(responses), responses[-1].usage.cached_tokens

    # Long drafts could finish one request before the next has come.
    flags = [*split_flags(stages), "--context", 256, "--draft-tokens", 1]
    with Server(plimsoll, tiny_gguf, *flags) as server:
        server.await_ready()
        alone = []
        for request in requests:
            generate(server, [300] * 255, max_tokens=1)  # Fills the pool, evicting every prefix.
            alone.append(answer(server, request))
        assert not any(cached for _, cached in alone)
        with ThreadPoolExecutor(len(requests)) as pool:
            together = list(pool.map(lambda request: answer(server, request), requests))
        assert server.status()["activity"]["preemptions"] > 0
    assert any(cached for _, cached in together)
    assert [ids for ids, _ in together] == [ids for ids, _ in alone]
    assert len({tuple(ids) for ids, _ in alone}) == len(requests)


def test_choices_differ_and_repeat_with_their_seed(plimsoll, tiny_gguf, device):
    with Server(plimsoll, tiny_gguf, *split_flags("1", device)) as server:
        first, again = (
            generate(server.await_ready(), temperature=1, seed=3, n=2) for _ in range(2)
        )
    assert ids_of(first, 0) != ids_of(first, 1)
    if device == "cpu":
        assert [ids_of(first, i) for i in range(2)] == [ids_of(again, i) for i in range(2)]


def test_a_real_model_from_the_hub_says_paris(plimsoll, smollm, device):
    model = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    result = run(plimsoll, "run", model, QUESTION, *split_flags("2,1", device), "--temperature", 0)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("The capital of France is Paris.")


@pytest.fixture(scope="module")
def smollm_f16(smollm, tmp_path_factory):
    return to_gguf(smollm, tmp_path_factory.mktemp("smollm") / "f16.gguf", "F16")


def peer_greedy(address, prompt):
    """llama-server's ids for the prompt, and for its greedy continuation."""

    def post(path, body):
        connection = http.client.HTTPConnection(address)
        connection.request("POST", path, json.dumps(body))
        return json.load(connection.getresponse())["tokens"]

    ids = post("/tokenize", {"content": prompt})
    greedy = {"n_predict": 32, "temperature": 0, "return_tokens": True, "cache_prompt": False}
    return ids, post("/completion", {"prompt": ids, **greedy})


# Both engines round activations to 8 bits, each in its own way, so a near tie can go either way:
# llama.cpp's own text for the third prompt changes with its flash-attention setting. So each of its
# tokens is checked in turn, given those before it.
PEER_PROMPTS = ["The capital of France is", "1, 2, 3, 4,", "def fibonacci(n):", "Once upon a time"]
NEAR_TIE_NATS = 0.25


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q8_0"])
def test_greedy_text_agrees_with_llama_cpp(plimsoll, llama_cpp, smollm_f16, device, tmp_path, mix):
    path = tmp_path / "model.gguf"
    assert run(llama_cpp / "llama-quantize", smollm_f16, path, mix).returncode == 0
    peer_flags = ["-m", path, "-c", 256, "-t", 1, "--host", "127.0.0.1", "--port", 0, "--no-warmup"]
    with Process(llama_cpp / "llama-server", *peer_flags) as peer:
        address = peer.await_log(r"server is listening on http://(\S+)\n")[1]
        continuations = [peer_greedy(address, prompt) for prompt in PEER_PROMPTS]

    gaps = []
    with Server(plimsoll, path, "--context", 256, *split_flags("1", device)) as server:
        server.await_ready()
        for prompt, theirs in continuations:
            options = {"prompt_logprobs": True, "top_logprobs": 1, "max_tokens": 0}
            responses = generate(server, prompt + theirs, **options)
            scored = [token for r in responses for token in r.prompt_tokens][len(prompt) :]
            gaps += [token.top_logprobs[0].logprob - token.logprob for token in scored]
        prompt, theirs = continuations[0]
        assert ids_of(generate(server, prompt, max_tokens=8)) == theirs[:8]
    print(f"{gaps.count(0)} of {len(gaps)} tokens agree; the widest gap is {max(gaps):.3f} nats")
    assert max(gaps) < NEAR_TIE_NATS and gaps.count(0) >= 0.9 * len(gaps) > 80
