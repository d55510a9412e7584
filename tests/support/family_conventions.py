"""Where llama.cpp's converter does more than rename, for Qwen3.5, Gemma 4 and gpt-oss."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float32]
Tensors = Iterator[tuple[str, Array]]

HYBRIDS = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "qwen4_exp_text")
GEMMA4S = ("gemma4_text", "gemma4_unified_text")
# Within a layer, the tensors that `gguf`'s table of names does not cover.
NAMES = {
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "self_attn.sinks": "attn_sinks.weight",
    "layer_scalar": "layer_output_scale.weight",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "experts.down_proj": "ffn_down_exps.weight",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "mlp.experts.down_proj": "ffn_down_exps.weight",
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
}


def adds_one_to_gain(model_type: str, name: str) -> bool:
    if "norm" not in name or "linear_attn" in name:
        return False
    return model_type == "gemma3_text" or model_type in HYBRIDS


def converted(config: Any, role: str, values: Array) -> Tensors:
    """A layer's tensor as a GGUF has it. A name that is still `role` is left to `gguf`'s table."""
    if config.model_type == "gpt_oss" and role.startswith("mlp.experts."):
        values = values if role.endswith("bias") else values.swapaxes(1, 2)
        if "gate_up" in role:
            ending = "bias" if role.endswith("bias") else "weight"
            yield f"ffn_gate_exps.{ending}", values[:, 0::2]
            yield f"ffn_up_exps.{ending}", values[:, 1::2]
            return
    if role == "linear_attn.in_proj_qkvz.weight":
        keys = config.linear_key_head_dim
        by_head = values.reshape(config.linear_num_key_heads, -1, values.shape[1])
        ends = [keys, 2 * keys, keys + by_head.shape[1] // 2]
        parts = [part.reshape(-1, values.shape[1]) for part in np.split(by_head, ends, axis=1)]
        yield "attn_qkv.weight", np.concatenate(parts[:3])
        yield "attn_gate.weight", parts[3]
        return
    if role.endswith("A_log"):
        values = -np.exp(values)
    if role.endswith(("conv1d.weight", "shared_expert_gate.weight")):
        values = values.squeeze()
    if role.startswith("linear_attn.") and config.model_type != "qwen3_next":
        values = _tiled(config, role, values)
    yield NAMES.get(role, role), values


def _tiled(config: Any, role: str, values: Array) -> Array:
    """Value heads go from [key head, place in its group] to [place, key head]."""
    key_heads, value_heads = config.linear_num_key_heads, config.linear_num_value_heads

    def reordered(rows: Array) -> Array:
        grouped = rows.reshape(key_heads, value_heads // key_heads, -1)
        return grouped.swapaxes(0, 1).reshape(rows.shape)

    if "in_proj_qkv" in role or "conv1d" in role:
        keys = 2 * key_heads * config.linear_key_head_dim
        return np.concatenate([values[:keys], reordered(values[keys:])])
    if "out_proj" in role:
        return reordered(values.T).T
    return values if ".norm." in role else reordered(values)


def merge_projections(tensors: dict[str, Array], layers: int) -> None:
    """As newer converters write a dense Qwen3.5."""
    merges = {
        "attn_qkv_gate": ("attn_qkv", "attn_gate"),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    }
    for layer in range(layers):
        for merged, parts in merges.items():
            if f"blk.{layer}.{parts[0]}.weight" in tensors:
                rows = [tensors.pop(f"blk.{layer}.{part}.weight") for part in parts]
                tensors[f"blk.{layer}.{merged}.weight"] = np.concatenate(rows)


def add_hybrid_settings(writer: Any, config: Any) -> None:
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    writer.add_full_attention_interval(
        [kind == "linear_attention" for kind in config.layer_types].index(False) + 1
    )
    if config.model_type != "qwen3_next":
        pairs = config.head_dim // 8  # Dealt in turn to time, height and width.
        writer.add_rope_dimension_sections([(pairs + 2) // 3, (pairs + 1) // 3, pairs // 3, 0])
    if config.model_type != "qwen3_5_text":
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)


def _head_dim_of(config: Any, layer_type: str) -> int:
    return int(config.per_layer_config[layer_type].head_dim)


def add_gemma4_settings(writer: Any, config: Any) -> None:
    """All of them, since few are the same in every layer."""
    layers = range(config.num_hidden_layers)
    doubled = [config.use_double_wide_mlp and mode == "reuse" for mode in config.kv_sharing_modes]
    writer.add_feed_forward_length([config.intermediate_size * (1 + twice) for twice in doubled])
    writer.add_head_count_kv([config.per_layer_config[i].num_key_value_heads for i in layers])
    writer.add_sliding_window_pattern([kind != "full_attention" for kind in config.layer_types])
    for kind, ending in [("full_attention", ""), ("sliding_attention", "_swa")]:
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            writer.add_uint32(f"gemma4.{key}{ending}", _head_dim_of(config, kind))
        base = config.rope_parameters[kind]["rope_theta"]
        writer.add_float32(f"gemma4.rope.freq_base{ending}", base)
    writer.add_shared_kv_layers(config.num_kv_shared_layers)
    writer.add_embedding_length_per_layer_input(getattr(config, "hidden_size_per_layer_input", 0))
    writer.add_final_logit_softcapping(config.final_logit_softcapping)
    if getattr(config, "enable_moe_block", False):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.top_k_experts)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)


def gemma4_rope_divisors(config: Any) -> Array:
    pairs = _head_dim_of(config, "full_attention") // 2
    turning = int(pairs * config.rope_parameters["full_attention"]["partial_rotary_factor"])
    return np.array([1] * turning + [1e30] * (pairs - turning), np.float32)
