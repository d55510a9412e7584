"""Hugging Face folders, checked by `transformers` and `safetensors`."""

import hashlib
import json
import shutil
import struct

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import models


@pytest.fixture
def folder(llama_folder, tmp_path):
    return shutil.copytree(llama_folder, tmp_path / "llama")


def edit_config(folder, **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not ...}))


def edit_tensors(folder, changes):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()} | changes
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)


def checksums_by_place(folder):
    """From the modules of the model that `transformers` loads."""
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder)
    modules = {"embedding": loaded.model.embed_tokens, "final_norm": loaded.model.norm}
    if not loaded.config.tie_word_embeddings:
        modules["head"] = loaded.lm_head
    for i, layer in enumerate(loaded.model.layers):
        attention, mlp = layer.self_attn, layer.mlp
        roles = {"query": attention.q_proj, "key": attention.k_proj, "value": attention.v_proj}
        roles |= {"output": attention.o_proj, "attention_norm": layer.input_layernorm}
        roles |= {"gate": mlp.gate_proj, "up": mlp.up_proj, "down": mlp.down_proj}
        roles |= {"ffn_norm": layer.post_attention_layernorm}
        modules |= {f"{i}.{role}": module for role, module in roles.items()}
    return {
        f"{place}.{name}".removesuffix(".weight"): hashlib.sha256(
            values.detach().view(torch.uint8).numpy()
        ).hexdigest()
        for place, module in modules.items()
        for name, values in module.named_parameters()
    }


@pytest.mark.parametrize(
    ("options", "dtype", "quantisation"),
    [
        ({"tied": True}, "bfloat16", "BF16"),
        ({"biases": True}, "float16", "F16"),
        ({"family": "qwen2"}, "float32", "F32"),
    ],
)
def test_every_tensor_is_in_its_place(tool, tmp_path, options, dtype, quantisation):
    folder = models.make_model(tmp_path / "small", models.Shape(layers=2, **options), dtype=dtype)
    model = tool("read", folder)
    checksums = {place: tensor["sha256"] for place, tensor in model["tensors"].items()}
    assert checksums == checksums_by_place(folder)
    assert (model["name"], model["quantisation"], model["pairs"]) == (
        "small",
        quantisation,
        "halves",
    )
    assert (model["hidden"], model["vocab"], model["context"]) == (96, 515, 512)
    assert (model["layers"], model["epsilon"]) == ([[6, 2, 32, 224]] * 2, 1e-5)


def test_a_real_model(tool, smollm):
    model = tool("open", smollm)
    assert model["name"] == "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert (model["parameters"], model["layers"]) == (134_515_008, [[9, 3, 64, 1536]] * 30)


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_parameters": models.LLAMA3_SCALING | {"rope_theta": 5e5}},
        {"rope_parameters": models.LINEAR_SCALING | {"rope_theta": 2e4}},
        {"rope_theta": 500000, "rope_scaling": models.LLAMA3_SCALING},
        {"rope_theta": 1e5, "rope_scaling": {"type": "linear", "factor": 2.0}},
        {"rope_scaling": None},
    ],
)
def test_rope_in_both_spellings(tool, folder, settings):
    edit_config(folder, **({"rope_parameters": ...} | settings))
    expected = models.rope_frequencies(transformers.AutoConfig.from_pretrained(folder))
    np.testing.assert_allclose(tool("open", folder)["frequencies"], expected, rtol=1e-6)


def test_any_file_of_the_folder_names_the_model(tool, llama_folder, sharded_folder):
    expected = tool("read", llama_folder / "model.safetensors")["tensors"]
    shards = sorted(sharded_folder.glob("*.safetensors"))
    assert len(shards) > 1
    for name in ["", "config.json", "model.safetensors.index.json", shards[-1].name]:
        assert tool("read", f"{sharded_folder}/{name}")["tensors"] == expected


def test_a_bom_and_crlf_change_nothing(tool, sharded_folder, tmp_path):
    copy = shutil.copytree(sharded_folder, tmp_path / "copy")
    for path in copy.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    original = tool("open", sharded_folder)["fingerprint"]
    assert tool("open", copy)["fingerprint"] == original
    shutil.copy(sharded_folder / "config.json", copy)
    edit_config(copy, rope_parameters={"rope_theta": 2e4})
    assert tool("open", copy)["fingerprint"] != original


