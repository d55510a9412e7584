"""Whole rows of logits, under every split, against `transformers` and against each other."""

import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.checkpoints import quantised
from support.cluster import run
from support.gptq import Packing, dequantised, to_gptq
from support.models import (
    LINEAR_SCALING,
    LLAMA3_SCALING,
    YARN_SCALING,
    Shape,
    longrope_scaling,
    make_model,
    to_gguf,
)
from support.probing import (
    FLOAT_TOLERANCE,
    QUANTISED_TOLERANCE,
    assert_matches,
    error,
    llama_cpp_error,
)
from support.random_blocks import CODEBOOK_TYPES, with_random_blocks

SPLITS = ["1", "1,1", "2", "3", "2,1", "1,3"]
# Two KV heads, an odd vocabulary, and a feed-forward width of 7 x 32.
AWKWARD = Shape(layers=3, hidden=160, heads=10, kv_heads=2, ffn=224, vocab=515)

# A probe's 162 tokens pass every window here, and the original context of every RoPE scaling.
PHI3 = Shape(family="phi3", layers=2, hidden=192, window=37)
PHI4_MINI = replace(
    PHI3,
    window=None,
    tied=True,
    rope_scaling=longrope_scaling(12) | {"partial_rotary_factor": 0.75},
)
GEMMA3 = Shape(
    family="gemma3_text", layers=7, window=24, tied=True, rope_base=1e6, rope_scaling=LINEAR_SCALING
)
FAMILIES = {
    "mistral": Shape(family="mistral", layers=2, window=40),
    "qwen3": Shape(family="qwen3", layers=2, rope_base=1e6, tied=True),
    "qwen3-yarn": Shape(family="qwen3", layers=2, rope_scaling=YARN_SCALING),
    "phi3": PHI3,
    "phi4-mini": PHI4_MINI,
    "gemma3": GEMMA3,
    "mixtral": Shape(family="mixtral", layers=2, ffn=96),
    "qwen3-moe": Shape(family="qwen3_moe", layers=2, ffn=96, experts=12, active_experts=3),
}
# What only a config.json can say.
FOLDER_OPTIONS = {
    "gemma3-multimodal": replace(
        GEMMA3, layers=3, multimodal=True, options={"query_pre_attn_scalar": 20}
    ),
    "mistral-multimodal": replace(FAMILIES["mistral"], multimodal=True),
    "ministral": replace(
        FAMILIES["mistral"],
        family="ministral",
        options={"layer_types": ["full_attention", "sliding_attention"]},
    ),
    "qwen2-window": Shape(family="qwen2", layers=2, window=33, options={"max_window_layers": 1}),
    "qwen3-moe-dense-layer": replace(
        FAMILIES["qwen3-moe"], options={"mlp_only_layers": [1], "norm_topk_prob": False}
    ),
}


def splits_on(device):
    """NCCL cannot put two ranks of one process on one card; test_splits.py covers GPU splits."""
    return SPLITS if device == "cpu" else ["1"]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("awkward"), AWKWARD)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        (Shape(), "float32"),
        (Shape(kv_heads=6, rope_scaling=LINEAR_SCALING, biases=True), "float16"),
        (Shape(rope_scaling=LLAMA3_SCALING, rope_base=5e5, tied=True), "bfloat16"),
        (Shape(family="qwen2", heads=7, kv_heads=1, head_dim=24, rope_base=1e6), "bfloat16"),
        (Shape(family="qwen2", tied=True), "float32"),
        *[(shape, "bfloat16") for shape in FAMILIES.values()],
    ],
    ids=["llama", "llama-linear-biases", "llama3-tied", "qwen2", "qwen2-tied", *FAMILIES],
)
def test_families_match_transformers_from_both_formats(probe, device, tmp_path, shape, dtype):
    folder = make_model(tmp_path / "hf", shape, dtype=dtype, max_shard_size="300KB")
    for model in (folder, to_gguf(folder, tmp_path / "model.gguf", parts=3)):
        for stages in ["1", "2,2" if model == folder else "3,1"] if device == "cpu" else ["1"]:
            assert_matches(probe(model, stages, device), folder, FLOAT_TOLERANCE[device])


@pytest.mark.parametrize("name", FOLDER_OPTIONS)
def test_options_of_a_folder_match_transformers(probe, device, tmp_path, name):
    folder = make_model(tmp_path / "hf", FOLDER_OPTIONS[name])
    assert_matches(probe(folder, splits_on(device)[-1], device), folder, FLOAT_TOLERANCE[device])


