"""GGUFs in the types that the `gguf` package can read but not make."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

CODEBOOK_TYPES = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"]


def with_random_blocks(
    path: Path, types: Sequence[str], *, scales_ends: bool = True
) -> tuple[Path, Path]:
    """Two copies of an F32 GGUF: with matrices of these types in turn, and with the values that the
    `gguf` package reads from those. Every NVFP4 matrix or expert has its own `.scale`.

    Without `scales_ends`, the embedding and the head, which llama.cpp does not scale, are MXFP4.
    """
    reader = gguf.GGUFReader(path)
    paths = path.with_suffix(".blocks.gguf"), path.with_suffix(".values.gguf")
    blocks_out, values_out = (_writer_like(reader, target) for target in paths)
    generator = np.random.default_rng(0)
    kinds = itertools.cycle(gguf.GGMLQuantizationType[name] for name in types)
    for tensor in reader.tensors:
        values = np.array(tensor.data)
        if values.ndim == 1 or "gate_inp" in tensor.name:
            blocks_out.add_tensor(tensor.name, values)
        else:
            kind, deviation = next(kinds), float(values.std())
            if kind.name == "NVFP4" and not (scales_ends or tensor.name.startswith("blk.")):
                kind = gguf.GGMLQuantizationType.MXFP4
            blocks = random_blocks(generator, kind, values.shape, deviation)
            blocks_out.add_tensor(tensor.name, blocks, raw_dtype=kind)
            values = gguf.dequantize(blocks, kind)
            if kind.name == "NVFP4":
                sizes = generator.uniform(0.5, 1.5, (*values.shape[:-2], 1, 1))
                scales = (sizes * deviation / values.std()).astype(np.float32)
                values = values * scales
                for suffix in ("scale", "input_scale"):
                    blocks_out.add_tensor(tensor.name.replace("weight", suffix), scales.ravel())
        values_out.add_tensor(tensor.name, values)
    for writer in (blocks_out, values_out):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return paths


def random_blocks(
    generator: np.random.Generator, kind: Any, shape: Sequence[int], deviation: float
) -> NDArray[np.uint8]:
    """NVFP4 leaves the deviation to its `.scale`."""
    if kind.name == "MXFP4":
        values = generator.normal(0, deviation, shape).astype(np.float32)
        return np.asarray(gguf.quantize(values, kind))
    stored = generator.integers(0, 256, gguf.quant_shape_to_byte_shape(shape, kind), np.uint8)
    blocks = stored.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])
    if kind.name == "NVFP4":
        blocks[:, :4] = 0x60 + blocks[:, :4] % 24
    else:
        _set_factor(blocks, kind, 1)
        _set_factor(blocks, kind, deviation / gguf.dequantize(blocks[:256], kind).std())
    return stored


def _set_factor(blocks: NDArray[np.uint8], kind: Any, factor: float) -> None:
    half = np.array([factor], np.float16)
    if kind.name == "IQ1_M":
        nibbles = half.view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        blocks[:, :2] = half.view(np.uint8)


def _writer_like(reader: Any, path: Path) -> Any:
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), field.types[0], sub_type=field.types[-1])
    return writer
