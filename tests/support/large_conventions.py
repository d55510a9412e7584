"""What llama.cpp's converter does with GLM, DeepSeek V3 and Qwen3.8-Flash-Next."""

import math
import re
from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np
import torch
import transformers

Tensors = Iterator[tuple[str, Any]]

LATENT = ("deepseek_v3", "glm4_moe_lite")
SIGMOID = ("glm4_moe", *LATENT)
FLASH_NEXT = "qwen4_exp_text"
_RENAMES = {
    r"mlp\.gate\.e_score_correction_bias": "exp_probs_b.bias",
    r"self_attn\.indexer\.(.)_layernorm": r"indexer.\1_norm",
    r"ple\.(key|value)_proj": r"ple_\1",
    r"ple\.(norm_\w+|conv1d)": r"ple_\1",
    r"attn_hyper_connection\.": "hc_attn_",
    r"mlp_hyper_connection\.": "hc_ffn_",
    r"model\.hyper_connection_mixer\.": "output_hc_",
    r"_hc_norm": "_norm",
    r"input_mix_weight_": "",
    r"block_inject_weight": "inject",
}


def converted(config: Any, name: str, values: Any) -> Tensors:
    """Nothing for a tensor that is converted as in other families. Takes arrays or tensors."""
    name = name.replace("model.layers.", "blk.")
    if name.endswith("self_attn.kv_b_proj.weight"):
        by_head = values.reshape(config.num_attention_heads, -1, config.kv_lora_rank)
        block, plain = name.split("self_attn")[0], config.qk_nope_head_dim
        yield block + "attn_k_b.weight", by_head[:, :plain].swapaxes(1, 2)
        yield block + "attn_v_b.weight", by_head[:, plain:]
    elif name.endswith("index_qk_proj.weight"):
        block = name.split("self_attn")[0]
        yield block + "indexer.q_proj.weight", values[: -config.indexer_head_dim]
        yield block + "indexer.k_proj.weight", values[-config.indexer_head_dim :]
    elif name.endswith("ngram_embedding.weight"):
        yield "per_layer_token_embd.weight", values
    elif config.model_type == "glm4_moe" and "post_attention_layernorm" in name:
        yield name.replace("layernorm", "norm"), values
    else:
        renamed = name
        for pattern, replacement in _RENAMES.items():
            renamed = re.sub(pattern, replacement, renamed)
        if renamed != name:
            yield renamed, values.squeeze()


def is_setting(name: str) -> bool:
    """Whether a GGUF has this tensor among its keys instead."""
    return "layer_multipliers" in name or "ngram_heads_" in name


def join_shards(stored: dict[str, Any]) -> None:
    """Of an n-gram table."""
    shards = [name for name in stored if "ngram_embedding.shard_" in name]
    shards.sort(key=lambda name: int(name.split("shard_")[1].split(".")[0]))
    if shards:
        whole = re.sub(r"shard_\d+\.", "", shards[0])
        stored[whole] = np.concatenate([stored.pop(name) for name in shards])


def add_sigmoid_settings(writer: Any, config: Any) -> None:
    """All of them but the common RoPE settings."""
    writer.add_vocab_size(config.vocab_size)
    writer.add_feed_forward_length(config.intermediate_size)
    kinds = getattr(config, "mlp_layer_types", None)
    writer.add_leading_dense_block_count(
        kinds.count("dense") if kinds else config.first_k_dense_replace
    )
    writer.add_expert_count(config.n_routed_experts)
    writer.add_expert_used_count(config.num_experts_per_tok)
    writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    writer.add_expert_shared_count(config.n_shared_experts)
    writer.add_expert_group_count(config.n_group)
    writer.add_expert_group_used_count(config.topk_group)
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    writer.add_expert_weights_scale(config.routed_scaling_factor)
    writer.add_expert_weights_norm(config.norm_topk_prob)
    if config.model_type not in LATENT:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
        return
    writer.add_head_count_kv(1)
    if config.q_lora_rank:
        writer.add_q_lora_rank(config.q_lora_rank)
    writer.add_kv_lora_rank(config.kv_lora_rank)
    writer.add_key_length(config.kv_lora_rank + config.qk_rope_head_dim)
    writer.add_value_length(config.kv_lora_rank)
    writer.add_key_length_mla(config.qk_nope_head_dim + config.qk_rope_head_dim)
    writer.add_value_length_mla(config.v_head_dim)
    if weight := config.rope_parameters.get("mscale_all_dim"):
        writer.add_rope_scaling_yarn_log_mul(0.1 * weight)


def add_flash_next_settings(writer: Any, config: Any) -> None:
    """Those that Qwen3.5 lacks."""
    counts = {
        "hyper_connection.count": config.hc_count,
        "hyper_connection.low_rank": config.hc_lowrank,
        "attention.indexer.head_count": config.indexer_n_heads,
        "attention.indexer.key_length": config.indexer_head_dim,
        "attention.indexer.top_k": config.indexer_budget,
        "ple.ngram_size": config.ngram_size,
        "ple.heads_per_ngram": config.heads_per_ngram,
        "ple.conv_kernel": config.ple_conv_kernel_size,
        "ple.eos_token_id": config.eos_token_id,
    }
    heads = (config.ngram_size - 1) * config.heads_per_ngram
    counts["embedding_length_per_layer_input"] = config.ple_embed_dim // heads
    for key, count in counts.items():
        writer.add_uint32(f"qwen4exp.{key}", count)
    ratio = config.indexer_compress_ratio
    sizes = _primes_from(config.ngram_vocab_size_base, heads)
    arrays = {
        "attention.compress_ratios": [ratio * ("linear" not in k) for k in config.layer_types],
        "ple.layers": [layer - 1 for layer in config.ple_layer_ids],
        "ple.layer_multipliers": _multipliers(config),
        "ple.head_vocab_sizes": sizes,
        "ple.head_offsets": [sum(sizes[:head]) for head in range(heads)],
    }
    for key, values in arrays.items():
        kinds = gguf.GGUFValueType
        writer.add_key_value(f"qwen4exp.{key}", values, kinds.ARRAY, kinds.UINT64)


def _primes_from(number: int, count: int) -> list[int]:
    primes: list[int] = []
    while len(primes) < count:
        if all(number % divisor for divisor in range(2, math.isqrt(number) + 1)):
            primes.append(number)
        number += 1
    return primes


def _multipliers(config: Any) -> list[int]:
    modeling = transformers.models.qwen4_exp.modeling_qwen4_exp
    with torch.device("cpu"):
        built = modeling._build_layer_multipliers(
            config.vocab_size, config.ngram_size, 0, config.seed
        )
    return [int(value) for value in built]
