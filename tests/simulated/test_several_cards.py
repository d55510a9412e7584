"""What simulated cards send each other, beside what arithmetic, and how they tune themselves."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.clients import METADATA, inference, inference_stub, status_of
from support.cluster import Server, run
from support.models import Shape, make_model, reference_logits, routing_margins, to_gguf
from support.recent_shapes import LARGE, RECENT, tiny, with_options
from support.simulated_host import watch_traffic

NARROW = Shape(layers=2, hidden=64, heads=2, kv_heads=2, ffn=64, vocab=260, context=2048)
# With so small a pool, a step of 16 tokens is halved.
HALVED = ["--stages", 2, "--context", 32]


def assert_answers_right(server, folder, length, *, scores_prompt=False):
    """The answer's second token reads what every token of the prompt left in the cache."""
    prompt = np.random.default_rng(27).integers(0, 256, 128)[:length].tolist()
    request = inference.GenerateRequest(
        token_ids={"ids": prompt},
        options={"max_tokens": 2, "temperature": 0, "ignore_eos": True, "top_logprobs": 5},
        prompt_logprobs=scores_prompt,
    )
    responses = list(inference_stub(server).Generate(request, metadata=METADATA))
    answer = [token for response in responses for token in response.tokens]
    scored = [token for response in responses for token in response.prompt_tokens][1:] + answer
    assert len(scored) == (length + 1 if scores_prompt else 2)
    tokens = prompt + [answer[0].id]
    expected = torch.log_softmax(torch.tensor(reference_logits(folder, tokens)), -1).numpy()
    assert routing_margins(folder, tokens)[-2:].min() > 0.02, "no choice of experts is a near tie"
    for row, token in zip(expected[-len(scored) :], scored, strict=True):
        likely = [token, *token.top_logprobs]
        # The logits' own deviation is 3.
        np.testing.assert_allclose(
            [t.logprob for t in likely], row[[t.id for t in likely]], atol=0.15
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("narrow"), NARROW, dtype="float16")


def test_tensor_parallel_sends_16_bits_beside_its_arithmetic(simulated, folder):
    host = simulated("2x3090")
    with Server(host.plimsoll, folder, *HALVED, env=host.env) as server:
        server.await_ready()
        traffic = watch_traffic(host)
        assert_answers_right(server, folder, 27)
        sums = [message for message in traffic() if message.kind == "sum" and message.card == 0]
        each_token = 2 * NARROW.layers + 1
        as_floats = 4 * NARROW.hidden * (27 + 1) * each_token
        assert sum(message.bytes for message in sums) == as_floats / 2
        assert len(sums) == 2 * each_token + each_token
        # Two kernels and a conversion at least run beside all but the first and the last.
        assert all(message.ran_beside >= 3 for message in sums[1 : 2 * each_token - 1])

        traffic = watch_traffic(host)
        assert_answers_right(server, folder, 9, scores_prompt=True)
        logits = [m.bytes for m in traffic() if m.kind == "send" and m.card == 1]
        assert [size / logits[-1] for size in logits] == [9, 1]


@pytest.mark.parametrize("name", ["gemma4-e", "gemma4-moe"])
def test_halves_carry_windows_layer_inputs_and_parallel_blocks(simulated, tmp_path, name):
    model = make_model(tmp_path, tiny(RECENT[name]), dtype="float16")
    host = simulated("2x3090")
    with Server(host.plimsoll, model, *HALVED, env=host.env) as server:
        server.await_ready()
        traffic = watch_traffic(host)
        assert_answers_right(server, model, 27)
        assert any(message.ran_beside for message in traffic())


def test_halves_carry_residual_streams_and_n_grams(simulated, tmp_path):
    shape = with_options(tiny(LARGE["flash-next"]), num_experts=2, indexer_budget=64)
    model = make_model(tmp_path, shape, dtype="float16")
    host = simulated("2x3090")
    with Server(host.plimsoll, model, *HALVED, env=host.env) as server:
        server.await_ready()
        traffic = watch_traffic(host)
        assert_answers_right(server, model, 27)
        assert any(message.ran_beside for message in traffic())


