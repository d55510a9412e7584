"""Speculation changes no token and no log-probability, and shows what it does."""

import json
import os
import random
import re
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest
from support.clients import (
    METADATA,
    activity,
    await_idle,
    http_request,
    inference,
    inference_stub,
    openai_client,
    status_of,
)
from support.cluster import Server, run, split_flags
from support.models import Shape, make_model
from support.prediction_layer import PredictingModel
from support.recent_shapes import LARGE, RECENT

SHAPES = RECENT | LARGE | {"llama": Shape(), "mixtral": Shape("mixtral", window=24)}
# Few likely tokens, so that n-grams recur and even a random drafter is often right.
NARROW = {token: 12.0 for token in (64, 65, 66)}
OPTIONS = [
    {"temperature": 0},
    {"temperature": 0, "logit_bias": NARROW},
    {"temperature": 8, "top_logprobs": 2, "n": 2},
    {"temperature": 4, "top_k": 40, "top_p": 0.9, "top_logprobs": 0, "logit_bias": NARROW},
    {"temperature": 4, "repetition_penalty": 1.3, "frequency_penalty": 0.4, "logit_bias": NARROW},
    {"temperature": 0, "presence_penalty": 1.5, "frequency_penalty": 1, "repeat_last_n": 5},
    {"temperature": 6, "repetition_penalty": 2, "repeat_last_n": 9, "logit_bias": NARROW},
    {"temperature": 8, "regex": r"([a-c]{2}\d){12}", "ignore_eos": False},
    {"temperature": 8, "stop": ["q"], "min_tokens": 9, "stop_token_ids": [70], "ignore_eos": False},
]


def random_requests(seed):
    chance = random.Random(seed)
    opening = chance.choices(range(256), k=40)  # For the prefix cache.
    for options in OPTIONS:
        prompt = opening[: chance.randrange(40)] + chance.choices(
            range(256), k=chance.randint(1, 60)
        )
        usual = {"max_tokens": chance.randint(30, 70), "ignore_eos": True, "seed": seed}
        yield inference.GenerateRequest(
            token_ids={"ids": prompt},
            options=usual | options,
            prompt_logprobs=chance.random() < 0.2,
        )


def answer(server, request):
    """All that each choice is told, and the usage."""
    choices = {}
    for response in inference_stub(server).Generate(request, metadata=METADATA):
        choice = choices.setdefault(response.choice, {"tokens": [], "text": ""})
        choice["tokens"] += response.tokens
        choice["text"] += response.text
        choice["finish"] = response.finish_reason
    return choices, response.usage


def predict_with_mistakes(request, choices, chance):
    ids = [token.id for token in choices[0]["tokens"]]
    wrong = [chance.randrange(256) if chance.random() < 0.1 else token for token in ids]
    request.options.predicted_token_ids.ids[:] = wrong


@pytest.mark.parametrize(
    ("family", "stages", "method", "length"),
    [
        ("llama", "1", "auto", None),
        ("llama", "2,1", "draft", 4),
        ("mixtral", "1", "draft", 3),
        ("gemma4-e", "1,1", "ngram", 20),
        ("gpt-oss", "2", "draft", 3),
        ("qwen3.5", "1", "mtp", 3),
        ("qwen3.5", "1,1,1", "ngram", 5),
        ("qwen3.5-moe", "1,2", "mtp", 2),
        ("flash-next", "1,1", "ngram", 5),
        ("deepseek-v3", "1", "ngram", 5),
    ],
)
def test_answers_equal_those_without(plimsoll, tmp_path, family, stages, method, length):
    seed = zlib.crc32(f"{family} {stages} {method}".encode())
    shape = SHAPES[family]
    flags = ["--speculate", method, *(["--draft-tokens", length] if length else [])]
    if method == "mtp":
        model = PredictingModel(tmp_path, shape).folder
    else:
        model = make_model(tmp_path / "model", shape)
    if method == "draft":
        flags += ["--draft", make_model(tmp_path / "draft", Shape(layers=1, hidden=48), seed=1)]
    # Together the requests need more pages than there are.
    usual = [*split_flags(stages), "--context", 192, "--concurrency", 2]
    requests = list(random_requests(seed))
    with (
        Server(plimsoll, model, *usual, "--speculate", "none") as plain,
        Server(plimsoll, model, *usual, *flags) as server,
        ThreadPoolExecutor(len(requests)) as pool,
    ):
        expected = [answer(plain.await_ready(), request)[0] for request in requests]
        assert activity(plain).drafted_tokens == 0
        chance = random.Random(seed)
        for request, choices in zip(requests, expected, strict=True):
            predict_with_mistakes(request, choices, chance)
        server.await_ready()
        for how in (map, pool.map):
            answers = list(how(lambda request: answer(server, request), requests))
            assert [choices for choices, _ in answers] == expected
            usages = [usage for _, usage in answers]
            print([(usage.accepted_tokens, usage.drafted_tokens) for usage in usages])
            if how is map:
                assert sum(0 < usage.accepted_tokens < usage.drafted_tokens for usage in usages) > 4
        await_idle(server)


