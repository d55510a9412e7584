"""Alternates Plimsoll and llama.cpp on one GGUF file, and prints the ratios with their spread.

    compare.py build/plimsoll PATH/TO/llama-bench model.gguf --devices cpu --threads 2

For one stream, the peer may also be ik_llama.cpp's llama-bench. For more, llama.cpp's
llama-batched-bench must lie beside its llama-bench.
"""

import argparse
import statistics
from pathlib import Path

from engines import Rates, Work, run_peer, run_plimsoll


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for path in ("plimsoll", "peer", "model"):
        parser.add_argument(path, type=Path)
    parser.add_argument("--devices", default="cuda:0")
    parser.add_argument(
        "--setting",
        action="append",
        default=[],
        help="flags for the peer, as --setting='-fa 1'; the best of several counts",
    )
    for name, default in (Work._field_defaults | {"rounds": 3}).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    args = parser.parse_args()
    work = Work(*(getattr(args, field) for field in Work._fields))

    rounds = []
    for _ in range(args.rounds):
        ours, theirs = run_plimsoll(args.plimsoll, work), run_peer(args.peer, work, args.setting)
        print(
            f"Plimsoll {ours.rates}, {ours.bandwidth_share:.0%} of bandwidth; peer {theirs}",
            flush=True,
        )
        rounds.append((ours.rates, theirs))
    print(f"\n{'tokens/s':<10}{'Plimsoll':>10}{'peer':>10}{'ratio':>8}  spread")
    for index, phase in enumerate(Rates._fields):
        medians = [statistics.median(pair[side][index] for pair in rounds) for side in (0, 1)]
        ratios = [ours[index] / theirs[index] for ours, theirs in rounds]
        print(
            f"{phase:<10}{medians[0]:>10.2f}{medians[1]:>10.2f}{statistics.median(ratios):>8.2f}"
            f"  {min(ratios):.2f} to {max(ratios):.2f}"
        )


if __name__ == "__main__":
    main()
