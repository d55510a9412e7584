"""GGUFs with the shapes of published models, and weights that are random or holes.

python -m support.published qwen3.8-27b model.gguf --layers 4 --vocab 8192
"""

import argparse
import math
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from support import converter
from support import family_conventions as conventions
from support import large_conventions as large
from support.models import Shape, config_of, save_tokenizer
from support.recent_shapes import with_options

Type = gguf.GGMLQuantizationType


def _hybrid(family: str, value_heads: int, **sizes: Any) -> Shape:
    sizes = {"head_dim": 256, "vocab": 248320, "context": 262144, "rope_base": 1e7} | sizes
    options = {"linear_num_key_heads": 16, "linear_num_value_heads": value_heads}
    options |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    if "experts" in sizes:
        options["shared_expert_intermediate_size"] = 512
    return Shape(family, options=options, **sizes)


def _gemma4(global_kv_heads: int, **sizes: Any) -> Shape:
    shape = Shape("gemma4_text", head_dim=256, vocab=262144, context=262144, window=1024, tied=True)
    return with_options(
        replace(shape, **sizes), attention_k_eq_v=True, num_global_key_value_heads=global_kv_heads
    )


_MIXTURE: dict[str, Any] = {"hidden": 2048, "heads": 16, "kv_heads": 2, "ffn": 512}
_YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}
_GPT_OSS = Shape("gpt_oss", 24, 2880, 64, 8, 64, 2880, 201088, 131072, 1.5e5, _YARN, window=128)
_DEEPSEEK = Shape(
    "deepseek_v3", 61, 7168, 128, 1, 128, 2048, 129280, 163840, experts=256, active_experts=8
)
_GLM = Shape("glm4_moe", 92, 5120, 96, 8, 128, 1536, 151552, 202752, experts=160, active_experts=8)
_GLM_FLASH = Shape(
    "glm4_moe_lite", 47, 2048, 20, 1, 192, 1536, 154880, 202752, experts=64, active_experts=4
)
_FLASH_NEXT = _hybrid(
    large.FLASH_NEXT,
    48,
    layers=48,
    hidden=2560,
    heads=24,
    kv_heads=2,
    ffn=640,
    experts=512,
    active_experts=10,
)
PUBLISHED = {
    "qwen3.8-27b": _hybrid(
        "qwen3_5_text", 48, layers=64, hidden=5120, heads=24, kv_heads=4, ffn=17408
    ),
    "qwen3.6-35b-a3b": _hybrid(
        "qwen3_5_moe_text", 32, layers=40, experts=256, active_experts=8, **_MIXTURE
    ),
    "qwen3-next-80b": _hybrid(
        "qwen3_next", 32, layers=48, experts=512, active_experts=10, vocab=151936, **_MIXTURE
    ),
    "gemma4-31b": _gemma4(4, layers=60, hidden=5376, heads=32, kv_heads=16, ffn=21504),
    "gemma4-26b-a4b": with_options(
        _gemma4(2, layers=30, hidden=2816, heads=16, kv_heads=8, ffn=2112),
        enable_moe_block=True,
        num_experts=128,
        top_k_experts=8,
        moe_intermediate_size=704,
    ),
    "gpt-oss-20b": replace(_GPT_OSS, experts=32, active_experts=4),
    "gpt-oss-120b": replace(_GPT_OSS, layers=36, experts=128, active_experts=4),
    "glm4.6": with_options(
        _GLM, intermediate_size=12288, first_k_dense_replace=3, use_qk_norm=True
    ),
    "glm4.7-flash": with_options(_GLM_FLASH, intermediate_size=10240),
    "deepseek-v3": with_options(_DEEPSEEK, intermediate_size=18432),
    "qwen3.8-flash-next": with_options(
        _FLASH_NEXT,
        shared_expert_intermediate_size=640,
        indexer_n_heads=4,
        indexer_kv_heads=1,
        indexer_head_dim=128,
        indexer_budget=2048,
        indexer_compress_ratio=4,
        ple_layer_ids=[2],
    ),
}