def test_halves_of_a_run_that_starts_from_a_snapshot_follow_each_other(simulated, tmp_path):
    model = make_model(tmp_path, tiny(RECENT["qwen3.5"]), dtype="float16")
    host = simulated("2x3090")
    with Server(host.plimsoll, model, "--stages", 2, "--context", 96, env=host.env) as server:
        assert_answers_right(server.await_ready(), model, 32)
        traffic = watch_traffic(host)
        assert_answers_right(server, model, 80)
        assert server.await_log(r"prompt_tokens=80 cached_tokens=(\d+)")[1] == "16"
        assert any(message.ran_beside for message in traffic())


def test_outliers_past_the_range_of_f16_survive(simulated, tmp_path):
    """As in Gemma, a block's result and then the residual stream hold values above 65,504."""
    shape = replace(NARROW, family="gemma3_text", window=7, options={"sliding_window_pattern": 2})
    model = make_model(tmp_path, shape, dtype="bfloat16")
    weights = load_file(model / "model.safetensors")
    weights["model.layers.0.mlp.down_proj.weight"] *= 1e6
    weights["model.layers.0.post_feedforward_layernorm.weight"][5] = 2e5
    # The later norms scale the outlier down, and the rest of the stream back up.
    for name in ("layers.1.input_layernorm", "layers.1.pre_feedforward_layernorm", "norm"):
        weights[f"model.{name}.weight"][:] = 3e3
        weights[f"model.{name}.weight"][5] = -1
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    host = simulated("3x3090")
    with Server(host.plimsoll, model, "--stages", "2,1", "--context", 32, env=host.env) as server:
        assert_answers_right(server.await_ready(), model, 12)


def test_chunks_cross_between_stages_while_both_compute(simulated, folder):
    host = simulated("2x3090")
    with Server(host.plimsoll, folder, "--stages", "1,1", "--context", 96, env=host.env) as server:
        server.await_ready()
        traffic = watch_traffic(host)
        # A step scores at most 64 tokens, so this prompt is two chunks.
        assert_answers_right(server, folder, 90, scores_prompt=True)
        for kind in ("send", "receive"):
            sizes = [message.bytes for message in traffic() if message.kind == kind]
            assert sum(sizes) == 2 * NARROW.hidden * (90 + 1) and len(sizes) > 2
        sent, received = ([m for m in traffic() if m.card == card] for card in (0, 1))
        assert sent[0].ran_beside >= 5 and received[1].ran_beside >= 5


@pytest.mark.parametrize("fault", ["lost-fork", "lost-join"])
def test_stand_ins_catch_a_missing_wait(simulated, folder, fault):
    host = simulated("2x3090", faults=[fault])
    run(host.plimsoll, "run", folder, "a", "--raw", "--max-tokens", 1, *HALVED, env=host.env)
    assert "while a transfer on another stream was using it" in host.refusals()[0]
    (host.folder / "refusals").unlink()


def test_card_tunes_itself_once_and_plans_then_use_its_rates(simulated, folder, tmp_path):
    model = to_gguf(folder, tmp_path / "model.gguf", "Q8_0")
    host = simulated()
    env = host.env | {"PLIMSOLL_NO_TUNE": ""}
    with Server(host.plimsoll, model, "--context", 16, env=env) as server:
        assert_answers_right(server.await_ready(), folder, 9)
        assert "tuned itself" in server.log and " warning " not in server.log
        assert list(status_of(server).workers[0].device.rates.products) == ["Q8_0"]
    assert "measured on it" in run(host.plimsoll, "plan", model, env=env).stdout
    assert "measured on it" not in run(host.plimsoll, "plan", model, env=host.env).stdout

    # What was remembered is used, and is checked first.
    (kept,) = host.folder.glob("cache/plimsoll/tuning/GPU-*-driver-580*")
    text, count = re.subn(r"(tiers 16,Q8_0:\S+) .*", r"\1 2 4 7", kept.read_text())
    kept.write_text(text)
    with Server(host.plimsoll, model, "--context", 16, env=env) as server:
        assert_answers_right(server.await_ready(), folder, 9)
        assert count == 1 and "tuned itself" not in server.log
        assert server.log.count("checked its kernels") == 1
