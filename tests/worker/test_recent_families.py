"""Qwen3.5, Qwen3-Next, Gemma 4 and gpt-oss, against `transformers` and llama.cpp."""

import json
import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.checkpoints import quantised
from support.cluster import run
from support.models import Shape, make_model, to_gguf
from support.ollama import rewrite_gguf
from support.probing import (
    FLOAT_TOLERANCE,
    QUANTISED_TOLERANCE,
    assert_matches,
    error,
    llama_cpp_error,
)
from support.recent_shapes import RECENT, tiny, with_options

CPU = FLOAT_TOLERANCE["cpu"]
QWEN = RECENT["qwen3.5"]
GEMMA = RECENT["gemma4"]
OTHER_SHAPES = {
    "qwen3.5-multimodal": replace(QWEN, multimodal=True),
    "qwen3.5-awkward": with_options(
        replace(QWEN, layers=2, tied=True),
        layer_types=["full_attention", "linear_attention"],
        attention_bias=True,
        linear_num_key_heads=9,
        linear_num_value_heads=27,
        linear_key_head_dim=24,
        linear_value_head_dim=72,
        linear_conv_kernel_dim=3,
    ),
    "qwen3.5-no-attention": with_options(replace(QWEN, layers=2), use_cache=False),
    "qwen3-next-dense-layer": with_options(RECENT["qwen3-next"], mlp_only_layers=[1]),
    "gemma4-multimodal": replace(RECENT["gemma4-e"], multimodal=True),
    "gemma4-unified": replace(GEMMA, family="gemma4_unified_text", layers=12, options={}),
    "gemma4-heads-of-512": replace(GEMMA, heads=4, head_dim=256),
    "gpt-oss-clamped": with_options(RECENT["gpt-oss"], swiglu_limit=0.7),
}


def write_like(reader, path, tensors, **counts):
    """A GGUF with the reader's settings and these counts, but other tensors."""
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in reader.fields.items():
        if key.startswith(f"{architecture}."):
            writer.add_key_value(key, field.contents(), *field.types)
    for key, count in counts.items():
        writer.add_uint32(f"{architecture}.{key}", count)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", RECENT)
def test_each_matches_transformers_from_both_formats_under_splits(probe, device, tmp_path, name):
    folder = make_model(tmp_path / "hf", RECENT[name], dtype="bfloat16")
    path = to_gguf(folder, tmp_path / "model.gguf")
    runs = [(folder, "1"), (path, "1"), (folder, "2,2"), (path, "1,3"), (folder, "5")]
    for model, stages in runs if device == "cpu" else runs[:2]:
        probed = probe(model, stages, device)
        assert_matches(probed, folder, FLOAT_TOLERANCE[device])
        assert all(w["held"] == w["planned"] for w in probed.workers)


@pytest.mark.parametrize("name", OTHER_SHAPES)
def test_other_shapes_match_transformers(probe, device, tmp_path, name):
    folder = make_model(tmp_path / "hf", OTHER_SHAPES[name])
    stages = "1,3" if device == "cpu" else "1"
    assert_matches(probe(folder, stages, device), folder, FLOAT_TOLERANCE[device])


@pytest.mark.parametrize("name", RECENT)
def test_llama_cpp_reads_the_same_model_from_a_gguf(probe, llama_cpp, tmp_path, name):
    shape = RECENT[name]
    if shape.rope_scaling:  # llama.cpp rounds gpt-oss's YaRN to whole pairs.
        shape = replace(shape, rope_scaling=None)
    path = to_gguf(make_model(tmp_path / "hf", shape), tmp_path / "model.gguf")
    assert llama_cpp_error(probe, llama_cpp, path) < CPU


@pytest.mark.parametrize("name", RECENT)
def test_cuda_kernels_run_each_on_the_host(probe, tmp_path, name):
    folder = make_model(tmp_path / "hf", tiny(RECENT[name]))
    model = to_gguf(folder, tmp_path / "model.gguf") if name == "qwen3.5" else folder
    probed = probe(model, "2", "emulated", prompt=19, new=3)
    assert_matches(probed, folder, FLOAT_TOLERANCE["emulated"])


