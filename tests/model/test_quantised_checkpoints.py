"""Quantised safetensors, value by value against the packages that define their formats."""

import json
from dataclasses import replace

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import models
from support.checkpoints import METHODS, quantised
from support.gptq import Packing, dequantised, to_gptq
from support.random_blocks import with_random_blocks

# Its projections are fused, and a key starts in the middle of a block of scales.
DENSE = models.Shape("phi3", layers=1, hidden=128, heads=2, kv_heads=1, head_dim=64, ffn=256)
MIXTURE = replace(DENSE, family="qwen3_moe", kv_heads=2, ffn=128, experts=3)
TYPES = {"W4A16": "Q4_0", "W4A16_ASYM": "Q4_1", "W8A16": "Q8_0", "NVFP4": "NVFP4", "awq": "Q4_1"}
TYPES |= {"MXFP4A16": "MXFP4", "mxfp4": "MXFP4"}
DOWN = "model.layers.0.mlp.down_proj"


def values_of(tensor):
    """[stack, values], from what `model_tool dump` says."""
    stored = np.frombuffer(bytes.fromhex(tensor["bytes"]), np.uint8)
    if tensor["type"] == "FP8":
        blocks = torch.tensor(stored.reshape(-1, 132))
        codes, factors = blocks[:, 4:].view(torch.float8_e4m3fn), blocks[:, :4].view(torch.float32)
        values = (codes.float() * factors).numpy()
    else:
        values = gguf.dequantize(stored, gguf.GGMLQuantizationType[tensor["type"]])
    scales = np.array(tensor["scales"], np.float32)[:, None]
    return values.reshape(len(scales), -1) * scales


def assert_same_values(tool, packed, reference):
    actual, expected = tool("dump", packed), tool("dump", reference)
    assert actual.keys() == expected.keys()
    for place, tensor in actual.items():
        ours, theirs = values_of(tensor), values_of(expected[place])
        if tensor["type"] == "Q4_1":  # Its offset, of up to 15 steps, is rounded to F16.
            np.testing.assert_allclose(ours, theirs, atol=2**-11 * np.abs(theirs).max())
        elif tensor["type"] == "NVFP4" and packed.is_dir():  # The package rounds to BF16.
            np.testing.assert_allclose(ours, theirs, rtol=2**-8)
        else:
            np.testing.assert_array_equal(ours, theirs, place)
    assert tool("pieces", packed) > 0
    return {place: tensor["type"] for place, tensor in actual.items()}


@pytest.mark.parametrize(
    ("method", "shape", "stacked"),
    [
        *[(method, DENSE, False) for method in METHODS if method != "mxfp4"],
        *[(method, MIXTURE, False) for method in ("NVFP4", "W4A16_ASYM", "awq", "fp8")],
        *[(method, MIXTURE, True) for method in ("mxfp4", "fp8")],
    ],
    ids=lambda value: getattr(value, "family", None),
)
def test_weights_equal_those_of_their_packer(tool, tmp_path, method, shape, stacked):
    folder = models.make_model(tmp_path / "hf", shape)
    types = assert_same_values(tool, *quantised(folder, method, stacked=stacked))
    assert types["0.up"] == types["0.down"] == TYPES.get(method, "FP8")


def test_fp8_rows_that_are_no_whole_blocks_are_rounded_to_q8_0(tool, tmp_path):
    folder = models.make_model(tmp_path / "hf", replace(DENSE, ffn=192))
    packed, reference = quantised(folder, "FP8_DYNAMIC")
    actual, expected = tool("dump", packed), values_of(tool("dump", reference)["0.down"])
    assert (actual["0.up"]["type"], actual["0.down"]["type"]) == ("FP8", "Q8_0")
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    rounded = gguf.dequantize(gguf.quantize(expected, q8_0), q8_0)
    np.testing.assert_array_equal(values_of(actual["0.down"]), rounded)
    assert tool("pieces", packed) > 0


def test_a_stack_of_mxfp4_blocks_has_the_name_without_its_suffix(tool, tmp_path):
    packed, _ = quantised(models.make_model(tmp_path / "hf", MIXTURE), "mxfp4", stacked=True)
    model = tool("open", packed)
    assert model["quantisation"] == "MXFP4"
    assert model["tensors"]["0.down"]["name"] == "model.layers.0.mlp.experts.down_proj"


