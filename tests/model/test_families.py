"""Configurations as their publishers wrote them, checked by the modules `transformers` builds.

tests/worker/test_logits.py runs each family.
"""

import json
import math
import os
import struct

import numpy as np
import pytest
import torch
import transformers
from support import models


def write_sparse_model(folder, config, prefix=""):
    """Saves `config` with weights that are holes, and returns the text model, with no weights."""
    (folder / "config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        text_config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
        model = transformers.AutoModelForCausalLM.from_config(text_config)
    header, end = {}, 0
    for name, values in model.named_parameters():
        offsets = [end, end := end + 2 * values.numel()]
        header[prefix + name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(folder / "model.safetensors", 8 + len(text) + end)
    return model


def expected_attention(model, context):
    """For each layer: its window, query scale, RoPE frequencies and RoPE magnitude."""
    config = model.config
    rope = type(model.model.rotary_emb)(config)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * len(model.model.layers)
    for layer, kind in zip(model.model.layers, kinds, strict=True):
        is_own = hasattr(rope, f"{kind}_inv_freq")
        own = f"{kind}_" if is_own else ""
        rope(torch.zeros(1), torch.tensor([[context - 1]]), *[kind] * is_own)
        window = (kind == "sliding_attention" and getattr(config, "sliding_window", 0)) or 0
        yield (
            window if window < context else 0,
            layer.self_attn.scaling,
            getattr(rope, f"{own}inv_freq").clone(),
            getattr(rope, f"{own}attention_scaling"),
        )


def sizes(hidden, ffn, layers, heads=None, kv_heads=None, **others):
    keys = {"hidden_size": hidden, "intermediate_size": ffn, "num_hidden_layers": layers}
    keys |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads}
    return {key: value for key, value in keys.items() if value} | others


def gemma3(text):
    text |= {"model_type": "gemma3_text", "sliding_window": 1024}
    text |= {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}}
    return {"architectures": ["Gemma3ForConditionalGeneration"], "text_config": text}


def phi3(kind, pairs, **keys):
    factors = models.longrope_scaling(pairs)
    scaling = {"type": kind} | {key: factors[key] for key in ("short_factor", "long_factor")}
    context = {"max_position_embeddings": 131072, "original_max_position_embeddings": 4096}
    return sizes(3072, 8192, 2, rope_scaling=scaling, sliding_window=262144, **context, **keys)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
