"""Weights that change form as they are read: GPTQ, and quantising while loading."""

import hashlib
import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import models
from support.gptq import Packing, to_gptq

Type = gguf.GGMLQuantizationType
DOWN = "model.layers.0.mlp.down_proj"


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def edit_settings(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= changes
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("name", ["q8_0", "Q4_0"])
def test_quantised_blocks_equal_those_of_the_gguf_package(tool, tmp_path, name, dtype):
    # The down projection's rows are no whole number of blocks.
    shape = models.Shape(family="qwen2", layers=1, ffn=1000)
    folder = models.make_model(tmp_path / "hf", shape, dtype=dtype)
    path = models.to_gguf(folder, tmp_path / "m.gguf")
    values = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
    from_folder, from_gguf = (tool("read", source, name) for source in (folder, path))
    assert from_folder["quantisation"] == name.upper()

    total_bytes = 0
    for place, tensor in from_gguf["tensors"].items():
        matrix = values[tensor["name"]]
        kind = Type.Q8_0 if place == "head" else Type[name.upper()]
        kind = Type.F32 if matrix.ndim == 1 or place == "0.down" else kind
        blocks = gguf.quants.quantize(matrix, kind).tobytes()
        total_bytes += len(blocks)
        assert (tensor["type"], tensor["sha256"]) == (kind.name, hashlib.sha256(blocks).hexdigest())
        if kind != Type.F32:
            assert from_folder["tensors"][place]["sha256"] == tensor["sha256"]
    assert from_gguf["weight_bytes"] == total_bytes


@pytest.mark.parametrize("family", ["phi3", "mixtral"])
def test_fused_and_stacked_tensors_are_quantised_too(tool, tmp_path, family):
    folder = models.make_model(tmp_path / "hf", models.Shape(family=family, layers=1, ffn=64))
    expected = tool("read", models.to_gguf(folder, tmp_path / "m.gguf", "Q8_0"))["tensors"]
    actual = tool("read", folder, "q8_0")["tensors"]
    for role in ("value", "gate", "up", "down"):
        assert actual[f"0.{role}"]["sha256"] == expected[f"0.{role}"]["sha256"]
    assert tool("pieces", folder, "q4_0") > 0


def test_what_cannot_be_quantised(tool, llama_gguf, tmp_path):
    def error(source, name="q4_0"):
        assert tool.run("read", source, name)[0] == 1
        return tool.log

    assert "quantised already (Q8_0)" in error(llama_gguf)
    assert "'q5_k' while loading; use q8_0 or q4_0" in error(llama_gguf, "q5_k")
    folder = models.make_model(tmp_path / "hf", models.Shape(layers=1))
    edit_tensors(folder, lambda tensors: tensors[f"{DOWN}.weight"].put(7, np.nan))
    assert f"{DOWN}.weight': it has a weight of size nan" in error(folder)
    edit_tensors(folder, lambda tensors: tensors[f"{DOWN}.weight"].fill(1e-42))
    assert tool("read", folder, "q4_0")["quantisation"] == "Q4_0"


@pytest.mark.parametrize(
    ("family", "packing"),
    [
        ("llama", Packing(group_size=128)),
        ("llama", Packing(group_size=64, desc_act=True, sym=False, old_style=True)),
        ("phi3", Packing(desc_act=True)),
        ("mixtral", Packing(group_size=-1, desc_act=True, old_style=True)),
    ],
)
def test_gptq_pieces_agree_with_whole_tensors_and_extents(tool, tmp_path, family, packing):
    folder = models.make_model(tmp_path / "hf", models.Shape(family=family, layers=1, experts=3))
    packed = to_gptq(folder, tmp_path / "gptq", packing)
    assert tool("pieces", packed) > 0
    model = tool("open", packed)
    assert model["quantisation"] == "GPTQ"
    assert model["tensors"]["0.up"]["type"] == ("Q4_0" if packing.sym else "Q4_1")


@pytest.fixture
def packed(llama_folder, tmp_path):
    return to_gptq(llama_folder, tmp_path / "gptq", Packing(desc_act=True, sym=False))


@pytest.mark.parametrize(
    ("changes", "code", "phrase"),
    [
        ({"bits": 3}, "UNIMPLEMENTED", "3-bit GPTQ is not supported; only 4-bit and 8-bit are"),
        ({"group_size": 16}, "UNIMPLEMENTED", "group size 16"),
        ({"checkpoint_format": "marlin"}, "UNIMPLEMENTED", "'marlin'"),
        ({"quant_method": "exl2"}, "UNIMPLEMENTED", "exl2"),
        ({"group_size": 64}, "INVALID_ARGUMENT", "q_proj.scales' is 3 x 192"),
        ({"desc_act": False}, "INVALID_ARGUMENT", 'set "desc_act" to true'),
        ({"sym": True}, "INVALID_ARGUMENT", 'set "sym" to false'),
    ],
)
def test_gptq_settings_that_are_unsupported_or_untrue(tool, packed, changes, code, phrase):
    edit_settings(packed, **changes)
    tool.refuses("read", packed, code, phrase)


@pytest.mark.parametrize("group", [-1, 7, 2**31 - 1])
def test_a_damaged_group_index_is_refused(tool, packed, group):
    edit_tensors(packed, lambda tensors: tensors[f"{DOWN}.g_idx"].put(5, group))
    tool.refuses("read", packed, "INVALID_ARGUMENT", "g_idx does not divide 224 columns")


def test_gptq_without_its_settings(tool, packed, llama_folder):
    (packed / "config.json").write_bytes((llama_folder / "config.json").read_bytes())
    tool.refuses("open", packed, "NOT_FOUND", "quantization_config", "quantize_config.json")


def test_experts_in_act_order_are_refused(tool, tmp_path):
    folder = models.make_model(tmp_path / "hf", models.Shape(family="mixtral", layers=1, experts=2))
    packed = to_gptq(folder, tmp_path / "gptq", Packing(desc_act=True))
    tool.refuses("open", packed, "UNIMPLEMENTED", "experts", "desc_act false")
