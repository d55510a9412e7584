"""GLM-4.5, DeepSeek V3, Kimi K2 and Qwen3.8-Flash-Next, against `transformers` and llama.cpp."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import large_conventions
from support.checkpoints import quantised
from support.cluster import run
from support.models import make_model, to_gguf
from support.ollama import rewrite_gguf
from support.probing import (
    FLOAT_TOLERANCE,
    QUANTISED_TOLERANCE,
    assert_matches,
    error,
    llama_cpp_error,
)
from support.recent_shapes import LARGE, tiny, with_options

CPU = FLOAT_TOLERANCE["cpu"]
DEEPSEEK, FLASH_NEXT = LARGE["deepseek-v3"], LARGE["flash-next"]
OTHER_SHAPES = {
    "glm4.5-air": with_options(
        LARGE["glm4.5"], use_qk_norm=False, norm_topk_prob=False, n_shared_experts=2
    ),
    "latent-awkward": with_options(
        replace(DEEPSEEK, heads=37, head_dim=24),
        q_lora_rank=None,
        kv_lora_rank=40,
        qk_rope_head_dim=8,
        v_head_dim=24,
        rope_interleave=False,
        attention_bias=True,
    ),
    "latent-of-512": with_options(DEEPSEEK, kv_lora_rank=512, qk_rope_head_dim=64),
    "flash-next-multimodal": with_options(
        replace(FLASH_NEXT, multimodal=True), hc_count=3, ngram_size=4, ple_embed_dim=96
    ),
}


def without_choices(shape):
    """All experts and keys are chosen, so coarse rounding cannot change which."""
    options = {"indexer_budget": 512} if shape == FLASH_NEXT else {"n_group": 1, "topk_group": 1}
    return with_options(replace(shape, experts=2, active_experts=2), **options)


def rewrite(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path, metadata={"format": "pt"})


@pytest.mark.parametrize("name", LARGE)
def test_each_matches_transformers_from_both_formats_under_splits(probe, device, tmp_path, name):
    folder = make_model(tmp_path / "hf", LARGE[name], dtype="bfloat16")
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


@pytest.mark.parametrize("name", ["glm4.5", "deepseek-v3", "glm4.7-flash"])
def test_llama_cpp_reads_the_same_model_from_a_gguf(probe, llama_cpp, tmp_path, name):
    path = to_gguf(make_model(tmp_path / "hf", LARGE[name]), tmp_path / "model.gguf")
    assert llama_cpp_error(probe, llama_cpp, path) < CPU


@pytest.mark.parametrize("name", ["deepseek-v3", "flash-next"])
def test_cuda_kernels_run_each_on_the_host(probe, tmp_path, name):
    folder = make_model(tmp_path / "hf", tiny(LARGE[name]))
    probed = probe(folder, "2", "emulated", prompt=19, new=3)
    assert_matches(probed, folder, FLOAT_TOLERANCE["emulated"])


@pytest.mark.parametrize("name", ["deepseek-v3", "flash-next"])
def test_no_bit_depends_on_how_a_prompt_was_cut(probe, tmp_path, name):
    """The answer's tokens are decoded one by one, and then read again in chunks."""
    folder = make_model(tmp_path / "hf", LARGE[name])
    decoded = probe(folder, "1", prompt=240, new=60)
    again = probe(folder, "1,1", prompt=decoded.tokens[:-1], new=1)
    assert np.array_equal(again.logits, decoded.logits)


@pytest.mark.parametrize("name", ["deepseek-v3", "flash-next"])
def test_quantised_weights_and_caches_change_the_logits_little(probe, tmp_path, name):
    folder = make_model(tmp_path / "hf", without_choices(LARGE[name]), dtype="float16")
    path = to_gguf(folder, tmp_path / "model.gguf", "Q8_0")
    for probed in [probe(folder, "3", quantize="q8_0"), probe(path, "2", kv_type="q8_0")]:
        assert_matches(probed, folder, 2 * QUANTISED_TOLERANCE)


def test_deepseek_runs_from_fp8_with_its_key_projections_transposed(probe, tmp_path):
    """The heads' values make four blocks of 128 columns, which three ranks share unevenly."""
    shape = replace(without_choices(DEEPSEEK), hidden=128, heads=16, ffn=256)
    shape = with_options(shape, kv_lora_rank=128, q_lora_rank=128, qk_rope_head_dim=128)
    packed, values = quantised(make_model(tmp_path / "hf", shape), "fp8")
    for stages in ("2", "3"):
        assert_matches(probe(packed, stages, prompt=40), values, QUANTISED_TOLERANCE)


@pytest.mark.parametrize("roles", [["kv"], ["k", "v"], ["kv", "k", "v"]], ids="+".join)
def test_a_gguf_may_have_keys_and_values_in_plain_matrices(probe, monkeypatch, tmp_path, roles):
    """Early files have only `attn_kv_b`, and those of ik_llama.cpp's converter have all three."""
    usual = large_conventions.converted

    def converted(config, name, values):
        parts = dict(usual(config, name, values))
        if "kv_b_proj" not in name:
            return parts.items()
        block = f"blk.{name.split('.')[2]}"
        parts[f"{block}.attn_kv_b.weight"] = values
        kept = [f"{block}.attn_{role}_b.weight" for role in roles]
        return [(key, parts[key].reshape(-1, parts[key].shape[-1])) for key in kept]

    monkeypatch.setattr(large_conventions, "converted", converted)
    folder = make_model(tmp_path / "hf", DEEPSEEK)
    sizes = json.loads((folder / "config.json").read_text())
    keys = {
        "head_count_kv": DEEPSEEK.heads,
        "key_length": sizes["qk_nope_head_dim"] + sizes["qk_rope_head_dim"],
        "value_length": sizes["v_head_dim"],
        "key_length_mla": None,
        "value_length_mla": None,
    }
    keys = {f"deepseek2.attention.{key}": value for key, value in keys.items()}
    path = rewrite_gguf(to_gguf(folder, tmp_path / "new.gguf"), tmp_path / "old.gguf", keys)
    assert_matches(probe(path, "2", prompt=20, new=2), folder, CPU)