QWEN3 = sizes(1024, 3072, 4, 16, 8, rope_theta=1000000, max_position_embeddings=40960)
MISTRAL = sizes(4096, 14336, 2, 32, 8, max_position_embeddings=32768)
# Each with its model_type and trained context. Most have fewer layers than their namesakes.
PUBLISHED = {
    "mistral-7b-v0.1": ("mistral", 32768, MISTRAL | {"sliding_window": 4096}),
    "mistral-7b-v0.3": ("mistral", 32768, MISTRAL | {"sliding_window": None, "rope_theta": 1e6}),
    "mistral-by-default": ("mistral", 131072, sizes(4096, 14336, 2, 32)),
    "qwen2-later-windows": (
        "qwen2",
        40960,
        QWEN3 | {"use_sliding_window": True, "sliding_window": 512, "max_window_layers": 3},
    ),
    "qwen3": ("qwen3", 40960, QWEN3 | {"sliding_window": None, "tie_word_embeddings": True}),
    "qwen3-switched-to-yarn": ("qwen3", 131072, QWEN3 | {"rope_scaling": YARN}),
    "yarn-with-every-option": (
        "qwen3",
        131072,
        QWEN3
        | {
            "rope_scaling": YARN
            | {"beta_fast": 16, "beta_slow": 2, "truncate": False, "mscale": 1, "mscale_all_dim": 2}
        },
    ),
    "phi-3-mini-4k": ("phi3", 4096, sizes(3072, 8192, 2, 32, sliding_window=2047)),
    "phi-3-mini-128k": ("phi3", 131072, phi3("su", 48, heads=32)),
    "phi-4-mini": (
        "phi3",
        131072,
        phi3("longrope", 48, heads=24, kv_heads=8, partial_rotary_factor=0.75),
    ),
    "gemma-3-1b": (
        "gemma3_text",
        32768,
        sizes(1152, 6912, 7, 4, 1, max_position_embeddings=32768, sliding_window=512)
        | {"sliding_window_pattern": 6, "rope_local_base_freq": 10000, "rope_theta": 1000000}
        | {"rope_scaling": None, "final_logit_softcapping": None},
    ),
    "gemma-3-4b": ("gemma3", 131072, gemma3(sizes(2560, 10240, 7))),
    "gemma-3-27b": (
        "gemma3",
        131072,
        gemma3(sizes(5376, 21504, 7, 32, 16, head_dim=128, query_pre_attn_scalar=168)),
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_configurations(tool, tmp_path, name):
    model_type, context, config = PUBLISHED[name]
    prefix = "language_model." if "text_config" in config else ""
    reference = write_sparse_model(tmp_path, config | {"model_type": model_type}, prefix)
    model = tool("open", tmp_path)
    assert (model["context"], model["parameters"]) == (context, reference.num_parameters())
    assert model["epsilon"] == reference.config.rms_norm_eps
    expected = expected_attention(reference, context)
    for shape, layer, (window, scale, frequencies, magnitude) in zip(
        model["layers"], model["attention"], expected, strict=True
    ):
        assert layer["window"] == window
        assert (layer["query_scale"] or 1 / math.sqrt(shape[2])) == pytest.approx(scale)
        assert layer["magnitude"] == pytest.approx(magnitude)
        np.testing.assert_allclose(layer["frequencies"], frequencies, rtol=2e-6)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_every_way_to_store_experts_gives_the_same_stacks(tool, tmp_path, family):
    def stacks(source):
        assert tool("pieces", source) > 0
        tensors = tool("read", source)["tensors"]
        return [tensors[f"0.{role}"]["sha256"] for role in ("router", "gate", "up", "down")]

    shape = models.Shape(family=family, layers=1, ffn=32, experts=11)
    folder = models.make_model(tmp_path / "published", shape, max_shard_size="100KB")
    sources = [
        models.make_model(tmp_path / "fused", shape, save_original_format=False),
        models.to_gguf(folder, tmp_path / "stacked.gguf"),
        models.to_gguf(folder, tmp_path / "apart.gguf", stacked=False),
    ]
    assert b"gate_up_proj" in (sources[0] / "model.safetensors").read_bytes()
    assert [stacks(source) for source in sources] == [stacks(folder)] * 3


def test_vision_tensors_are_ignored_under_both_namings(tool, tmp_path):
    def checksums(folder):
        return {place: t["sha256"] for place, t in tool("read", folder)["tensors"].items()}

    shape = models.Shape(family="gemma3_text", layers=1, tied=True, multimodal=True)
    published = models.make_model(tmp_path / "published", shape)
    renamed = models.make_model(tmp_path / "renamed", shape, save_original_format=False)
    assert checksums(published) == checksums(renamed)
    assert checksums(published) == checksums(models.to_gguf(published, tmp_path / "m.gguf"))


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"layer_types": ["sliding_attention"]}, "1 values for 2 layers"),
        ({"partial_rotary_factor": 0.01}, "no whole number of pairs"),
        ({"rope_scaling": {"type": "su", "long_factor": [1, 2]}}, "2 values for 4 pairs"),
        (
            {"rope_scaling": {"type": "su", "long_factor": [0] * 4, "short_factor": [1] * 4}},
            "not finite",
        ),
    ],
)
def test_inconsistent_settings_are_refused(tool, tmp_path, changes, phrase):
    config = sizes(32, 32, 2, 4, model_type="phi3") | changes
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").touch()
    tool.refuses("open", tmp_path, "INVALID_ARGUMENT", "config.json", phrase)
