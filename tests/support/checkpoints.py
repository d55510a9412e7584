"""Quantised safetensors checkpoints. `compressed-tensors` or `transformers` says what each means.

packed, reference = quantised(folder, "W4A16")
"""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from compressed_tensors import quantization
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Tensors = dict[str, Any]
# From a matrix: the tensors that stand for it, by what follows its name, and their values.
Packer = Callable[[Any], tuple[Tensors, Any]]

# The presets of compressed-tensors, and the format that each is stored in.
PRESETS = {
    "W4A16": "pack-quantized",
    "W4A16_ASYM": "pack-quantized",
    "W8A16": "pack-quantized",
    "NVFP4": "nvfp4-pack-quantized",
    "MXFP4A16": "mxfp4-pack-quantized",
    "FP8": "float-quantized",
    "FP8_DYNAMIC": "float-quantized",
    "FP8_BLOCK": "float-quantized",
}
METHODS = [*PRESETS, "awq", "fp8", "fp8-ue8m0", "mxfp4"]


def quantised(folder: Path, method: str, *, stacked: bool = False) -> tuple[Path, Path]:
    """Two copies of a model in one F32 file: quantised, and with the values that this stands for.

    With `stacked`, a layer's experts are two stacks. "mxfp4" quantises only those, as gpt-oss does.
    """
    packer, settings = _method(method)
    tensors = load_file(folder / "model.safetensors")
    if stacked:
        tensors = _with_stacks(tensors)
    packed, values = dict(tensors), dict(tensors)
    for name, weight in tensors.items():
        is_matrix = ".layers." in name and weight.ndim > 1 and not name.endswith(".gate.weight")
        if is_matrix and (method != "mxfp4" or weight.ndim == 3):
            del packed[name]
            parts, values[name] = packer(weight)
            for ending, part in parts.items():
                packed[(name.removesuffix(".weight") if ending[:1] == "." else name) + ending] = (
                    part
                )
    return _save(folder, method, packed, settings), _save(folder, f"{method}-values", values, None)


def _save(folder: Path, name: str, tensors: Tensors, settings: Any) -> Path:
    target = Path(shutil.copytree(folder, folder.with_name(name)))
    contiguous = {key: tensor.contiguous() for key, tensor in tensors.items()}
    save_file(contiguous, target / "model.safetensors", metadata={"format": "pt"})
    if settings:
        config = json.loads((folder / "config.json").read_text())
        (target / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return target


def _with_stacks(tensors: Tensors) -> Tensors:
    stacked = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
    for stem in {name.split(".experts.")[0] for name in tensors if ".experts." in name}:
        gate, up, down = (
            torch.stack(
                [
                    tensors[name]
                    for name in sorted(tensors)
                    if re.fullmatch(rf"{stem}\.experts\.\d\.{role}_proj\.weight", name)
                ]
            )
            for role in ("gate", "up", "down")
        )
        stacked[f"{stem}.experts.gate_up_proj"] = torch.cat([gate, up], dim=1)
        stacked[f"{stem}.experts.down_proj"] = down
    return stacked


def _method(method: str) -> tuple[Packer, Any]:
    if method == "awq":
        return _awq, {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "GEMM"}
    if method == "mxfp4":
        return _mxfp4, {"quant_method": "mxfp4"}
    if method.startswith("fp8"):
        fp8 = transformers.FineGrainedFP8Config(scale_fmt=method[4:] or "float")
        return lambda weight: _fp8(weight, fp8), fp8.to_dict()
    scheme = quantization.preset_name_to_scheme(method, ["Linear"])
    config = quantization.QuantizationConfig(config_groups={"0": scheme}, format=PRESETS[method])
    compressor = BaseCompressor.get_value_from_registry(PRESETS[method])
    return lambda weight: _compress(weight, scheme, compressor), config.model_dump(mode="json")


def _compress(weight: Any, scheme: Any, compressor: Any) -> tuple[Tensors, Any]:
    rows, columns = weight.shape
    args = scheme.weights
    height, width = args.block_structure or (
        rows if args.strategy == "tensor" else 1,
        args.group_size or columns,
    )
    tiles = weight.reshape(rows // height, height, columns // width, width)
    state = {"weight": weight}
    if args.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    scales, state["weight_zero_point"] = calculate_qparams(
        tiles.amin((1, 3)), tiles.amax((1, 3)), args, state.get("weight_global_scale")
    )
    state["weight_scale"] = scales.bfloat16().float()  # As exact as those of published models.
    stored = compressor.compress(state, scheme)
    if scheme.input_activations:
        stored["input_global_scale" if "weight_global_scale" in state else "input_scale"] = (
            torch.ones(1)
        )
    values = compressor.decompress(stored, scheme)["weight"]
    if args.type == "int":
        stored["weight_scale"] = stored["weight_scale"].bfloat16()
    return {f".{key}": tensor for key, tensor in stored.items()}, values.float()


def _random_bytes(weight: Any, *shape: int) -> Any:
    seed = int(weight.flatten()[0].view(torch.int32))
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(0, 256, shape, dtype=torch.uint8, generator=generator)


def _awq(weight: Any) -> tuple[Tensors, Any]:
    """Random codes, with zero points from 6 to 9."""
    rows, columns = weight.shape
    groups = columns // 128
    sizes = 0.5 + _random_bytes(weight, groups, rows) / 255
    stored = {
        ".qweight": _random_bytes(weight, columns, rows // 2).view(torch.int32),
        ".qzeros": ((_random_bytes(weight, groups, rows // 2) & 0x33) + 0x66).view(torch.int32),
        ".scales": (sizes * weight.std() / 5).half(),
    }
    converted = AutoAWQConverter().process({f"m{key}": part for key, part in stored.items()})
    state = {key.removeprefix("m."): part for key, part in converted.items()}
    state["weight_scale"] = state["weight_scale"].float()
    scheme = quantization.preset_name_to_scheme("W4A16_ASYM", ["Linear"])
    compressor = BaseCompressor.get_value_from_registry("pack-quantized")
    return stored, compressor.decompress(state, scheme)["weight"]


def _fp8(weight: Any, config: Any) -> tuple[Tensors, Any]:
    quantizer = SimpleNamespace(quantization_config=config)
    stored = Fp8Quantize(quantizer).convert({"w": weight})
    codes, scales = stored["w"], stored["w_scale_inv"]
    values = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)
    return {"": codes, "_scale_inv": scales}, values


def _mxfp4(weight: Any) -> tuple[Tensors, Any]:
    """Random codes."""
    experts, rows, columns = weight.shape
    blocks = _random_bytes(weight, experts, rows, columns // 32, 16)
    scales = 120 + _random_bytes(weight, experts, rows, columns // 32) % 3
    values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    return {"_blocks": blocks, "_scales": scales}, values
