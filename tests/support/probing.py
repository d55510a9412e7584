"""Whole rows of logits from `split_probe`, and how they are compared with others'."""

import functools
import json
import string
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from support.cluster import run
from support.models import reference_logits, routing_margins

Floats: TypeAlias = NDArray[np.float32]

# Errors are the root mean square over all logits, as a share of the logits' own deviation.
# With float weights, the 16-bit KV cache is the only coarse rounding on a CPU; a GPU also
# multiplies long prompts in 16 bits.
FLOAT_TOLERANCE = {"cpu": 2e-3, "cuda:0": 5e-3, "emulated": 5e-3}
# Between GPUs values cross as BF16, which has three bits fewer than anything else that they use.
BF16_TOLERANCE = 2e-2
# Quantised weights take 8-bit activations, and any other rounding can move one of those a step.
QUANTISED_TOLERANCE = 4e-2
# Rounding may choose either of two experts whose scores are this close, so that row is left out.
ROUTING_TIE = 5e-3


@dataclass
class Probed:
    tokens: list[int]  # The prompt and the greedy answer.
    logits: Floats  # [len(tokens) - 1, vocab], or empty if they were not asked for
    workers: list[dict[str, int]]
    has_gpu_links: bool


def error(actual: Floats, expected: Floats) -> float:
    return float(np.sqrt(np.mean((actual - expected) ** 2)) / expected.std())


def run_probe(
    tools_dir: Path,
    folder: Path,
    model: Path | str,
    stages: str,
    devices: str = "cpu",
    *,
    kv_type: str = "f16",
    quantize: str = "-",
    prompt: int | list[int] = 150,
    new: int = 12,
    logits: bool = True,
) -> Probed:
    if "," not in devices:
        devices = ",".join([devices] * sum(map(int, stages.split(","))))
    tokens = (
        prompt
        if isinstance(prompt, list)
        else np.random.default_rng(1).integers(0, 256, prompt).tolist()
    )
    path = folder / "logits" if logits else "-"
    arguments = [model, devices, stages, kv_type, quantize, len(tokens) + new, path, new, *tokens]
    result = run(tools_dir / "split_probe", *arguments)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    tokens = tokens + report["tokens"]
    rows = np.fromfile(path, np.float32) if logits else np.empty(0, np.float32)
    gpus = sum(device != "cpu" for device in devices.split(","))
    return Probed(tokens, rows.reshape(len(tokens) - 1, -1), report["workers"], gpus > 1)


@functools.cache
def _reference(folder: Path, tokens: tuple[int, ...]) -> tuple[Floats, Floats]:
    return reference_logits(folder, tokens), routing_margins(folder, tokens)


def assert_matches(probed: Probed, folder: Path, tolerance: float) -> None:
    logits, margins = _reference(folder, tuple(probed.tokens[:-1]))
    tolerance = max(tolerance, BF16_TOLERANCE) if probed.has_gpu_links else tolerance
    is_decided = margins > ROUTING_TIE
    assert is_decided.mean() > 0.8
    actual, expected = probed.logits[is_decided], logits[is_decided]
    measured = error(actual, expected)
    print(f"error {measured:.2e}")
    assert measured < tolerance
    assert np.abs(actual - expected).max() < 20 * tolerance * expected.std()


def llama_cpp_error(
    probe: Callable[..., Probed], llama_cpp: Path, path: Path, adapter: Path | None = None
) -> float:
    """Of the logits after 100 tokens of the GGUF at `path`."""
    folder = path.parent
    prompt = "".join(np.random.default_rng(1).choice(list(string.ascii_uppercase), 100))
    options: list[Any] = ["-m", path, "-p", prompt, "-c", 256, "-t", 1, "-tb", 1, "--no-warmup"]
    options += ["--flash-attn", "off", "--save-logits", "--logits-output-dir", folder]
    ran = run(llama_cpp / "llama-debug", *options, *(["--lora", adapter] if adapter else []))
    assert ran.returncode == 0, ran.stderr
    tokens = np.fromfile(folder / f"llamacpp-{path.stem}-tokens.bin", np.int32).tolist()
    assert len(tokens) == 100
    expected = np.fromfile(folder / f"llamacpp-{path.stem}.bin", np.float32)
    model = f"{path} with {adapter}" if adapter else path
    measured = error(probe(model, "1", prompt=tokens, new=1).logits[-1], expected)
    print(f"error {measured:.2e}")
    return measured
