"""Times a request again and again, from a process that the load's own Python cannot hold up."""

import http.client
import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Self

import grpc

Call = tuple[str, str, bytes | None]  # An address, a path, and a body if there is one.


def _succeeds(call: Call, key: str) -> bool:
    """On a new connection, as a probe or a newcomer would."""
    address, path, body = call
    try:
        if path.startswith("/plimsoll."):
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                metadata = [("authorization", f"Bearer {key}")]
                return bool(list(channel.unary_stream(path)(body, metadata=metadata, timeout=60)))
        connection = http.client.HTTPConnection(address, timeout=60)
        connection.request(
            "POST" if body else "GET", path, body, {"Authorization": f"Bearer {key}"}
        )
        response = connection.getresponse()
        response.read()
        connection.close()
        return response.status == 200
    except (OSError, http.client.HTTPException, grpc.RpcError):
        return False


def _repeat(calls: list[Call], key: str, period_s: float, pipe: Connection) -> None:
    seconds, failures = [], 0
    pipe.send("started")
    while not pipe.poll(period_s):
        for call in calls:
            start = time.monotonic()
            failures += not _succeeds(call, key)
            seconds.append(time.monotonic() - start)
    pipe.send((sorted(seconds), failures))


class Probe:
    """Runs for the length of a `with`, after which `seconds` and `failures` hold what it saw."""

    def __init__(self, calls: list[Call], key: str, period_s: float) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(
            target=_repeat, args=(calls, key, period_s, theirs), daemon=True
        )
        self.seconds: list[float] = []
        self.failures = 0

    def __enter__(self) -> Self:
        self._process.start()
        self._pipe.recv()
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.send("stop")
        self.seconds, self.failures = self._pipe.recv()
        self._process.join()

    def __str__(self) -> str:
        median, most = (1000 * self.seconds[i] for i in [len(self.seconds) // 2, -1])
        return (
            f"{len(self.seconds)} tries, {self.failures} failed, "
            f"median {median:.1f} ms, slowest {most:.0f} ms"
        )