def test_text_assets_need_no_weights(tool, folder):
    (folder / "model.safetensors").unlink()
    assert tool("text", folder) == {path.name: path.read_bytes().hex() for path in folder.iterdir()}
    (folder / "pytorch_model.bin").touch()
    tool.refuses("open", folder, "UNIMPLEMENTED", "pytorch_model.bin")


def test_harmless_oddities_are_accepted(tool, folder):
    edit_config(folder, sliding_window=64, use_sliding_window=False, max_position_embeddings=512.0)
    edit_config(folder, layer_types=["full_attention"])
    edit_tensors(folder, {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.zeros(16)})
    assert tool("open", folder)["context"] == 512
    edit_config(folder, tie_word_embeddings=True)
    edit_tensors(folder, {"model.embed_tokens.weight": None})
    assert tool("open", folder)["tensors"]["embedding"]["name"] == "lm_head.weight"


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"model_type": "gpt2"}, "'gpt2' is not supported; the supported ones are deepseek_v3, "),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 2}}, "2-bit GPTQ"),
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ({"use_bidirectional_attention": True}, "embedding model"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "'linear_attention'"),
        ({"intermediate_size": 225}, "width 225"),
    ],
)
def test_unsupported_options_are_refused_by_name(tool, folder, changes, phrase):
    edit_config(folder, **changes)
    tool.refuses("open", folder, "UNIMPLEMENTED", "config.json", phrase)


def test_tensors_must_suit_the_configuration(tool, folder):
    edit_config(folder, model_type="qwen2")
    tool.refuses("open", folder, "INVALID_ARGUMENT", "q_proj.bias' is missing")
    edit_tensors(folder, {"lm_head.weight": None})
    tool.refuses("open", folder, "INVALID_ARGUMENT", "'lm_head.weight' is missing")
    edit_tensors(folder, {"lm_head.weight": torch.zeros(515, 96, dtype=torch.float8_e4m3fn)})
    tool.refuses("open", folder, "UNIMPLEMENTED", "F8_E4M3")


def container(**tensors):
    text = json.dumps(tensors).encode()
    return struct.pack("<Q", len(text)) + text + bytes(16)


def entry(shape, offsets):
    return {"dtype": "F32", "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("name", "contents", "phrase"),
    [
        ("model.safetensors", b"", "is empty"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.safetensors", struct.pack("<Q", 2**63) + b"{}", "claims a header"),
        ("model.safetensors", struct.pack("<Q", 999) + b"{}", "truncated"),
        ("model.safetensors", container(a=entry([8], [0, 32])), "truncated"),
        ("model.safetensors", container(a=entry([-1], [0, 4])), "lacks a valid"),
        ("model.safetensors", container(a=entry([2**40, 2**40], [0, 4])), "has shape"),
        ("model.safetensors", container(a=entry([2], [0, 4])), "takes 4 bytes"),
        ("model.safetensors", container(a=entry([2], [0, 8]), b=entry([2], [4, 12])), "overlaps"),
        ("config.json", b"<!doctype html>", "a web page"),
        ("config.json", b'{"a": 1,\n"b": }', "line 2"),
        ("config.json", b"[" * 100_000, "nested more than 32"),
        ("config.json", b"[]", "JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_name_the_cause(tool, folder, name, contents, phrase):
    (folder / name).write_bytes(contents)
    tool.refuses("open", folder, "INVALID_ARGUMENT", name, phrase)


def test_missing_files_are_named(tool, sharded_folder, tmp_path):
    copy = shutil.copytree(sharded_folder, tmp_path / "copy")
    shard = max(copy.glob("*.safetensors"))
    shard.unlink()
    tool.refuses("open", copy, "NOT_FOUND", "missing", shard.name)
    (copy / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../other"}}')
    tool.refuses("open", copy, "INVALID_ARGUMENT", "does not name a file in the model's folder")
    (copy / "config.json").unlink()
    tool.refuses("open", copy, "NOT_FOUND", "need their config.json")