@pytest.mark.parametrize("family", ["llama", "gemma4-e"])
def test_a_model_is_always_right_about_itself_through_a_lost_worker(plimsoll, tmp_path, family):
    """Any fault in the draft model's cache, positions or noise would make it miss."""
    model = make_model(tmp_path / "model", replace(SHAPES[family], context=4096))
    flags = [*split_flags("1,1"), "--speculate", "draft", "--draft", model, "--draft-tokens", 3]
    options = {"max_tokens": 40, "temperature": 1, "seed": 3, "ignore_eos": True}
    request = inference.GenerateRequest(token_ids={"ids": range(200)}, options=options)
    with Server(plimsoll, model, *flags) as server:
        first, usage = answer(server.await_ready(), request)
        assert usage.accepted_tokens == usage.drafted_tokens > 20
        victim = next(worker.pid for worker in status_of(server).workers if worker.stage == 1)
        request.options.max_tokens = 600
        ids = []
        for response in inference_stub(server).Generate(request, metadata=METADATA):
            if not ids:
                os.kill(victim, signal.SIGKILL)
            ids += [token.id for token in response.tokens]
        assert ids[:40] == [token.id for token in first[0]["tokens"]]
        assert response.usage.cached_tokens > 150
        assert response.usage.accepted_tokens == response.usage.drafted_tokens > 400


def test_openais_prediction_is_used_and_counted(plimsoll, tiny_gguf):
    digits = {str(token): 100 for token in range(15, 25)}  # They never merge.
    request = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 80}
    request |= {"seed": 1, "temperature": 9, "logit_bias": digits}
    with Server(plimsoll, tiny_gguf, "--devices", "cpu") as server:
        create = openai_client(server.await_ready()).chat.completions.create
        first = create(**request)
        text = first.choices[0].message.content
        parts = [{"type": "text", "text": part} for part in (text[:30], "x", text[31:])]
        second = create(**request, prediction={"type": "content", "content": parts})
        assert second.choices[0].message.content == text
        details = [reply.usage.completion_tokens_details for reply in (first, second)]
        assert details[1].accepted_prediction_tokens > 50
        accepted = sum(one.accepted_prediction_tokens for one in details)
        drafted = accepted + sum(one.rejected_prediction_tokens for one in details)
        metrics = http_request(server, "/metrics").read().decode()
        for name, count in (("accepted", accepted), ("drafted", drafted)):
            assert re.search(rf"\nplimsoll_{name}_tokens_total\{{model=.*\}} {count}\n", metrics)
        status = run(plimsoll, "status", "--coordinator", server.grpc).stdout
        assert f"{accepted} accepted of {drafted} drafted" in status

        long = create(**request, prediction={"type": "content", "content": "x" + "é" * 200_000})
        assert long.choices[0].message.content == text
        for wrong in ("text", {"type": "other"}, {"type": "content", "content": [{"text": 1}]}):
            with pytest.raises(openai.BadRequestError, match="prediction"):
                create(**request, prediction=wrong)


def test_the_plan_finds_and_charges_a_drafter_or_says_why_not(plimsoll, tmp_path):
    predicting = PredictingModel(tmp_path, RECENT["qwen3.5"])
    model = predicting.gguf("qwen-F32.gguf")

    def plan(*flags, source=model):
        return run(plimsoll, "plan", source, "--gpu", "3090", "--context", 512, *flags)

    def refusal(*flags):
        result = plan(*flags)
        assert result.returncode == 2
        return result.stderr

    assert "by ngram, if 95% of guesses are right" in plan().stdout
    assert "needs a prediction layer" in refusal("--speculate", "mtp")
    assert "needs --draft MODEL" in refusal("--speculate", "draft")
    assert "recurrent layers" in refusal("--draft", model)
    assert "name a smaller model" in refusal(
        "--draft", make_model(tmp_path / "a", Shape(hidden=192))
    )
    assert "same family" in refusal("--draft", make_model(tmp_path / "b", Shape(vocab=300)))

    beside = predicting.layer_gguf("mtp-qwen-Q8_0.gguf", with_model=False)
    plain, drafting = (json.loads(plan("--json", "--speculate", m).stdout) for m in ("none", "mtp"))
    added = int(drafting["devices"][0]["total_bytes"]) - int(plain["devices"][0]["total_bytes"])
    assert added >= int(drafting["speculation"]["drafter_bytes"]) > 0
    assert "by mtp, if 70%" in plan("--speculate", "mtp", source=predicting.folder).stdout
    beside.write_bytes(b"damaged")
    assert "The drafter is left out" in " ".join(plan().stdout.split())


def test_bench_answers_a_file_and_counts_drafts(plimsoll, tiny_gguf, tmp_path):
    (tmp_path / "prompt").write_text("0123456789" * 5)
    flags = ["--prompt-file", tmp_path / "prompt", "--max-tokens", 20, "--repeat", 1, "--json"]
    flags += ["--devices", "cpu", "--speculate", "draft", "--draft", tiny_gguf, "--draft-tokens", 2]
    result = run(plimsoll, "bench", tiny_gguf, *flags)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["prompt_tokens"] > 50 and report["speculation"] == "draft"
    assert report["generated_tokens"] > report["accepted_tokens"] == report["drafted_tokens"] > 0
