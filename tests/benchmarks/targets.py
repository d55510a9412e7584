"""Measures each of the project's speed targets for a kind of device, and says which are met.

    targets.py build/plimsoll PATH/TO/llama-bench MODELS [--devices cpu]

MODELS is a folder with llama-3.1-8b-Q4_K_M.gguf and, for a GPU, llama-3.1-8b-Q8_0.gguf,
llama-3.1-8b-F16.gguf, llama-3.1-70b-Q4_K_M.gguf and qwen3.8-27b-Q4_K_M.gguf. Their weights may be
random. A row is printed as soon as it is measured. The exit status is 1 if one is missed or not
measured.
"""

import argparse
import functools
import re
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from engines import Bench, Rates, Work, is_ik_llama, output_of, run_peer, run_plimsoll

FIRST_TOKEN_SECONDS = 5
PLANNER_ERROR = 0.15
# Each is one step. It may be this much slower, for a token, than the fastest shorter one.
STEP_TOKENS = [128, 129, 192, 256, 384, 512]
STEEPEST_DROP = 0.15


class Target(NamedTuple):
    name: str
    phase: str
    ratio: float
    bandwidth_share: float = 0
    model: str = "llama-3.1-8b-Q4_K_M.gguf"
    prompt_tokens: int = 512
    streams: int = 1
    # Two one-thread workers in tensor parallel, against one worker with two threads.
    is_split: bool = False
    cached_tokens: int = 0  # Before the prompt.


NO_CLIFF = Target("Steps of 129 to 512", "prefill", 1)
GPU_TARGETS = [
    Target("Decode, Q4_K_M", "decode", 1.4, 0.55),
    Target("Decode at 16,000 tokens", "decode", 1.3, prompt_tokens=16000),
    Target("Prefill, 2,048 tokens", "prefill", 2, prompt_tokens=2048),
    Target("Total over 32 streams", "decode", 2, streams=32),
    Target("Decode, Q8_0", "decode", 1.2, 0.70, "llama-3.1-8b-Q8_0.gguf"),
    Target("Decode, F16", "decode", 1.05, 0.80, "llama-3.1-8b-F16.gguf"),
    Target("Decode, 70B Q4_K_M", "decode", 1.3, 0.70, "llama-3.1-70b-Q4_K_M.gguf"),
    NO_CLIFF,
    Target("16-token turn at 32,000", "prefill", 1.2, prompt_tokens=16, cached_tokens=32000),
    Target("Decode, Qwen3.8-27B", "decode", 1.3, model="qwen3.8-27b-Q4_K_M.gguf"),
]
CPU_TARGETS = [
    Target("Two cores, decode", "decode", 1),
    Target("Two cores, prefill", "prefill", 0.9),
    Target("Tensor parallel, decode", "decode", 0.85, is_split=True),
    Target("Tensor parallel, prefill", "prefill", 0.85, is_split=True),
]


@functools.cache
def alternate(
    plimsoll: Path, peer: Path, work: Work, is_split: bool, rounds: int
) -> list[tuple[Bench, Rates]]:
    def one_round() -> tuple[Bench, Rates]:
        if not is_split:
            return run_plimsoll(plimsoll, work), run_peer(peer, work)
        halves = work._replace(devices="cpu,cpu", threads=1)
        return run_plimsoll(plimsoll, halves, "--stages", "2"), run_plimsoll(plimsoll, work).rates

    return [one_round() for _ in range(rounds)]


def reference(target: Target, rounds: list[tuple[Bench, Rates]]) -> tuple[str, bool]:
    ours = [getattr(bench.rates, target.phase) for bench, _ in rounds]
    theirs = [getattr(rates, target.phase) for _, rates in rounds]
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    text = (
        f"{median(ours):.1f} against {median(theirs):.1f} tokens/s, {median(ratios):.2f}x "
        f"({min(ratios):.2f} to {max(ratios):.2f}; target {target.ratio:.2f})"
    )
    is_met = median(ratios) >= target.ratio
    if target.phase == "decode":
        share = median(bench.bandwidth_share for bench, _ in rounds)
        text += f"; {share:.0%} of bandwidth"
        text += f" (target {target.bandwidth_share:.0%})" if target.bandwidth_share else ""
        is_met &= share >= target.bandwidth_share
    if target.streams == 1 and not target.cached_tokens:  # That is what is predicted.
        error = getattr(rounds[0][0].predicted, target.phase) / median(ours) - 1
        text += f"; planner {error:+.0%} (within {PLANNER_ERROR:.0%})"
        is_met &= abs(error) <= PLANNER_ERROR
    return text, is_met


