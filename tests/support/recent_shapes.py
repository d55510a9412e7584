"""Small shapes of the families that have code of their own."""

from dataclasses import replace
from typing import Any

from support.models import YARN_SCALING, Shape

LOCAL, GLOBAL = "sliding_attention", "full_attention"


def with_options(shape: Shape, **options: Any) -> Shape:
    return replace(shape, options=shape.options | options)


_GEMMA4 = Shape("gemma4_text", layers=3, window=24, tied=True)
_ONE_GLOBAL_HEAD = with_options(
    _GEMMA4, layer_types=[LOCAL, LOCAL, GLOBAL], attention_k_eq_v=True, num_global_key_value_heads=1
)
RECENT = {
    "qwen3.5": Shape("qwen3_5_text", rope_base=1e7),
    "qwen3.5-moe": Shape("qwen3_5_moe_text", ffn=96, experts=12, active_experts=3),
    "qwen3-next": Shape("qwen3_next", ffn=96, experts=12, active_experts=3),
    "gemma4": _ONE_GLOBAL_HEAD,
    "gemma4-moe": with_options(
        _ONE_GLOBAL_HEAD,
        enable_moe_block=True,
        num_experts=8,
        top_k_experts=2,
        moe_intermediate_size=96,
    ),
    "gemma4-e": with_options(
        replace(_GEMMA4, layers=6),
        layer_types=[LOCAL, GLOBAL] * 3,
        num_kv_shared_layers=2,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=64,
    ),
    "gpt-oss": Shape(
        "gpt_oss", layers=2, ffn=96, window=24, rope_scaling=YARN_SCALING | {"truncate": False}
    ),
}

_LATENT = {"kv_lora_rank": 64, "q_lora_rank": 64, "qk_rope_head_dim": 32, "v_head_dim": 32}
_GROUPS = {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5, "first_k_dense_replace": 1}
# Only the last layer has experts, so that a near tie among them changes only its own token.
_MIXTURE = Shape(layers=2, ffn=96, experts=12, active_experts=3)
# Those that are published only at sizes for several cards, or nearly so.
LARGE = {
    "glm4.5": replace(
        _MIXTURE, family="glm4_moe", options=_GROUPS | {"use_qk_norm": True, "attention_bias": True}
    ),
    "deepseek-v3": replace(
        _MIXTURE,
        family="deepseek_v3",
        rope_scaling=YARN_SCALING | {"mscale": 1.0, "mscale_all_dim": 1.0},
        options=_LATENT | _GROUPS,
    ),
    "glm4.7-flash": replace(_MIXTURE, family="glm4_moe_lite", options=_LATENT | {"v_head_dim": 64}),
    "flash-next": with_options(
        replace(_MIXTURE, family="qwen4_exp_text", layers=4),
        output_gate_type="sigmoid",
        hc_lowrank=32,
        indexer_n_heads=4,
        indexer_kv_heads=1,
        indexer_head_dim=32,
        indexer_budget=32,
        indexer_compress_ratio=4,
        ple_layer_ids=[2],
        ple_embed_dim=128,
        heads_per_ngram=2,
        ngram_vocab_size_base=200,
        split_ngram_parts=4,
    ),
}


def tiny(shape: Shape) -> Shape:
    """Small enough for the host model of a GPU, with a window that 22 tokens pass."""
    small = replace(shape, layers=2, hidden=64, heads=2, ffn=64, vocab=260, experts=4)
    small = replace(small, active_experts=2, window=shape.window and 7)
    if shape.family.startswith(("glm", "deepseek")):
        return with_options(small, n_group=2, topk_group=1)
    if shape.family == "qwen4_exp_text":
        small = with_options(small, ple_layer_ids=[1], indexer_budget=8)
    if shape.family.startswith("qwen"):
        heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
        return with_options(small, full_attention_interval=2, **heads)
    if shape.options.get("num_kv_shared_layers"):
        small = replace(small, layers=3)
        return with_options(small, layer_types=[LOCAL, GLOBAL, GLOBAL], num_kv_shared_layers=1)
    return with_options(small, layer_types=[LOCAL, GLOBAL])
