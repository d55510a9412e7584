"""Times --spill beside llama.cpp's best --n-cpu-moe, on one card with the same memory.

    offload.py build/plimsoll PATH/TO/llama-bench model.gguf --threads 8

The mixture must be too large for the card. For each micro-batch, the peer gets the fewest layers in
RAM with which it runs, and its best rate in each phase counts. The exit status is 1 if a target is
missed.
"""

import argparse
import json
import sys
from pathlib import Path

from engines import Rates, Work, output_of, run_peer, run_plimsoll

TARGETS = Rates(prefill=1.5, decode=1.2)


def peer_at_fewest_layers(peer: Path, work: Work, layers: int, guess: int, flags: str) -> Rates:
    """Walks from `guess` to the edge of what loads. Each try reads the whole model."""

    def attempt(count: int) -> Rates | None:
        try:
            rates = run_peer(peer, work, [f"{flags} --n-cpu-moe {count}"])
        except SystemExit as failure:
            if count == layers:
                raise
            print(f"  {flags} --n-cpu-moe {count}: {str(failure).splitlines()[-1]}", flush=True)
            return None
        print(f"  {flags} --n-cpu-moe {count}: {rates}", flush=True)
        return rates

    count = guess
    while not (best := attempt(count)):
        count += 1
    while count <= guess and count > 0 and (fewer := attempt(count - 1)):
        best, count = fewer, count - 1
    return best


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for path in ("plimsoll", "peer", "model"):
        parser.add_argument(path, type=Path)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--prompt-tokens", type=int, default=4096)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--micro-batches", type=int, nargs="+", default=[512, 4096])
    args = parser.parse_args()
    work = Work(args.model, "cuda:0", args.threads, args.prompt_tokens, args.max_tokens)

    flags = ["--spill", "--context", str(work.prompt_tokens + work.max_tokens)]
    plan = json.loads(
        output_of(args.plimsoll, "plan", work.model, "--json", "--devices", work.devices, *flags)
    )
    if not plan["model"]["experts"] or not plan["offloaded_bytes"]:
        raise SystemExit(
            "the plan keeps no experts in RAM; take a mixture that the card cannot hold"
        )
    ours = run_plimsoll(args.plimsoll, work, *flags)
    print(f"Plimsoll {ours.rates}, predicted {ours.predicted}", flush=True)

    layers = plan["model"]["layers"]
    missing_bytes = plan["offloaded_bytes"] - plan["devices"][0]["offload"]["cached_bytes"]
    guess = round(layers * missing_bytes / plan["model"]["weight_bytes"])
    runs = [
        peer_at_fewest_layers(args.peer, work, layers, guess, f"-fa 1 -mmp 0 -b {size} -ub {size}")
        for size in args.micro_batches
    ]
    all_met = True
    for i, phase in enumerate(Rates._fields):
        theirs = max(run[i] for run in runs)
        ratio = ours.rates[i] / theirs
        all_met &= ratio >= TARGETS[i]
        verdict = "met" if ratio >= TARGETS[i] else "MISSED"
        rates = f"{ours.rates[i]:.1f} against {theirs:.1f}"
        print(f"{verdict:7}{phase:8}{rates}: {ratio:.2f}x, of {TARGETS[i]}x")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
