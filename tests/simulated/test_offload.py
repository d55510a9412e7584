"""Experts in host RAM, on simulated cards, against the same cards with all the weights."""

import json
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.checkpoints import quantised
from support.clients import METADATA, inference, inference_stub, status_of
from support.cluster import Server, run
from support.fleet import admin_flags, administer
from support.models import Shape, make_model, routing_margins, to_gguf
from support.probing import ROUTING_TIE
from support.recent_shapes import LARGE, RECENT, tiny, with_options
from support.simulated_host import watch_traffic

SMALL = {"layers": 2, "hidden": 64, "heads": 2, "kv_heads": 2, "vocab": 260}
PROMPT = np.random.default_rng(5).integers(0, 256, 24).tolist()
DRAFTING = ["--context", 48, "--reserve", 0]
FLAGS = [*DRAFTING, "--speculate", "none"]
# One thread is so slow that this short a prompt is streamed.
SPILL = ["--spill", "--threads", 1]
# In log-probabilities, whose own deviation is 3. Floats differ by the card's 16-bit inputs, several
# cards exchange BF16, and the CPU rounds the inputs of quantised weights in its own places.
FLOATS, CARDS, QUANTISED = 0.04, 0.15, 0.3


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    shape = Shape("qwen3_moe", ffn=128, experts=12, active_experts=3, **SMALL)
    return make_model(tmp_path_factory.mktemp("mixture"), shape, dtype="float16")


def plan(host, model, *flags):
    return json.loads(run(host.plimsoll, "plan", model, "--json", *flags, env=host.env).stdout)


def too_small(host, model, stages, share, flags=FLAGS):
    """Flags that leave each card short of this share of its weights, with the least scratch."""
    flags = [*flags, "--stages", stages]
    card = plan(host, model, *flags, "--memory-limit", "1MiB")["devices"][-1]
    limit = card["total_bytes"] - int(share * card["weight_bytes"])
    return [*flags, *SPILL, "--memory-limit", f"{limit >> 10}KiB"]


def generate(server, prompt, count, prediction=()):
    """Every token after the first, with its alternatives."""
    request = inference.GenerateRequest(
        token_ids={"ids": prompt},
        options={"max_tokens": count, "temperature": 0, "ignore_eos": True, "top_logprobs": 8},
        prompt_logprobs=True,
    )
    if prediction:
        request.options.predicted_token_ids.ids.extend(prediction)
    skip = 1
    for response in inference_stub(server).Generate(request, metadata=METADATA):
        tokens = [*response.prompt_tokens, *response.tokens]
        yield from tokens[skip:]
        skip = 0 if tokens else skip


def assert_like_all_on_a_card(host, model, tokens, tolerance, folder=None):
    ids = [PROMPT[0], *(token.id for token in tokens)]
    with Server(host.plimsoll, model, *FLAGS, "--devices", "cuda:0", env=host.env) as server:
        expected = list(generate(server.await_ready(), ids, 1))[:-1]
        assert status_of(server).plan.offloaded_bytes == 0
    # Rounding may choose either of two experts that nearly tie.
    is_decided = routing_margins(folder or model, ids[:-1]) > ROUTING_TIE * tolerance / FLOATS
    assert is_decided.mean() > 0.7
    errors = []
    for ours, theirs, counts in zip(tokens, expected, is_decided, strict=True):
        known = {other.id: other.logprob for other in theirs.top_logprobs}
        errors += [t.logprob - known[t.id] for t in ours.top_logprobs[:3] if counts]
    print(f"largest error {np.abs(errors).max():.2e}")
    assert np.abs(errors).max() < tolerance


def assert_allocates_its_plan(server, traffic, can_pin=True):
    status = status_of(server)
    workers = {worker.device.id: worker for worker in status.workers}
    for card in status.plan.devices:
        arena_bytes = card.weight_bytes + card.kv_bytes + card.scratch_bytes
        assert workers[card.id].allocated_bytes == arena_bytes
        assert workers[card.id].allocated_host_bytes == card.offload.total_bytes > 0
        pins = [m.bytes for m in traffic if m.kind == "pin" and f"cuda:{m.card}" == card.id]
        assert pins[-1:] == ([card.offload.total_bytes] if can_pin else [])
        assert card.offload.most_cpu_tokens < len(PROMPT) <= status.plan.step_tokens
    assert status.plan.spilled_layers == 0 and not status.plan.unused_devices
    return status.plan


