"""Compares the highest rate that `plan --rate` predicts with the one that `bench --rate` measures.

    python tests/benchmarks/rates.py PLIMSOLL MODEL [--requests N] [--only NAME] [-- FLAGS]

FLAGS go to both commands. The limits are multiples of the times that are predicted for an idle
cluster, so that they bind on any machine. It fails if a prediction is off by more than 20%.
"""

import argparse
import json
import subprocess
import sys
from typing import Any, NamedTuple


class Workload(NamedTuple):
    name: str
    prompt_tokens: int
    max_tokens: int
    limit: str  # The flag.
    latency: str  # Its field in the report.
    slack: float


WORKLOADS = [
    Workload("prompts", 96, 2, "--ttft", "first_token", 5),
    Workload("chat", 32, 8, "--ttft", "first_token", 8),
    Workload("answers", 8, 24, "--itl", "between_tokens", 2.5),
]


def report_of(*command: object) -> Any:
    result = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True)
    if result.returncode not in (0, 3) or not result.stdout:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll")
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=30, help="in each trial")
    parser.add_argument("--only", choices=[workload.name for workload in WORKLOADS])
    parser.add_argument("flags", nargs="*", default=["--devices", "cpu"])
    options = parser.parse_intermixed_args()
    worst = 0.0
    print(f"{'Workload':10}{'Limit':>18}{'Predicted':>11}{'Measured':>10}{'Error':>8}  Capacities")
    for workload in WORKLOADS:
        if options.only not in (None, workload.name):
            continue
        flags = [options.model, "--objective", "throughput", "--replicas", "auto", *options.flags]
        flags += ["--prompt-tokens", workload.prompt_tokens, "--max-tokens", workload.max_tokens]
        flags += ["--requests", options.requests]
        idle = report_of(options.plimsoll, "plan", *flags, "--rate", 0.001)["traffic"]
        seconds = workload.slack * idle["asked"][workload.latency]["p50"]
        limit = [workload.limit, f"{1e3 * seconds:.1f}ms"]
        flags += [*limit, "--rate"]
        planned = report_of(options.plimsoll, "plan", *flags, idle["capacity"] / 2)["traffic"]
        predicted = planned["highest_rate"]
        benched = report_of(options.plimsoll, "bench", *flags, predicted)
        measured = benched["highest_rate"]
        error = predicted / measured - 1 if measured else float("inf")
        worst = max(worst, abs(error))
        print(
            f"{workload.name:10}{' '.join(limit):>18}{predicted:11.2f}{measured:10.2f}{error:+8.0%}"
            f"  {planned['capacity']:.2f} and {benched['capacity']:.2f}",
            flush=True,
        )
    return 0 if worst <= 0.2 else 1


if __name__ == "__main__":
    sys.exit(main())
