"""What a constraint costs with a large vocabulary: the time of a mask, and a stream's speed.

The model has random weights and Qwen's tokens. It is far smaller than any real one with that
vocabulary, so a mask has less time to hide in.
"""

import argparse
import base64
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from support.clients import METADATA, inference, inference_stub
from support.cluster import Server, split_flags
from support.models import SPECIAL_TOKENS, Shape, make_model
from transformers.convert_slow_tokenizer import TikTokenConverter

PERSON = {
    "name": {"type": "string"},
    "age": {"type": "integer", "minimum": 0, "maximum": 130},
    "born": {"type": "string", "format": "date"},
    "role": {"enum": ["author", "editor", "reader"]},
    "motto": {"type": "string", "maxLength": 60},
    "biography": {"type": "string"},
    "scores": {"type": "array", "items": {"type": "number"}, "maxItems": 3},
}
SCHEMA = {
    "type": "array",
    "minItems": 20,
    "items": {"type": "object", "properties": PERSON, "required": list(PERSON)},
}
SOMEONE = {
    "name": "Ada Lovelace",
    "age": 36,
    "born": "1815-12-10",
    "role": "author",
    "motto": "The engine weaves algebraic patterns",
    "biography": 'She translated a paper on the "Analytical Engine", and added notes that were '
    "three times as long. One of them is often called the first program.",
    "scores": [9.5, 8.25],
}


class RankConverter(TikTokenConverter):  # type: ignore[misc]
    """Reads the ranks itself, so that `tiktoken` is not needed."""

    def extract_vocab_merges_from_model(self, path: str) -> tuple[Any, Any]:
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        letters = bytes_to_unicode()
        lines = Path(path).read_text().splitlines()
        words = ["".join(letters[b] for b in base64.b64decode(line.split()[0])) for line in lines]
        ranks = {word: rank for rank, word in enumerate(words)}
        cuts = ((word[:i], word[i:]) for word in words for i in range(1, len(word)))
        return ranks, [pair for pair in cuts if pair[0] in ranks and pair[1] in ranks]


def make_large_model(folder: Path, ranks: Path, shape: dict[str, int]) -> Any:
    tokenizer = RankConverter(str(ranks)).converted()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    make_model(
        folder, Shape(vocab=tokenizer.get_vocab_size(), context=4096, **shape), dtype="bfloat16"
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def speed(server: Server, **options: Any) -> float:
    request = inference.GenerateRequest(text="People:", options={"max_tokens": 300} | options)
    arrivals = [
        time.monotonic() for _ in inference_stub(server).Generate(request, metadata=METADATA)
    ]
    return (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("ranks", type=Path, help="qwen.tiktoken, as in the dashscope package")
    parser.add_argument("--stages", nargs="*", default=["1", "1,1"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shape = {"layers": 4, "hidden": 256, "heads": 8, "ffn": 1024}
        tokenizer = make_large_model(folder, arguments.ranks, shape)
        texts = [json.dumps(SCHEMA), json.dumps([SOMEONE] * 20, indent=1)]
        subprocess.run([arguments.build / "tests/bin/mask_benchmark", folder, *texts], check=True)
        # A random model would never leave its first string.
        biases = {tokenizer.token_to_id('"'): 12.0}
        for stages in arguments.stages:
            with Server(arguments.build / "plimsoll", folder, *split_flags(stages)) as server:
                server.await_ready()
                pairs = [
                    (
                        speed(server, seed=seed, logit_bias=biases, json_schema=texts[0]),
                        speed(server, seed=seed, logit_bias=biases, ignore_eos=True),
                    )
                    for seed in range(1 + arguments.rounds)
                ]
            # Each is compared with its neighbour, because a machine's speed drifts.
            first, *shares = (held / free for held, free in pairs)
            print(
                f"--stages {stages}: {statistics.median(free for _, free in pairs):.0f} tokens/s "
                f"free; constrained, {statistics.median(shares):.0%} of that "
                f"({min(shares):.0%} to {max(shares):.0%}), and {first:.0%} on first use"
            )


if __name__ == "__main__":
    main()