def pid_of(server, device):
    return next(worker.pid for worker in status_of(server).workers if worker.device.id == device)


def cut_off_and_return(server):
    """The CPU goes first and returns last, or it would serve so small a model by itself."""
    card, cpu = pid_of(server, "cuda:0"), pid_of(server, "cpu:spill")
    try:
        os.kill(cpu, signal.SIGSTOP)
        os.kill(card, signal.SIGSTOP)
        server.await_log("lost cuda:0")
        os.kill(card, signal.SIGCONT)
        server.await_log(r"(?s)lost cuda:0.*cuda:0 on [^\n]* joined from")
    finally:
        os.kill(card, signal.SIGCONT)
        os.kill(cpu, signal.SIGCONT)


def uploads(traffic):
    return [message for message in traffic() if message.kind == "upload"]


def test_prompts_stream_and_decoding_fills_a_cache_that_outlasts_a_loss(simulated, mixture):
    host = simulated()
    traffic = watch_traffic(host)
    flags = too_small(host, mixture, 1, 0.2)
    with Server(host.plimsoll, mixture, *flags, env=host.env) as server:
        (card,) = assert_allocates_its_plan(server.await_ready(), traffic()).devices
        missing_bytes = card.offload.weight_bytes - card.offload.cached_bytes
        assert card.offload.cached_bytes > 0 and missing_bytes > 0

        traffic = watch_traffic(host)
        list(generate(server, PROMPT, 1))
        streamed = uploads(traffic)
        assert missing_bytes / 2 < sum(message.bytes for message in streamed) <= missing_bytes
        assert sum(message.ran_beside >= 3 for message in streamed) >= len(streamed) / 4

        # No prompt is streamed here, so these are admissions.
        traffic = watch_traffic(host)
        list(generate(server, PROMPT[:2], 20))
        assert uploads(traffic)
        # A decode step's graph is cut at each of the two layers.
        assert sum(message.kind == "segment" for message in traffic()) >= 3 * 19

        # The host falls silent in mid-answer, and comes back to the same plan.
        traffic = watch_traffic(host)
        stream = generate(server, PROMPT, 12)
        tokens = [next(stream) for _ in PROMPT]
        cut_off_and_return(server)
        tokens += stream
        assert len(tokens) == len(PROMPT) + 11 and "keeping its shard" in server.log
        assert not any(message.kind == "pin" for message in traffic())
    assert_like_all_on_a_card(host, mixture, tokens, FLOATS)


@pytest.mark.parametrize("stages", ["2", "1,1"])
def test_splits_offload_and_survive_a_lost_worker(simulated, mixture, stages):
    # A group's link must take all that was planned for it, or these few weights would fit.
    host = simulated("2x3090", faults=["eight-channels"] if stages == "2" else [])
    traffic = watch_traffic(host)
    flags = too_small(host, mixture, stages, 0.1)
    with Server(host.plimsoll, mixture, *flags, env=host.env) as server:
        assert len(assert_allocates_its_plan(server.await_ready(), traffic()).devices) == 2
        traffic = watch_traffic(host)
        victim = pid_of(server, "cuda:0")
        stream = generate(server, PROMPT, 12)
        tokens = [next(stream) for _ in range(len(PROMPT) + 2)]
        # The next plan may not offload: what new links cost varies by more than these weights.
        os.kill(victim, signal.SIGKILL)
        tokens += stream
        server.await_log(r"(?s)lost cuda:0.*serving with a context")
        assert len(tokens) == len(PROMPT) + 11 and "stuck" not in server.log
        assert {message.card for message in uploads(traffic)} == {0, 1}
    assert_like_all_on_a_card(host, mixture, tokens, CARDS)