def test_merged_projections_and_prediction_layers_change_nothing(probe, tmp_path):
    folder = make_model(tmp_path / "hf", QWEN)
    expected = probe(folder, "1").logits
    merged = to_gguf(folder, tmp_path / "merged.gguf", merged=True)
    assert error(probe(merged, "3").logits, expected) < 5e-4

    weights = load_file(folder / "model.safetensors")
    save_file(
        weights | {"mtp.fc.weight": np.ones((8, 8), np.float32)}, folder / "model.safetensors"
    )
    assert np.array_equal(probe(folder, "1").logits, expected)

    # A fifth block that the settings say is for prediction.
    longer = to_gguf(make_model(tmp_path / "longer", replace(QWEN, layers=5)), tmp_path / "5.gguf")
    reader = gguf.GGUFReader(longer)
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(merged).tensors}
    tensors["blk.4.nextn.enorm.weight"] = np.ones(QWEN.hidden, np.float32)
    write_like(reader, tmp_path / "mtp.gguf", tensors, nextn_predict_layers=1)
    assert error(probe(tmp_path / "mtp.gguf", "1").logits, expected) < 5e-4


@pytest.mark.parametrize(
    ("name", "keys", "renames"),
    [
        (
            "qwen3.5",
            {
                "qwen35.attention.head_count_kv": [0, 0, 0, QWEN.kv_heads],
                "qwen35.ssm.v_head_reordered": True,
            },
            {"ssm_dt.bias": "ssm_dt"},
        ),
        (
            "gpt-oss",
            dict.fromkeys(
                f"gpt-oss.{key}"
                for key in (
                    "rope.scaling.type",
                    "expert_feed_forward_length",
                    "feed_forward_length",
                )
            ),
            {
                "gpt-oss": "gptoss",
                "attn_output": "attn_out",
                "post_attention_norm": "ffn_norm",
                "attn_sinks.weight": "attn_sinks",
            },
        ),
        ("gemma4-moe", {}, {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"}),
    ],
)
def test_ollamas_layout_changes_nothing(probe, tmp_path, name, keys, renames):
    path = to_gguf(make_model(tmp_path / "hf", RECENT[name]), tmp_path / "model.gguf")
    ollamas = rewrite_gguf(path, tmp_path / "blob.gguf", keys, name != "gpt-oss", renames)
    assert np.array_equal(probe(ollamas, "1").logits, probe(path, "1").logits)


@pytest.mark.parametrize("name", ["qwen3.5", "gemma4", "gpt-oss"])
def test_fused_attention_projections_change_nothing(probe, tmp_path, name):
    path = to_gguf(make_model(tmp_path / "hf", RECENT[name]), tmp_path / "model.gguf")
    reader = gguf.GGUFReader(path)
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    for value in [key for key in tensors if ".attn_v." in key]:
        parts = [tensors.pop(value.replace("_v.", f"_{part}.")) for part in "qkv"]
        tensors[value.replace("_v.", "_qkv.")] = np.concatenate(parts)
    fused = write_like(reader, tmp_path / "fused.gguf", tensors)
    assert np.array_equal(probe(fused, "2").logits, probe(path, "2").logits)


def test_prefixes_that_transformers_repeated_change_nothing(probe, tmp_path):
    folder = make_model(tmp_path / "hf", QWEN)
    expected = probe(folder, "1").logits
    nested = "model." + 3 * "language_model."
    weights = load_file(folder / "model.safetensors")
    weights = {name.replace("model.", nested, 1): values for name, values in weights.items()}
    weights["model.language_model.visual.pos_embed.weight"] = np.ones((8, 8), np.float32)
    save_file(weights, folder / "model.safetensors")
    assert np.array_equal(probe(folder, "1").logits, expected)


def test_gpt_oss_runs_from_its_mxfp4_folder(probe, tmp_path):
    folder = make_model(tmp_path / "hf", replace(RECENT["gpt-oss"], experts=2))
    weights = load_file(folder / "model.safetensors")
    stacks = [name for name, values in weights.items() if values.ndim == 3]

    def transpose_stacks(where):
        stored = load_file(where / "model.safetensors")
        stored |= {name: stored[name].transpose(0, 2, 1).copy() for name in stacks}
        save_file(stored, where / "model.safetensors", metadata={"format": "pt"})

    transpose_stacks(folder)  # Packed stacks are [expert, out, in], and others [expert, in, out].
    packed, values = quantised(folder, "mxfp4")
    transpose_stacks(values)
    assert_matches(probe(packed, "2"), values, QUANTISED_TOLERANCE)


def test_a_state_has_the_same_bits_however_a_prompt_was_cut(probe, tmp_path):
    """The answer's tokens are decoded one by one, and then read again in chunks."""
    folder = make_model(tmp_path / "hf", QWEN)
    decoded = probe(folder, "1", prompt=40, new=150)
    again = probe(folder, "1,1", prompt=decoded.tokens[:-1], new=1)
    assert np.array_equal(again.logits, decoded.logits)


def test_k_quants_of_a_delta_net_are_cut_in_pairs_of_heads(probe, llama_cpp, tmp_path):
    shape = with_options(
        Shape("qwen3_5_text", layers=2, hidden=256, heads=4, head_dim=64, ffn=768),
        full_attention_interval=2,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
    )
    floats = to_gguf(make_model(tmp_path / "hf", shape), tmp_path / "f32.gguf")
    made = run(llama_cpp / "llama-quantize", floats, tmp_path / "q.gguf", "Q4_K_M")
    assert made.returncode == 0, made.stderr
    # The same values as floats, which the tests above have shown to be read rightly.
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "q.gguf").tensors}
    assert stored["blk.0.ssm_out.weight"].tensor_type.name == "Q4_K"
    for tensor in gguf.GGUFReader(floats, "r+").tensors:
        tensor.data[...] = gguf.quants.dequantize(
            stored[tensor.name].data, stored[tensor.name].tensor_type
        )
    expected = probe(floats, "1", new=1).logits
    for stages in ["1", "2", "3"]:
        assert (
            error(probe(tmp_path / "q.gguf", stages, new=1).logits, expected) < QUANTISED_TOLERANCE
        )


