"""Measures what docs/fleet.md promises, on one-thread CPU workers.

    PYTHONPATH=tests python tests/benchmarks/several_models.py MEASURE [--model FILE]

churn     loads and unloads a model 50 times, while another answers
failover  kills one of two replicas' workers, and times the streams' pauses
restart   kills the coordinator, and times how soon the next one serves
scaling   compares two replicas' throughput with one's, and counts a chat's prefix hits

`build/tests/bin/fleet_benchmark` has the coordinator's own cost.
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.clients import status_of
from support.cluster import Argument, Server, proc_number, wait_for
from support.fleet import (
    ONE_THREAD,
    SteadyLoad,
    admin_flags,
    administer,
    await_replicas,
    free_port,
    greedy,
    join_worker,
    responses,
)

REMOTE: list[Argument] = ["--devices", "none", "--context", 512, "--speculate", "none"]


def churn(options: argparse.Namespace, stack: contextlib.ExitStack, folder: Path) -> str:
    flags = ["--name", "steady", "--context", 128, *ONE_THREAD, *admin_flags(folder)]
    server = stack.enter_context(Server(options.plimsoll, options.model, *flags)).await_ready()
    (worker,) = server.children()

    def cycle() -> None:
        for command in (["load", options.model, "--name", "b", "--context", 128], ["unload", "b"]):
            result = administer(options.plimsoll, server, *command)
            assert result.returncode == 0, result.stderr

    def usage() -> list[int]:
        wait_for(lambda: server.children() == [worker])
        pids = [server.popen.pid, worker]
        kib = [proc_number(pid, "status", "RssAnon") for pid in pids]
        return [*kib, sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)]

    with SteadyLoad(server, "steady") as load:
        for _ in range(5):  # Thread pools and the allocator's arenas fill first.
            cycle()
        before = usage()
        for _ in range(options.rounds or 50):
            cycle()
        coordinator, device, descriptors = (b - a for a, b in zip(before, usage(), strict=True))
    return (
        f"{options.rounds or 50} loads and unloads; {load.answers} answers, none lost or changed; "
        f"{status_of(server).recoveries} recoveries; growth: coordinator {coordinator} KiB, "
        f"worker {device} KiB, {descriptors} descriptors"
    )


def failover(options: argparse.Namespace, stack: contextlib.ExitStack, _: Path) -> str:
    server = stack.enter_context(Server(options.plimsoll, options.model, *REMOTE, "--replicas", 2))
    workers = [join_worker(stack, options.plimsoll, server.grpc) for _ in range(2)]
    pool = stack.enter_context(ThreadPoolExecutor(2))
    moved, unmoved, usual = [], [], []
    for kill in range(options.rounds or 5):
        await_replicas(server, 2)
        times: list[list[float]] = [[], []]

        def stream(index: int, kill: int = kill, times: list[list[float]] = times) -> None:
            for _ in responses(server, [2 * kill + index] * 32, 200):
                times[index].append(time.monotonic())

        streams = [pool.submit(stream, index) for index in range(2)]
        while min(map(len, times)) < 10:
            time.sleep(0.001)
        workers.pop(0).signal_group(signal.SIGKILL)
        for one in streams:
            one.result()
        gaps = [[b - a for a, b in itertools.pairwise(own)] for own in times]
        shorter, longer = sorted(map(max, gaps))
        moved.append(longer)
        unmoved.append(shorter)
        usual.append(statistics.median(gaps[0][:9]))
        workers.append(join_worker(stack, options.plimsoll, server.grpc))
    return (
        f"{status_of(server).models[0].moved_requests} streams moved in {len(moved)} kills; "
        f"longest gap of the two streams {max(moved):.3f} s, of the other {max(unmoved):.3f} s; "
        f"usual gap {statistics.median(usual):.4f} s"
    )


def restart(options: argparse.Namespace, stack: contextlib.ExitStack, _: Path) -> str:
    address = f"127.0.0.1:{free_port()}"
    workers = [join_worker(stack, options.plimsoll, address) for _ in range(2)]
    pids = [wait_for(worker.children)[0] for worker in workers]
    lines = []
    for split in (["--stages", "1,1"], ["--replicas", "2"]):
        flags = [*REMOTE, "--listen", address, "--state-file", "none", *split]
        seconds, read = [], []
        for _round in range(1 + (options.rounds or 3)):
            before = sum(proc_number(pid, "io", "rchar") for pid in pids)
            start = time.monotonic()
            with Server(options.plimsoll, options.model, *flags) as server:
                server.await_log("serving with a context")
                seconds.append(time.monotonic() - start)
                if split[0] == "--replicas":
                    server.await_log("(?s)serving with.*serving with")
            read.append(sum(proc_number(pid, "io", "rchar") for pid in pids) - before)
        lines.append(
            f"{' '.join(split)}: serving again after at most {max(seconds[1:]):.2f} s; the workers "
            f"read at most {max(read[1:]) >> 10} KiB, and {read[0] >> 10} KiB at the first start"
        )
    return "\n".join(lines)


def scaling(options: argparse.Namespace, _: contextlib.ExitStack, __: Path) -> str:
    chats_each, turns = 16, options.rounds or 4
    rates, lines = [], []
    for replicas in (1, 2):
        # A smaller batch is less efficient, so each replica gets as many as the one had.
        chats = chats_each * replicas
        flags: list[Argument] = ["--devices", ",".join(["cpu"] * replicas), "--threads", 1]
        flags += ["--replicas", replicas, "--context", 512, "--concurrency", chats_each]
        with Server(options.plimsoll, options.model, *flags, "--speculate", "none") as server:
            await_replicas(server, replicas)
            greedy(server, [1], 1)

            def chat(seed: int, server: Server = server) -> int:
                """Returns how many of its later turns found all of the last prompt's pages."""
                chance, history, hits = random.Random(seed), [9] * 32, 0
                for turn in range(turns):
                    last_prompt = len(history) - 24
                    history += chance.choices(range(256), k=16)
                    parts = list(responses(server, history, 24))
                    history += [token.id for part in parts for token in part.tokens]
                    hits += turn > 0 and parts[-1].usage.cached_tokens >= last_prompt // 16 * 16
                return hits

            start = time.monotonic()
            with ThreadPoolExecutor(chats) as pool:
                hits = sum(pool.map(chat, range(chats)))
            rates.append(chats * turns * 24 / (time.monotonic() - start))
        lines.append(
            f"{replicas} replicas: {rates[-1]:.1f} tokens/s; "
            f"{hits} of {chats * (turns - 1)} later turns hit their prefix"
        )
    return "\n".join([*lines, f"two give {rates[1] / rates[0]:.2f} times one's throughput"])


def main() -> None:
    measures = {measure.__name__: measure for measure in (churn, failover, restart, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=list(measures))
    parser.add_argument("--plimsoll", type=Path, default=Path("build/plimsoll"))
    parser.add_argument("--model", type=Path, help="by default, a small one is generated")
    parser.add_argument("--rounds", type=int, help="cycles, kills, restarts or turns")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not options.model:
            from support.models import Shape, make_model, to_gguf

            shape = Shape(layers=6, hidden=512, heads=8, head_dim=64, ffn=1536)
            options.model = to_gguf(make_model(folder, shape), folder / "small.gguf", "Q8_0")
        # Processes print the end of their logs as they are stopped.
        logs = stack.enter_context(open(os.devnull, "w"))
        stack.enter_context(contextlib.redirect_stdout(logs))
        report = measures[options.measure](options, stack, folder)
    sys.stdout.write(report + "\n")


if __name__ == "__main__":
    main()
