"""Packs a model as GPTQ's tools do, and unpacks it as their kernels do.

Weights are rounded to the nearest step with no error compensation, and act-order is a random
order: the format is what is under test.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Packing:
    group_size: int = 32
    desc_act: bool = False
    sym: bool = True
    checkpoint_format: str = "gptq"  # or "gptq_v2"
    # As the first tools saved it: settings in quantize_config.json, and biases of zeros.
    old_style: bool = False
    bits: int = 4
    auto_round: bool = False  # With the settings that AutoRound writes.
    down_bits: int | None = None  # Where the down projections differ, as AutoRound allows.

    def bits_of(self, stem: str) -> int:
        return self.down_bits if self.down_bits and stem.endswith("down_proj") else self.bits


def to_gptq(folder: Path, target: Path, packing: Packing) -> Path:
    """`folder` holds one file of F32 or F16 weights."""
    shutil.copytree(folder, target)
    generator = np.random.default_rng(0)
    tensors = load_file(folder / "model.safetensors")
    for name in list(tensors):
        stem = name.removesuffix(".weight")
        if ".layers." in name and tensors[name].ndim == 2 and not stem.endswith(".gate"):
            weight = tensors.pop(name)
            parts = _pack(weight, packing, packing.bits_of(stem), generator)
            tensors |= {f"{stem}.{key}": part for key, part in parts.items()}
            if packing.old_style:
                tensors.setdefault(f"{stem}.bias", np.zeros(len(weight), np.float16))
    save_file(tensors, target / "model.safetensors", metadata={"format": "pt"})

    settings = {key: getattr(packing, key) for key in ("group_size", "desc_act", "sym")}
    settings["bits"] = packing.bits
    if packing.old_style:
        (target / "quantize_config.json").write_text(json.dumps(settings))
    else:
        settings |= {"quant_method": "gptq", "checkpoint_format": packing.checkpoint_format}
        if packing.auto_round:
            layout = ":auto_gptq" if settings.pop("checkpoint_format") == "gptq" else ""
            stems = [name.removesuffix(".qweight") for name in tensors if "qweight" in name]
            settings |= {
                "quant_method": "auto-round",
                "packing_format": f"auto_round{layout}",
                "extra_config": {stem: {"bits": packing.bits_of(stem)} for stem in stems},
            }
        config = json.loads((folder / "config.json").read_text())
        (target / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return target


def dequantised(folder: Path, packed: Path, target: Path, packing: Packing) -> Path:
    """The model of `folder` with the values that the files of `packed` stand for."""
    shutil.copytree(folder, target)
    stored = load_file(packed / "model.safetensors")
    tensors = load_file(folder / "model.safetensors")
    for stem in (name.removesuffix(".qweight") for name in stored if name.endswith(".qweight")):
        bits = packing.bits_of(stem)
        codes = _unpack_words(stored[f"{stem}.qweight"].T, bits)
        zeros = _unpack_words(stored[f"{stem}.qzeros"], bits) + (
            packing.checkpoint_format == "gptq"
        )
        groups = stored[f"{stem}.g_idx"]
        scales = stored[f"{stem}.scales"].astype(np.float32)
        weight = scales[groups].T * (codes - zeros[groups].T)
        tensors[f"{stem}.weight"] = np.ascontiguousarray(weight, np.float32)
    save_file(tensors, target / "model.safetensors", metadata={"format": "pt"})
    return target


def _pack(
    weight: NDArray[Any], packing: Packing, bits: int, generator: np.random.Generator
) -> Arrays:
    columns = weight.shape[1]
    groups: NDArray[Any] = np.arange(columns) // (
        columns if packing.group_size == -1 else packing.group_size
    )
    if packing.desc_act:
        groups = generator.permutation(groups)
    members = [weight[:, groups == group] for group in range(groups.max() + 1)]
    low = np.stack([values.min(axis=1) for values in members])  # [groups, rows]
    high = np.stack([values.max(axis=1) for values in members])
    if packing.sym:
        high = np.maximum(high, -low)
        low = -high
    top = 2**bits - 1
    scales = ((high - low) / top).astype(np.float16)
    zeros = (
        np.full(low.shape, top // 2 + 1) if packing.sym else np.round(-low / scales).clip(1, top)
    )
    codes = (np.round(weight / scales[groups].T) + zeros[groups].T).clip(0, top)
    return {
        "qweight": np.ascontiguousarray(_pack_words(codes, bits).T),
        "qzeros": _pack_words(zeros - (packing.checkpoint_format == "gptq"), bits),
        "scales": scales,
        "g_idx": groups.astype(np.int32),
    }


def _shifts(bits: int) -> NDArray[np.uint32]:
    return np.arange(0, 32, bits, dtype=np.uint32)


def _pack_words(codes: NDArray[Any], bits: int) -> NDArray[np.int32]:
    """[n, 32 / bits * m] to [n, m]."""
    shifted = codes.astype(np.uint32).reshape(len(codes), -1, 32 // bits) << _shifts(bits)
    return np.asarray(shifted.sum(axis=2, dtype=np.uint32)).view(np.int32)


def _unpack_words(words: NDArray[Any], bits: int) -> NDArray[np.int32]:
    codes = (words.astype(np.uint32)[:, :, None] >> _shifts(bits)) & (2**bits - 1)
    return codes.reshape(len(words), -1).astype(np.int32)
