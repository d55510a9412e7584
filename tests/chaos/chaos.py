"""Injects seeded faults into a real cluster under load. See docs/internals/fault-testing.md.

    PYTHONPATH=tests python -m chaos.chaos --faults 200 --seed 1

It runs in network namespaces of its own. The seed fixes the choices; the processes' timing varies.
"""

import argparse
import collections
import contextlib
import os
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
from chaos.hosts import COORDINATOR, Host, make_bridge, resources
from chaos.load import Load, undisturbed_answers
from support.clients import await_idle, cluster, status_of
from support.cluster import Server, wait_for

# For each fault of one host: its weight, how it is made, and how it is undone.
FAULTS: dict[str, tuple[int, Callable[[Host], None], Callable[[Host], None]]] = {
    "kill": (6, Host.kill, Host.restart),
    "crash": (3, Host.crash, lambda _: None),
    "freeze": (4, Host.freeze, Host.thaw),
    "partition": (4, Host.partition, Host.reconnect),
    "drain": (2, Host.drain, Host.restart_after_drain),
    "hang": (1, Host.hang, Host.unhang),
}
WEIGHTS = {name: row[0] for name, row in FAULTS.items()} | {"cut": 1, "restart": 1}
# What the coordinator's log says as each moment begins.
MOMENTS = {
    "recovering": r"lost cpu|link for|no worker has made progress|has left",
    "loading": r"new plan",
}
# Over a process's first figures. Another place in the plan has other links, and gRPC and malloc
# keep pools.
ALLOWED_GROWTH = {"descriptors": 12, "threads": 12, "MiB": 24}


