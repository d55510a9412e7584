"""Small random models for tests, as Hugging Face folders and as GGUF files.

    folder = make_model(tmp_path / "hf", Shape(family="qwen2", vocab=515))
    path = to_gguf(folder, tmp_path / "model.gguf", "Q8_0")
    expected = reference_logits(folder, [5, 17, 260])

`transformers`, `tokenizers` and `gguf` write the files, so they owe nothing to our readers.
"""

import itertools
import string
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from numpy.typing import NDArray
from support.converter import rope_frequencies as rope_frequencies
from support.converter import to_gguf as to_gguf
from support.family_conventions import adds_one_to_gain
from support.large_conventions import FLASH_NEXT, LATENT, SIGMOID
from support.large_margins import margins_of

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]  # The last ids; eos is the last.
CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LINEAR_SCALING = {"rope_type": "linear", "factor": 4.0}
# The original context is short, so that a test's few positions meet all three frequency bands.
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN_SCALING = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
LOGIT_DEVIATION = 3.0


@dataclass(frozen=True)
class Shape:
    """The defaults divide evenly over few splits. Quantising needs widths in multiples of 32."""

    family: str = "llama"  # config.json's model_type
    layers: int = 4
    hidden: int = 96
    heads: int = 6
    kv_heads: int = 2
    head_dim: int = 32
    ffn: int = 224
    vocab: int = 515  # At least 259.
    context: int = 512
    rope_base: float = 10000.0
    rope_scaling: dict[str, Any] | None = None
    tied: bool = False
    biases: bool = False  # On every projection of a llama. A qwen2 always has them on Q, K and V.
    window: int | None = None  # For the layers that the family gives one.
    experts: int = 8  # In a mixtral or a qwen3_moe, each `ffn` wide.
    active_experts: int = 2
    multimodal: bool = False  # A gemma3_text or a mistral inside a model that also sees images.
    options: dict[str, Any] = field(default_factory=dict)  # Any other keys of config.json.


def longrope_scaling(pairs: int) -> dict[str, Any]:
    return {
        "rope_type": "longrope",
        "original_max_position_embeddings": 64,
        "short_factor": np.linspace(1, 2, pairs).tolist(),
        "long_factor": np.linspace(1.5, 30, pairs).tolist(),
    }


def make_model(
    folder: Path,
    shape: Shape | None = None,
    *,
    dtype: str = "float32",
    seed: int = 0,
    **save_options: Any,
) -> Path:
    """Saves a random model with its tokenizer and chat template, and returns `folder`."""
    shape = shape or Shape()
    config = config_of(shape)
    model = _model_class(config).from_config(config)
    _randomise(model, shape, torch.Generator().manual_seed(seed))
    model.to(getattr(torch, dtype)).save_pretrained(folder, **save_options)
    save_tokenizer(folder, shape)
    return folder


def reference_logits(folder: Path, tokens: Sequence[int]) -> NDArray[np.float32]:
    """[len(tokens), vocab], computed by `transformers` in 32 bits."""
    config = transformers.AutoConfig.from_pretrained(folder)
    model = _model_class(config).from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return np.asarray(model(torch.tensor([tokens])).logits[0])


def routing_margins(folder: Path, tokens: Sequence[int]) -> NDArray[np.float32]:
    """For each token, the least lead of a chosen expert's score over another's, in any layer."""
    config = transformers.AutoConfig.from_pretrained(folder)
    text = config.get_text_config()
    if text.model_type in (*SIGMOID, FLASH_NEXT):
        return margins_of(_model_class(config).from_pretrained(folder, dtype=torch.float32), tokens)
    active = getattr(text, "num_experts_per_tok", 0) or getattr(text, "top_k_experts", 0) or 0
    if active == (getattr(text, "num_experts", 0) or 0):
        return np.full(len(tokens), np.inf, np.float32)
    model = _model_class(config).from_pretrained(folder, dtype=torch.float32)
    scores: list[Any] = []
    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_hook(lambda _module, _inputs, out: scores.append(out[0]))
    with torch.no_grad():
        model(torch.tensor([tokens]))
    if text.model_type == "gemma4_text":  # Whose router gives probabilities.
        scores = [probabilities.log() for probabilities in scores]
    ranked = torch.stack(scores).sort(descending=True).values
    return np.asarray((ranked[..., active - 1] - ranked[..., active]).min(dim=0).values)