def look_for_cliff(rounds_by_size: dict[int, list[tuple[Bench, Rates]]]) -> tuple[str, bool]:
    ours = {n: median(b.rates.prefill for b, _ in runs) for n, runs in rounds_by_size.items()}
    theirs = {n: median(peer.prefill for _, peer in runs) for n, runs in rounds_by_size.items()}
    longer = STEP_TOKENS[1:]
    drop = max(0, *(1 - ours[n] / max(ours[m] for m in ours if m < n) for n in longer))
    ratio = min(ours[n] / theirs[n] for n in longer)
    text = (
        f"{', '.join(f'{ours[n]:.1f} against {theirs[n]:.1f} at {n}' for n in STEP_TOKENS)}; "
        f"steepest drop {drop:.0%} (at most {STEEPEST_DROP:.0%}); "
        f"at least {ratio:.2f}x (target {NO_CLIFF.ratio:.2f})"
    )
    return text, drop <= STEEPEST_DROP and ratio >= NO_CLIFF.ratio


def time_first_token(plimsoll: Path, model: Path, devices: str) -> tuple[str, bool]:
    command = [plimsoll, "run", model, "Hello", "--raw", "--max-tokens", 1, "--devices", devices]
    output_of(*command)  # Fills the page cache.
    start = time.monotonic()
    output_of(*command)
    seconds = time.monotonic() - start
    text = f"{seconds:.1f} s from the command to its exit (target {FIRST_TOKEN_SECONDS})"
    return text, seconds <= FIRST_TOKEN_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for path in ("plimsoll", "peer", "models"):
        parser.add_argument(path, type=Path)
    parser.add_argument("--devices", default="cuda:0")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=re.compile, help="those whose names match, of either kind")
    args = parser.parse_args()

    first_token = Target("First token", "prefill", 0)
    targets = CPU_TARGETS if args.devices.startswith("cpu") else [first_token, *GPU_TARGETS]
    if args.rows:
        targets = [t for t in [first_token, *GPU_TARGETS, *CPU_TARGETS] if args.rows.search(t.name)]
    if not targets:
        parser.error(f"no row's name matches {args.rows.pattern!r}")
    all_met = True
    for target in targets:
        model = args.models / target.model
        if not model.exists():
            text, is_met = f"not measured: there is no {model}", False
        elif target.streams > 1 and is_ik_llama(args.peer):
            text, is_met = "not measured: ik_llama.cpp is compared on one stream only", False
        elif target.cached_tokens and is_ik_llama(args.peer):
            text, is_met = "not measured: ik_llama.cpp times no prompt after a context", False
        elif target is NO_CLIFF:
            steps = {
                n: Work(model, args.devices, prompt_tokens=n, max_tokens=2) for n in STEP_TOKENS
            }
            text, is_met = look_for_cliff(
                {
                    n: alternate(args.plimsoll, args.peer, work, False, args.rounds)
                    for n, work in steps.items()
                }
            )
        elif target is first_token:
            text, is_met = time_first_token(args.plimsoll, model, args.devices)
        else:
            devices = "cpu" if target in CPU_TARGETS else args.devices
            work = Work(model, devices, prompt_tokens=target.prompt_tokens, streams=target.streams)
            work = work._replace(cached_tokens=target.cached_tokens)
            rounds = alternate(args.plimsoll, args.peer, work, target.is_split, args.rounds)
            text, is_met = reference(target, rounds)
        print(f"{'met' if is_met else 'MISSED':<8}{target.name:<26}{text}", flush=True)
        all_met &= is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
