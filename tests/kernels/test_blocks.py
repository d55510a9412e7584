"""Every tensor type against the `gguf` package, with no tolerance."""

import subprocess

import gguf
import numpy as np
import pytest
from support.random_blocks import CODEBOOK_TYPES

TYPES = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"]
ROWS, COLUMNS = 70, 768


def convert(tools_dir, mode, kind, data):
    command = [tools_dir / "blocks_tool", mode, str(kind.value), str(COLUMNS)]
    return subprocess.run(command, input=data.tobytes(), capture_output=True, check=True).stdout


@pytest.mark.parametrize("mode", ["dequantize", "embed"])
@pytest.mark.parametrize("name", TYPES + CODEBOOK_TYPES)
def test_random_bytes_unpack_to_the_same_values(tools_dir, name, mode):
    kind = gguf.GGMLQuantizationType[name]
    shape = gguf.quant_shape_to_byte_shape((ROWS, COLUMNS), kind)
    blocks = np.random.default_rng(kind.value).integers(0, 256, shape, dtype=np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):  # Some random scales are infinite or NaN.
        expected = gguf.dequantize(blocks, kind)
    assert np.isfinite(expected).mean() > 0.9

    actual = np.frombuffer(convert(tools_dir, mode, kind, blocks), np.float32)
    np.testing.assert_array_equal(actual.reshape(ROWS, COLUMNS), expected)


@pytest.mark.parametrize("name", CODEBOOK_TYPES)
def test_every_entry_of_a_codebook_is_the_same(tools_dir, name):
    kind = gguf.GGMLQuantizationType[name]
    shape = gguf.quant_shape_to_byte_shape((10 * ROWS, COLUMNS), kind)
    blocks = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    with np.errstate(invalid="ignore"):
        expected = gguf.dequantize(blocks, kind)
        # With each entry's own number for its values, the package tells which entries were used.
        quant = getattr(gguf.quants, name)
        entries, width = quant.grid_shape
        telling = type(name, (), {"grid": np.zeros_like(quant.grid), "delta": 0})
        telling.ksigns = gguf.quants.IQ2_XXS.ksigns
        telling.grid[..., 0], telling.grid[..., 1] = 1, np.arange(entries)
        told = quant.dequantize_blocks.__func__(telling, blocks.reshape(-1, quant.type_size))
        numbers = np.abs(told.reshape(-1, width)[:, 1] / told.reshape(-1, width)[:, 0])
    assert set(np.round(numbers[np.isfinite(numbers)])) == set(range(entries))

    actual = np.frombuffer(convert(tools_dir, "dequantize", kind, blocks), np.float32)
    np.testing.assert_array_equal(actual.reshape(expected.shape), expected)


@pytest.mark.parametrize("name", ["F16", "BF16", "Q8_0", "Q4_0"])
def test_kv_types_encode_to_the_same_bytes(tools_dir, name):
    kind = gguf.GGMLQuantizationType[name]
    sizes = np.logspace(-7, 3, ROWS)[:, None]
    values = (np.random.default_rng(0).standard_normal((ROWS, COLUMNS)) * sizes).astype(np.float32)
    values[3, :32] = 0
    assert convert(tools_dir, "quantize", kind, values) == gguf.quantize(values, kind).tobytes()
