"""LoRA adapters, against PEFT and llama.cpp."""

import json
from dataclasses import replace

import pytest
from support.adapters import adapt
from support.clients import openai_client
from support.cluster import Process, Server, run, split_flags
from support.converter import adapter_to_gguf
from support.models import Shape, make_model, to_gguf
from support.ollama import add_model
from support.probing import (
    FLOAT_TOLERANCE,
    QUANTISED_TOLERANCE,
    assert_matches,
    error,
    llama_cpp_error,
)
from support.recent_shapes import RECENT, tiny

CPU = FLOAT_TOLERANCE["cpu"]
LLAMA = Shape(layers=2, biases=True)
SHAPES = {
    "llama": LLAMA,
    "phi3": Shape("phi3", layers=2),
    "qwen3.5": RECENT["qwen3.5"],
    "gemma4-e": RECENT["gemma4-e"],
}


@pytest.mark.parametrize("name", SHAPES)
def test_either_format_of_adapter_suits_either_format_of_model(probe, device, tmp_path, name):
    base, adapter, merged = adapt(tmp_path, SHAPES[name])
    base_gguf = to_gguf(base, tmp_path / "base.gguf")
    adapter_gguf = adapter_to_gguf(base, adapter, tmp_path / "adapter.gguf")
    pairs = [(base, adapter), (base_gguf, adapter), (base, adapter_gguf), (base_gguf, adapter_gguf)]
    for (model, lora), stages in zip(pairs, ["1", "3", "2,1", "2"], strict=True):
        probed = probe(f"{model} with {lora}", stages if device == "cpu" else "1", device)
        assert_matches(probed, merged, FLOAT_TOLERANCE[device])
        assert all(worker["held"] == worker["planned"] for worker in probed.workers)
    assert error(probe(base, "1", prompt=probed.tokens[:-1], new=1).logits, probed.logits) > 0.1


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (LLAMA, {"target_modules": ["q_proj", "v_proj"], "use_rslora": True, "r": 16}),
        (LLAMA, {"rank_pattern": {"up_proj": 1}, "alpha_pattern": {"1.mlp.down_proj": 30}}),
        (LLAMA, {"alpha_pattern": {r".*\.mlp\.up_proj": 30}}),
        (RECENT["qwen3-next"], {"target_modules": ["q_proj", "in_proj_qkvz", "in_proj_ba"]}),
        (RECENT["gemma4"], {"target_modules": ["k_proj"]}),
        (RECENT["gemma4-e"], {"target_modules": ["per_layer_input_gate", "per_layer_projection"]}),
    ],
)
def test_pefts_options_are_followed(probe, tmp_path, shape, options):
    base, adapter, merged = adapt(tmp_path, shape, **options)
    assert_matches(probe(f"{base} with {adapter}", "2"), merged, CPU)


def test_it_suits_merged_projections_and_quantised_weights(probe, tmp_path):
    base, adapter, merged = adapt(tmp_path, RECENT["qwen3.5"])
    path = to_gguf(base, tmp_path / "base.gguf", merged=True)
    assert_matches(probe(f"{path} with {adapter}", "3"), merged, CPU)
    quantised = probe(f"{base} with {adapter}", "2", quantize="q8_0")
    assert_matches(quantised, merged, 2 * QUANTISED_TOLERANCE)


@pytest.mark.parametrize("name", ["llama", "qwen3.5"])
def test_llama_cpp_reads_the_same_adapter(probe, llama_cpp, tmp_path, name):
    base, adapter, _ = adapt(tmp_path, SHAPES[name])
    adapter_gguf = adapter_to_gguf(base, adapter, tmp_path / "adapter.gguf")
    assert llama_cpp_error(probe, llama_cpp, to_gguf(base, tmp_path / "m.gguf"), adapter_gguf) < CPU


def test_cuda_kernels_apply_it_on_the_host(probe, tmp_path):
    base, adapter, merged = adapt(tmp_path, tiny(RECENT["qwen3.5"]))
    probed = probe(f"{base} with {adapter}", "1", "emulated", prompt=19, new=3)
    assert_matches(probed, merged, FLOAT_TOLERANCE["emulated"])


