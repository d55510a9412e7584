"""Alternates Plimsoll and llama.cpp on one GGUF file, and prints the ratios with their spread.

    compare.py build/plimsoll PATH/TO/llama-bench model.gguf --devices cpu --threads 2

The peer may also be ik_llama.cpp's llama-bench. With --streams above 1, llama-batched-bench must lie
beside it. Both engines decode after the prompt, not from an empty context.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import NamedTuple


class Rates(NamedTuple):
    prefill: float
    decode: float


def output_of(*command: object) -> str:
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def run_plimsoll(args: argparse.Namespace) -> tuple[Rates, float]:
    report = json.loads(
        output_of(
            *(args.plimsoll, "bench", args.model, "--json", "--repeat", 1),
            *("--devices", args.devices, "--threads", args.threads, "--streams", args.streams),
            *("--prompt-tokens", args.prompt_tokens, "--max-tokens", args.max_tokens),
        )
    )
    rates = Rates(report["prefill_tokens_per_second"], report["decode_tokens_per_second"])
    return rates, report["bandwidth_share"]


def run_peer(args: argparse.Namespace, is_fork: bool, setting: str) -> Rates:
    on_cpu = args.devices.startswith("cpu")
    shared = ["-m", args.model, "-t", args.threads, "-ngl", 0 if on_cpu else 999, *setting.split()]
    if args.streams == 1:
        once = [*shared, "-r", 1, "-o", "json"]
        if on_cpu:
            # A CPU has nothing to compile at first use, and the warm-up is a whole second prompt.
            once += ["-w", 0] if is_fork else ["--no-warmup"]
        prefill = ["-p", args.prompt_tokens, "-n", 0]
        decode = ["-p", 0, "-n", args.max_tokens, "-d", args.prompt_tokens]
        if is_fork:
            decode = ["-p", 0, "-n", 0, "-gp", f"{args.prompt_tokens},{args.max_tokens}"]
        results = [json.loads(output_of(args.peer, *once, *test)) for test in (prefill, decode)]
        return Rates(*(result[0]["avg_ts"] for result in results))
    lines = output_of(
        *(args.peer.with_name("llama-batched-bench"), *shared, "--output-format", "jsonl"),
        *("-npp", args.prompt_tokens, "-ntg", args.max_tokens, "-npl", args.streams),
        *("-c", args.streams * (args.prompt_tokens + args.max_tokens + 256)),
    ).splitlines()
    result = json.loads(next(line for line in lines if line.startswith("{")))
    return Rates(result["speed_pp"], result["speed_tg"])


def best_of_peer(args: argparse.Namespace) -> Rates:
    """Each rate is the peer's best over the settings that can change it."""
    usage = subprocess.run([args.peer, "--help"], capture_output=True, text=True).stdout
    is_fork = "--run-time-repack" in usage
    if not args.devices.startswith("cpu"):
        settings = ["-fa 1 -ub 512", "-fa 1 -ub 2048"]
    elif is_fork:
        settings = [f"-fa {flash} -rtr {repack}" for flash in (0, 1) for repack in (0, 1)]
    else:
        settings = ["-fa 0", "-fa 1"]
    runs = [run_peer(args, is_fork, setting) for setting in args.setting or settings]
    return Rates(max(run.prefill for run in runs), max(run.decode for run in runs))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for path in ("plimsoll", "peer", "model"):
        parser.add_argument(path, type=Path)
    parser.add_argument("--devices", default="cuda:0")
    parser.add_argument(
        "--setting", action="append", help="peer's flags to try instead, as --setting='-fa 1'"
    )
    numbers = {"threads": 2, "prompt-tokens": 512, "max-tokens": 128, "streams": 1, "rounds": 3}
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    rounds = []
    for _ in range(args.rounds):
        (ours, share), theirs = run_plimsoll(args), best_of_peer(args)
        print(f"Plimsoll {ours}, {share:.0%} of bandwidth; peer {theirs}", flush=True)
        rounds.append((ours, theirs))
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
