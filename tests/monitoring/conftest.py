"""A coordinator and two workers that all log JSON, serving the reciter."""

import contextlib
import json
import sys

import pytest
from support.cluster import Process, run, wait_for

MARKUP_HOST = '<img src=x onerror="alert(1)">\\\x1b[2J'
AS_HOST = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
)
OWN_HOST_NAME = ["unshare", "--uts", "--map-root-user"]


class Rig:
    def __init__(self, stack, plimsoll, reciter):
        self.plimsoll = plimsoll
        self._stack = stack
        flags = ["--listen", 0, "--http", 0, "--devices", "none", "--wait-for", 2]
        flags += ["--stages", "1,1", "--context", 32768, "--chat-template", reciter / "tools.jinja"]
        self.coordinator = self._start(plimsoll, "serve", reciter, *flags)
        self.grpc = self.coordinator.await_log(r"gRPC listens on ([\d.:]+)\D")[1]
        self.http = self.coordinator.await_log(r"HTTP listens on ([\d.:]+)\D")[1]
        self.workers = [self.add_worker(), self.add_worker()]
        self.coordinator.await_log("serving with a context")

    def _start(self, *command):
        return self._stack.enter_context(Process(*command, "--log-format", "json"))

    def add_worker(self, *prefix):
        flags = ["--join", self.grpc, "--devices", "cpu", "--threads", 1, "--memory-limit", "128M"]
        return self._start(*prefix, self.plimsoll, "worker", *flags)

    def add_markup_host(self):
        """Returns the name, which holds markup, a backslash and a terminal's escape sequence."""
        if run(*OWN_HOST_NAME, "true").returncode != 0:
            pytest.skip("a host name of its own needs a user namespace")
        worker = self.add_worker(*OWN_HOST_NAME, sys.executable, "-c", AS_HOST, MARKUP_HOST)
        worker.await_log("joined the coordinator")
        return MARKUP_HOST

    def records(self, process=None):
        """Fails if any whole line of the log is not JSON."""
        return [json.loads(line) for line in (process or self.coordinator).log.split("\n")[:-1]]

    def record_of(self, request_id):
        (record,) = wait_for(
            lambda: [line for line in self.records() if line.get("request_id") == request_id]
        )
        return record


@pytest.fixture(scope="module")
def rig(plimsoll, reciter):
    with contextlib.ExitStack() as stack:
        yield Rig(stack, plimsoll, reciter)