def test_workers_without_the_files_get_each_adapter_from_the_coordinator(plimsoll, tmp_path):
    def answer(server):
        complete = openai_client(server.await_ready()).completions.create
        return complete(model="m", prompt="once", max_tokens=12, temperature=0).choices[0].text

    answers = []
    for seed in range(2):  # Two adapters of one shape, and one cache.
        base, adapter, merged = adapt(tmp_path / str(seed), LLAMA, seed)
        with Server(plimsoll, merged, *split_flags("1")) as server:
            answers.append(answer(server))
        with Server(plimsoll, base, "--lora", adapter, *split_flags("2")) as server:
            assert answer(server) == answers[-1]
        with Server(plimsoll, base, "--lora", adapter, "--devices", "none") as server:
            adapter.rename(adapter.with_name("moved"))
            flags = ["--join", server.grpc, "--devices", "cpu", "--cache-dir", tmp_path / "cache"]
            with Process(plimsoll, "worker", *flags):
                assert answer(server) == answers[-1]
    assert answers[0] != answers[1]


def test_an_ollama_model_brings_its_own(plimsoll, tmp_path):
    base, adapter, merged = adapt(tmp_path, LLAMA)
    weights = to_gguf(base, tmp_path / "base.gguf").read_bytes()
    lora = adapter_to_gguf(base, adapter, tmp_path / "adapter.gguf").read_bytes()
    add_model(tmp_path / "store", "registry.ollama.ai/library/m/tuned", weights, adapter=lora)
    env = {"OLLAMA_MODELS": str(tmp_path / "store")}
    flags = ["once", "--raw", "--temperature", 0, "--max-tokens", 12, *split_flags("1")]
    texts = [run(plimsoll, "run", m, *flags, env=env).stdout for m in ("m:tuned", merged, base)]
    assert texts[0] == texts[1] != texts[2]
    assert "of its own" in run(plimsoll, "plan", "m:tuned", "--lora", adapter, env=env).stderr


def test_an_adapter_that_cannot_be_applied_in_full_is_refused(plimsoll, tmp_path):
    def refusal(model, lora):
        result = run(plimsoll, "plan", model, "--lora", lora, "--gpu", "3090")
        assert result.returncode == 2, result.stdout
        return result.stderr

    base, adapter, _ = adapt(tmp_path, LLAMA)
    planned = run(
        plimsoll, "plan", base, "--lora", adapter / "adapter_config.json", "--gpu", "3090"
    )
    assert "an adapter of rank 6" in planned.stdout
    assert "--lora" in run(plimsoll, "plan", adapter, "--gpu", "3090").stderr
    assert "adapter_config.json" in refusal(base, base)
    assert "no adapter" in refusal(base, to_gguf(base, tmp_path / "base.gguf"))
    assert "download it" in refusal(base, "hf:org/adapter")
    wider = make_model(tmp_path / "wider", replace(LLAMA, ffn=256))
    assert "settings need 256 x 6" in refusal(wider, adapter)
    assert "has no place" in refusal(
        make_model(tmp_path / "one", replace(LLAMA, layers=1)), adapter
    )
    other = make_model(tmp_path / "qwen", replace(LLAMA, family="qwen2"))
    assert "architecture" in refusal(other, adapter_to_gguf(base, adapter, tmp_path / "a.gguf"))
    _, of_head, _ = adapt(tmp_path / "head", LLAMA, target_modules=["lm_head", "q_proj"])
    assert "must be merged" in refusal(base, of_head)
    settings = json.loads((adapter / "adapter_config.json").read_text())
    for key, value in [
        ("use_dora", True),
        ("init_lora_weights", "pissa_niter_4"),
        ("alora_invocation_tokens", [1, 2]),
        ("alpha_pattern", {".*proj": 3}),
    ]:
        (adapter / "adapter_config.json").write_text(json.dumps(settings | {key: value}))
        assert key in refusal(base, adapter)
