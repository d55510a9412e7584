"""Times a real model with and without speculation. See docs/speculation.md.

    PYTHONPATH=tests python tests/benchmarks/speculation.py PLIMSOLL MODEL [--cases ...] [-- FLAGS]

Two servers answer the same requests in turn, with the prompts already cached. FLAGS go to the one
that speculates. It runs in network namespaces of its own, and `delay` needs /dev/net/tun.
"""

import argparse
import contextlib
import fcntl
import os
import queue
import signal
import statistics
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from support.clients import post_json
from support.cluster import Process, Server

CODE = """\
import json
from pathlib import Path


class Inventory:
    def __init__(self, path):
        self.path = Path(path)
        self.items = {}

    def load(self):
        if self.path.exists():
            self.items = json.loads(self.path.read_text())

    def save(self):
        self.path.write_text(json.dumps(self.items, indent=2, sort_keys=True))

    def add(self, name, count=1):
        if count <= 0:
            raise ValueError("count must be positive")
        self.items[name] = self.items.get(name, 0) + count

    def remove(self, name, count=1):
        if self.items.get(name, 0) < count:
            raise KeyError(f"not enough {name} in stock")
        self.items[name] -= count
        if self.items[name] == 0:
            del self.items[name]

    def low_stock(self, threshold=3):
        return sorted(name for name, count in self.items.items() if count < threshold)
"""
EDIT = f"```python\n{CODE}```\n\nRewrite this file with `self.items` renamed to `self.stock`."
TOPICS = ["a lighthouse keeper", "the history of bread", "a walk in winter", "why tides happen"]
NEAR, FAR, DELAY_S = "10.78.0.1", "10.78.0.2", 0.010
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


class Case(NamedTuple):
    target: float
    streams: int
    max_tokens: int
    is_edit: bool


CASES = {
    "edit": Case(2, 1, 280, True),
    "prose": Case(0.97, 1, 128, False),
    "streams": Case(0.97, 32, 48, False),
    "delay": Case(3, 1, 280, True),
}


def shell(command: str) -> None:
    subprocess.run(["sh", "-ec", command], check=True)


def carry_late(source: int, destination: int) -> None:
    packets: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def take() -> None:
        while True:
            packet = os.read(source, 1 << 16)
            packets.put((time.monotonic() + DELAY_S, packet))

    def give() -> None:
        while True:
            due, packet = packets.get()
            time.sleep(max(0, due - time.monotonic()))
            os.write(destination, packet)

    def until_the_link_ends(work: Callable[[], None]) -> None:
        with contextlib.suppress(OSError):
            work()

    for work in (take, give):
        threading.Thread(target=until_the_link_ends, args=[work], daemon=True).start()


def make_far_host(stack: contextlib.ExitStack) -> list[str]:
    """Returns the prefix for its commands. Not every kernel has netem, so this carries packets."""
    command = ["unshare", "--net", "--uts", "sh", "-c", "hostname far && echo up && exec sleep inf"]
    holder = stack.enter_context(Process(*command))
    holder.await_log("up")
    enter = f"nsenter --target {holder.popen.pid} --net --uts"
    ends = []
    for name in ("near", "far"):
        ends.append(os.open("/dev/net/tun", os.O_RDWR))
        fcntl.ioctl(ends[-1], TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN | IFF_NO_PI))
    shell(f"ip link set far netns {holder.popen.pid}; {enter} ip link set lo up")
    for prefix, name, address in [("", "near", NEAR), (enter, "far", FAR)]:
        shell(f"{prefix} ip address add {address}/24 dev {name}")
        shell(f"{prefix} ip link set {name} mtu 9000 up")
    carry_late(*ends)
    carry_late(*reversed(ends))
    return enter.split()


def requests_of(case: Case, round_number: int) -> list[dict[str, Any]]:
    requests = []
    for stream in range(case.streams):
        seed = round_number * case.streams + stream
        prose = f"Write a long essay about {TOPICS[seed % len(TOPICS)]}."
        request = {"messages": [{"role": "user", "content": EDIT if case.is_edit else prose}]}
        sampling = {"temperature": 0} if case.is_edit else {"seed": seed}
        requests.append(request | sampling | {"max_tokens": case.max_tokens})
    return requests


def ask_all(server: Server, requests: list[dict[str, Any]]) -> tuple[float, list[Any]]:
    start = time.monotonic()
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(lambda r: post_json(server, "/v1/chat/completions", r), requests))
    return time.monotonic() - start, replies


def measure(name: str, servers: list[Server], rounds: int) -> str:
    case = CASES[name]
    rates: list[list[float]] = [[], []]
    accepted = rejected = tokens = 0
    for round_number in range(rounds):
        requests, replies = requests_of(case, round_number), {}
        for index in (0, 1) if round_number % 2 else (1, 0):
            ask_all(servers[index], [request | {"max_tokens": 1} for request in requests])
            seconds, replies[index] = ask_all(servers[index], requests)
            made = sum(reply["usage"]["completion_tokens"] for reply in replies[index])
            rates[index].append(made / seconds)
        assert [r["choices"] for r in replies[0]] == [r["choices"] for r in replies[1]]
        tokens += made
        for details in (reply["usage"]["completion_tokens_details"] for reply in replies[1]):
            accepted += details["accepted_prediction_tokens"]
            rejected += details["rejected_prediction_tokens"]
    renamed = replies[1][0]["choices"][0]["message"]["content"].count("self.stock")
    edits = f", with {renamed} of {CODE.count('self.items')} renamed" if case.is_edit else ""
    ratios = sorted(fast / plain for plain, fast in zip(*rates, strict=True))
    ratio = statistics.median(ratios)
    return (
        f"{'met' if ratio >= case.target else 'MISSED':<7}{name:<8}"
        f"{statistics.median(rates[1]):.1f} against {statistics.median(rates[0]):.1f} tokens/s: "
        f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}), target {case.target}; "
        f"{accepted} accepted of {accepted + rejected} drafted, among {tokens}{edits}"
    )


def run_case(name: str, options: argparse.Namespace, stack: contextlib.ExitStack) -> str:
    usual = ["--devices", options.devices, "--context", "1024", "--quantize", options.quantize]
    usual += ["--concurrency", "8"]
    far = make_far_host(stack) if name == "delay" else []
    if far:
        usual += ["--threads", "1", "--stages", "1,1", "--wait-for", "2", "--listen", f"{NEAR}:0"]
    servers = []
    for flags in (["--speculate", "none"], options.flags):
        servers.append(stack.enter_context(Server(options.plimsoll, options.model, *usual, *flags)))
        if far:
            worker = ["worker", "--join", servers[-1].grpc, "--devices", "cpu", "--threads", "1"]
            stack.enter_context(Process(*far, options.plimsoll, *worker))
    return measure(name, [server.await_ready() for server in servers], options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--quantize", default="q8_0")
    options = parser.parse_intermixed_args()
    if not os.environ.get("BENCHMARK_HAS_NAMESPACE"):
        command = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {"BENCHMARK_HAS_NAMESPACE": "1"})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    shell("ip link set lo up")
    for name in dict.fromkeys(options.cases):
        # Processes print the end of their logs as they are stopped.
        with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
            line = run_case(name, options, stack)
        print(line, flush=True)


if __name__ == "__main__":
    main()