def write_gguf(shape: Shape, path: Path, *, is_random: bool = False) -> Path:
    """In the types of llama.cpp's Q4_K_M or, for gpt-oss, its MXFP4_MOE."""
    config = config_of(shape)
    writer = gguf.GGUFWriter(path, converter.architecture_of(config))
    writer.add_name(path.stem)
    is_mxfp4 = shape.family == "gpt_oss"
    writer.add_file_type(gguf.LlamaFileType["MOSTLY_MXFP4_MOE" if is_mxfp4 else "MOSTLY_Q4_K_M"])
    converter.add_settings(writer, config)
    if is_random:
        with tempfile.TemporaryDirectory() as folder:
            save_tokenizer(Path(folder), shape)
            converter.add_tokenizer(writer, Path(folder), config)
    tensors = [(name, sizes, _type_of(name, sizes, shape)) for name, sizes in _tensors(config)]
    for name, sizes, kind in tensors:
        writer.add_tensor_info(name, sizes, np.dtype("f4"), _bytes_of(sizes, kind), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    generator = np.random.default_rng(0)
    with path.open("r+b") as file:
        end = path.stat().st_size
        for name, sizes, kind in tensors:
            start = file.seek(end + -end % gguf.GGUF_DEFAULT_ALIGNMENT)
            end = start + _bytes_of(sizes, kind)
            pattern = _random_pattern(generator, name, sizes, kind) if is_random else b""
            while pattern and file.tell() < end:
                file.write(pattern[: end - file.tell()])
        file.truncate(end + -end % gguf.GGUF_DEFAULT_ALIGNMENT)
    return path


def _tensors(config: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    if config.model_type in conventions.GEMMA4S:
        yield "rope_freqs.weight", conventions.gemma4_rope_divisors(config).shape
    names = converter.tensor_names(config)
    for name, values in model.state_dict().items():
        sizes = tuple(size for size in values.shape if size > 1) or (1,)
        layer = re.fullmatch(r"model\.layers\.(\d+)\.(.*)", name)
        block, role = (f"blk.{layer[1]}.", layer[2]) if layer else ("", "")
        if name == "lm_head.weight" and config.tie_word_embeddings:
            continue
        if large.is_setting(name):
            continue
        if own := list(large.converted(config, name, values)):
            yield from ((own_name, tuple(part.shape)) for own_name, part in own)
        elif config.model_type == "gpt_oss" and "gate_up" in role:
            ending = "bias" if role.endswith("bias") else "weight"
            for part in ("gate", "up"):
                yield f"{block}ffn_{part}_exps.{ending}", (sizes[0], sizes[-1] // 2, *sizes[1:-1])
        elif "in_proj_qkvz" in role:
            gates = config.linear_num_value_heads * config.linear_value_head_dim
            yield f"{block}attn_qkv.weight", (sizes[0] - gates, sizes[1])
            yield f"{block}attn_gate.weight", (gates, sizes[1])
        elif role in conventions.NAMES:
            yield block + conventions.NAMES[role], sizes
        else:
            yield names.get_name(name, try_suffixes=(".weight", ".bias")), sizes


def _type_of(name: str, sizes: tuple[int, ...], shape: Shape) -> Any:
    if len(sizes) == 1 or re.search("gate_inp|conv1d|bias", name):
        return Type.F32
    if shape.family == "gpt_oss":
        return Type.MXFP4 if "exps" in name else Type.Q8_0
    has_more_bits = name == ("token_embd.weight" if shape.tied else "output.weight")
    if re.search(r"attn_v\.|attn_qkv|ffn_down", name):
        layer, eighth = int(name.split(".")[1]), shape.layers // 8
        has_more_bits = not eighth <= layer < 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
    if sizes[-1] % 256 != 0:
        return Type.Q8_0 if has_more_bits else Type.Q5_0
    return Type.Q6_K if has_more_bits else Type.Q4_K


def _bytes_of(sizes: tuple[int, ...], kind: Any) -> int:
    return math.prod(gguf.quant_shape_to_byte_shape(sizes, kind))


def _random_pattern(
    generator: np.random.Generator, name: str, sizes: tuple[int, ...], kind: Any
) -> bytes:
    """Blocks to repeat. Their count is prime, so that rows differ."""
    count, deviation = 10007, sizes[-1] ** -0.5
    if kind == Type.F32:
        mean = -1 if name.endswith("ssm_a") else int(bool(re.search("norm|scale|rope", name)))
        return bytes(generator.normal(mean, min(deviation, 0.1), count).astype(np.float32).data)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    if values == 32:
        floats = generator.normal(0, deviation, (count, values)).astype(np.float32)
        return bytes(gguf.quantize(floats, kind).tobytes())
    blocks = generator.integers(0, 256, (count, size), np.uint8)
    # Q4_K's second factor is of what it subtracts, which then centres the values.
    place, factors = (slice(0, 4), [1, 7.5]) if kind == Type.Q4_K else (slice(-2, None), [1.0])
    blocks[:, place] = np.array(factors, np.float16).view(np.uint8)
    scale = deviation / gguf.dequantize(blocks[:64], kind).std()
    blocks[:, place] = (np.array(factors) * scale).astype(np.float16).view(np.uint8)
    return bytes(blocks.data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PUBLISHED)
    parser.add_argument("path", type=Path)
    for size in ("layers", "vocab"):
        parser.add_argument(f"--{size}", type=int)
    args = parser.parse_args()
    shape = PUBLISHED[args.name]
    shape = replace(shape, layers=args.layers or shape.layers, vocab=args.vocab or shape.vocab)
    write_gguf(shape, args.path, is_random=True)


if __name__ == "__main__":
    main()