@pytest.mark.parametrize("stages", ["4", "5"])
def test_a_stage_wider_than_an_experts_columns_deals_whole_experts(probe, tmp_path, stages):
    folder = make_model(tmp_path / "hf", FAMILIES["qwen3-moe"])  # Three blocks of 32 columns.
    assert_matches(probe(folder, stages), folder, FLOAT_TOLERANCE["cpu"])


def test_a_rank_may_hold_none_of_a_narrow_block(probe, tmp_path):
    options = {"mlp_only_layers": [1], "intermediate_size": 64}
    folder = make_model(tmp_path / "hf", replace(FAMILIES["qwen3-moe"], options=options))
    for stages in ["3", "5"]:
        assert_matches(probe(folder, stages), folder, FLOAT_TOLERANCE["cpu"])


def test_longrope_takes_its_short_factors_for_a_short_context(probe, device, tmp_path):
    folder = make_model(tmp_path / "hf", PHI4_MINI)
    for model in (folder, to_gguf(folder, tmp_path / "model.gguf")):
        assert_matches(probe(model, "1", device, prompt=52), folder, FLOAT_TOLERANCE[device])


def test_a_window_holds_while_its_pages_are_used_again(probe, device, tmp_path):
    shape = replace(GEMMA3, layers=2, context=2048, options={"sliding_window_pattern": 2})
    folder = make_model(tmp_path / "hf", shape)
    probed = probe(folder, splits_on(device)[-1], device, prompt=1400, new=50)
    assert_matches(probed, folder, FLOAT_TOLERANCE[device])


# A GGUF of Gemma 3 does not state its query scale, and that of the model with 62 layers differs.
GEMMA3_27B = replace(
    GEMMA3, layers=62, hidden=64, heads=4, ffn=64, options={"query_pre_attn_scalar": 16}
)
GGUF_SHAPES = FAMILIES | {
    "gemma3-27b": GEMMA3_27B,
    "mistral3": FOLDER_OPTIONS["mistral-multimodal"],
}


@pytest.mark.parametrize("name", GGUF_SHAPES)
def test_llama_cpp_reads_the_same_model_from_a_gguf(probe, llama_cpp, tmp_path, name):
    """So the conventions that the converter and the reader share are those of real files."""
    shape = GGUF_SHAPES[name]
    if shape.family != "gemma3_text":
        shape = replace(shape, window=None)  # llama.cpp ignores theirs.
    path = to_gguf(make_model(tmp_path / "hf", shape), tmp_path / "model.gguf")
    assert llama_cpp_error(probe, llama_cpp, path) < FLOAT_TOLERANCE["cpu"]


def test_a_real_model_matches_transformers(probe, device, smollm):
    assert_matches(probe(smollm, "1", device, prompt=40, new=4), smollm, FLOAT_TOLERANCE[device])


@pytest.mark.parametrize("stages", SPLITS[1:] + ["7", "1,1,1"])
def test_split_does_not_change_the_answer(probe, awkward, stages):
    whole, split = probe(awkward, "1"), probe(awkward, stages)
    assert split.tokens == whole.tokens
    print(f"error {error(split.logits, whole.logits):.2e}")
    assert error(split.logits, whole.logits) < 5e-4
    if set(stages.split(",")) == {"1"}:
        assert np.array_equal(split.logits, whole.logits)


def dequantised_copy(folder, path, target):
    """The model of `folder` with the values that the `gguf` package reads from a qwen2 GGUF."""
    shutil.copytree(folder, target)
    stored = {
        t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors
    }
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, 8)
    weights = {
        name: np.array(stored[names.get_name(name, try_suffixes=(".weight", ".bias"))])
        for name in load_file(folder / "model.safetensors")
    }
    save_file(weights, target / "model.safetensors", metadata={"format": "pt"})
    return target


