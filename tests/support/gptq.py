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
SHIFTS: NDArray[np.uint32] = np.arange(0, 32, 4, dtype=np.uint32)


@dataclass(frozen=True)
class Packing:
    group_size: int = 32
    desc_act: bool = False
    sym: bool = True
    checkpoint_format: str = "gptq"  # or "gptq_v2"
    # As the first tools saved it: settings in quantize_config.json, and biases of zeros.
    old_style: bool = False


def to_gptq(folder: Path, target: Path, packing: Packing) -> Path:
    """`folder` holds one file of F32 or F16 weights."""
    shutil.copytree(folder, target)
    generator = np.random.default_rng(0)
    tensors = load_file(folder / "model.safetensors")
    for name in list(tensors):
        stem = name.removesuffix(".weight")
        if ".layers." in name and tensors[name].ndim == 2 and not stem.endswith(".gate"):
            weight = tensors.pop(name)
            tensors |= {f"{stem}.{k}": v for k, v in _pack(weight, packing, generator).items()}
            if packing.old_style:
                tensors.setdefault(f"{stem}.bias", np.zeros(len(weight), np.float16))
    save_file(tensors, target / "model.safetensors", metadata={"format": "pt"})

    settings = {key: getattr(packing, key) for key in ("group_size", "desc_act", "sym")}
    settings["bits"] = 4
    if packing.old_style:
        (target / "quantize_config.json").write_text(json.dumps(settings))
    else:
        settings |= {"quant_method": "gptq", "checkpoint_format": packing.checkpoint_format}
        config = json.loads((folder / "config.json").read_text())
        (target / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return target


def dequantised(folder: Path, packed: Path, target: Path, packing: Packing) -> Path:
    """The model of `folder` with the values that the files of `packed` stand for."""
    shutil.copytree(folder, target)
    stored = load_file(packed / "model.safetensors")
    tensors = load_file(folder / "model.safetensors")
    for stem in (name.removesuffix(".qweight") for name in stored if name.endswith(".qweight")):
        codes = _unpack_words(stored[f"{stem}.qweight"].T)
        zeros = _unpack_words(stored[f"{stem}.qzeros"]) + (packing.checkpoint_format == "gptq")
        groups = stored[f"{stem}.g_idx"]
        scales = stored[f"{stem}.scales"].astype(np.float32)
        weight = scales[groups].T * (codes - zeros[groups].T)
        tensors[f"{stem}.weight"] = np.ascontiguousarray(weight, np.float32)
    save_file(tensors, target / "model.safetensors", metadata={"format": "pt"})
    return target


def _pack(weight: NDArray[Any], packing: Packing, generator: np.random.Generator) -> Arrays:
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
    scales = ((high - low) / 15).astype(np.float16)
    zeros = np.full(low.shape, 8) if packing.sym else np.round(-low / scales).clip(1, 15)
    codes = (np.round(weight / scales[groups].T) + zeros[groups].T).clip(0, 15)
    return {
        "qweight": np.ascontiguousarray(_pack_words(codes).T),
        "qzeros": _pack_words(zeros - (packing.checkpoint_format == "gptq")),
        "scales": scales,
        "g_idx": groups.astype(np.int32),
    }


def _pack_words(codes: NDArray[Any]) -> NDArray[np.int32]:
    """[n, 8 * m] to [n, m]."""
    shifted = codes.astype(np.uint32).reshape(len(codes), -1, 8) << SHIFTS
    return np.asarray(shifted.sum(axis=2, dtype=np.uint32)).view(np.int32)


def _unpack_words(words: NDArray[Any]) -> NDArray[np.int32]:
    codes = (words.astype(np.uint32)[:, :, None] >> SHIFTS) & 15
    return codes.reshape(len(words), -1).astype(np.int32)