@pytest.mark.parametrize("name", ["qwen3.5", "gemma4-e", "gpt-oss"])
def test_quantising_on_load_changes_the_logits_little(probe, tmp_path, name):
    shape = replace(RECENT[name], experts=2)  # With both chosen, rounding cannot change the choice.
    folder = make_model(tmp_path / "hf", shape, dtype="float16")
    assert_matches(probe(folder, "3", quantize="q8_0"), folder, 2 * QUANTISED_TOLERANCE)


def test_gemma4_heads_may_be_described_in_the_older_way(probe, tmp_path):
    folder = make_model(tmp_path / "hf", GEMMA)
    older = shutil.copytree(folder, tmp_path / "older")
    config = json.loads((folder / "config.json").read_text())
    del config["per_layer_config"]
    config |= {"global_head_dim": 2 * GEMMA.head_dim, "num_global_key_value_heads": 1}
    (older / "config.json").write_text(json.dumps(config))
    assert np.array_equal(probe(older, "1").logits, probe(folder, "1").logits)


def test_layers_that_share_their_cache_stay_in_one_stage(plimsoll, tmp_path):
    folder = make_model(tmp_path / "hf", RECENT["gemma4-e"])
    flags = ["plan", folder, "--gpu", "4x3090", "--json", "--stages"]
    stages = json.loads(run(plimsoll, *flags, "1,1,1").stdout)["stages"]
    assert [stage["layers"]["count"] for stage in stages] == [1, 1, 4]
    refused = run(plimsoll, *flags, "1,1,1,1")
    assert refused.returncode == 2 and "layers from 2 on share their KV cache" in refused.stderr