@pytest.mark.parametrize("tensor_type", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"])
def test_quantised_weights_match_transformers(probe, device, tmp_path, tensor_type):
    # A head of 24 values puts every cut inside a block of the output projection.
    folder = make_model(tmp_path / "hf", Shape(family="qwen2", layers=2, heads=12, head_dim=24))
    path = to_gguf(folder, tmp_path / "model.gguf", tensor_type)
    reference = dequantised_copy(folder, path, tmp_path / "reference")
    for stages in splits_on(device):
        assert_matches(probe(path, stages, device), reference, QUANTISED_TOLERANCE)


MIXES = {
    "Q4_K_M": "Q4_K",
    "Q5_K_M": "Q5_K",
    "Q2_K": "Q2_K",
    "Q3_K_M": "Q3_K",
    "IQ4_NL": "IQ4_NL",
    "IQ4_XS": "IQ4_XS",
}


@pytest.mark.parametrize("mix", MIXES)
def test_llama_cpp_mixes_match_transformers(probe, device, llama_cpp, tmp_path, mix):
    shape = Shape(family="qwen2", layers=2, hidden=256, heads=8, head_dim=64, ffn=1280)
    folder = make_model(tmp_path / "hf", shape)
    path = tmp_path / "mix.gguf"
    made = run(llama_cpp / "llama-quantize", to_gguf(folder, tmp_path / "f32.gguf"), path, mix)
    assert made.returncode == 0, made.stderr
    assert MIXES[mix] in {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    reference = dequantised_copy(folder, path, tmp_path / "reference")
    for stages in splits_on(device):
        assert_matches(probe(path, stages, device), reference, QUANTISED_TOLERANCE)


# Wide enough for two ranks to share blocks of 256. With every expert chosen, rounding cannot change
# the choice.
BLOCKS_DENSE = Shape(family="qwen3", layers=2, hidden=256, heads=8, head_dim=64, ffn=512)
BLOCKS_MIXTURE = replace(BLOCKS_DENSE, family="qwen3_moe", experts=2)
RANDOM_BLOCKS = {
    "dense": (BLOCKS_DENSE, [*CODEBOOK_TYPES, "MXFP4", "NVFP4"]),
    "mixture": (BLOCKS_MIXTURE, [*reversed(CODEBOOK_TYPES), "MXFP4"]),
    "nvfp4-mixture": (BLOCKS_MIXTURE, ["NVFP4"]),
}


@pytest.mark.parametrize("name", RANDOM_BLOCKS)
def test_codebook_and_fp4_types_match_their_values(probe, device, tmp_path, name):
    shape, types = RANDOM_BLOCKS[name]
    floats = to_gguf(make_model(tmp_path / "hf", shape), tmp_path / "model.gguf")
    path, reference = with_random_blocks(floats, types)
    runs = [(stages, device, 40) for stages in (["1", "2,2"] if device == "cpu" else ["1"])]
    for stages, devices, prompt in runs + [("2", "emulated", 6)] * (name == "dense"):
        probed = probe(path, stages, devices, prompt=prompt, new=2)
        expected = probe(reference, "1", prompt=probed.tokens[:-1], new=1)
        assert error(probed.logits, expected.logits) < QUANTISED_TOLERANCE
        assert all(w["held"] == w["planned"] for w in probed.workers)


@pytest.mark.parametrize("name", RANDOM_BLOCKS)
def test_llama_cpp_reads_the_same_codebook_and_fp4_weights(probe, llama_cpp, tmp_path, name):
    shape, types = RANDOM_BLOCKS[name]
    floats = to_gguf(make_model(tmp_path / "hf", shape), tmp_path / "model.gguf")
    path, _ = with_random_blocks(floats, types, scales_ends=False)
    assert llama_cpp_error(probe, llama_cpp, path) < QUANTISED_TOLERANCE


@pytest.mark.parametrize(
    ("method", "has_experts"),
    [("awq", False), ("W4A16", False), ("NVFP4", True), ("fp8", True), ("mxfp4", True)],
)
def test_quantised_checkpoints_match_transformers(probe, device, tmp_path, method, has_experts):
    shape = replace(BLOCKS_MIXTURE if has_experts else BLOCKS_DENSE, hidden=128, heads=4, ffn=256)
    folder = make_model(tmp_path / "hf", shape)
    packed, reference = quantised(folder, method, stacked=method == "mxfp4")
    for stages in ["1", "2,2"] if device == "cpu" else ["1"]:
        probed = probe(packed, stages, device, prompt=40, new=2)
        tolerance = FLOAT_TOLERANCE[device] if method == "fp8" else QUANTISED_TOLERANCE
        assert_matches(probed, reference, tolerance)
        assert all(w["held"] == w["planned"] for w in probed.workers)


@pytest.mark.parametrize("name", ["q8_0", "q4_0"])
def test_quantising_on_load_matches_transformers(probe, device, tmp_path, name):
    folder = make_model(tmp_path / "hf", Shape(family="qwen2", layers=2), dtype="float16")
    reference = shutil.copytree(folder, tmp_path / "reference")
    weights = load_file(folder / "model.safetensors")
    for key, values in weights.items():
        kind = gguf.GGMLQuantizationType["Q8_0" if "lm_head" in key else name.upper()]
        if values.ndim == 2:
            weights[key] = gguf.quants.dequantize(gguf.quants.quantize(values, kind), kind)
    save_file(weights, reference / "model.safetensors", metadata={"format": "pt"})
    for stages in ["1", "3,1"] if device == "cpu" else ["1"]:
        probed = probe(folder, stages, device, quantize=name)
        assert_matches(probed, reference, QUANTISED_TOLERANCE)
        assert all(w["held"] == w["planned"] for w in probed.workers)


# The feed-forward's last group is short, and its cuts fall inside groups.
GPTQ_SHAPE = Shape(layers=2, hidden=256, heads=8, ffn=416)
GPTQ = {
    "128": (GPTQ_SHAPE, Packing(group_size=128)),
    "no-groups": (GPTQ_SHAPE, Packing(group_size=-1, desc_act=True, sym=False)),
    "64-v2": (GPTQ_SHAPE, Packing(group_size=64, sym=False, checkpoint_format="gptq_v2")),
    "32-act-order": (replace(GPTQ_SHAPE, family="qwen2"), Packing(desc_act=True)),
    "128-act-order": (GPTQ_SHAPE, Packing(128, desc_act=True, sym=False, old_style=True)),
    "fused-act-order": (PHI3, Packing(group_size=64, desc_act=True)),
    # With every expert chosen, rounding cannot change the choice.
    "experts": (replace(FAMILIES["qwen3-moe"], experts=3), Packing()),
}


def gptq_and_reference(folder, shape, packing):
    plain = make_model(folder / "hf", shape)
    packed = to_gptq(plain, folder / "gptq", packing)
    return packed, dequantised(plain, packed, folder / "reference", packing)


@pytest.mark.parametrize("name", GPTQ)
def test_gptq_matches_its_dequantised_weights(probe, device, tmp_path, name):
    packed, reference = gptq_and_reference(tmp_path, *GPTQ[name])
    for stages in ["1", "3,2"] if device == "cpu" else ["1"]:
        assert_matches(probe(packed, stages, device, prompt=60), reference, QUANTISED_TOLERANCE)


@pytest.mark.parametrize(("kv_type", "tolerance"), [("bf16", 2e-2), ("q8_0", 4e-2), ("q4_0", 0.4)])
def test_smaller_kv_types_run(probe, device, awkward, kv_type, tolerance):
    probed = probe(awkward, splits_on(device)[-1], device, kv_type=kv_type)
    assert_matches(probed, awkward, tolerance)


@pytest.mark.parametrize("stages", SPLITS)
def test_each_worker_holds_exactly_its_planned_bytes(probe, awkward, stages):
    workers = probe(awkward, stages).workers
    assert [w["held"] for w in workers] == [w["planned"] for w in workers]
    assert not any(w["late_allocations"] for w in workers)


@pytest.mark.parametrize(
    ("stages", "devices"),
    [("1", "emulated"), ("3", "emulated"), ("2,1", "emulated"), ("1,1", "emulated,cpu")],
)
def test_cuda_kernels_run_the_model_on_the_host(probe, tmp_path, stages, devices):
    folder = make_model(tmp_path / "hf", Shape(layers=2, hidden=64, heads=4, ffn=96, vocab=259))
    probed = probe(folder, stages, devices, prompt=19, new=3)
    assert_matches(probed, folder, FLOAT_TOLERANCE["emulated"])
    assert all(w["held"] == w["planned"] and not w["late_allocations"] for w in probed.workers)
    if stages == "1":
        replayed = probe(folder, stages, devices, prompt=19, new=3, logits=False)
        assert replayed.tokens == probed.tokens


def shrunk(shape):
    """Small enough for the host model, with a window that 22 tokens pass."""
    layers = {"sliding_window_pattern": 2} if shape.family == "gemma3_text" else {}
    return replace(
        shape,
        layers=2,
        hidden=64,
        heads=2,
        ffn=64,
        vocab=259,
        window=shape.window and 7,
        options=layers,
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_cuda_kernels_run_each_family_on_the_host(probe, tmp_path, name):
    folder = make_model(tmp_path / "hf", shrunk(FAMILIES[name]))
    stages = "2" if name in ("gemma3", "qwen3-moe") else "1"
    probed = probe(folder, stages, "emulated", prompt=19, new=3)
    assert_matches(probed, folder, FLOAT_TOLERANCE["emulated"])
    assert all(w["held"] == w["planned"] and not w["late_allocations"] for w in probed.workers)


def test_cuda_kernels_run_gptq_in_act_order_on_the_host(probe, tmp_path):
    packing = Packing(desc_act=True, sym=False)
    packed, reference = gptq_and_reference(tmp_path, shrunk(Shape()), packing)
    assert_matches(probe(packed, "2", "emulated", prompt=19, new=3), reference, QUANTISED_TOLERANCE)
