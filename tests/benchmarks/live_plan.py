"""Prints how far a live plan's prediction is from `bench`, as predicted / measured - 1.

    live_plan.py build/plimsoll small.gguf 'FOLDER --quantize q8_0'

The CPU's rates are measured afresh in every round, since a shared host's speed drifts.
"""

import argparse
import os
import shlex
import statistics
import tempfile
from pathlib import Path

from engines import Rates, Work, run_plimsoll


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("plimsoll", type=Path)
    parser.add_argument("models", nargs="+", help="each a path, perhaps with flags for bench")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    errors: dict[str, list[Rates]] = {model: [] for model in args.models}
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as cache:
            os.environ |= {"XDG_CACHE_HOME": cache, "PLIMSOLL_NO_TUNE": "false"}
            for model in args.models:
                path, *flags = shlex.split(model)
                bench = run_plimsoll(args.plimsoll, Work(Path(path), "cpu", args.threads), *flags)
                pairs = zip(bench.predicted, bench.rates, strict=True)
                errors[model].append(Rates(*(guess / rate - 1 for guess, rate in pairs)))
    for model, rounds in errors.items():
        print(model)
        for phase, values in zip(Rates._fields, zip(*rounds, strict=True), strict=True):
            median = statistics.median(values)
            print(f"  {phase:<8}{median:+5.0%}  ({min(values):+.0%} to {max(values):+.0%})")


if __name__ == "__main__":
    main()
