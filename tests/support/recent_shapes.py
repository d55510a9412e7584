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


def tiny(shape: Shape) -> Shape:
    """Small enough for the host model of a GPU, with a window that 22 tokens pass."""
    small = replace(shape, layers=2, hidden=64, heads=2, ffn=64, vocab=260, experts=4)
    small = replace(small, active_experts=2, window=shape.window and 7)
    if shape.family.startswith("qwen"):
        heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
        return with_options(small, full_attention_interval=2, **heads)
    if shape.options.get("num_kv_shared_layers"):
        small = replace(small, layers=3)
        return with_options(small, layer_types=[LOCAL, GLOBAL, GLOBAL], num_kv_shared_layers=1)
    return with_options(small, layer_types=[LOCAL, GLOBAL])