class Chaos:
    def __init__(self, options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self.options = options
        self.chance = random.Random(options.seed)
        self.injected: collections.Counter[tuple[str, str]] = collections.Counter()
        self.pauses: dict[str, list[float]] = collections.defaultdict(list)
        self.answered = 0
        self.accepted_drafts = 0  # The most that one coordinator counted.
        self.growth: collections.Counter[str] = collections.Counter()
        self.past_logs = ""
        self._first_resources: dict[int, dict[str, int]] = {}
        self._cures: list[Callable[[], None]] = []
        self._seats = sum(map(int, options.stages.split(",")))

        make_bridge(options.kbit)
        self.server = self._serve({"PLIMSOLL_SPECULATE": "none"})  # For the expected answers.
        stack.callback(lambda: self.server.__exit__())
        self.hosts = []
        for index in range(options.workers):
            self.hosts.append(Host(options.plimsoll, index))
            stack.callback(self.hosts[-1].stop)
        self._settle()
        self._answers = undisturbed_answers(self.server, self.chance)
        self.server.__exit__()
        self.server = self._serve()

    def run_round(self) -> None:
        """One fault while serving, and perhaps more during the recovery from it."""
        seated = self._settle()
        load = Load(self.server, self._answers)
        wait_for(lambda: load.has_token_after(0))
        time.sleep(self.chance.uniform(0, 0.3))
        victims = self.chance.sample(seated, len(seated))
        log_start = len(self.server.log)
        kinds = [self._inject("serving", victims, seated, load)]
        if (
            kinds[0] in ("freeze", "partition")
            and self.options.mixed
            and self.chance.random() < 0.3
        ):
            time.sleep(self.chance.uniform(0.2, 5))  # It may be over before it is noticed.
            kinds.append("brief")
            self._cure()
        # One host is left alone, so a plan always fits.
        while (
            self.options.mixed
            and kinds[-1] not in ("brief", "cut", "restart")
            and len(kinds) < min(len(seated), len(self.hosts) - 1)
            and self.chance.random() < 0.6
        ):
            moment = self.chance.choice(list(MOMENTS))
            log_start = self._await_log(MOMENTS[moment], log_start)
            kinds.append(self._inject(moment, victims, seated, load))
            # A worker that the next plan leaves out is not missed, so no more may be waited for.
            if moment == "loading":
                break

        # Faults last until service has resumed without the hosts that they hit.
        resumed_after = time.monotonic() + 1
        wait_for(lambda: load.has_token_after(resumed_after))
        if len(kinds) == 1:
            self.pauses[kinds[0]].append(load.longest_pause_s())
        self._cure()
        load.finish()
        self.answered += load.answered

    def check_leaks(self) -> None:
        self._settle()
        await_idle(self.server)
        accepted = status_of(self.server).activity.accepted_tokens
        self.accepted_drafts = max(self.accepted_drafts, accepted)
        pids = [self.server.popen.pid]
        for host in self.hosts:
            expected = {host.daemon.popen.pid, host.device_process()}
            assert host.processes() == expected, f"{host.name} has stray processes"
            pids += expected
        for pid in pids:
            now = resources(pid)
            first = self._first_resources.setdefault(pid, now)
            for name, allowed in ALLOWED_GROWTH.items():
                self.growth[name] = max(self.growth[name], now[name] - first[name])
                assert now[name] - first[name] <= allowed, f"{pid} grew from {first} to {now}"

    def _serve(self, env: dict[str, str] | None = None) -> Server:
        flags = ["--devices", "none", "--stages", self.options.stages, "--listen", COORDINATOR]
        flags += ["--context", "128", "--concurrency", "2", *self.options.serve]
        return Server(self.options.plimsoll, self.options.model, *flags, env=env)

    def _await_log(self, pattern: str, start: int) -> int:
        deadline = time.monotonic() + 120
        while not (found := re.compile(pattern).search(self.server.log, start)):
            assert time.monotonic() < deadline, f"the coordinator never said '{pattern}'"
            time.sleep(0.01)
        return found.end()

    def _inject(self, moment: str, victims: list[Host], seated: list[Host], load: Load) -> str:
        kinds = [k for k in self.options.kinds if k not in ("cut", "hang") or moment == "serving"]
        kind: str = self.chance.choices(kinds, [WEIGHTS[k] for k in kinds])[0]
        host = victims.pop()
        self.injected[kind, moment] += 1
        print(
            f"fault {self.injected.total()}: {kind} ({host.name}) while {moment}", file=sys.stderr
        )
        if kind == "restart":
            load.coordinator_restarts += 1
            self.past_logs += self.server.log
            self.server.__exit__()
            self.server = self._serve()
            self._cure()  # A first plan waits for all the devices of --stages.
        elif kind == "cut":
            for end in seated[:2]:
                end.isolate(True)
                self._cures.append(lambda end=end: end.isolate(False))  # type: ignore[misc]
        else:
            _, make, undo = FAULTS[kind]
            make(host)
            self._cures.append(lambda: undo(host))
        return kind

    def _cure(self) -> None:
        while self._cures:
            self._cures.pop()()

    def _settle(self) -> list[Host]:
        """Waits until all have joined and the forced split serves. Returns its hosts, in order."""
        hosts = {host.name: host for host in self.hosts}

        def find_seats() -> list[Any] | None:
            time.sleep(0.1)
            try:
                status = status_of(self.server)
            except grpc.RpcError:
                assert self.server.popen.poll() is None, "the coordinator has died"
                return None
            for host in self.hosts:
                assert host.daemon.popen.poll() is None, f"the daemon of {host.name} has died"
            for worker in status.workers:
                # As its owner would, rather than wait for the back-off.
                is_current = worker.pid in hosts[worker.host].daemon.children()
                if worker.state == cluster.WORKER_STATE_SET_ASIDE and is_current:
                    hosts[worker.host].restart()
                    return None
            seats = [w for w in status.workers if w.state == cluster.WORKER_STATE_READY]
            joined = sorted(w.pid for w in status.workers)
            running = sorted(host.device_process() for host in self.hosts)
            is_whole = status.state == cluster.STATE_SERVING and len(seats) == self._seats
            return seats if is_whole and joined == running else None

        seats = sorted(wait_for(find_seats), key=lambda worker: (worker.stage, worker.rank))
        return [hosts[worker.host] for worker in seats]


def report(chaos: Chaos) -> str:
    log = chaos.past_logs + chaos.server.log
    lines = [f"{chaos.injected.total()} faults, {chaos.answered} answers, none lost or changed"]
    for kind in sorted({kind for kind, _ in chaos.injected}):
        line = ", ".join(f"{chaos.injected[kind, m]} {m}" for m in ["serving", *MOMENTS])
        if pauses := chaos.pauses[kind]:
            line += f"; pause of {len(pauses)} alone: median {statistics.median(pauses):.2f} s"
            line += f", longest {max(pauses):.2f} s"
        lines.append(f"  {kind}: {line}")
    shards = re.findall(r"with (\d+) of (\d+) shards", log)
    lines.append(
        f"{sum(int(k) for k, _ in shards)} of {sum(int(n) for _, n in shards)} shards kept"
    )
    for phase in ["connecting", "loading"]:
        lines.append(f"{log.count(f'while {phase}')} workers lost while {phase}")
    lines.append(f"at least {chaos.accepted_drafts} drafts accepted")
    lines.append(f"most growth of a process: {dict(chaos.growth)}")
    return "\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plimsoll", type=Path, default=Path("build/plimsoll"))
    parser.add_argument(
        "--model", type=Path, help="a small one with float weights; by default, one is generated"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--stages", default="2,1")
    parser.add_argument("--kinds", nargs="+", choices=list(WEIGHTS), default=list(WEIGHTS))
    parser.add_argument("--singly", dest="mixed", action="store_false", help="to time each pause")
    parser.add_argument("--serve", nargs=argparse.REMAINDER, default=[], help="more flags for it")
    parser.add_argument("--kbit", type=int, default=200, help="the coordinator's link; 0: no limit")
    return parser.parse_args()


def enter_namespace() -> None:
    """Runs this program again, in a network namespace of its own."""
    if not os.environ.get("CHAOS_HAS_NAMESPACE"):
        command = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {"CHAOS_HAS_NAMESPACE": "1"})
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def main() -> None:
    options = parse_options()
    enter_namespace()
    with contextlib.ExitStack() as stack:
        if not options.model:
            from support.models import Shape, make_model, to_gguf

            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            options.model = to_gguf(make_model(folder, Shape(layers=6)), folder / "tiny.gguf")
        # Processes print the end of their logs as they are stopped.
        logs = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".log", delete=False))
        print(f"the processes' logs go to {logs.name}", file=sys.stderr)
        stack.enter_context(contextlib.redirect_stdout(logs))
        chaos = Chaos(options, stack)
        while chaos.injected.total() < options.faults:
            chaos.run_round()
            chaos.check_leaks()
        summary = report(chaos)
    os.unlink(logs.name)
    print(summary)


if __name__ == "__main__":
    main()
