"""GGUF files, checked by the `gguf` package."""

import hashlib
import json
import os
import random
import shutil
import struct

import gguf
import numpy as np
import pytest
import transformers
from support import models

Type = gguf.GGUFValueType
ROLES = {
    "embedding": "token_embd",
    "final_norm": "output_norm",
    "head": "output",
    "divisors": "rope_freqs",
    "attention_norm": "attn_norm",
    "query": "attn_q",
    "key": "attn_k",
    "value": "attn_v",
    "output": "attn_output",
    "ffn_norm": "ffn_norm",
    "gate": "ffn_gate",
    "up": "ffn_up",
    "down": "ffn_down",
}


def gguf_name(place):
    suffix = "bias" if place.endswith(".bias") else "weight"
    layer, _, role = place.removesuffix(".bias").rpartition(".")
    return f"blk.{layer}.{ROLES[role]}.{suffix}" if layer else f"{ROLES[role]}.{suffix}"


def write(path, keys=(), tensors=(), heads=(4, 4), widths=(64, 64), endian=gguf.GGUFEndian.LITTLE):
    """A llama of zeros. `keys` and `tensors` replace or add entries; None removes one."""
    settings = {
        "llama.block_count": len(heads),
        "llama.context_length": 128,
        "llama.embedding_length": 64,
        "llama.feed_forward_length": list(widths),
        "llama.attention.head_count": list(heads),
        "llama.attention.head_count_kv": 2,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    shapes = {"token_embd.weight": (33, 64), "output_norm.weight": (64,)}
    for i, (count, width) in enumerate(zip(heads, widths, strict=True)):
        layer = {"attn_norm": (64,), "attn_q": (count * 16, 64), "attn_output": (64, count * 16)}
        layer |= {"attn_k": (32, 64), "attn_v": (32, 64), "ffn_norm": (64,)}
        layer |= {"ffn_gate": (width, 64), "ffn_up": (width, 64), "ffn_down": (64, width)}
        shapes |= {f"blk.{i}.{role}.weight": shape for role, shape in layer.items()}

    settings |= dict(keys)
    writer = gguf.GGUFWriter(path, settings.pop("general.architecture", "llama"), endianess=endian)
    for key, value in settings.items():
        if value is not None:
            writer.add_key_value(
                key, *(value if type(value) is tuple else (value, Type.get_type(value)))
            )
    writer.data_alignment = settings.get("general.alignment", (32,))[0]
    for name, shape in (shapes | dict(tensors)).items():
        if shape and isinstance(shape[-1], str):
            kind = gguf.GGMLQuantizationType[shape[-1]]
            blocks = np.zeros(gguf.quant_shape_to_byte_shape(shape[:-1], kind), np.uint8)
            writer.add_tensor(name, blocks, raw_dtype=kind)
        elif shape:
            writer.add_tensor(name, np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_matches_reader(model, path):
    expected = {
        tensor.name: {
            "name": tensor.name,
            "type": tensor.tensor_type.name,
            "shape": [1, *tensor.shape.tolist()[::-1]][-2:],
            "sha256": hashlib.sha256(tensor.data.tobytes()).hexdigest(),
        }
        for tensor in gguf.GGUFReader(path).tensors
    }
    assert {gguf_name(place): tensor for place, tensor in model["tensors"].items()} == expected


@pytest.mark.parametrize(
    ("options", "tensor_type", "pairs"),
    [
        ({"rope_scaling": models.LLAMA3_SCALING, "tied": True}, "Q4_0", "adjacent"),
        ({"rope_scaling": models.LINEAR_SCALING, "biases": True}, "BF16", "adjacent"),
        ({"family": "qwen2", "rope_base": 1e6}, "Q5_1", "halves"),
    ],
)
def test_every_tensor_is_in_its_place(tool, tmp_path, options, tensor_type, pairs):
    folder = models.make_model(tmp_path / "hf", models.Shape(layers=2, **options))
    path = models.to_gguf(folder, tmp_path / "m.gguf", tensor_type)
    model = tool("read", path)
    assert_matches_reader(model, path)
    assert (model["pairs"], model["quantisation"], model["vocab"]) == (pairs, tensor_type, 515)
    assert model["layers"] == [[6, 2, 32, 224]] * 2

    tensors = gguf.GGUFReader(path).tensors
    assert model["weight_bytes"] == sum(tensor.n_bytes for tensor in tensors)
    divisors = next((tensor.data for tensor in tensors if tensor.name == "rope_freqs.weight"), 1)
    expected = models.rope_frequencies(transformers.AutoConfig.from_pretrained(folder))
    np.testing.assert_allclose(np.array(model["frequencies"]) / divisors, expected, rtol=1e-6)


def test_layers_may_differ(tool, tmp_path):
    model = tool("open", write(tmp_path / "m.gguf", heads=(4, 2, 6), widths=(64, 8, 104)))
    assert model["layers"] == [[4, 2, 16, 64], [2, 2, 16, 8], [6, 2, 16, 104]]
    assert model["name"] == "m"


def test_a_window_and_the_layers_that_keep_to_it(tool, tmp_path):
    def windows(window, pattern=None):
        keys = {"llama.attention.sliding_window": window}
        keys |= {"llama.attention.sliding_window_pattern": pattern}
        path = write(tmp_path / "m.gguf", keys, heads=[4] * 3, widths=[64] * 3)
        return [layer["window"] for layer in tool("open", path)["attention"]]

    assert windows(127) == [127, 127, 127]
    assert windows(128) == windows(0) == [0, 0, 0]
    assert windows(9, 2) == [9, 0, 9]
    assert windows(9, [False, True, True]) == [0, 9, 9]


@pytest.mark.parametrize(
    ("option", "key", "value"),
    [
        ("attention_factor", "yarn_attn_factor", 1.5),
        ("attention_factor", "yarn_attn_factor", 1.0),
        ("truncate", "yarn_truncate", False),
        ("beta_fast", "yarn_beta_fast", 2.0),
    ],
)
def test_yarn_options_mean_what_they_meant_in_config_json(tool, tmp_path, option, key, value):
    keys = {"type": "yarn", "factor": 8.0, "original_context_length": 64, key: value}
    path = write(tmp_path / "m.gguf", {f"llama.rope.scaling.{k}": v for k, v in keys.items()})
    rope = models.YARN_SCALING | {"rope_theta": 1e4, option: value}
    config = transformers.LlamaConfig(head_dim=16, rope_parameters=rope)
    frequencies, magnitude = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS["yarn"](config)
    layer = tool("open", path)["attention"][0]
    np.testing.assert_allclose(layer["frequencies"], frequencies, rtol=1e-6)
    assert layer["magnitude"] == pytest.approx(magnitude)


def test_yarns_attn_factor_multiplies_the_magnitude(tool, tmp_path, llama_folder):
    """DeepSeek-R1-0528-Qwen3-8B's settings, which come to a magnitude of 1 in vLLM."""
    factor = 0.8782488562869419
    keys = {"type": "yarn", "factor": 4.0, "original_context_length": 64}
    keys["yarn_attn_factor"] = factor
    path = write(tmp_path / "m.gguf", {f"llama.rope.scaling.{k}": v for k, v in keys.items()})
    config = shutil.copytree(llama_folder, tmp_path / "hf") / "config.json"
    scaling = models.YARN_SCALING | {"factor": 4.0, "attn_factor": factor}
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rope_scaling": scaling}))
    for model in (path, config):
        assert tool("open", model)["attention"][0]["magnitude"] == pytest.approx(1)


def test_alignment_and_version_2(tool, tmp_path):
    path = write(tmp_path / "m.gguf", {"general.alignment": (4096, Type.UINT32)})
    data = bytearray(path.read_bytes())
    start = gguf.GGUFReader(path).data_offset
    data[4], data[start:] = 2, random.Random(0).randbytes(len(data) - start)
    path.write_bytes(data)
    assert_matches_reader(tool("read", path), path)


def test_every_type_is_sized_or_refused_by_name(tool, tmp_path):
    supported = "F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K"
    supported += ", Q2_K, Q3_K, IQ4_NL, IQ4_XS, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS"
    supported += ", IQ1_M, IQ1_S, MXFP4, NVFP4"
    for kind in gguf.GGMLQuantizationType:
        tensors = {"blk.0.ffn_down.weight": (64, 256, kind.name)}
        path = write(tmp_path / "m.gguf", tensors=tensors, widths=(256, 64))
        if kind.name in supported.split(", "):
            assert_matches_reader(tool("read", path), path)
        else:
            tool.refuses("open", path, "UNIMPLEMENTED", f"type {kind.name} ", supported)


def test_weights_for_rotated_activations_are_refused(tool, tmp_path):
    path = write(tmp_path / "m.gguf", {"prism.hadamard.block_size": 128})
    tool.refuses("open", path, "UNIMPLEMENTED", "prism.hadamard", "rotated activations")


def test_metadata_of_every_type(tool, tmp_path):
    scalars = {"UINT8": 255, "INT8": -128, "UINT16": 65535, "INT16": -32768, "UINT32": 2**32 - 1}
    scalars |= {"INT32": -(2**31), "UINT64": 2**62, "INT64": -(2**62), "BOOL": True}
    scalars |= {"FLOAT32": 0.5, "FLOAT64": 0.1}
    tokens = [f"é{i}" for i in range(400_000)]  # Takes several reads.
    keys = {name: (value, Type[name]) for name, value in scalars.items()}
    keys |= {"tokens": tokens, "scores": [0.25, -1.0], "general.architecture": "unheard-of"}
    metadata = tool("text", write(tmp_path / "m.gguf", keys))
    assert {name: metadata[name] for name in scalars} == scalars
    assert [bytes.fromhex(token).decode() for token in metadata["tokens"]] == tokens
    assert metadata["scores"] == [0.25, -1.0]


def test_a_split_model_opens_from_any_part_or_its_folder(tool, llama_gguf, gguf_parts):
    whole = tool("read", llama_gguf)
    opened = [tool("read", source) for source in [*gguf_parts, gguf_parts[0].parent]]
    assert all(model["tensors"] == whole["tensors"] and model["files"] == 3 for model in opened)
    assert len({model["fingerprint"] for model in opened}) == 1
    assert "tokenizer.ggml.tokens" in tool("text", gguf_parts[2])


def test_parts_are_found_beside_their_links(tool, gguf_parts, tmp_path):
    for i, part in enumerate(gguf_parts):
        (tmp_path / part.name).symlink_to(shutil.copy(part, tmp_path / f"blob{i}"))
    source = tmp_path / gguf_parts[1].name
    assert tool("open", os.path.relpath(source))["source"] == str(source)


def test_missing_renamed_and_mixed_up_parts(tool, gguf_parts, tmp_path):
    first, second, third = (tmp_path / part.name for part in gguf_parts)
    shutil.copy(gguf_parts[0], first)
    shutil.copy(gguf_parts[2], third)
    tool.refuses("open", third, "NOT_FOUND", "missing", second.name)
    shutil.copy(third, second)
    tool.refuses("open", first, "INVALID_ARGUMENT", second.name, "part 2 of 3")
    tool.refuses("open", first.rename(tmp_path / "m.gguf"), "INVALID_ARGUMENT", "one of 3 parts")


def test_a_folder_means_its_only_model(tool, llama_gguf, tmp_path):
    tool.refuses("open", tmp_path, "NOT_FOUND", "holds no model")
    shutil.copy(llama_gguf, tmp_path / "a.GGUF")
    (tmp_path / "mmproj-a.gguf").touch()
    assert tool("open", tmp_path)["fingerprint"] == tool("open", llama_gguf)["fingerprint"]
    other = write(tmp_path / "b.gguf")
    assert tool("open", other)["fingerprint"] != tool("open", llama_gguf)["fingerprint"]
    tool.refuses("open", tmp_path, "INVALID_ARGUMENT", "a.GGUF, b.gguf")


def test_what_is_not_a_file(tool, tmp_path):
    tool.refuses("open", "org/repo", "NOT_FOUND", "write hf:org/repo")
    os.mkfifo(tmp_path / "pipe")
    tool.refuses("open", tmp_path / "pipe", "INVALID_ARGUMENT", "not a regular file")


@pytest.mark.parametrize(
    ("keys", "tensors", "phrase"),
    [
        ({"general.architecture": "mamba\x1b"}, {}, r"'mamba\x1b' is not supported; the supported"),
        ({"general.type": "adapter"}, {}, "LoRA"),
        ({"general.architecture": "phi3", "phi3.expert_count": 8}, {}, "8 experts"),
        ({"llama.expert_count": 600, "llama.expert_used_count": 2}, {}, "2 of 600 experts"),
        (
            {"llama.expert_count": 4, "llama.expert_used_count": 2, "llama.expert_shared_count": 1},
            {},
            "expert_shared_count",
        ),
        ({"llama.attention.temperature_scale": 0.1}, {}, "temperature_scale"),
        ({"llama.attn_logit_softcapping": 30.0}, {}, "attn_logit_softcapping"),
        ({"llama.attention.causal": False}, {}, "embedding model"),
        ({"llama.rope.scaling.type": "dynamic"}, {}, "'dynamic' is not supported; the supported"),
        ({"llama.attention.key_length": 100}, {}, "head size 100"),
        ({"llama.attention.value_length": 32}, {}, "value_length"),
        ({}, {"blk.0.attn_q_norm.weight": (16,)}, "blk.0.attn_q_norm.weight"),
        ({}, {"output_norm.weight": (64, "Q8_0")}, "a vector must be"),
    ],
)
def test_unsupported_models_are_refused_by_name(tool, tmp_path, keys, tensors, phrase):
    path = write(tmp_path / "m.gguf", keys, tensors)
    tool.refuses("open", path, "UNIMPLEMENTED", "m.gguf", phrase)


@pytest.mark.parametrize(
    ("keys", "tensors", "phrase"),
    [
        ({"llama.context_length": None}, {}, "llama.context_length is missing"),
        ({"llama.block_count": 2**31 - 1}, {}, "block_count is 2147483647"),
        ({"llama.block_count": 3}, {}, "2 values for 3 layers"),
        ({"llama.attention.head_count": 0}, {}, "head_count is 0"),
        ({"llama.attention.head_count_kv": 3}, {}, "3 KV heads"),
        ({"llama.embedding_length": "64"}, {}, "must be a whole number"),
        ({"llama.rope.freq_base": float("nan")}, {}, "freq_base is nan"),
        ({"llama.rope.dimension_count": 18}, {}, "dimension_count is 18"),
        ({}, {"blk.1.ffn_up.weight": None}, "'blk.1.ffn_up.weight' is missing"),
        (
            {},
            {"blk.1.attn_k.weight": (64, 32)},
            "is 64 x 32, but the model's settings need 32 x 64",
        ),
        ({}, {"rope_freqs.weight": (16,)}, "rope_freqs.weight"),
        ({"llama.rope.scaling.type": "longrope"}, {}, "'rope_factors_long.weight' is missing"),
        ({"llama.expert_count": 2, "llama.expert_used_count": 3}, {}, "3 of 2 experts"),
        ({"llama.expert_count": 4, "llama.expert_used_count": 2}, {}, "ffn_gate_inp.weight"),
        ({}, {"blk.1.ffn_up.weight": (2, 64, 64)}, "is 2 x 64 x 64"),
        ({}, {"output.weight": (34, 64)}, "output.weight"),
    ],
)
def test_inconsistent_models_are_refused(tool, tmp_path, keys, tensors, phrase):
    path = write(tmp_path / "m.gguf", keys, tensors)
    tool.refuses("open", path, "INVALID_ARGUMENT", "m.gguf", phrase)


def header(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


KEY = struct.pack("<Q", 1) + b"k"


@pytest.mark.parametrize(
    ("contents", "phrase"),
    [
        (b"", "is empty"),
        (b"GGUF\3", "truncated"),
        (b"\n<!DOCTYPE html><html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs pull"),
        (b"tjgg\3\0\0\0", "GGML format"),
        (bytes(4096), "unfinished download"),
        (header(2**63, 0), f"{2**63} tensors"),
        (header(0, 2**40), f"{2**40} keys"),
        (header(0, 1, struct.pack("<Q", 2**60)), "bytes in a name"),
        (header(0, 1, KEY + struct.pack("<IQ", 8, 2**64 - 1)), "bytes in a string"),
        (header(0, 1, KEY + struct.pack("<IIQ", 9, 8, 2**32)), "array elements"),
        (header(0, 1, KEY + struct.pack("<IIQ", 9, 9, 1)), "of type 9"),
        (header(0, 2, (KEY + struct.pack("<IB", 0, 0)) * 2), "appears twice"),
        (header(1, 0, KEY + struct.pack("<I", 2**31)), "dimensions"),
        (header(0, 0), "holds no weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_name_the_cause(tool, tmp_path, contents, phrase):
    (tmp_path / "m.gguf").write_bytes(contents)
    tool.refuses("open", tmp_path / "m.gguf", "INVALID_ARGUMENT", "m.gguf", phrase)


def test_a_huge_file_does_not_excuse_a_huge_header(tool, tmp_path):
    path = tmp_path / "m.gguf"
    path.write_bytes(header(0, 1, KEY + struct.pack("<IQ", 8, 2**26)))
    os.truncate(path, 2**36)
    tool.refuses("open", path, "INVALID_ARGUMENT", "over the limit of 64")


def test_old_and_big_endian_files(tool, tmp_path):
    path = write(tmp_path / "m.gguf", endian=gguf.GGUFEndian.BIG)
    tool.refuses("open", path, "UNIMPLEMENTED", "big-endian")
    path.write_bytes(b"GGUF\1\0\0\0" + bytes(100))
    tool.refuses("open", path, "UNIMPLEMENTED", "version 1")


def test_a_file_cut_anywhere_is_truncated(tool, llama_gguf, tmp_path):
    data = llama_gguf.read_bytes()
    for size in [*range(4, 12_000, 397), len(data) // 2, len(data) - 32]:
        (tmp_path / "m.gguf").write_bytes(data[:size])
        tool.refuses("open", tmp_path / "m.gguf", "INVALID_ARGUMENT", "m.gguf", "truncated")


def test_random_damage_never_crashes(tool, tmp_path):
    path = write(tmp_path / "m.gguf")
    data, header_bytes = path.read_bytes(), gguf.GGUFReader(path).data_offset
    generator = random.Random(1)
    for _ in range(200):
        damaged = bytearray(data)
        damaged[generator.randrange(header_bytes)] = generator.choice([0, 1, 9, 127, 128, 255])
        path.write_bytes(damaged)
        status, _ = tool.run("read", path)
        assert status == 0 or (status == 1 and "m.gguf" in tool.log), tool.log