def _model_class(config: Any) -> Any:
    if hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _family_options(shape: Shape, rope: dict[str, Any]) -> dict[str, Any]:
    window = {"sliding_window": shape.window}
    switched_window = window | {"use_sliding_window": shape.window is not None}
    experts = {"num_experts_per_tok": shape.active_experts}
    delta_net = {
        "rope_parameters": rope | {"partial_rotary_factor": 0.25},
        "linear_num_key_heads": 6,
        "linear_num_value_heads": 12,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    }
    shared_expert = experts | {
        "num_experts": shape.experts,
        "moe_intermediate_size": shape.ffn,
        "shared_expert_intermediate_size": 64,
    }
    gemma4 = {
        "sliding_window": shape.window or shape.context,
        "global_head_dim": 2 * shape.head_dim,
        "final_logit_softcapping": 8.0,
        "rope_parameters": None,
    }
    sigmoid: dict[str, Any] = experts | {
        "n_routed_experts": shape.experts,
        "moe_intermediate_size": shape.ffn,
    }
    sigmoid |= {"intermediate_size": 2 * shape.ffn, "pad_token_id": None}
    by_family: dict[str, dict[str, Any]] = {
        "qwen3_5_text": delta_net,
        "qwen3_5_moe_text": delta_net | shared_expert,
        "qwen3_next": delta_net | shared_expert,
        FLASH_NEXT: delta_net | shared_expert,
        **dict.fromkeys(SIGMOID, sigmoid),
        "gemma4_text": gemma4
        | {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": shape.vocab},
        "gemma4_unified_text": gemma4,
        "gpt_oss": window | experts | {"num_local_experts": shape.experts},
        "llama": {"attention_bias": shape.biases, "mlp_bias": shape.biases},
        "qwen2": switched_window,
        "qwen3": switched_window,
        "mixtral": window | experts | {"num_local_experts": shape.experts},
        "qwen3_moe": switched_window
        | experts
        | {
            "num_experts": shape.experts,
            "moe_intermediate_size": shape.ffn,
            "intermediate_size": 2 * shape.ffn,
            "norm_topk_prob": True,
        },
        "phi3": window
        | {
            "pad_token_id": None,
            "original_max_position_embeddings": rope.get(
                "original_max_position_embeddings", shape.context
            ),
        },
        "gemma3_text": {
            "sliding_window": shape.window or shape.context,
            "query_pre_attn_scalar": shape.head_dim,
            "rope_parameters": {
                "full_attention": rope,
                "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
            },
        },
    }
    return by_family.get(shape.family, window)


def config_of(shape: Shape) -> Any:
    rope = {"rope_type": "default", "rope_theta": shape.rope_base} | (shape.rope_scaling or {})
    options = {
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "intermediate_size": shape.ffn,
        "vocab_size": shape.vocab,
        "max_position_embeddings": shape.context,
        "rms_norm_eps": 1e-5,
        "rope_parameters": rope,
        "tie_word_embeddings": shape.tied,
        "bos_token_id": shape.vocab - len(SPECIAL_TOKENS),
        "eos_token_id": shape.vocab - 1,
    }
    options |= _family_options(shape, rope) | shape.options
    if shape.family in LATENT:
        options |= {"num_key_value_heads": shape.heads, "qk_nope_head_dim": options.pop("head_dim")}
    text = transformers.AutoConfig.for_model(shape.family, **options)
    if not shape.multimodal:
        return text
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 2}
    if shape.family.startswith(("qwen3_5", "qwen4")):
        vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
        vision |= {"out_hidden_size": shape.hidden, "patch_size": 2, "num_position_embeddings": 4}
    if shape.family == "gemma4_text":
        vision |= {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4}
    return transformers.AutoConfig.for_model(
        "mistral3" if shape.family == "mistral" else shape.family.removesuffix("_text"),
        text_config=text,
        vision_config=vision,
        tie_word_embeddings=shape.tied,
    )


def _randomise(model: Any, shape: Shape, generator: torch.Generator) -> None:
    """Gives every tensor values that matter to the logits, as the default start values do not."""
    with torch.no_grad():
        for name, values in model.named_parameters():
            if name.endswith("router.scale"):  # Gemma 4 divides it by sqrt(hidden).
                mean, deviation = shape.hidden**0.5, shape.hidden**0.5 / 4
            elif "norm" in name or name.endswith("scale"):
                mean, deviation = 1.0, 0.25
            elif name.endswith("A_log"):  # Some heads then remember hundreds of tokens.
                mean, deviation = -3.0, 2.0
            elif name.endswith("sinks"):
                mean, deviation = 1.0, 2.0
            elif name.endswith("bias"):
                mean, deviation = 0.0, 0.1
            elif "embed_tokens" in name or "lm_head" in name:
                mean, deviation = 0.0, LOGIT_DEVIATION * shape.hidden**-0.5
            else:
                mean, deviation = 0.0, values.shape[-1] ** -0.5
            values.normal_(mean, deviation, generator=generator)
        # Otherwise a tied head favours the token it was just given, and greedy text is a stutter.
        if shape.family != FLASH_NEXT:
            model.get_decoder().norm.weight[::2] *= -1
        for name, values in model.state_dict().items():
            if adds_one_to_gain(shape.family, name):
                values -= 1
            if name.endswith("e_score_correction_bias"):
                values.normal_(0, 0.1, generator=generator)
            if name.endswith("layer_scalar"):
                values.uniform_(0.6, 1.2, generator=generator)
            if shape.family.startswith("gemma4") and name.endswith("self_attn.q_norm.weight"):
                values *= len(values) ** -0.5  # Its scores are not scaled otherwise.


def save_tokenizer(folder: Path, shape: Shape) -> None:
    """The 256 bytes, then runs of lower-case letters, then the special tokens."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    runs = (
        "".join(run)
        for length in itertools.count(2)
        for run in itertools.product(string.ascii_lowercase, repeat=length)
    )
    words = list(itertools.islice(runs, shape.vocab - len(alphabet) - len(SPECIAL_TOKENS)))
    vocab = {token: index for index, token in enumerate(alphabet + words + SPECIAL_TOKENS)}
    merges = [(word[:-1], word[-1]) for word in words]
    specials = {
        "bos_token": SPECIAL_TOKENS[0],
        "eos_token": SPECIAL_TOKENS[-1],
        "extra_special_tokens": SPECIAL_TOKENS[1:-1],
    }
    # Each family gets its own pre-tokenizer, which `transformers` would impose on loading anyway.
    kind = transformers.Qwen2Tokenizer if shape.family == "qwen2" else transformers.GPT2Tokenizer
    tokenizer = kind(vocab=vocab, merges=merges, **specials)
    tokenizer.chat_template = CHATML
    tokenizer.save_pretrained(folder)