def test_quantised_experts_with_biases_offload_and_check_drafts(simulated, tmp_path):
    folder = make_model(tmp_path / "model", wide(tiny(RECENT["gpt-oss"])))
    transpose_stacks(folder)  # Packed stacks are [expert, out, in], and others [expert, in, out].
    model, values = quantised(folder, "mxfp4")
    transpose_stacks(values)
    host = simulated()
    traffic = watch_traffic(host)
    flags = too_small(host, model, 1, 0.05, DRAFTING)
    with Server(host.plimsoll, model, *flags, env=host.env) as server:
        assert_allocates_its_plan(server.await_ready(), traffic())
        traffic = watch_traffic(host)
        answer = [token.id for token in generate(server, PROMPT, 6)][-6:]
        assert uploads(traffic)
        tokens = list(generate(server, PROMPT, 6, prediction=answer))
        assert status_of(server).activity.accepted_tokens > 0
    assert_like_all_on_a_card(host, model, tokens, FLOATS, values)


@pytest.mark.parametrize(
    ("name", "can_pin"),
    [("gemma4-moe", False), ("dense", True), ("deepseek-v3", True), ("flash-next", True)],
)
def test_each_kind_of_layer_offloads(simulated, tmp_path, name, can_pin):
    shape = Shape(ffn=1056, **SMALL) if name == "dense" else wide(tiny((RECENT | LARGE)[name]))
    model = folder = make_model(tmp_path / "model", shape, dtype="float16")
    if name == "dense":
        model = to_gguf(folder, tmp_path / "model.gguf", "Q8_0")
    host = simulated(faults=[] if can_pin else ["no-pinning"])
    traffic = watch_traffic(host)
    flags = too_small(host, model, 1, 0.05)
    with Server(host.plimsoll, model, *flags, env=host.env) as server:
        assert_allocates_its_plan(server.await_ready(), traffic(), can_pin)
        assert server.log.count("it stays pageable") == (0 if can_pin else 1)
        traffic = watch_traffic(host)
        tokens = list(generate(server, PROMPT, 6))
        assert uploads(traffic)
    tolerance = QUANTISED if name == "dense" else FLOATS
    assert_like_all_on_a_card(host, model, tokens, tolerance, folder)


def transpose_stacks(folder):
    path = folder / "model.safetensors"
    stored = load_file(path)
    stored |= {name: w.transpose(0, 2, 1).copy() for name, w in stored.items() if w.ndim == 3}
    save_file(stored, path, metadata={"format": "pt"})


def wide(shape):
    """With experts that outweigh the buffers through which they stream."""
    if shape.family == "gemma4_text":
        return with_options(shape, moe_intermediate_size=192)
    return replace(shape, ffn=192, experts=8)


def test_a_model_that_is_loaded_later_keeps_the_ram_that_it_borrows(simulated, mixture, tmp_path):
    host = simulated()
    flags = [*too_small(host, mixture, 1, 0.2), "--name", "first", *admin_flags(tmp_path)]
    load = ["load", mixture, "--name", "second", *FLAGS, "--stages", 1, "--spill"]
    with Server(host.plimsoll, mixture, *flags, env=host.env) as server:
        server.await_ready()
        for command in (["unload", "first"], load):
            result = administer(host.plimsoll, server, *command)
            assert result.returncode == 0, result.stderr
        assert len(list(generate(server, PROMPT[:2], 2))) == 3
        status = status_of(server)
        assert status.plan.offloaded_bytes > 0
        models = {worker.device.id: worker.model for worker in status.workers}
        assert models == {"cuda:0": "second", "cpu:spill": "second"}


def test_a_card_that_damages_weights_from_host_ram_says_so(simulated, mixture):
    host = simulated(faults=["wrong:repack"])
    flags = too_small(host, mixture, 1, 0.2)
    with Server(host.plimsoll, mixture, *flags, env=host.env) as server:
        server.await_log("arrive on the card damaged")
        assert "serving with a context" not in server.log