def test_kimi_is_deepseek_under_other_names(probe, tmp_path):
    folder = make_model(tmp_path / "hf", DEEPSEEK)
    expected = probe(folder, "1").logits
    text = json.loads((folder / "config.json").read_text()) | {"model_type": "kimi_k2"}
    (folder / "config.json").write_text(json.dumps(text))
    assert np.array_equal(probe(folder, "1").logits, expected)

    (folder / "config.json").write_text(json.dumps({"model_type": "kimi_k25", "text_config": text}))
    sight = {"mm_projector.proj.weight": torch.ones(8, 8)}
    rewrite(folder, lambda old: {f"language_model.{k}": v for k, v in old.items()} | sight)
    assert np.array_equal(probe(folder, "1").logits, expected)


def test_n_grams_start_again_after_the_end_of_a_text(probe, tmp_path):
    folder = make_model(tmp_path / "hf", FLASH_NEXT)
    end = FLASH_NEXT.vocab - 1
    prompt = [5, 9, 11, end, 7, 8, 9, end, end, 3, end, 4, 5, 6]
    assert_matches(probe(folder, "1", prompt=prompt, new=2), folder, CPU)


def test_an_n_gram_table_may_be_fp8_and_need_not_store_its_hash(probe, tmp_path):
    folder = make_model(tmp_path / "hf", FLASH_NEXT)
    stored = load_file(folder / "model.safetensors")
    table = [name for name in stored if ".ngram_embedding." in name]
    codes = {name: (stored[name] * 64).to(torch.float8_e4m3fn) for name in table}
    packed = shutil.copytree(folder, tmp_path / "packed")
    rewrite(folder, lambda old: old | {name: code.float() / 64 for name, code in codes.items()})
    codes[table[0].split("ngram_embedding")[0] + "ngram_embedding.weight_scale"] = torch.tensor(
        [1 / 64]
    )
    rewrite(packed, lambda old: {k: v for k, v in old.items() if "ple_embedding" not in k} | codes)
    assert np.array_equal(probe(packed, "1").logits, probe(folder, "1").logits)


@pytest.mark.parametrize("name", ["glm4.5", "deepseek-v3"])
def test_a_prediction_layer_drafts_as_transformers_layers_would(probe, tools_dir, tmp_path, name):
    """`transformers` skips that layer. It is put together here as vLLM's DeepSeekMTP has it."""
    shape = with_options(LARGE[name], n_group=1, topk_group=1)
    shape = replace(shape, experts=3)
    folder = make_model(tmp_path / "hf", shape)
    alone = with_options(replace(shape, layers=1), first_k_dense_replace=0)
    alone = make_model(tmp_path / "layer", alone, seed=1)
    load = transformers.AutoModelForCausalLM.from_pretrained
    model, layer = load(folder), load(alone).model
    torch.manual_seed(0)
    own = {"eh_proj": torch.randn(96, 192) / 14, "shared_head.norm": layer.norm.weight.detach()}
    own |= {"enorm": 1 + torch.randn(96) / 4, "hnorm": 1 + torch.randn(96) / 4}
    added = {f"model.layers.2.{role}.weight": values for role, values in own.items()}
    for key, values in load_file(alone / "model.safetensors").items():
        if "layers.0." in key:
            added[key.replace("layers.0.", "layers.2.")] = values
    expected = probe(folder, "1", prompt=20, new=1)
    rewrite(folder, lambda old: old | added)
    assert np.array_equal(probe(folder, "1", prompt=20, new=1).logits, expected.logits)

    path, prompt = tmp_path / "drafts", expected.tokens[:-1]
    arguments = [f"{folder} guessing ", "cpu,cpu", "1,1", "f16", "-", 28, path, 8, *prompt]
    result = run(tools_dir / "split_probe", *arguments)
    assert result.returncode == 0, result.stderr
    row = np.fromfile(path, np.float32).reshape(-1, 2 + shape.vocab)[0]
    known = torch.tensor([(prompt + json.loads(result.stdout)["tokens"])[: int(row[0])]])
    with torch.no_grad():
        parts = {
            "enorm": model.model.embed_tokens(known[:, 1:]),
            "hnorm": model.model(known[:, :-1])[0],
        }
        both = [torch.rms_norm(x, [96], own[role], 1e-5) for role, x in parts.items()]
        drafted = model.lm_head(layer(inputs_embeds=torch.cat(both, -1) @ own["eh_proj"].T)[0])
    assert error(row[2:], drafted[0, -1].numpy()) < CPU


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("deepseek-v3", {"scoring_func": "softmax"}, "scoring_func 'softmax' is not supported"),
        ("deepseek-v3", {"n_group": 5}, "best 2 of 5 equal groups of 12"),
        ("deepseek-v3", {"kv_lora_rank": 1024}, "a latent of 1024"),
        ("flash-next", {"indexer_budget": 8192}, "at most 1024 whole groups"),
        ("flash-next", {"ngram_vocab_size_base": 900}, "rows, and its settings need"),
        ("flash-next", {"ple_layer_ids": [1, 2]}, "more n-gram tables are not supported"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(tools_dir, tmp_path, name, settings, words):
    folder = make_model(tmp_path / "hf", LARGE[name])
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    result = run(tools_dir / "split_probe", folder, "cpu", "1", "f16", "-", 2, "-", 1, 0)
    assert result.returncode != 0 and words in result.stderr