@pytest.mark.parametrize("shape", [DENSE, MIXTURE], ids=["dense", "mixture"])
def test_nvfp4_in_a_gguf_takes_its_scales(tool, tmp_path, shape):
    path = models.to_gguf(models.make_model(tmp_path / "hf", shape), tmp_path / "m.gguf")
    assert assert_same_values(tool, *with_random_blocks(path, ["NVFP4"]))["head"] == "NVFP4"


@pytest.mark.parametrize(
    "packing",
    [
        Packing(64, bits=8),
        Packing(64, auto_round=True, down_bits=8),
        Packing(32, sym=False, checkpoint_format="gptq_v2", auto_round=True),
    ],
    ids=["gptq-8", "auto-round-mixed", "auto-round-asymmetric"],
)
def test_auto_round_and_bytes_in_gptqs_layout(tool, tmp_path, packing):
    folder = models.make_model(tmp_path / "hf", DENSE)
    packed = to_gptq(folder, tmp_path / "packed", packing)
    types = assert_same_values(tool, packed, dequantised(folder, packed, tmp_path / "ref", packing))
    assert types["0.down"] == ("Q8_0" if packing.sym else "Q4_1")
    assert (types["0.up"] == "Q8_0") == (packing.bits == 8)


@pytest.fixture
def dense(tmp_path):
    return models.make_model(tmp_path / "hf", DENSE)


def weights_group(**changes):
    return {"config_groups": {"0": {"weights": {"num_bits": 4, "group_size": 128} | changes}}}


@pytest.mark.parametrize(
    ("method", "changes", "code", "phrase"),
    [
        ("awq", {"version": "gemv"}, "UNIMPLEMENTED", "AWQ format 'gemv'"),
        ("awq", {"bits": 8}, "UNIMPLEMENTED", "8-bit AWQ"),
        ("awq", {"zero_point": False}, "INVALID_ARGUMENT", '"zero_point" to true'),
        ("awq", {"quant_method": "auto-round", "data_type": "mx_fp"}, "UNIMPLEMENTED", "mx_fp"),
        ("W4A16", {"format": "marlin-24"}, "UNIMPLEMENTED", "'marlin-24'"),
        ("W4A16", weights_group(actorder="group"), "UNIMPLEMENTED", "actorder 'group'"),
        ("W4A16", weights_group(num_bits=3), "UNIMPLEMENTED", "3-bit compressed-tensors"),
        ("W4A16", weights_group(group_size=64), "INVALID_ARGUMENT", "weight_scale' is 128 x 2"),
        ("W4A16", {"transform_config": {"a": 1}}, "UNIMPLEMENTED", "rotated activations"),
        ("fp8", {"weight_block_size": [64, 128]}, "INVALID_ARGUMENT", "scale_inv' is 2 x 1"),
        ("fp8", {"weight_block_size": [128]}, "INVALID_ARGUMENT", "a block's rows and columns"),
    ],
)
def test_settings_that_are_unsupported_or_untrue(tool, dense, method, changes, code, phrase):
    packed, _ = quantised(dense, method)
    config = json.loads((packed / "config.json").read_text())
    config["quantization_config"] |= changes
    (packed / "config.json").write_text(json.dumps(config))
    tool.refuses("read", packed, code, phrase)


def with_a_nan(tensor):
    return (
        tensor.view(torch.uint8).put(torch.tensor(9), torch.tensor(255).byte()).view(tensor.dtype)
    )


@pytest.mark.parametrize(
    ("method", "name", "change", "phrase"),
    [
        ("fp8", "weight", with_a_nan, "a weight that is not a number"),
        ("fp8", "weight_scale_inv", None, "weight_scale_inv' is missing"),
        ("NVFP4", "weight_scale", with_a_nan, "negative or not a number"),
        ("NVFP4", "weight_global_scale", torch.zeros_like, "a scale of 0"),
        ("W4A16_ASYM", "weight_zero_point", lambda tensor: tensor[1:], "is 15 x 2"),
    ],
)
def test_damaged_tensors_are_refused(tool, dense, method, name, change, phrase):
    packed, _ = quantised(dense, method)
    tensors = load_file(packed / "model.safetensors")
    tensor = tensors.pop(f"{DOWN}.{name}")
    if change:
        tensors[f"{DOWN}.{name}"] = change(tensor)
    save_file(tensors, packed / "model.safetensors")
    tool.refuses("dump", packed, "INVALID_ARGUMENT", phrase)
