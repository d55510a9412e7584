"""Times Plimsoll and llama.cpp on the same work. Both decode after the prompt."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Work(NamedTuple):
    model: Path
    devices: str
    threads: int = 2
    prompt_tokens: int = 512
    max_tokens: int = 128
    streams: int = 1
    cached_tokens: int = 0  # Before the prompt. They are read first, and not timed.


class Rates(NamedTuple):
    """In tokens a second."""

    prefill: float
    decode: float


class Bench(NamedTuple):
    rates: Rates
    predicted: Rates
    bandwidth_share: float


def output_of(*command: object) -> str:
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def run_plimsoll(plimsoll: Path, work: Work, *flags: str) -> Bench:
    report = json.loads(
        output_of(
            *(plimsoll, "bench", work.model, "--json", "--repeat", 1, *flags),
            *("--devices", work.devices, "--threads", work.threads, "--streams", work.streams),
            *("--prompt-tokens", work.prompt_tokens, "--max-tokens", work.max_tokens),
            *("--cached-tokens", work.cached_tokens),
        )
    )
    measured, predicted = (
        Rates(*(figures[f"{phase}_tokens_per_second"] for phase in Rates._fields))
        for figures in (report, report["predicted"])
    )
    return Bench(measured, predicted, report["bandwidth_share"])


def is_ik_llama(llama_bench: Path) -> bool:
    usage = subprocess.run([llama_bench, "--help"], capture_output=True, text=True).stdout
    return "--run-time-repack" in usage


def run_peer(llama_bench: Path, work: Work, settings: Sequence[str] = ()) -> Rates:
    """Each rate is the best over `settings`, by default all those that can change it."""
    is_fork = is_ik_llama(llama_bench)
    if is_fork and work.streams > 1:
        raise SystemExit("ik_llama.cpp is compared on one stream only; use llama.cpp for more")
    if not work.devices.startswith("cpu"):
        usual = ["-fa 1 -ub 512", "-fa 1 -ub 2048"]
    elif is_fork:
        usual = [f"-fa {flash} -rtr {repack}" for flash in (0, 1) for repack in (0, 1)]
    else:
        usual = ["-fa 0", "-fa 1"]
    runs = [_run_peer_once(llama_bench, work, setting, is_fork) for setting in settings or usual]
    return Rates(max(run.prefill for run in runs), max(run.decode for run in runs))


def _run_peer_once(llama_bench: Path, work: Work, setting: str, is_fork: bool) -> Rates:
    on_cpu = work.devices.startswith("cpu")
    shared = ["-m", work.model, "-t", work.threads, "-ngl", 0 if on_cpu else 999, *setting.split()]
    if work.streams > 1:
        lines = output_of(
            *(llama_bench.with_name("llama-batched-bench"), *shared, "--output-format", "jsonl"),
            *("-npp", work.prompt_tokens, "-ntg", work.max_tokens, "-npl", work.streams),
            *("-c", work.streams * (work.prompt_tokens + work.max_tokens + 256)),
        ).splitlines()
        result = json.loads(next(line for line in lines if line.startswith("{")))
        return Rates(result["speed_pp"], result["speed_tg"])
    once = [*shared, "-r", 1, "-o", "json"]
    if on_cpu:
        # A CPU has nothing to compile at first use, and the warm-up is a whole second prompt.
        once += ["-w", 0] if is_fork else ["--no-warmup"]
    depth = ["-d", work.cached_tokens] if work.cached_tokens else []
    prefill = ["-p", work.prompt_tokens, "-n", 0, *depth]
    decode = ["-p", 0, "-n", work.max_tokens, "-d", work.cached_tokens + work.prompt_tokens]
    if is_fork:
        decode = ["-p", 0, "-n", 0, "-gp", f"{work.prompt_tokens},{work.max_tokens}"]
    results = [json.loads(output_of(llama_bench, *once, *test)) for test in (prefill, decode)]
    return Rates(*(result[0]["avg_ts"] for result in results))
