"""As chaos.py, for three models that share hosts. See docs/internals/fault-testing.md.

    PYTHONPATH=tests python -m chaos.replica_chaos --faults 50 --seed 1

One model has two replicas, each a pipeline of two hosts. A second moves in with it, and a third is
loaded and unloaded while the faults strike.
"""

import argparse
import collections
import contextlib
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import grpc
from chaos.chaos import FAULTS, enter_namespace
from chaos.hosts import COORDINATOR, Host, make_bridge
from chaos.load import Load, undisturbed_answers
from support.clients import await_idle, cluster, status_of
from support.cluster import Server, wait_for
from support.fleet import admin_flags, administer

KINDS = [*FAULTS, "restart"]


class FleetChaos:
    def __init__(
        self, options: argparse.Namespace, stack: contextlib.ExitStack, folder: Path
    ) -> None:
        self.options = options
        self.chance = random.Random(options.seed)
        self.injected: collections.Counter[str] = collections.Counter()
        self.answered = self.moved = self.visits = 0
        self._folder = folder
        model = {"model": str(options.model.absolute()), "context": 128}
        models = [
            model | {"name": "twice", "replicas": 2, "stages": "1,1"},
            model | {"name": "once"},
        ]
        (folder / "models.yaml").write_text(json.dumps(models))

        make_bridge(options.kbit)
        self.server = self._serve()
        stack.callback(lambda: self.server.__exit__())
        self.hosts = []
        for index in range(4):
            self.hosts.append(Host(options.plimsoll, index))
            stack.callback(self.hosts[-1].stop)
        self._settle()
        self._answers = undisturbed_answers(self.server, self.chance, "twice")

    def run_round(self) -> None:
        loads = [Load(self.server, self._answers, name) for name in ("twice", "once")]
        self._await_tokens(loads, 0)
        kind, host = self.chance.choice(self.options.kinds), self.chance.choice(self.hosts)
        self.injected[kind] += 1
        print(f"fault {self.injected.total()}: {kind} ({host.name})", file=sys.stderr)
        if kind == "restart":
            for load in loads:
                load.coordinator_restarts += 1
            self._count_moves()
            self.server.__exit__()
            self.server = self._serve()
        else:
            FAULTS[kind][1](host)
        # A load may well fail on a host that is dying. The other models must not notice.
        visit = ["load", self.options.model, "--name", "visitor", "--context", 64]
        has_loaded = administer(self.options.plimsoll, self.server, *visit).returncode == 0
        self._await_tokens(loads, time.monotonic() + 1)
        if kind != "restart":
            FAULTS[kind][2](host)
        if has_loaded:
            result = administer(self.options.plimsoll, self.server, "unload", "visitor")
            assert result.returncode == 0, result.stderr
            self.visits += 1
        for load in loads:
            load.finish()
            self.answered += load.answered
        self._settle()
        await_idle(self.server)

    def report(self) -> str:
        self._count_moves()
        return (
            f"{self.injected.total()} faults, {self.answered} answers, none lost or changed; "
            f"{self.moved} requests moved, {self.visits} loads and unloads; {dict(self.injected)}"
        )

    def _count_moves(self) -> None:
        self.moved += sum(model.moved_requests for model in status_of(self.server).models)

    def _serve(self) -> Server:
        flags = ["--devices", "none", "--listen", COORDINATOR, *admin_flags(self._folder)]
        return Server(self.options.plimsoll, f"--models={self._folder}/models.yaml", *flags)

    @staticmethod
    def _await_tokens(loads: list[Load], moment: float) -> None:
        wait_for(lambda: all(load.has_token_after(moment) for load in loads))

    def _settle(self) -> None:
        """Waits until all three replicas serve, and no host has a process too many."""

        def is_whole() -> bool:
            time.sleep(0.1)
            try:
                status = status_of(self.server)
            except grpc.RpcError:
                assert self.server.popen.poll() is None, "the coordinator has died"
                return False
            for host in self.hosts:
                own = [worker for worker in status.workers if worker.host == host.name]
                if {worker.pid for worker in own} != host.processes() - {host.daemon.popen.pid}:
                    return False
                if any(worker.state == cluster.WORKER_STATE_SET_ASIDE for worker in own):
                    host.restart()  # As its owner would, rather than wait for the back-off.
                    return False
                if len(own) != max(1, sum(worker.model != "" for worker in own)):
                    return False
            states = [replica.state for model in status.models for replica in model.replicas]
            return states == [cluster.STATE_SERVING] * 3

        wait_for(is_whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plimsoll", type=Path, default=Path("build/plimsoll"))
    parser.add_argument(
        "--model", type=Path, help="a small one with float weights; by default, one is generated"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--kbit", type=int, default=400, help="the coordinator's link; 0: no limit")
    options = parser.parse_args()
    enter_namespace()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not options.model:
            from support.models import Shape, make_model, to_gguf

            options.model = to_gguf(make_model(folder, Shape(layers=6)), folder / "tiny.gguf")
        # Processes print the end of their logs as they are stopped.
        logs = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".log", delete=False))
        print(f"the processes' logs go to {logs.name}", file=sys.stderr)
        stack.enter_context(contextlib.redirect_stdout(logs))
        chaos = FleetChaos(options, stack, folder)
        while chaos.injected.total() < options.faults:
            chaos.run_round()
        summary = chaos.report()
    Path(logs.name).unlink()
    print(summary)


if __name__ == "__main__":
    main()
