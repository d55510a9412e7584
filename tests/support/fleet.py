"""A coordinator with several models or replicas, for tests and benchmarks."""

import contextlib
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import grpc
from support.clients import METADATA, inference, inference_stub, status_of
from support.cluster import PATIENCE_S, Argument, Process, Server, run, wait_for

ADMIN_KEY = "test-admin-key"
ONE_THREAD: list[Argument] = ["--devices", "cpu", "--threads", 1]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def admin_flags(folder: Path) -> list[Argument]:
    """For `serve`: ADMIN_KEY may load and unload, and the record of that goes in `folder`."""
    (folder / "keys.yaml").write_text(f"keys: [{{name: admin, key: {ADMIN_KEY}, admin: true}}]")
    return ["--keys-file", folder / "keys.yaml", "--state-file", folder / "state.json"]


def administer(
    plimsoll: Path, server: Server, *arguments: Argument
) -> subprocess.CompletedProcess[str]:
    env = {"PLIMSOLL_API_KEY": ADMIN_KEY}
    result: subprocess.CompletedProcess[str] = run(
        plimsoll, *arguments, "--coordinator", server.grpc, env=env
    )
    return result


def await_replicas(server: Server, count: int) -> None:
    """Until so many serve, over all models."""

    def serving() -> int:
        models = status_of(server).models
        return sum(r.detail.startswith("serving") for model in models for r in model.replicas)

    wait_for(lambda: serving() == count)


def join_worker(
    stack: contextlib.ExitStack, plimsoll: Path, address: str, *flags: Argument
) -> Process:
    return stack.enter_context(Process(plimsoll, "worker", "--join", address, *ONE_THREAD, *flags))


def responses(server: Server, prompt: Sequence[int], count: int, model: str = "") -> Iterator[Any]:
    options = {"max_tokens": count, "temperature": 0, "ignore_eos": True}
    request = inference.GenerateRequest(model=model, token_ids={"ids": prompt}, options=options)
    yield from inference_stub(server).Generate(request, metadata=METADATA, timeout=PATIENCE_S)


def greedy(server: Server, prompt: Sequence[int], count: int, model: str = "") -> list[int]:
    return [token.id for part in responses(server, prompt, count, model) for token in part.tokens]


class SteadyLoad:
    """Clients that ask one model the same things again and again, and must get the same answers."""

    def __init__(self, server: Server, model: str, clients: int = 2, pause_s: float = 0) -> None:
        self.answers = 0
        self._errors: list[str] = []
        self._stopping = threading.Event()
        self._threads = []
        for client in range(clients):
            prompt = [5 + client] * 20
            expected = greedy(server, prompt, 16, model)
            arguments = [server, model, prompt, expected, pause_s]
            self._threads.append(threading.Thread(target=self._ask, args=arguments, daemon=True))

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(PATIENCE_S)
        assert self.answers > 0 and not self._errors, self._errors

    def _ask(
        self, server: Server, model: str, prompt: list[int], expected: list[int], pause_s: float
    ) -> None:
        while not self._stopping.is_set():
            try:
                if (answer := greedy(server, prompt, len(expected), model)) != expected:
                    self._errors.append(f"expected {expected} and got {answer}")
                self.answers += 1
            except grpc.RpcError as error:
                self._errors.append(f"a request was lost: {error.details()}")
            time.sleep(pause_s)
