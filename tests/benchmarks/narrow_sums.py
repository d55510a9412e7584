"""What the 16-bit transfers between GPUs cost a real model in perplexity.

    narrow_sums.py HuggingFaceTB/SmolLM2-135M-Instruct text.txt

The host model of a GPU is too slow for thousands of tokens, so `transformers` computes the model
in 32 bits, and this rounds to BF16 wherever a split does: each rank's part of an output or down
projection, the sum after each rank's part is added, the embedding, and the residual stream between
stages. The model has Llama's layers. Windows are scored as in perplexity.py.
"""

import argparse
import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

WINDOW = 512


def rounded(values: torch.Tensor) -> torch.Tensor:
    return values.bfloat16().float()


def summed_over_ranks(width: int, linear: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    shares = zip(x.tensor_split(width, -1), linear.weight.tensor_split(width, -1), strict=True)
    parts = [rounded(inputs @ weights.T) for inputs, weights in shares]
    return functools.reduce(lambda total, part: rounded(total + part), parts)


@contextlib.contextmanager
def split(model: Any, stages: int, width: int) -> Iterator[None]:
    layers = model.model.layers
    with contextlib.ExitStack() as undo:
        for stage in range(0 if width > 1 else 1, stages):
            first = layers[stage * len(layers) // stages]
            undo.enter_context(
                first.register_forward_pre_hook(lambda _, x: (rounded(x[0]), *x[1:]))
            )
        for layer in layers if width > 1 else []:
            for linear in (layer.self_attn.o_proj, layer.mlp.down_proj):
                linear.forward = functools.partial(summed_over_ranks, width, linear)
                undo.callback(delattr, linear, "forward")
        yield


def perplexity(model: Any, windows: torch.Tensor) -> float:
    losses = [
        torch.nn.functional.cross_entropy(
            model(window[None], logits_to_keep=WINDOW // 2).logits[0, :-1],
            window[WINDOW // 2 + 1 :],
        )
        for window in windows
    ]
    return math.exp(torch.stack(losses).mean())


def main() -> None:
    torch.set_grad_enabled(False)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=8)
    args = parser.parse_args()

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(args.model)
    ids = tokenizer(args.text.read_text(), add_special_tokens=False)["input_ids"]
    windows = torch.tensor(ids[: min(args.windows, len(ids) // WINDOW) * WINDOW]).view(-1, WINDOW)
    states = model.model(windows[:1], output_hidden_states=True).hidden_states
    print(f"The residual stream reaches {max(state.abs().max() for state in states):,.0f}")
    exact = perplexity(model, windows)
    print(f"{len(windows) * (WINDOW // 2 - 1)} tokens, in 32 bits: {exact:.4f}")
    for stages, width in [(1, 2), (1, 8), (4, 1)]:
        with split(model, stages, width):
            narrow = perplexity(model, windows)
        name = ",".join([str(width)] * stages)
        print(f"--stages {name}: {narrow:.4f}, {narrow / exact - 1:+.3%}", flush=True)


if __name__ == "__main__":
    main()
